"""The one quantizer. Targets differ only by their description."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from ..core.keys import Recipe
from ..core.metrics import Model, Score, compare
from ..core.samples import Samples
from ..core.tensors import Tensors, to_device
from ..graph import Graph
from ..graph.eager import EagerGraph
from ..graph.plan import Plan, Port, moved, on_device
from .choices import make_grids, min_max_plan
from .imported import imported_plan
from .ladder import choose_wide_layers, climb
from .layerwise import describe_layers
from .observe import Seen, histograms, observe
from .overflow import check_ranges
from .rank import harm_by_layer
from .referee import Referee
from .result import Quantization, Rung

# How many input values the samples in memory may hold, so that memory does not grow with their
# number.
RANKING_VALUES = 8 * 3 * 224 * 224
HELD_OUT_VALUES = 16 * 3 * 224 * 224


@contextmanager
def fastest(graph: Graph) -> Iterator[tuple[Graph, str]]:
    """The graph on CUDA if there is one, with settings that keep results exact and repeatable."""
    if isinstance(graph, EagerGraph) or not torch.cuda.is_available():
        yield graph, "cpu"
        return
    with torch.backends.cudnn.flags(
        enabled=True, benchmark=False, deterministic=True, allow_tf32=False
    ):
        yield graph.copy("cuda"), "cuda"


def as_many_as_fit(samples: Samples, values: int, fewest: int) -> Samples:
    each = sum(math.prod(shape) for shape in samples.distinct_shapes[0])
    return samples.spread(min(128, max(fewest, values // each)))


def batches(graph: Graph, samples: Samples, device: str) -> Iterator[Tensors]:
    return (to_device(batch, device) for batch in samples.batches(graph.separable))


@contextmanager
def timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[name] = time.perf_counter() - started


def quantize(
    graph: Graph,
    calibration: Samples,
    recipe: Recipe,
    vendor_scales: Mapping[str, Any] | None = None,
    labelled: bool = False,
) -> Quantization:
    """Choose every scale and width from the calibration samples alone, and rank the layers.

    `vendor_scales`, from `load.read_vendor_scales`, takes the vendor's choices instead of making
    any.
    """
    graph.refuse_unknown(recipe.layer_bits)
    target, samples = recipe.chip, graph.fitting(calibration)
    optimize = recipe.optimize and target.integer and not vendor_scales and bool(graph.layers)
    result = Quantization(recipe.target, {}, Plan(), {}, optimize)
    with fastest(graph) as (graph, device):
        if optimize:
            seen, plan, referee = optimized_plan(graph, samples, recipe, device, result)
        else:
            seen, plan = plain_plan(graph, samples, recipe, device, result, vendor_scales)
        few = list(batches(graph, as_many_as_fit(samples, RANKING_VALUES, fewest=4), device))
        with timed(result.seconds, "rank_layers"):
            harm = harm_by_layer(graph, plan, few, recipe.task)
        with timed(result.seconds, "layer_errors"):
            result.layers = describe_layers(graph, plan, harm, few[:1])
            result.histograms = histograms(graph, plan, seen.points, few[:2])
        result.bits = {
            name: max(plan.weights[name].bits, recipe.layer_bits.get(name, 0))
            for name in graph.layers
        }
        if optimize and target.widths[1] == 16:
            with timed(result.seconds, "int16_search"):
                worst_first = [layer.name for layer in result.worst_first]
                labelled = labelled or bool(recipe.labels or calibration.labels)
                bits, rungs = choose_wide_layers(
                    referee, seen.points, plan, worst_first, recipe, labelled
                )
                result.bits |= bits
                result.rungs += rungs
        elif graph.layers and not optimize:
            referee = Referee(graph, few, recipe.task)
            name = (
                "the vendor's scales"
                if vendor_scales
                else "min-max"
                if target.integer
                else "half precision"
            )
            result.rungs = [Rung(name, referee.sqnr(referee.outputs(plan)), True)]
        result.findings += check_ranges(graph, seen, recipe)
    result.ranges = {name: moved(ranges, "cpu") for name, ranges in seen.points.items()}
    result.narrow = on_device(plan, "cpu")
    return result


def plain_plan(
    graph: Graph,
    samples: Samples,
    recipe: Recipe,
    device: str,
    result: Quantization,
    scales: Mapping[str, Any] | None,
) -> tuple[Seen, Plan]:
    """Min-max, or the vendor's scales. Adds its time and findings to `result`."""
    with timed(result.seconds, "calibrate"):
        seen = observe(graph, batches(graph, samples, device))
    if not scales:
        return seen, min_max_plan(graph, recipe.chip, seen)
    scales = {name: {key: x.to(device) for key, x in keys.items()} for name, keys in scales.items()}
    plan, findings = imported_plan(graph, scales, seen.points)
    result.findings += findings
    return seen, plan


def optimized_plan(
    graph: Graph, samples: Samples, recipe: Recipe, device: str, result: Quantization
) -> tuple[Seen, Plan, Referee]:
    """Fit the ladder on most samples, and judge its rungs on the rest.

    Adds its times and rungs to `result`.
    """
    held_out = fitting = samples
    if enough := len(samples) >= 4:
        held_out = as_many_as_fit(samples.split(every=4)[1], HELD_OUT_VALUES, fewest=8)
        fitting = samples.only(name for name in samples.names if name not in held_out.names)
    with timed(result.seconds, "calibrate"):
        seen = observe(
            graph, batches(graph, fitting, device), correlate=fitting.items if enough else 0
        )
    with timed(result.seconds, "ladder"):
        referee = Referee(graph, list(batches(graph, held_out, device)), recipe.task)
        few = list(batches(graph, as_many_as_fit(fitting, 2 * RANKING_VALUES, fewest=8), device))
        choices, plan, result.rungs = climb(graph, recipe.chip, seen, few, referee, enough)
        # The choices are made, so the held-out samples may now widen the ranges too.
        seen = seen.with_ranges_of(observe(graph, referee.batches))
        seen.correlations.clear()
        plan.grids = make_grids(graph, recipe.chip, seen, choices)
    return seen, plan, referee


def evaluate(graph: Graph, port: Port, samples: Samples, task: str) -> Score:
    """The task's metric for the float graph and for the simulated port."""
    with fastest(graph) as (graph, device), fastest(port.graph) as (ported, _):
        port = replace(port, graph=ported, plan=on_device(port.plan, device))

        def there(model: Model) -> Model:
            return lambda inputs: to_device(model(to_device(inputs, device)), "cpu")

        return compare(
            there(graph), there(port), graph.fitting(samples), task, join=graph.separable
        )

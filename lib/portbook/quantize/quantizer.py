"""The one quantizer. Targets differ only by their description."""

import difflib
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from ..core.findings import InputError, some
from ..core.metrics import Score, compare
from ..core.recipe import Recipe
from ..core.samples import Samples
from ..core.tensors import Tensors
from ..graph import Graph
from ..graph.eager import EagerGraph
from ..graph.plan import Plan, Port, on_device
from .choices import make_grids, min_max_plan
from .imported import imported_plan
from .ladder import Referee, choose_wide_layers, climb, on_cpu
from .layerwise import describe_layers
from .observe import Ranges, histograms, observe
from .rank import harm_by_layer
from .result import Quantization, Rung
from .sanity import check_ranges

# How many input values the samples in memory may hold, so that memory does not grow with their number.
RANKING_VALUES = 8 * 3 * 224 * 224
HELD_OUT_VALUES = 16 * 3 * 224 * 224


@contextmanager
def fastest(graph: Graph) -> Iterator[tuple[Graph, str]]:
    """The graph on CUDA if there is one, with settings that keep its results exact and repeatable."""
    if isinstance(graph, EagerGraph) or not torch.cuda.is_available():
        yield graph, "cpu"
        return
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
        yield graph.copy("cuda"), "cuda"


def as_many_as_fit(samples: Samples, values: int, fewest: int) -> Samples:
    each = sum(math.prod(shape) for shape in samples.distinct_shapes[0])
    return samples.spread(min(128, max(fewest, values // each)))


def refuse_unknown_layers(graph: Graph, names: Mapping[str, int]) -> None:
    for name in names:
        if name not in graph.layers:
            nearest = difflib.get_close_matches(name, graph.layers, cutoff=0)
            raise InputError(
                f"layer_bits names {name!r}, which is no quantized layer.", f"The nearest: {some(nearest)}."
            )


def quantize(
    graph: Graph, calibration: Samples, recipe: Recipe, vendor_scales: Mapping[str, Any] | None = None
) -> Quantization:
    """Choose every scale and width from the calibration samples alone, and rank the layers.

    `vendor_scales`, from `load.read_vendor_scales`, takes the vendor's choices instead of making any.
    """
    refuse_unknown_layers(graph, recipe.layer_bits)
    target, samples = recipe.chip, graph.fitting(calibration)
    optimize = recipe.optimize and target.integer and not vendor_scales and bool(graph.layers)
    result = Quantization(recipe.target, {}, Plan(), {}, optimize)

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        result.seconds[name] = time.perf_counter() - started

    with fastest(graph) as (graph, device):

        def batches(group: Samples) -> Iterator[Tensors]:
            return (tuple(x.to(device) for x in batch) for batch in group.batches(graph.separable))

        held_out = fitting = samples
        if optimize and len(samples) >= 4:
            held_out = as_many_as_fit(samples.split(every=4)[1], HELD_OUT_VALUES, fewest=8)
            fitting = samples.only(name for name in samples.names if name not in held_out.names)
        with timed("calibrate"):
            seen = observe(graph, batches(fitting), correlate=fitting.items if fitting is not samples else 0)
        if optimize:
            with timed("ladder"):
                referee = Referee(graph, list(batches(held_out)), recipe.task)
                few = list(batches(as_many_as_fit(fitting, 2 * RANKING_VALUES, fewest=8)))
                choices, plan, result.rungs = climb(graph, target, seen, few, referee, fitting is not samples)
                # The choices are made, so the held-out samples may now widen the ranges too.
                seen = seen.with_ranges_of(observe(graph, referee.batches))
                seen.correlations.clear()
                plan.grids = make_grids(graph, target, seen, choices)
        elif vendor_scales:
            moved = {name: {key: x.to(device) for key, x in keys.items()} for name, keys in vendor_scales.items()}
            plan, findings = imported_plan(graph, moved, seen.points)
            result.findings += findings
        else:
            plan = min_max_plan(graph, target, seen)

        few = list(batches(as_many_as_fit(samples, RANKING_VALUES, fewest=4)))
        with timed("rank_layers"):
            harm = harm_by_layer(graph, plan, few, recipe.task)
        with timed("layer_errors"):
            result.layers = describe_layers(graph, plan, harm, few[:1])
            result.histograms = histograms(graph, plan, seen.points, few[:2])
        result.bits = {name: max(plan.weights[name].bits, recipe.layer_bits.get(name, 0)) for name in graph.layers}
        if optimize and target.widths[1] == 16:
            with timed("int16_search"):
                worst_first = [layer.name for layer in result.worst_first]
                labelled = bool(recipe.labels or calibration.labels)
                bits, rungs = choose_wide_layers(referee, seen.points, plan, worst_first, recipe, labelled)
                result.bits |= bits
                result.rungs += rungs
        if not result.rungs and graph.layers:
            referee = Referee(graph, few, recipe.task)
            name = "the vendor's scales" if vendor_scales else "min-max" if target.integer else "half precision"
            result.rungs = [Rung(name, referee.sqnr(list(referee.outputs(plan))), True)]
        result.findings += check_ranges(graph, seen, recipe)
    result.ranges = {
        name: Ranges(r.low.cpu(), r.high.cpu(), r.squares.cpu(), r.count) for name, r in seen.points.items()
    }
    result.narrow = on_device(plan, "cpu")
    return result


def evaluate(graph: Graph, port: Port, samples: Samples, task: str) -> Score:
    """The task's metric for the float graph and for the simulated port."""
    with fastest(graph) as (graph, device), fastest(port.graph) as (ported, _):
        port = replace(port, graph=ported, plan=on_device(port.plan, device))

        def there(model: Any) -> Any:
            return lambda inputs: on_cpu(model([x.to(device) for x in inputs]))

        return compare(there(graph), there(port), graph.fitting(samples), task, join=graph.separable)

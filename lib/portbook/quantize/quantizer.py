"""The one quantizer. Targets differ only by their description."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from ..core.keys import Recipe
from ..core.running.gpu import has_gpu, in_float32
from ..core.samples import Samples
from ..core.tensors import Tensors, to_device
from ..graph import Graph
from ..graph.eager import EagerGraph
from ..graph.graph import operator_name
from ..graph.plan import Plan, Port, half_plan, moved, on_device
from ..graph.torch13.bill import bill_of
from ..tasks import Task, task_of
from ..tasks.compare import Model, compare
from ..tasks.score import Score
from .checks.overflow import check_ranges
from .choices import min_max_plan
from .improve.choices import widen
from .improve.climb import optimized_plan
from .improve.widths import choose_wide_layers
from .layerwise import describe_layers
from .observe import Seen, histograms, observe
from .port import make_port
from .rank import harm_by_layer
from .result import Quantization, Rung
from .vendor.firstconv import pixels_for
from .vendor.imported import imported_plan
from .work import RANKING_VALUES, Work, as_many_as_fit, timed

RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
T = TypeVar("T")


@contextmanager
def placed(graph: Graph, device: str) -> Iterator[Graph]:
    if device == "cpu":
        yield graph
        return
    # cuDNN's recurrent layers give gradients only in training mode, and ranking needs them.
    is_recurrent = any(operator_name(node) in RECURRENT for node in graph.nodes.nodes)
    with in_float32(cudnn=not is_recurrent):
        yield graph.copy(device)


def on_fastest(graph: Graph, compute: Callable[[str], T]) -> T:
    """`compute(device)` on a GPU if there is one with room for it, and else on the CPU."""
    if not isinstance(graph, EagerGraph) and has_gpu():
        # A full GPU also fails inside cuBLAS and cuDNN. A true fault recurs on the CPU.
        with suppress(RuntimeError):
            return compute("cuda")
    return compute("cpu")


def quantize(
    graph: Graph,
    calibration: Samples,
    recipe: Recipe,
    vendor_scales: Mapping[str, Any] | None = None,
    labelled: bool = False,
    task: Task | None = None,
) -> Quantization:
    """Choose every scale and width from the calibration samples alone, and rank the layers.

    Args:
        graph: From `graph.capture`. It is not changed.
        calibration: The samples that every choice is made and judged on.
        recipe: It has the target, the budgets and the tolerance.
        vendor_scales: From `load.read_vendor_scales`, to take the vendor's choices and make none.
        labelled: Whether the evaluation will have labels, which allows a smaller loss.
        task: A job's, with its `decode`. By default, the recipe's.

    Returns:
        The choices and what they cost, for `make_port`.
    """
    pins = graph.pinned(recipe.layer_bits)
    samples = graph.fitting(calibration)
    pixels = pixels_for(graph, samples, recipe)
    fitted = (task or task_of(recipe)).fitted(map(graph, samples.spread(64)))
    labelled = labelled or bool(recipe.labels or calibration.labels)

    def on(device: str) -> Quantization:
        with placed(graph, device) as there:
            work = Work(there, samples, recipe, fitted, device, pins, labelled, pixels)
            return choose(work, vendor_scales)

    result = on_fastest(graph, on)
    if recipe.chip.is_mlu:
        add_bill(graph, result)
    return result


def choose(work: Work, vendor_scales: Mapping[str, Any] | None) -> Quantization:
    graph, recipe, target = work.graph, work.recipe, work.recipe.chip
    optimize = recipe.optimize and target.integer and not vendor_scales and bool(graph.layers)
    result = Quantization(recipe.target, {}, Plan(), {}, optimize, half=recipe.is_half)
    few = list(work.batches(as_many_as_fit(work.samples, RANKING_VALUES, fewest=4)))
    if optimize:
        seen, plan, referee = optimized_plan(work, result, few)
    else:
        seen, plan = plain_plan(work, result, vendor_scales)
        referee = work.referee(few)
    if graph.layers and not optimize:
        name = "min-max" if target.integer else "half precision"
        sqnr = referee.sqnr(replace(plan, half=not target.integer))
        result.rungs = [Rung("the vendor's scales" if vendor_scales else name, sqnr, True)]

    with timed(result.seconds, "rank_layers"):
        harm = harm_by_layer(graph, plan, few, work.task)
    with timed(result.seconds, "layer_errors"):
        result.layers = describe_layers(graph, plan, harm, few[:1])
        result.histograms = histograms(graph, plan, seen.points, few[:2])
    for name in graph.layers:
        result.bits[name] = max(plan.weights[name].bits, work.pins.get(name, 0))

    if optimize and target.has_int16:
        with timed(result.seconds, "int16_search"):
            worst = [layer.name for layer in result.worst_first]
            wide = choose_wide_layers(referee, seen.points, plan, worst, work.pins)
        result.bits |= dict.fromkeys(wide, 16)
    if widened := [name for name in graph.layers if result.bits[name] > plan.weights[name].bits]:
        final = widen(graph, seen.points, plan, result.bits, optimize)
        describe_widened(work, result, final, few)
        width = "int16" if target.has_int16 else "float32"
        sqnr = referee.sqnr(replace(final, half=not target.integer))
        title = f"{width} for {len(widened)} of {len(graph.layers)} layers"
        result.rungs.append(Rung(title, sqnr, True))

    result.findings += check_ranges(graph, seen, recipe)
    result.ranges = {name: moved(ranges, "cpu") for name, ranges in seen.points.items()}
    result.narrow = replace(on_device(plan, "cpu"), pixels=work.pixels)
    return result


def describe_widened(work: Work, result: Quantization, final: Plan, few: list[Tensors]) -> None:
    """Rank the layers again, so that one with more bits shows the error that it really has."""
    narrow_ranks = [layer.rank for layer in result.layers]
    harm = harm_by_layer(work.graph, final, few, work.task)
    result.layers = describe_layers(work.graph, final, harm, few[:1])
    for layer, rank in zip(result.layers, narrow_ranks, strict=True):
        layer.narrow_rank = rank


def add_bill(graph: Graph, result: Quantization) -> None:
    """int16 makes some adapters needless, so its rung's cost is counted on the port itself."""
    port = make_port(graph, result)
    result.bill = bill_of(graph, port.graph, port.plan)
    if result.bill.wide_layers and result.rungs:
        result.rungs[-1].extra_traffic = result.bill.extra_traffic
        result.rungs[-1].int16_work = result.bill.int16_work


def plain_plan(
    work: Work, result: Quantization, scales: Mapping[str, Any] | None
) -> tuple[Seen, Plan]:
    """Min-max, or the vendor's scales. Adds its time and findings to `result`."""
    with timed(result.seconds, "calibrate"):
        seen = observe(work.graph, work.batches(work.samples))
    if not work.recipe.chip.integer:
        return seen, half_plan(work.graph)
    if not scales:
        return seen, min_max_plan(work.graph, work.recipe.chip, seen.points)
    there = {
        name: {key: x.to(work.device) for key, x in own.items()} for name, own in scales.items()
    }
    plan, findings = imported_plan(work.graph, there, seen.points)
    result.findings += [own for own in findings if not (own.code == "firstconv" and work.pixels)]
    return seen, plan


def evaluate(graph: Graph, port: Port, samples: Samples, task: str | Task) -> Score:
    """The task's metric for the float graph and for the simulated port, and every output's.

    Args:
        graph: The float model, from `graph.capture`.
        port: From `make_port`.
        samples: The evaluation samples, with or without labels.
        task: A job's, or a task's name.
    """

    def on(device: str) -> Score:
        def there(model: Model) -> Model:
            return lambda inputs: to_device(model(to_device(inputs, device)), "cpu")

        with placed(graph, device) as original, placed(port.graph, device) as ported:
            simulated = Port(ported, on_device(port.plan, device))
            fitting = graph.fitting(samples)
            return compare(there(original), there(simulated), fitting, task, join=graph.separable)

    score = on_fastest(graph, on)
    score.details["half"] = port.plan.half
    return score

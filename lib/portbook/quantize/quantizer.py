"""The one quantizer: from samples to the way in which every tensor is rounded."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..core.keys import Recipe
from ..core.samples import Samples
from ..graph import Graph
from ..graph.plan import Plan, half_plan, moved, on_device
from ..tasks import Task, task_of
from ..tasks.score import TOLERANCE
from .checks.overflow import check_ranges
from .choices import plain_plan
from .evaluation import on_fastest, placed
from .improve.choices import widen
from .improve.climb import climb, finished, held_out_of
from .improve.ladder import Ladder
from .improve.validation import Validation
from .layerwise import describe_layers
from .observe import Seen, histograms, observe
from .rank import Harm, harm_by_layer
from .result import Quantization, Rung
from .work import Work, timed


class Chosen(NamedTuple):
    result: Quantization
    seen: Seen  # What calibration saw.
    validation: Validation  # The samples that its rungs were judged on.


def quantize(
    graph: Graph,
    calibration: Samples,
    recipe: Recipe,
    vendor_scales: Mapping[str, Any] | None = None,
    *,
    task: Task | None = None,
    evaluation: Samples | None = None,
) -> Quantization:
    """Choose every scale and width, and rank the layers.

    Args:
        graph: From `graph.capture`. It is not changed. Its target may add rungs and levels of cost.
        calibration: The samples that every scale is chosen on.
        recipe: It has the budgets and the tolerance.
        vendor_scales: From `load.read_vendor_scales`, to take the vendor's choices and make none.
        task: A job's, with its `decode` and `metric`. By default, the recipe's.
        evaluation: The samples that choose a level of cost. By default, part of calibration.

    Returns:
        The choices and what they cost, for `make_port`.
    """
    pins = graph.pinned(recipe.layer_bits)
    samples = graph.fitting(calibration)
    fitted = (task or task_of(recipe)).fitted(map(graph, samples.spread(64)))
    judges = held_out_of(samples) if evaluation is None else evaluation
    if not judges.labels and recipe.labels and recipe.tolerance is None:
        # About half of the changed answers were wrong before, and cost nothing against labels.
        recipe = recipe.model_copy(update={"tolerance": 2 * TOLERANCE})

    def on(device: str) -> Quantization:
        with placed(graph, device) as there:
            work = Work(graph, there, samples, judges, recipe, fitted, device, pins, vendor_scales)
            result, seen, validation = graph.target.choose(work)
            describe(work, result, seen, validation)
            result.findings += check_ranges(there, seen, result.layers, work.arithmetic)
            return result

    result = on_fastest(graph, on)
    return replace(result, score=None) if evaluation is None else result


def choose(work: Work) -> Chosen:
    """Climb the ladder. Without `optimize`, take plain min-max."""
    if work.optimizes:
        ladder, seen = climb(work, Ladder)
        result = result_of(work, finished(ladder, seen), seen, ladder.rungs)
        return Chosen(result, seen, ladder.validation)
    seen = calibrate(work)
    if not work.arithmetic.integer:
        return with_one_rung(work, half_plan(work.graph), seen, "half precision")
    plan = plain_plan(work.graph, work.arithmetic, seen.points)
    return with_one_rung(work, plan, seen, "min-max")


def calibrate(work: Work) -> Seen:
    with timed(work.seconds, "calibrate"):
        return observe(work.graph, work.batches(work.samples))


def with_one_rung(work: Work, plan: Plan, seen: Seen, name: str) -> Chosen:
    validation, rungs = Validation(work.graph, work.few, work.task), []
    if work.graph.layers:
        sqnr = min(validation.sqnrs(replace(plan, half=not work.arithmetic.integer)))
        rungs.append(Rung(name, sqnr, True))
    return Chosen(result_of(work, plan, seen, rungs), seen, validation)


def result_of(work: Work, plan: Plan, seen: Seen, rungs: list[Rung]) -> Quantization:
    """This plan, on the CPU, with the widths that the recipe pins."""
    ranges = {name: moved(ranges, "cpu") for name, ranges in seen.points.items()}
    layers = work.graph.layers
    bits = {name: max(plan.weights[name].bits, work.pins.get(name, 0)) for name in layers}
    result = Quantization(work.arithmetic, ranges, on_device(plan, "cpu"), bits, work.optimizes)
    return replace(result, half=work.is_half, rungs=list(rungs), seconds=work.seconds)


def describe(work: Work, result: Quantization, seen: Seen, validation: Validation) -> None:
    """Add each layer's errors and histogram, and a rung for the layers that have more bits."""
    graph, arithmetic, plan = work.graph, work.arithmetic, on_device(result.narrow, work.device)
    with timed(result.seconds, "rank_layers"):
        harm = harm_by_layer(graph, plan, work.few, work.task)
    with timed(result.seconds, "layer_errors"):
        result.layers = describe_layers(graph, plan, harm, work.few[:1])
        result.histograms = histograms(graph, plan, seen.points, work.few[:2])
    widened = [name for name in graph.layers if result.bits[name] > plan.weights[name].bits]
    if not widened:
        return
    # Ranked again, a layer with more bits shows the error that it really has.
    final = widen(graph, seen.points, plan, result.bits, result.optimized)
    if arithmetic.has_int16:
        harm = harm_by_layer(graph, final, work.few, work.task)
    else:  # Each layer's harm is its own, and in float it has none.
        harm |= dict.fromkeys(widened, Harm(0, 0, 0))
    narrow_layers, result.layers = result.layers, describe_layers(graph, final, harm, work.few[:1])
    for layer, narrow in zip(result.layers, narrow_layers, strict=True):
        layer.narrow_rank = narrow.rank
    width = "int16" if arithmetic.has_int16 else "float32"
    sqnr = min(validation.sqnrs(replace(final, half=not arithmetic.integer)))
    rung = Rung(f"{width} for {len(widened)} of {len(graph.layers)} layers", sqnr, True)
    if result.bill:
        rung.extra_traffic, rung.int16_work = result.bill.extra_traffic, result.bill.int16_work
    result.rungs.append(rung)

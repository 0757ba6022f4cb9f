"""The one quantizer. Targets differ only by their description."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..core.keys import Recipe
from ..core.samples import Samples
from ..graph import Graph
from ..graph.plan import Plan, half_plan, moved, on_device
from ..graph.torch13.bill import bill_of
from ..tasks import Task, task_of
from ..tasks.score import TOLERANCE
from .checks.overflow import check_ranges
from .choices import min_max_plan
from .evaluation import Evaluator, on_fastest, placed
from .improve.choices import widen
from .improve.climb import climb, finished, held_out_of
from .improve.levels import Trial, cheapest
from .improve.validation import Validation
from .layerwise import describe_layers, ranked
from .observe import Seen, histograms, observe
from .port import make_port
from .rank import harm_by_layer
from .result import Quantization, Rung
from .vendor.firstconv import pixels_for
from .vendor.imported import imported_plan
from .work import Work, timed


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
        graph: From `graph.capture`. It is not changed.
        calibration: The samples that every scale is chosen on.
        recipe: It has the target, the budgets and the tolerance.
        vendor_scales: From `load.read_vendor_scales`, to take the vendor's choices and make none.
        task: A job's, with its `decode` and `metric`. By default, the recipe's.
        evaluation: The samples that choose an MLU's level of cost. By default, part of calibration.

    Returns:
        The choices and what they cost, for `make_port`.
    """
    pins = graph.pinned(recipe.layer_bits)
    samples = graph.fitting(calibration)
    pixels = pixels_for(graph, samples, recipe)
    fitted = (task or task_of(recipe)).fitted(map(graph, samples.spread(64)))
    judges = held_out_of(samples) if evaluation is None else evaluation
    if not judges.labels and recipe.labels and recipe.tolerance is None:
        # About half of the changed answers were wrong before, and cost nothing against labels.
        recipe = recipe.model_copy(update={"tolerance": 2 * TOLERANCE})

    def on(device: str) -> Quantization:
        with placed(graph, device) as there:
            work = Work(there, samples, recipe, fitted, device, pins, pixels)
            return choose(graph, work, judges, vendor_scales)

    result = on_fastest(graph, on)
    return replace(result, score=None) if evaluation is None else result


def choose(
    original: Graph, work: Work, judges: Samples, vendor_scales: Mapping[str, Any] | None
) -> Quantization:
    """`original` is the graph on the CPU."""
    graph, recipe, target = work.graph, work.recipe, work.recipe.chip
    optimize = recipe.optimize and target.integer and not vendor_scales and bool(graph.layers)
    start = Quantization(recipe.target, {}, Plan(), {}, optimize, half=recipe.is_half)
    start.seconds = work.seconds
    if optimize:
        ladder, seen = climb(work)
        plan, validation, rungs = finished(ladder, seen), ladder.validation, ladder.rungs
    else:
        seen, plan = plain_plan(work, start, vendor_scales)
        validation, rungs = Validation(graph, work.few, work.task), []
    if graph.layers and not optimize:
        name = "min-max" if target.integer else "half precision"
        sqnr = min(validation.sqnrs(replace(plan, half=not target.integer)))
        rungs.append(Rung("the vendor's scales" if vendor_scales else name, sqnr, True))
    start.ranges = {name: moved(ranges, "cpu") for name, ranges in seen.points.items()}

    score_of = Evaluator(original, judges, work.task)

    def with_plan(plan: Plan, wide: dict[str, int]) -> Quantization:
        given = wide | work.pins
        bits = {name: max(plan.weights[name].bits, given.get(name, 0)) for name in graph.layers}
        narrow = replace(on_device(plan, "cpu"), pixels=work.pixels)
        return replace(start, narrow=narrow, bits=bits, rungs=list(rungs))

    def assess(name: str, plan: Plan, wide: dict[str, int]) -> Trial:
        result = with_plan(plan, wide)
        port = make_port(original, result)
        result.bill = bill_of(original, port.graph, port.plan)
        with timed(start.seconds, "evaluate"):
            result.score = score_of(port)
        return Trial(name, result, result.score)

    if optimize and target.is_mlu:
        with timed(start.seconds, "levels"):
            result = cheapest(work, ladder, seen, assess)
    else:
        result = with_plan(plan, {})
    if target.is_mlu and not result.bill:
        port = make_port(original, result)
        result.bill = bill_of(original, port.graph, port.plan)
    describe(work, result, seen, validation)
    result.findings += check_ranges(graph, seen, result.layers, recipe)
    return result


def describe(work: Work, result: Quantization, seen: Seen, validation: Validation) -> None:
    """Add each layer's errors and histogram, and a rung for the layers that have more bits."""
    graph, target, plan = work.graph, work.recipe.chip, on_device(result.narrow, work.device)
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
    narrow_layers, result.layers = result.layers, ranked(graph, final, work.few, work.task)
    for layer, narrow in zip(result.layers, narrow_layers, strict=True):
        layer.narrow_rank = narrow.rank
    width = "int16" if target.has_int16 else "float32"
    sqnr = min(validation.sqnrs(replace(final, half=not target.integer)))
    rung = Rung(f"{width} for {len(widened)} of {len(graph.layers)} layers", sqnr, True)
    if result.bill:
        rung.extra_traffic, rung.int16_work = result.bill.extra_traffic, result.bill.int16_work
    result.rungs.append(rung)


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
        name: {key: x.to(work.device) for key, x in entries.items()}
        for name, entries in scales.items()
    }
    plan, findings = imported_plan(work.graph, there, seen.points)
    result.findings += [
        finding for finding in findings if not (finding.code == "firstconv" and work.pixels)
    ]
    return seen, plan

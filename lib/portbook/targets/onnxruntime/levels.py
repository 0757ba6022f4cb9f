"""Keep in float the layers that are faster so, and then the worst, until the file passes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...core.findings import Finding, some
from ...core.keys import Recipe
from ...core.samples import probes
from ...graph.plan import on_device
from ...graph.traced import Examples
from ...quantize import Quantization, make_port
from ...quantize.checks.verdict import misses, passes
from ...quantize.evaluation import Evaluator
from ...quantize.layerwise import ranked
from ...quantize.quantizer import Chosen, choose
from ...quantize.work import Work, timed
from ...tasks.score import Score
from .measure import FileScorer
from .speed import float_layers

NOISE_LEFT = (1 / 2, 1 / 4, 1 / 10, 1 / 40)  # By each level of float layers.
SURE_DB = 3  # Real kernels round a little otherwise than the simulation.


def choose_floats(work: Work) -> Chosen:
    if not work.optimizes:
        return choose(work)
    graph, recipe = work.original, work.recipe
    slow = dict.fromkeys(float_layers(graph, work.pins), 32)
    if len(slow) == len(graph.layers):  # Nothing is rounded, so no rung could help.
        return choose(
            replace(work, pins=slow, recipe=recipe.model_copy(update={"optimize": False}))
        )
    chosen = choose(replace(work, pins=slow))
    result, simulated = chosen.result, Evaluator(graph, work.judges, work.task)
    if work.samples.is_noise:
        return chosen
    with timed(work.seconds, "evaluate"):
        result.score = simulated(make_port(graph, result))
    if is_sure(result.score, recipe):
        return chosen
    examples = Examples(probes(work.samples), work.samples.input_names, graph.output_names)
    measured = FileScorer(graph, examples, simulated.in_float, work.task, recipe)
    with timed(work.seconds, "levels"):
        for floats in levels(work, result):
            bits = dict.fromkeys(floats, 32)
            if passes(partial(measured, work.judges), make_port(graph, result, bits), recipe):
                result.score = result.score if bits == slow else None
                result.bits |= bits
                result.findings += for_accuracy(floats, slow)
                break
    return chosen


def is_sure(score: Score, recipe: Recipe) -> bool:
    """Whether the simulation passes by so much that the file will."""
    margin = score.margin(recipe.tolerance, recipe.min_sqnr_db)
    is_clear = score.passes(recipe.tolerance, recipe.min_sqnr_db + SURE_DB)
    return is_clear and margin >= score.uncertainty and not misses(score, recipe)


def levels(work: Work, result: Quantization) -> Iterator[list[str]]:
    """Ever more float layers, the worst first. The layers' noise powers add up."""
    last = [name for name, bits in result.bits.items() if bits == 32]
    yield last
    layers = ranked(work.graph, on_device(result.narrow, work.device), work.few, work.task)
    layers = [x for x in layers if x.name not in last and x.name not in work.pins]
    layers.sort(key=lambda layer: layer.rank)
    noise = [10 ** (-layer.alone_db / 10) for layer in layers]
    for share in (*NOISE_LEFT, -math.inf):
        kept = (at for at in range(1, len(noise)) if sum(noise[at:]) <= share * sum(noise))
        worst = [layer.name for layer in layers[: next(kept, len(noise))]]
        # A layer between float ones may now be faster in float too.
        floats = float_layers(work.original, work.pins | dict.fromkeys(last + worst, 32))
        if floats != last:
            yield (last := floats)


def for_accuracy(floats: list[str], slow: dict[str, int]) -> list[Finding]:
    more = [name for name in floats if name not in slow]
    message = f"The file lost too much, so {len(more)} more layers stay in float: {some(more)}."
    return [Finding("stays-float", "note", message)] if more else []

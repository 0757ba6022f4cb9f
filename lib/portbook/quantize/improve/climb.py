"""The order in which the ladder's rungs are tried, and the samples that they are tried on."""

from dataclasses import replace
from functools import partial

from ...core.tensors import Tensors
from ...graph.plan import Plan
from ..observe import Seen, observe
from ..result import Quantization
from ..work import HELD_OUT_VALUES, RANKING_VALUES, STUDIED_VALUES, Work, as_many_as_fit, timed
from .choices import make_grids
from .ladder import Ladder
from .referee import Referee
from .sensitivity import study
from .smoothing import NoiseModel


def optimized_plan(
    work: Work, result: Quantization, few: list[Tensors]
) -> tuple[Seen, Plan, Referee]:
    """Fit the ladder on most samples, and judge its rungs on the rest.

    Adds its times and rungs to `result`.
    """
    graph, samples, target = work.graph, work.samples, work.recipe.chip
    held_out = fitting = samples
    if enough := len(samples) >= 4:
        held_out = as_many_as_fit(samples.split(every=4)[1], HELD_OUT_VALUES, fewest=8)
        fitting = samples.only(name for name in samples.names if name not in held_out.names)
    with timed(result.seconds, "calibrate"):
        seen = observe(graph, work.batches(fitting))
        studied = as_many_as_fit(fitting, STUDIED_VALUES, fewest=24)
        batches = partial(work.batches, studied)
        sensitivity = study(graph, seen.points, batches, studied.items, work.task)
    with timed(result.seconds, "ladder"):
        referee = work.referee(list(work.batches(held_out)))
        ladder = Ladder(NoiseModel(graph, target, seen.points, sensitivity, enough), referee)
        ladder.stretch()
        if enough:
            ladder.round_with_feedback()
            ladder.equalize()
        if not target.affine:  # It has a zero point and a scale per channel for free.
            ladder.adapt(work.pins, has_firstconv=bool(work.pixels), few=few)
        if enough:
            ladder.clip(list(work.batches(as_many_as_fit(fitting, RANKING_VALUES, fewest=8))))
        # The choices are made, so the held-out samples may now widen the ranges too. Not where
        # there is a gain: one new outlier in a raised channel would coarsen all the others.
        seen = seen.with_ranges_of(observe(graph, referee.batches))
        wider = make_grids(graph, target, seen.points, ladder.choices)
        plain = {point: grid for point, grid in wider.items() if grid.gain is None}
        plan = replace(ladder.plan, grids=ladder.plan.grids | plain)
    result.rungs = ladder.rungs
    return seen, plan, referee

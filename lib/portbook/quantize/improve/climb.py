"""The samples that the rungs are fitted to, and those that judge them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ...core.samples import Samples
from ...graph.plan import Plan
from ..observe import Seen, observe
from ..work import HELD_OUT_VALUES, STUDIED_VALUES, Work, as_many_as_fit, timed
from .choices import make_grids
from .ladder import Ladder
from .sensitivity import study
from .smoothing import NoiseModel
from .validation import Validation

L = TypeVar("L", bound=Ladder)
FEWEST = 4  # Samples, to hold some out.


def held_out_of(samples: Samples) -> Samples:
    if len(samples) < FEWEST:
        return samples
    return as_many_as_fit(samples.split(every=4)[1], HELD_OUT_VALUES, fewest=8)


def climb(work: Work, make_ladder: Callable[[NoiseModel, Validation], L]) -> tuple[L, Seen]:
    """Fit the rungs that add nothing on most samples, and judge them on the rest.

    Also returns what all the samples show.
    """
    graph, samples = work.graph, work.samples
    held_out, fitting = held_out_of(samples), samples
    if enough := len(samples) >= FEWEST:
        fitting = samples.only(name for name in samples.names if name not in held_out.names)
    with timed(work.seconds, "calibrate"):
        seen = observe(graph, work.batches(fitting))
        studied = as_many_as_fit(fitting, STUDIED_VALUES, fewest=24)
        batches = partial(work.batches, studied)
        sensitivity = study(graph, seen.points, batches, studied.items, work.task)
    with timed(work.seconds, "ladder"):
        validation = Validation(graph, list(work.batches(held_out)), work.task)
        model = NoiseModel(graph, work.arithmetic, seen.points, sensitivity, enough)
        ladder = make_ladder(model, validation)
        ladder.climb()
        if enough:
            ladder.clip(work.few_of(fitting, fewest=8))
        return ladder, seen.with_ranges_of(observe(graph, validation.batches))


def finished(ladder: Ladder, seen: Seen) -> Plan:
    """The choices are made, so the held-out samples may now widen the ranges too.

    Not where there is a gain: one new outlier in a raised channel would coarsen all the others.
    """
    wider = make_grids(ladder.graph, ladder.arithmetic, seen.points, ladder.choices)
    plain = {point: grid for point, grid in wider.items() if grid.gain is None}
    return replace(ladder.plan, grids=ladder.plan.grids | plain)

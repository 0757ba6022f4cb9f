"""Climb the ladder: keep each improvement only if it helps on samples it was not fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..core.keys import Recipe
from ..core.targets import Target
from ..core.tensors import Tensors
from ..graph import Graph
from ..graph.plan import Plan
from .choices import Choices, make_grids, make_weights, min_max_plan, widen
from .clipping import best_clips
from .observe import Ranges, RangesAt, Seen, observe
from .rank import Harm, harm_by_layer
from .referee import Referee
from .result import Rung
from .smoothing import smoothing_gains

WORTH_DB = 0.1


def climb(
    graph: Graph,
    target: Target,
    seen: Seen,
    fitting: list[Tensors],
    referee: Referee,
    fitted_rungs: bool,
) -> tuple[Choices, Plan, list[Rung]]:
    """`fitting` is a few of the samples behind `seen`.

    Without `fitted_rungs`, none is held out to judge by.
    """
    choices = Choices()
    plan = min_max_plan(graph, target, seen)
    best = referee.sqnr(plan)
    rungs = [Rung("min-max", best, True)]

    def attempt(
        name: str, changed: Choices, layers: Sequence[str] = (), worth: float = WORTH_DB
    ) -> None:
        nonlocal choices, plan, best
        weights = {layer: make_weights(graph, target, seen, changed, layer) for layer in layers}
        tried = Plan(make_grids(graph, target, seen, changed), plan.weights | weights)
        score = referee.sqnr(tried)
        rungs.append(Rung(name, score, score > best + worth))
        if rungs[-1].kept:
            choices, plan, best = changed, tried, score

    if not target.affine:  # An affine target has this rung and centring for free.
        attempt("channel stretching", replace(choices, stretch=True), graph.layers)
    # Centring and smoothing can put float operators on a chip, so they go only where the input's
    # error matters.
    owners = worst_inputs(harm_by_layer(graph, plan, fitting[::2], referee.task, probes=1))
    needy = [point for point, owner in graph.points.items() if owner in owners]
    lopsided = frozenset(
        () if target.affine else (p for p in plan.grids if is_lopsided(seen.points[p]))
    )
    if lopsided.intersection(needy):
        attempt("input centring", replace(choices, centred=lopsided.intersection(needy)))
    if lopsided.difference(needy):  # A detector's weak layers change with the objects in the photo.
        attempt("centring everywhere", replace(choices, centred=lopsided), worth=5 * WORTH_DB)
    if fitted_rungs:
        # The large gains come first, since a large error would hide what a later rung does for a
        # small one.
        attempt("error-aware rounding", replace(choices, feedback=True), graph.layers)
        early = observe(graph, fitting[: len(fitting) // 2 or 1]).points
        gains, readers = smoothing_gains(graph, target, needy, seen.points, early, choices)
        if gains:
            attempt("input smoothing", replace(choices, gains=gains), readers)
        attempt("clipping", replace(choices, clips=best_clips(graph, plan, fitting, referee.task)))
    return choices, plan, rungs


def worst_inputs(harm: Mapping[str, Harm], share: float = 0.95) -> list[str]:
    """The fewest layers whose inputs do this share of all the inputs' harm."""
    names = sorted(harm, key=lambda name: -harm[name].inputs)
    so_far = np.cumsum([harm[name].inputs for name in names])
    return names[: int(np.searchsorted(so_far, share * so_far[-1])) + 1] if so_far[-1] else names


def is_lopsided(ranges: Ranges) -> bool:
    """Whether a symmetric grid would leave a quarter of its values unused; a ReLU leaves half."""
    return bool(
        ranges.high.max().clamp(min=0) - ranges.low.min().clamp(max=0) < 1.5 * ranges.largest.max()
    )


def choose_wide_layers(
    referee: Referee,
    ranges: RangesAt,
    narrow: Plan,
    worst_first: list[str],
    recipe: Recipe,
    labelled: bool,
) -> tuple[dict[str, int], list[Rung]]:
    """int16 for ever more of the worst layers, until the tolerance is met or the share is spent."""
    graph, pins = referee.graph, recipe.layer_bits
    room = int(recipe.int16_share * len(graph.layers) + 1e-9) - list(pins.values()).count(16)
    free = [name for name in worst_first if name not in pins][: max(0, room)]
    # Nothing less can meet it.
    count = len(free) if recipe.tolerance == 0 and referee.task.has_answers else 0
    while free:
        bits = dict.fromkeys(free[:count], 16)
        plan = widen(graph, ranges, narrow, bits | pins, True)
        if count == len(free) or referee.meets(plan, recipe, labelled):
            rung = Rung(
                f"int16 for {count} of {len(graph.layers)} layers", referee.sqnr(plan), True
            )
            return bits, [rung] if count else []
        count = min(len(free), max(2, 2 * count))
    return {}, []

"""Climb the ladder: try each improvement, and keep it only if it helps on samples it was not fitted to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from ..core.metrics import default_tolerance, match, pooled, powers, predict, worst_sqnr
from ..core.recipe import Recipe
from ..core.targets import Target
from ..core.tensors import Tensors, decibels
from ..graph import Graph
from ..graph.plan import Plan, simulate
from .choices import Choices, make_grids, make_weights, min_max_plan, widen
from .clipping import best_clips
from .observe import Ranges, Seen, observe
from .rank import Harm, harm_by_layer, what_counts
from .result import Rung
from .smoothing import smoothing_gain, streams

WORTH_DB = 0.1
AMPLIFY = 4


@dataclass
class Referee:
    """Judges plans on the held-out calibration samples."""

    graph: Graph
    batches: list[Tensors]
    task: str
    expected: list[Tensors] = field(init=False)

    def __post_init__(self) -> None:
        self.expected = [self.graph(batch) for batch in self.batches]

    def outputs(self, plan: Plan) -> Iterator[tuple[Tensors, Tensors]]:
        return zip(self.expected, (simulate(self.graph, plan, batch) for batch in self.batches), strict=True)

    def sqnr(self, pairs: Sequence[tuple[Tensors, Tensors]]) -> float:
        """From each sample's noise amplitude, not its power: one wild sample changes only one answer."""
        sums = []
        for want, got in pairs:
            both = zip(what_counts(self.task, want, want), what_counts(self.task, got, want), strict=False)
            rows = len(want[0]) if self.graph.separable else 1
            gaps = [(a, a - b if a.shape == b.shape else a) for a, b in both]
            sums.append(
                [[float(x.reshape(rows, -1).norm(dim=1).sum()) if x.numel() else 0 for x in gap] for gap in gaps]
            )
        return min(decibels(signal**2, noise**2) for signal, noise in np.sum(sums, axis=0))

    def meets(self, pairs: Sequence[tuple[Tensors, Tensors]], recipe: Recipe, labelled: bool) -> bool:
        """Estimate whether the evaluation will be within the tolerance.

        A few samples hardly ever show a changed answer. But small errors change answers in proportion
        to their size, so we count the changes under errors several times as large, and divide.
        """
        if self.task == "tensor":
            return worst_sqnr(powers(*(on_cpu(side) for side in pair)) for pair in pairs) >= recipe.min_sqnr_db + 1
        matches = []
        for want, got in ([on_cpu(side) for side in pair] for pair in pairs):
            for factor in (AMPLIFY, -AMPLIFY):
                louder = [
                    a.lerp(b, factor).clamp(a.min(), a.max()) if a.is_floating_point() else b
                    for a, b in zip(want, got, strict=True)
                ]
                matches += [
                    match(self.task, *two)
                    for two in zip(predict(self.task, want), predict(self.task, louder), strict=True)
                ]
        # About half of the changed answers were wrong before, and cost nothing against labels.
        loss = (1 - pooled(self.task, matches)) / AMPLIFY / (2 if labelled else 1)
        return loss < (default_tolerance(labelled) if recipe.tolerance is None else recipe.tolerance)


def on_cpu(tensors: Sequence[torch.Tensor]) -> Tensors:
    return tuple(x.cpu() for x in tensors)


def climb(
    graph: Graph, target: Target, seen: Seen, fitting: list[Tensors], referee: Referee, fitted_rungs: bool
) -> tuple[Choices, Plan, list[Rung]]:
    """`fitting` is a few of the samples behind `seen`. Without `fitted_rungs`, none is held out to judge by."""
    choices = Choices()
    plan = min_max_plan(graph, target, seen)
    best = referee.sqnr(list(referee.outputs(plan)))
    rungs = [Rung("min-max", best, True)]

    def attempt(name: str, changed: Choices, layers: Sequence[str] = (), worth: float = WORTH_DB) -> None:
        nonlocal choices, plan, best
        weights = {layer: make_weights(graph, target, seen, changed, layer) for layer in layers}
        tried = Plan(make_grids(graph, target, seen, changed), plan.weights | weights)
        score = referee.sqnr(list(referee.outputs(tried)))
        rungs.append(Rung(name, score, score > best + worth))
        if rungs[-1].kept:
            choices, plan, best = changed, tried, score

    if not target.affine:  # An affine target has this rung and centring for free.
        attempt("channel stretching", replace(choices, stretch=True), graph.layers)
    # Centring and smoothing can put float operators on a chip, so they go only where the input's error matters.
    owners = worst_inputs(harm_by_layer(graph, plan, fitting[::2], referee.task, probes=1))
    needy = [point for point, owner in graph.points.items() if owner in owners]
    lopsided = frozenset(() if target.affine else (p for p in plan.grids if is_lopsided(seen.points[p])))
    if lopsided.intersection(needy):
        attempt("input centring", replace(choices, centred=lopsided.intersection(needy)))
    if lopsided.difference(needy):  # A detector's weak layers change with the objects in the photo.
        attempt("centring everywhere", replace(choices, centred=lopsided), worth=5 * WORTH_DB)
    if fitted_rungs:
        # The large gains come first, since a large error would hide what a later rung does for a small one.
        attempt("error-aware rounding", replace(choices, feedback=True), graph.layers)
        early, gains, changed = (
            observe(graph, fitting[: len(fitting) // 2 or 1]).points,
            dict[str, torch.Tensor](),
            [],
        )
        for stream in (stream for stream in streams(graph, target) if set(stream.points) & set(needy)):
            if (gain := smoothing_gain(graph, target, stream, seen.points, early, choices)) is not None:
                gains |= dict.fromkeys(stream.points, gain)
                changed += stream.readers
        if gains:
            attempt("input smoothing", replace(choices, gains=gains), changed)
        attempt("clipping", replace(choices, clips=best_clips(graph, plan, fitting, referee.task)))
    return choices, plan, rungs


def worst_inputs(harm: Mapping[str, Harm], share: float = 0.95) -> list[str]:
    """The fewest layers whose inputs do this share of all the inputs' harm."""
    names = sorted(harm, key=lambda name: -harm[name].inputs)
    so_far = np.cumsum([harm[name].inputs for name in names])
    return names[: int(np.searchsorted(so_far, share * so_far[-1])) + 1] if so_far[-1] else names


def is_lopsided(ranges: Ranges) -> bool:
    """Whether a symmetric grid would leave a quarter of its values unused, as it leaves half after a ReLU."""
    return bool(ranges.high.max().clamp(min=0) - ranges.low.min().clamp(max=0) < 1.5 * ranges.largest.max())


def choose_wide_layers(
    referee: Referee, ranges: Mapping[str, Ranges], narrow: Plan, worst_first: list[str], recipe: Recipe, labelled: bool
) -> tuple[dict[str, int], list[Rung]]:
    """int16 for the worst layers, twice as many each time, until the tolerance is met or the share is spent."""
    graph, pins = referee.graph, recipe.layer_bits
    room = int(recipe.int16_share * len(graph.layers) + 1e-9) - list(pins.values()).count(16)
    free = [name for name in worst_first if name not in pins][: max(0, room)]
    count = len(free) if recipe.tolerance == 0 and recipe.task != "tensor" else 0  # Nothing less can meet it.
    while free:
        bits = dict.fromkeys(free[:count], 16)
        pairs = list(referee.outputs(widen(graph, recipe.chip, ranges, narrow, bits | pins, True)))
        if count == len(free) or referee.meets(pairs, recipe, labelled):
            return bits, [
                Rung(f"int16 for {count} of {len(graph.layers)} layers", referee.sqnr(pairs), True)
            ] if count else []
        count = min(len(free), max(2, 2 * count))
    return {}, []

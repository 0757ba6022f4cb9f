"""Climb the ladder: keep each improvement only if it helps on samples it was not fitted to."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch

from ...core.tensors import Tensors
from ...graph import Graph
from ...graph.plan import Plan
from ...graph.torch13.cost import costs_by_layer, sizes_of, total
from ..choices import min_max_plan
from ..result import Rung
from .adapters import price_after
from .budget import buy, offers_for, stream_gains, with_offers
from .choices import Choices, make_grids, make_weights
from .clipping import best_clips
from .referee import Referee
from .smoothing import NoiseModel
from .streams import streams
from .widths import is_within_reach

WORTH_DB = 0.1
# For a free rung on the weights alone. A larger error elsewhere can hide its gain, until that is
# cured.
HARMLESS_DB = -0.3
# Of extra traffic, unless the recipe sets one: the first, and more while the tolerance seems
# missed even with int16, which adds no traffic.
BUDGETS = (0.05, 0.15, math.inf)


class Ladder:
    """The best plan so far, and the rungs that have been tried."""

    def __init__(self, model: NoiseModel, referee: Referee) -> None:
        self.model, self.referee = model, referee
        self.graph, self.target, self.ranges = model.graph, model.target, model.ranges
        self.streams = streams(self.graph)
        stretched = frozenset(self.graph.layers if self.target.affine else ())
        self.choices = Choices(stretched, rooms=model.rooms)
        self.plan = min_max_plan(self.graph, self.target, self.ranges)
        self.best = Rung("min-max", referee.sqnr(self.plan), True)
        self.rungs = [self.best]

    def attempt(
        self, name: str, choices: Choices, traffic: float | None = None, worth: float = WORTH_DB
    ) -> None:
        """Keep these choices if the referee finds them better. `traffic` is all that they add."""
        graph, weights = self.graph, dict(self.plan.weights)
        for layer in graph.layers:
            if not same_weights(graph, layer, self.choices, choices):
                inputs = self.model.sensitivity.correlations.get(layer)
                weights[layer] = make_weights(
                    graph, self.target, self.ranges, choices, layer, inputs
                )
        grids = make_grids(graph, self.target, self.ranges, choices)
        plan = Plan(grids, weights, carried=dict(choices.carried))
        sqnr = self.referee.sqnr(plan)
        traffic = self.best.extra_traffic if traffic is None else traffic
        rung = Rung(name, sqnr, sqnr > self.best.sqnr_db + worth, traffic)
        self.rungs.append(rung)
        if rung.kept:
            self.choices, self.plan, self.best = choices, plan, rung

    def attempt_gains(self, name: str, choices: Choices, traffic: float | None = None) -> None:
        """Gains count on error-aware rounding. It may have lost to the error that they now cure."""
        if self.model.has_enough and not self.choices.feedback:
            name += " and rounding"
        self.attempt(name, replace(choices, feedback=self.model.has_enough), traffic)

    def stretch(self) -> None:
        """Wherever a BatchNorm can undo it. An affine target has this from the start."""
        free = frozenset(name for name in self.graph.layers if price_after(self.graph, name) == 0)
        if free and not self.target.affine:
            self.attempt(
                "channel stretching", replace(self.choices, stretched=free), worth=HARMLESS_DB
            )

    def round_with_feedback(self) -> None:
        self.attempt(
            "error-aware rounding", replace(self.choices, feedback=True), worth=HARMLESS_DB
        )

    def equalize(self) -> None:
        choices = stream_gains(self.model, self.streams, self.choices)
        if choices.carried:
            self.attempt_gains("equalization", choices)

    def adapt(self, pins: Mapping[str, int], has_firstconv: bool, few: list[Tensors]) -> None:
        """Buy the best adapters within the budget. The free rungs decide what is left to gain.

        A `few` samples rank the layers, to see whether int16 could spare a larger budget.
        """
        free, given = self.choices, self.referee.recipe.extra_traffic
        own_traffic = total(costs_by_layer(self.graph, sizes_of(self.graph))).values
        wide = {name for name, bits in pins.items() if bits == 16}
        offers = offers_for(self.model, free, wide)
        if has_firstconv:  # Nothing may come between the pixels and that conv.
            offers = [own for own in offers if own[:2] != ("before", (self.graph.layers[0],))]
        tried = 0.0
        for share in BUDGETS if given is None else (given,):
            bought = buy(offers, share * own_traffic)
            if (saving := sum(offer.saving for offer in bought)) > tried:
                choices = with_offers(self.model, free, bought)
                if choices.carried:
                    choices = stream_gains(self.model, self.streams, choices)
                name = f"{len(bought)} adapters" if bought[1:] else "1 adapter"
                traffic = sum(offer.price for offer in bought) / own_traffic
                self.attempt_gains(name, choices, traffic)
                tried = saving
            if given is not None or len(bought) == len({offer[:2] for offer in offers}):
                break
            if is_within_reach(self.referee, self.ranges, few, pins, self.plan):
                break

    def clip(self, fitting: list[Tensors]) -> None:
        clips = best_clips(self.graph, self.plan, fitting, self.referee.task)
        if any(share < 1 for share in clips.values()):
            self.attempt("clipping", replace(self.choices, clips=clips))


def same_weights(graph: Graph, layer: str, first: Choices, second: Choices) -> bool:
    """Whether both choices round this layer's weights alike. Rounding them again is slow."""
    point = graph.point_of[layer]
    for ours, theirs in (
        (first.gain_at(point), second.gain_at(point)),
        (first.row_gains.get(layer), second.row_gains.get(layer)),
    ):
        if ours is None or theirs is None:
            if ours is not theirs:
                return False
        elif not torch.equal(ours, theirs):
            return False
    same_stretch = (layer in first.stretched) == (layer in second.stretched)
    return same_stretch and first.feedback == second.feedback

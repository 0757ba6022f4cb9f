"""Climb the ladder: keep each improvement only if it helps on samples it was not fitted to."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...core.tensors import Tensors
from ...graph import Graph
from ...graph.plan import Plan
from ...graph.torch13.cost import costs_by_layer, sizes_of, total
from ..choices import min_max_plan
from ..result import Rung
from .adapters import price_after
from .budget import Offer, best_offers, offers_for, stream_gains, with_offers
from .choices import Choices, make_grids, make_weights
from .clipping import best_clips
from .smoothing import NoiseModel
from .streams import streams
from .validation import Validation

WORTH_DB = 0.1
# For a free rung on the weights alone. A larger error elsewhere can hide how much it helps.
HARMLESS_DB = -0.3
LOSS_DB = 0.5  # No rung may take an output further than this below plain min-max.


class Ladder:
    """The best plan so far, and the rungs that have been tried."""

    def __init__(self, model: NoiseModel, validation: Validation, has_firstconv: bool) -> None:
        self.model, self.validation, self.has_firstconv = model, validation, has_firstconv
        self.graph, self.target, self.ranges = model.graph, model.target, model.ranges
        self.streams = streams(self.graph)
        stretched = frozenset(self.graph.layers if self.target.affine else ())
        self.choices = Choices(stretched, headrooms=model.headrooms)
        self.plan = min_max_plan(self.graph, self.target, self.ranges)
        self.plain_sqnrs = validation.sqnrs(self.plan)
        self.best = Rung("min-max", min(self.plain_sqnrs), True)
        self.rungs = [self.best]
        self.saving = 0.0  # What the adapters that were tried last should save.

    def attempt(
        self, name: str, choices: Choices, traffic: float | None = None, worth: float = WORTH_DB
    ) -> None:
        """Keep these choices if they raise the held-out SQNR. `traffic` is all that they add."""
        graph, weights = self.graph, dict(self.plan.weights)
        for layer in graph.layers:
            if not same_weights(graph, layer, self.choices, choices):
                inputs = self.model.sensitivity.correlations.get(layer)
                weights[layer] = make_weights(
                    graph, self.target, self.ranges, choices, layer, inputs
                )
        grids = make_grids(graph, self.target, self.ranges, choices)
        plan = Plan(grids, weights, carried=dict(choices.carried))
        sqnrs = self.validation.sqnrs(plan)
        least_change = float(np.subtract(sqnrs, self.plain_sqnrs).min())
        is_better = min(sqnrs) > self.best.sqnr_db + worth and least_change > -LOSS_DB
        traffic = self.best.extra_traffic if traffic is None else traffic
        rung = Rung(name, min(sqnrs), is_better, traffic)
        self.rungs.append(rung)
        if rung.kept:
            self.choices, self.plan, self.best = choices, plan, rung

    def attempt_gains(self, name: str, choices: Choices, traffic: float | None = None) -> None:
        """Gains need error-aware rounding, so try it again if it was dropped."""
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

    @cached_property
    def adapter_offers(self) -> tuple[Choices, list[Offer], int]:
        """The choices before any adapter, the adapters that would help, and the model's traffic."""
        offers = offers_for(self.model, self.choices)
        if self.has_firstconv:  # Nothing may come between the pixels and that conv.
            first = self.graph.layers[0]
            offers = [
                offer for offer in offers if offer.side == "after" or first not in offer.layers
            ]
        return self.choices, offers, total(costs_by_layer(self.graph, sizes_of(self.graph))).values

    def adapt(self, share: float) -> None:
        """Add the best adapters for this share of the model's own traffic."""
        free, offers, model_traffic = self.adapter_offers
        chosen = best_offers(offers, share * model_traffic)
        if (saving := sum(offer.saving for offer in chosen)) <= self.saving:
            return
        self.saving = saving
        choices = with_offers(self.model, free, chosen)
        if choices.carried:
            choices = stream_gains(self.model, self.streams, choices)
        # A range was clipped for the gain that it had then.
        clips = {
            point: clip
            for point, clip in self.choices.clips.items()
            if is_same(choices.gain_at(point), self.choices.gain_at(point))
        }
        name = f"{len(chosen)} adapters" if len(chosen) > 1 else "1 adapter"
        traffic = sum(offer.price for offer in chosen) / model_traffic
        self.attempt_gains(name, replace(choices, clips=clips), traffic)

    def clip(self, fitting: list[Tensors]) -> None:
        clips = best_clips(self.graph, self.plan, fitting, self.validation.task)
        if any(share < 1 for share in clips.values()):
            self.attempt("clipping", replace(self.choices, clips=clips))


def is_same(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None:
        return first is second
    return torch.equal(first, second)


def same_weights(graph: Graph, layer: str, first: Choices, second: Choices) -> bool:
    """Whether both choices round this layer's weights alike. Rounding them again is slow."""
    point = graph.point_of[layer]
    return (
        is_same(first.gain_at(point), second.gain_at(point))
        and is_same(first.row_gains.get(layer), second.row_gains.get(layer))
        and (layer in first.stretched) == (layer in second.stretched)
        and first.feedback == second.feedback
    )

"""Climb the ladder: keep each improvement only if it helps on samples it was not fitted to."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...core.tensors import Tensors
from ...graph import Graph
from ...graph.plan import Plan
from ..choices import plain_plan
from ..result import Rung
from .choices import Choices, make_grids, make_weights
from .clipping import best_clips
from .equalization import stream_gains
from .smoothing import NoiseModel
from .streams import streams
from .validation import Validation

WORTH_DB = 0.1
# For a free rung on the weights alone. A larger error elsewhere can hide how much it helps.
HARMLESS_DB = -0.3
LOSS_DB = 0.5  # No rung may take an output further than this below plain min-max.


class Ladder:
    """The best plan so far, and the rungs that have been tried."""

    def __init__(self, model: NoiseModel, validation: Validation) -> None:
        self.model, self.validation = model, validation
        self.graph, self.arithmetic, self.ranges = model.graph, model.arithmetic, model.ranges
        self.streams = streams(self.graph)
        stretched = frozenset(self.graph.layers if self.arithmetic.affine else ())
        self.choices = Choices(stretched, headrooms=model.headrooms)
        self.plan = plain_plan(self.graph, self.arithmetic, self.ranges)
        self.plain_sqnrs = validation.sqnrs(self.plan)
        self.best = Rung("min-max", min(self.plain_sqnrs), True)
        self.rungs = [self.best]

    def climb(self) -> None:
        """Try the rungs that add no work. A target may have more. Clipping comes after them all."""
        if self.model.has_enough:
            self.round_with_feedback()
            self.equalize()

    def attempt(
        self, name: str, choices: Choices, traffic: float | None = None, worth: float = WORTH_DB
    ) -> None:
        """Keep these choices if they raise the held-out SQNR. `traffic` is all that they add."""
        graph, arithmetic, ranges = self.graph, self.arithmetic, self.ranges
        weights = dict(self.plan.weights)
        for layer in graph.layers:
            if not same_weights(graph, layer, self.choices, choices):
                inputs = self.model.sensitivity.correlations.get(layer)
                weights[layer] = make_weights(graph, arithmetic, ranges, choices, layer, inputs)
        grids = make_grids(graph, arithmetic, ranges, choices)
        plan = Plan(grids, weights, carried=dict(choices.carried))
        sqnrs = self.validation.sqnrs(plan)
        least_change = float(np.subtract(sqnrs, self.plain_sqnrs).min())
        why_not = "" if least_change > -LOSS_DB else "it harms another output"
        if not min(sqnrs) > self.best.sqnr_db + worth:
            why_not = "no gain over the rungs above"
        traffic = self.best.extra_traffic if traffic is None else traffic
        rung = Rung(name, min(sqnrs), not why_not, traffic, why_not=why_not)
        self.rungs.append(rung)
        if rung.kept:
            self.choices, self.plan, self.best = choices, plan, rung

    def attempt_gains(self, name: str, choices: Choices, traffic: float | None = None) -> None:
        """Gains need error-aware rounding, so try it again if it was dropped."""
        if self.model.has_enough and not self.choices.feedback:
            name += " and rounding"
        self.attempt(name, replace(choices, feedback=self.model.has_enough), traffic)

    def round_with_feedback(self) -> None:
        choices = replace(self.choices, feedback=True)
        self.attempt("error-aware rounding", choices, worth=HARMLESS_DB)

    def equalize(self) -> None:
        choices = stream_gains(self.model, self.streams, self.choices)
        if choices.carried:
            self.attempt_gains("equalization", choices)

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

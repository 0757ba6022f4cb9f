"""Judge a plan on calibration samples. The evaluation samples are for the verdict alone."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from ..core.answers import match, pooled, predict, threshold_for
from ..core.keys import Recipe
from ..core.metrics import allowed_loss, powers, worst_sqnr
from ..core.tensors import Tensors, decibels, to_device
from ..graph import Graph
from ..graph.plan import Plan, simulate
from .rank import what_counts

AMPLIFY = 4


@dataclass
class Referee:
    graph: Graph
    batches: list[Tensors]
    task: str
    expected: list[Tensors] = field(init=False)

    def __post_init__(self) -> None:
        self.expected = [to_device(self.graph(batch), "cpu") for batch in self.batches]

    def outputs(self, plan: Plan) -> list[Tensors]:
        return [to_device(simulate(self.graph, plan, batch), "cpu") for batch in self.batches]

    def sqnr(self, outputs: list[Tensors]) -> float:
        """From each sample's noise amplitude, not its power: a wild sample changes one answer."""
        sums = []
        for batch, want, got in zip(self.batches, self.expected, outputs, strict=True):
            rows = len(batch[0]) if self.graph.separable else 1
            both = zip(
                what_counts(self.task, want, want), what_counts(self.task, got, want), strict=False
            )
            sums.append(
                [
                    (amplitude(a, rows), amplitude(a - b if a.shape == b.shape else a, rows))
                    for a, b in both
                ]
            )
        return min(decibels(signal**2, noise**2) for signal, noise in np.sum(sums, axis=0))

    def meets(self, outputs: list[Tensors], recipe: Recipe, labelled: bool) -> bool:
        """Estimate whether the evaluation will be within the tolerance.

        A few samples hardly ever show a changed answer. But small errors change answers in
        proportion to their size, so we count the changes under errors several times as large, and
        divide.
        """
        if self.task == "tensor":
            return worst_sqnr(map(powers, self.expected, outputs)) >= recipe.min_sqnr_db + 1
        matches, threshold = [], threshold_for(self.task, self.expected)
        for want, got in zip(self.expected, outputs, strict=True):
            for factor in (AMPLIFY, -AMPLIFY):
                louder = [amplified(a, b, factor) for a, b in zip(want, got, strict=True)]
                answers = zip(
                    predict(self.task, want, threshold),
                    predict(self.task, louder, threshold),
                    strict=True,
                )
                matches += [match(self.task, *two) for two in answers]
        # About half of the changed answers were wrong before, and cost nothing against labels.
        loss = (1 - pooled(self.task, matches)) / AMPLIFY / (2 if labelled else 1)
        return loss < allowed_loss(recipe.tolerance, labelled)


def amplitude(x: Tensor, rows: int) -> float:
    return (
        float(x.reshape(1 if x.numel() % rows else rows, -1).norm(dim=1).sum())
        if x.numel()
        else 0.0
    )


def amplified(want: Tensor, got: Tensor, factor: float) -> Tensor:
    """`got`, with `factor` times its error.

    Integers and lists of varying length have no such thing.
    """
    if not want.is_floating_point() or want.shape != got.shape or not want.numel():
        return got
    return want.lerp(got, factor).clamp(want.min(), want.max())

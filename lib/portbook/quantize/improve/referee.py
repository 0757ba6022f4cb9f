"""Judge a plan on calibration samples. The evaluation samples are for the verdict alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from ...core.keys import Recipe
from ...core.tensors import Tensors, decibels, to_device
from ...graph import Graph
from ...graph.plan import Plan, simulate
from ...tasks import Task
from ...tasks.compare import part_of, tally
from ...tasks.outputs import Tally
from ...tasks.score import allowed_loss
from ...tasks.task import Match

AMPLIFY = 4
MOST_KEPT = 2**25  # Values of the float outputs. Any more are computed again when needed.


@dataclass
class Referee:
    graph: Graph
    batches: list[Tensors]
    task: Task
    recipe: Recipe
    labelled: bool = False  # Whether the evaluation will have labels.
    kept: dict[int, Tensors] = field(default_factory=dict)

    def expected(self, index: int) -> Tensors:
        if index in self.kept:
            return self.kept[index]
        outputs = to_device(self.graph(self.batches[index]), "cpu")
        if sum(x.numel() for x in outputs) * len(self.batches) <= MOST_KEPT:
            self.kept[index] = outputs
        return outputs

    def pairs(self, plan: Plan) -> Iterator[tuple[Tensors, Tensors]]:
        """The float outputs and the plan's, for each item."""
        for index, batch in enumerate(self.batches):
            want, got = self.expected(index), to_device(simulate(self.graph, plan, batch), "cpu")
            count = len(batch[0]) if self.graph.separable else 1
            for row in range(count):
                yield part_of(want, row, count), part_of(got, row, count)
            del want, got

    def sqnr(self, plan: Plan) -> float:
        """From each sample's noise amplitude, not its power: a wild sample changes one answer."""
        sums = [self.amplitudes(want, got) for want, got in self.pairs(plan)]
        return min(decibels(signal**2, noise**2) for signal, noise in np.sum(sums, axis=0))

    def amplitudes(self, want: Tensors, got: Tensors) -> list[tuple[float, float]]:
        """Of the signal and the noise, for each output that counts."""
        counted = self.task.what_counts(want, want), self.task.what_counts(got, want)
        found = []
        for ours, theirs in zip(*counted, strict=False):
            signal = float(ours.norm())
            found.append(
                (signal, float(ours.dist(theirs)) if ours.shape == theirs.shape else signal)
            )
        return found

    def meets(self, plan: Plan) -> bool:
        """Estimate whether the evaluation will be within the recipe's limits."""
        recipe, labelled = self.recipe, self.labelled
        if recipe.tolerance == 0 and self.task.has_answers:
            return False  # A few samples can never show that.
        task, tallies, matches = self.task, list[Tally](), list[Match]()
        for want, got in self.pairs(plan):
            tally(tallies, (), "", want, got)
            if task.has_answers:
                matches += self.amplified_matches(want, got)
        for index, own in enumerate(tallies):
            score = own.score(in_metric=task.has_answers and index in task.reads)
            if not replace(score, range_db=score.sqnr_db).passes(
                recipe.tolerance, recipe.min_sqnr_db + 1
            ):
                return False
        if not task.has_answers:
            return True
        # About half of the changed answers were wrong before, and cost nothing against labels.
        loss = (1 - task.pool(matches)) / AMPLIFY / (2 if labelled else 1)
        return loss < allowed_loss(recipe.tolerance, labelled)

    def amplified_matches(self, want: Tensors, got: Tensors) -> list[Match]:
        """A few samples hardly ever show a changed answer. But small errors change answers in
        proportion to their size, so we count the changes under larger errors, and divide.
        """
        matches, expected = list[Match](), self.task.answers(want)
        for factor in (AMPLIFY, -AMPLIFY):
            louder = tuple(amplified(a, b, factor) for a, b in zip(want, got, strict=True))
            matches += map(self.task.match, expected, self.task.answers(louder))
        return matches


def amplified(want: Tensor, got: Tensor, factor: float) -> Tensor:
    """`got`, with `factor` times its error. Integers and lists of varying length have none."""
    if not want.is_floating_point() or want.shape != got.shape or not want.numel():
        return got
    return want.lerp(got, factor).clamp_(want.min(), want.max())

"""Judge a rung by its SQNR on calibration samples that it was not fitted to."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ...core.tensors import Tensors, decibels, to_device
from ...graph import Graph
from ...graph.plan import Plan, simulate
from ...tasks import Task
from ...tasks.compare import part_of
from ..evaluation import MOST_KEPT


@dataclass
class Validation:
    graph: Graph
    batches: list[Tensors]
    task: Task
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

    def sqnrs(self, plan: Plan) -> list[float]:
        """Of each output. From each sample's noise amplitude, so that no outlier decides."""
        sums = [self.amplitudes(want, got) for want, got in self.pairs(plan)]
        return [decibels(signal**2, noise**2) for signal, noise in np.sum(sums, axis=0)]

    def amplitudes(self, want: Tensors, got: Tensors) -> list[tuple[float, float]]:
        """Of the signal and the noise, for each output that counts."""
        counted = self.task.what_counts(want, want), self.task.what_counts(got, want)
        found = []
        for ours, theirs in zip(*counted, strict=False):
            signal = float(ours.norm())
            noise = float(ours.dist(theirs)) if ours.shape == theirs.shape else signal
            found.append((signal, noise))
        return found

"""Judge a rung by its SQNR on calibration samples that it was not fitted to."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ...core.running.known import Known
from ...core.tensors import Tensors, decibels, to_device
from ...graph import Graph
from ...graph.plan import Plan, simulate
from ...tasks import Task
from ...tasks.compare import part_of


@dataclass
class Validation:
    graph: Graph
    batches: list[Tensors]
    task: Task
    known: Known = field(default_factory=Known)

    def in_float(self, batch: Tensors) -> Tensors:
        return to_device(self.graph(batch), "cpu")

    def pairs(self, plan: Plan) -> Iterator[tuple[Tensors, Tensors]]:
        """The float outputs and the plan's, for each item."""
        for batch in self.batches:
            want = self.known(self.in_float, batch)
            got = to_device(simulate(self.graph, plan, batch), "cpu")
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

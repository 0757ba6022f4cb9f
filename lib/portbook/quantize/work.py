"""What every part of the quantizer works on: the graph, the samples and the recipe."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..core.keys import Recipe
from ..core.samples import Samples
from ..core.tensors import Tensors, to_device
from ..graph import Graph
from ..graph.plan import Pixels
from ..tasks import Task
from .improve.referee import Referee

# How many input values the samples in memory may hold, so that memory does not grow with their
# number.
RANKING_VALUES = 8 * 3 * 224 * 224
HELD_OUT_VALUES = 16 * 3 * 224 * 224
STUDIED_VALUES = 48 * 3 * 224 * 224


@dataclass
class Work:
    graph: Graph
    samples: Samples
    recipe: Recipe
    task: Task
    device: str
    pins: dict[str, int]  # The recipe's widths, by layer.
    labelled: bool
    pixels: Pixels | None

    def batches(self, samples: Samples) -> Iterator[Tensors]:
        return (to_device(batch, self.device) for batch in samples.batches(self.graph.separable))

    def referee(self, batches: list[Tensors]) -> Referee:
        return Referee(self.graph, batches, self.task, self.recipe, self.labelled)


def as_many_as_fit(samples: Samples, values: int, fewest: int) -> Samples:
    each = sum(math.prod(shape) for shape in samples.distinct_shapes[0])
    return samples.spread(min(128, max(fewest, values // each)))


@contextmanager
def timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[name] = time.perf_counter() - started

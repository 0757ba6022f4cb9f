"""What every part of the quantizer works on: the graph, the samples and the recipe."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..core.arithmetic import Arithmetic
from ..core.keys import Recipe
from ..core.samples import Samples
from ..core.tensors import Tensors, to_device
from ..graph import Graph
from ..tasks import Task

# How many input values the samples in memory may hold, so that memory does not grow with their
# number.
RANKING_VALUES = 8 * 3 * 224 * 224
SMALL_VALUES = 64 * 3 * 32 * 32  # So few take no time.
HELD_OUT_VALUES = 16 * 3 * 224 * 224
STUDIED_VALUES = 48 * 3 * 224 * 224
RANKING_WEIGHTS = 10**9  # Times the samples. A text has few values, and its model is slow.


@dataclass
class Work:
    original: Graph  # On the CPU.
    graph: Graph  # On `device`.
    samples: Samples
    judges: Samples  # They choose between whole ports.
    recipe: Recipe
    task: Task
    device: str
    pins: dict[str, int]  # The recipe's widths, by layer.
    vendor_scales: Mapping[str, Any] | None
    seconds: dict[str, float] = field(default_factory=dict)  # By part of step 3.

    @property
    def arithmetic(self) -> Arithmetic:
        return self.original.target.arithmetic

    @property
    def optimizes(self) -> bool:
        is_possible = self.arithmetic.integer and not self.vendor_scales and self.graph.layers
        return self.recipe.optimize and bool(is_possible)

    @property
    def is_half(self) -> bool:
        """Whether half precision is simulated between the layers."""
        is_asked = self.recipe.half_input and "half_input" in self.original.target.keys
        return is_asked or not self.arithmetic.integer

    def batches(self, samples: Samples) -> Iterator[Tensors]:
        joined = samples.by_shape().batches(self.graph.separable)
        return (to_device(batch, self.device) for batch in joined)

    @cached_property
    def few(self) -> list[Tensors]:
        weights = sum(self.graph.modules[name].weight.numel() for name in self.graph.layers)
        return self.few_of(self.samples, fewest=4, most=max(24, RANKING_WEIGHTS // (weights or 1)))

    def few_of(self, samples: Samples, fewest: int, most: int = 128) -> list[Tensors]:
        """Enough to send gradients back through, which takes as long as five passes."""
        small = as_many_as_fit(samples, SMALL_VALUES, fewest=8)
        third = samples.spread(max(len(small), len(samples) // 3))
        return list(self.batches(as_many_as_fit(third, RANKING_VALUES, fewest).spread(most)))


def as_many_as_fit(samples: Samples, values: int, fewest: int) -> Samples:
    each = sum(math.prod(shape) for shape in samples.distinct_shapes[0])
    return samples.spread(min(128, max(fewest, values // each)))


@contextmanager
def timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[name] = seconds.get(name, 0) + time.perf_counter() - started

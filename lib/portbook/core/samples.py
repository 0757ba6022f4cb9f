"""Samples: named inputs, read one at a time so that memory does not grow with their number."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .running.progress import counted
from .tensors import (
    SAME,
    Tensors,
    relative_error,
    run_copy,
    shape_text,
    shapes_of,
    vary,
)

Shapes = tuple[tuple[int, ...], ...]
BATCH_VALUES = 650_000  # About four 224x224 photos: larger batches only leave the CPU's cache.


@dataclass(frozen=True, repr=False)
class Samples:
    """A sample is a tuple of tensors, batch axis included, that can be passed to the model.

    Args:
        names: Of the samples, in order.
        read: Gives the sample of a name.
        shapes: By name, the shape of each tensor.
        input_names: One for each tensor of a sample.
        labels: Gives the label of a name; None if there are no labels.
        is_noise: They are made up, since the recipe names no samples.
        is_bgr: Their images have blue first, which only pictures need to know.
        normalised: The mean and the deviation of their images, likewise.
        held_out_from: If these were held out of calibration: some of the samples that stayed.
        photo: If they are photos: gives the file of a name. It may write that into a given folder.
        depths: How the photos store a value, such as "8 bits".
    """

    names: list[str]
    read: Callable[[str], Tensors]
    shapes: dict[str, Shapes]
    input_names: list[str]
    labels: Callable[[str], Any] | None = None
    is_noise: bool = False
    is_bgr: bool = False
    normalised: tuple[Sequence[float], Sequence[float]] = ((0,), (1,))
    held_out_from: "Samples | None" = None
    photo: Callable[[str, Path], Path] | None = None
    depths: frozenset[str] = frozenset()

    @staticmethod
    def of(inputs: Iterable[Tensors]) -> "Samples":
        """Make samples from tensors that are already in memory.

        Args:
            inputs: For each sample, a tuple of the model's arguments, with their batch axis.

        Returns:
            The samples, named "0", "1" and so on, with no labels.
        """
        held = {str(index): tuple(sample) for index, sample in enumerate(inputs)}
        return Samples(
            names=list(held),
            read=held.__getitem__,
            shapes={name: shapes_of(sample) for name, sample in held.items()},
            input_names=[f"input_{index}" for index in range(len(held["0"]))],
        )

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Tensors:
        return self.read(self.names[index])

    def __iter__(self) -> Iterator[Tensors]:
        return map(self.read, counted(self.names))

    def __repr__(self) -> str:
        shapes = self.distinct_shapes
        kind = "labelled samples" if self.labels else "samples"
        if len(shapes) == 1:
            return f"{len(self)} {kind} of shape {shape_text(shapes[0])}"
        return f"{len(self)} {kind} of {len(shapes)} different shapes"

    @property
    def items(self) -> int:
        """How many inputs there are, counting each item of a batch."""
        return sum(math.prod(self.shapes[name][0][:1]) for name in self.names)

    @property
    def distinct_shapes(self) -> list[Shapes]:
        """The most common first."""
        counts = Counter(self.shapes[name] for name in self.names)
        return [shape for shape, _ in counts.most_common()]

    def only(self, names: Iterable[str]) -> "Samples":
        return replace(self, names=list(names))

    def spread(self, count: int) -> "Samples":
        """At most `count` samples, evenly spaced, since folders are often sorted by class."""
        count = min(count, len(self))
        return self.only(self.names[index * len(self) // count] for index in range(count))

    def split(self, every: int) -> tuple["Samples", "Samples"]:
        """All but each `every`-th sample, and those."""
        held_out = self.names[every - 1 :: every]
        taken = set(held_out)
        return self.only(name for name in self.names if name not in taken), self.only(held_out)

    def by_shape(self) -> "Samples":
        """In an order in which more of them can share a batch."""
        return self.only(sorted(self.names, key=self.shapes.__getitem__))

    def batches(self, join: bool = True) -> Iterator[Tensors]:
        """The samples in order. With `join`, neighbours of one shape share a batch."""
        group: list[Tensors] = []
        for sample in self:
            values_each = sum(math.prod(x.shape) for x in sample)
            full = len(group) * values_each >= BATCH_VALUES * 0.9 or len(group) >= 64
            if group and (full or not join or shapes_of(sample) != shapes_of(group[0])):
                yield stack(group)
                group = []
            group.append(sample)
        if group:
            yield stack(group)


def stack(samples: Sequence[Tensors]) -> Tensors:
    """Several samples as one batch."""
    if len(samples) == 1:
        return samples[0]
    return tuple(torch.cat(parts) for parts in zip(*samples, strict=True))


def batch_size(inputs: Tensors) -> int:
    """0 if the inputs do not share a first axis."""
    if any(x.dim() == 0 for x in inputs):
        return 0
    sizes = {len(x) for x in inputs}
    return sizes.pop() if len(sizes) == 1 else 0


def rows_of(batch: Sequence[torch.Tensor]) -> Iterator[Tensors]:
    """Each item of a batch, as a batch of one."""
    return zip(*(x.split(1) for x in batch), strict=True)


def treats_rows_alone(model: nn.Module, rows: Sequence[Tensors], or_constant: bool = False) -> bool:
    """Whether these batches of one give the same outputs alone as in one batch.

    With `or_constant`, an output may also be the same for any batch, as a detector's priors are.
    """

    def joined(whole: torch.Tensor, *parts: torch.Tensor) -> torch.Tensor:
        return whole if or_constant and all(map(whole.equal, parts)) else torch.cat(parts)

    try:
        together = run_copy(model, stack(rows))
        alone = list(map(joined, together, *(run_copy(model, row) for row in rows)))
        return relative_error(alone, together) < SAME
    except Exception:  # The model may refuse another batch size in any way.
        return False


def largest_of(samples: Sequence[Tensors]) -> Tensors:
    return max(samples, key=lambda sample: sum(x.numel() for x in sample))


def probes(*groups: Samples, count: int = 4, shapes: int = 8) -> list[Tensors]:
    """A few samples to verify with: `count` of the usual shape, then others, the extremes first."""
    first = groups[0]
    usual = first.distinct_shapes[0]
    of_usual_shape = first.only(name for name in first.names if first.shapes[name] == usual)
    chosen = list(of_usual_shape.spread(count))
    if len(chosen) == 1:
        chosen.append(vary(chosen[0]))
    one_of_each: dict[Shapes, Callable[[], Tensors]] = {}
    for group in groups:
        for name in group.names:
            one_of_each[group.shapes[name]] = partial(group.read, name)
    others = sorted(set(one_of_each) - {usual})
    # The smallest, and then from the largest down.
    extremes_first = [*others[:1], *reversed(others[1:])]
    for shape in extremes_first[:shapes]:
        chosen.append(one_of_each[shape]())
    return chosen


def varying_axes(inputs: Sequence[Tensors]) -> list[list[int]]:
    """For each input of the model, the axes whose size differs between these samples."""
    varying = []
    for tensors in zip(*inputs, strict=True):
        sizes_by_axis = zip(*shapes_of(tensors), strict=False)
        varying.append([axis for axis, sizes in enumerate(sizes_by_axis) if len(set(sizes)) > 1])
    return varying

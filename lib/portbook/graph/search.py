"""Find the sizes at which a saved file answers as the model does, by export's guards and by trying.

Each range starts as the span of the samples, and grows while the file stays right.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product, takewhile

import torch
from torch import Tensor, nn

from ..core.samples import Shapes, batch_size, largest_of
from ..core.tensors import SAME, Tensors, relative_error, run_copy, shapes_of, subsampled
from .exporting import quietly
from .ranges import Axis, Guards, Range, Ranges, sizes_by_axis, spans_of

LONGEST, LARGEST_BATCH = 1024, 64  # Sizes are tried up to these, or to twice the largest sample.
MOST_VALUES = 2**21  # In an input that is tried, unless the samples are nearly as large.
SMALL = 100_000  # With fewer weights and input values, every size up to EVERY is tried.
EVERY = 48
NO_LIMIT = 2**20
Group = tuple[Axis, ...]  # Axes that have one size, as a text's ids and its mask do.
Point = dict[Group, int]
Run = Callable[[Tensors], Tensors]


class WrongSize(Exception):
    """A file is wrong between the sizes of the samples, so no range can leave that size out."""

    def __init__(self, inputs: Tensors) -> None:
        super().__init__(f"it is wrong for inputs of shape {list(shapes_of(inputs))}")
        self.inputs = inputs


def resized(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Stretched or thinned out, so that ids and masks stay valid. No two floats stay equal."""
    if not x.numel():
        x = x.new_ones([1] * x.dim())
    for number, size in enumerate(shape):
        x = x.index_select(number, torch.linspace(0, x.shape[number] - 1, size).round().long())
    noise = torch.rand(x.shape, generator=torch.Generator().manual_seed(0))
    return x * (0.5 + noise / 2) if x.is_floating_point() else x


class Trials:
    """A model's outputs at other sizes than those of these samples. Each is computed once."""

    def __init__(self, model: nn.Module, samples: list[Tensors]) -> None:
        self.model, self.samples, self.example = model, samples, largest_of(samples)
        self.spans = spans_of(samples)
        self.sizes = sizes_by_axis(samples)
        self.outputs: dict[Shapes, Tensors | None] = {}
        values = sum(x.numel() for x in self.example)
        self.most_values = max(MOST_VALUES, 3 * values)
        self.is_small = values + sum(x.numel() for x in model.parameters()) < SMALL

    def shapes(self, point: Point) -> Shapes:
        shapes = [list(x.shape) for x in self.example]
        for group, size in point.items():
            for axis in group:
                shapes[axis.input][axis.number] = size
        return tuple(map(tuple, shapes))

    def inputs(self, point: Point) -> Tensors:
        inputs = list(map(resized, self.example, self.shapes(point)))
        # One whole number for each item may be its length.
        lengths = [size for group, size in point.items() if group[0].number]
        for x in inputs if lengths else ():
            if x.dim() == 1 and x.dtype == torch.long:
                x.clamp_(max=min(lengths))
        return tuple(inputs)

    def fits(self, point: Point) -> bool:
        return sum(map(math.prod, self.shapes(point))) <= self.most_values

    def expected(self, point: Point) -> Tensors | None:
        """None if the model itself fails, or the inputs would be too large to try."""
        if (shapes := self.shapes(point)) not in self.outputs and self.fits(point):
            self.outputs[shapes] = None
            with suppress(Exception), quietly():  # It may refuse a size in any way.
                self.outputs[shapes] = subsampled(run_copy(self.model, self.inputs(point)))
        return self.outputs.get(shapes)

    def is_batch(self, axis: Axis) -> bool:
        return not (axis.number or self.varies(axis)) and bool(batch_size(self.example))

    def varies(self, axis: Axis) -> bool:
        return len(set(self.sizes[axis])) > 1

    def groups(self, every_axis: bool) -> list[Group]:
        """The batch comes last. A square's sides are one group only if the model needs that."""
        alike = defaultdict(list)
        widths = {x.shape[1] for x in self.model.parameters() if x.dim() > 1}
        for axis, sizes in self.sizes.items():
            # Some kernels do not check the number of features, and would read past their weights.
            may_vary = every_axis and sizes[0] not in widths
            if may_vary or self.varies(axis) or self.is_batch(axis):
                alike[self.is_batch(axis), sizes].append(axis)
        groups: list[Group] = []
        for (_, sizes), axes in sorted(alike.items(), key=lambda item: item[0][0]):
            numbers = sorted({axis.number for axis in axes})
            sides = [tuple(axis for axis in axes if axis.number == number) for number in numbers]
            is_free = len(sides) > 1 and self.expected({sides[0]: max(sizes) + math.gcd(*sizes)})
            groups += sides if is_free else [tuple(axes)]
        return groups


@dataclass
class Search:
    """For one file. Without `guards`, `is_frozen` says whether a line may have frozen a size."""

    trials: Trials
    run: Run
    guards: Guards | None
    is_frozen: bool = True
    box: dict[Group, Range] = field(default_factory=dict)
    beyond: dict[Axis, Tensors] = field(default_factory=dict)  # What only the model takes.

    def ranges(self, every_axis: bool = False) -> Ranges:
        """Of the batch and the axes that vary, or of all. Raises WrongSize."""
        spans = self.trials.spans
        # Export fixes an LSTM's length, which the older ONNX exporter then leaves free.
        if self.guards and not all(self.guards.hold(shapes_of(x)) for x in self.trials.samples):
            self.guards, self.is_frozen = None, True
        self.box = {group: spans[group[0]] for group in self.trials.groups(every_axis)}
        for group in self.box:
            self.box[group] = self.widened(group)
        return spans | {axis: sizes for group, sizes in self.box.items() for axis in group}

    def is_right(self, point: Point) -> bool | None:
        """None if the model fails, or the file refuses."""
        if expected := self.trials.expected(point):
            with suppress(Exception):  # A runtime may refuse with any type.
                actual = subsampled(self.run(self.trials.inputs(point)))
                return relative_error(expected, actual) <= SAME
        return None

    def unguarded(self, group: Group, size: int) -> list[Point]:
        """Where a guard fails at this size, with the other axes at the ends of their ranges."""
        if not self.guards:
            return []
        ends = {each: {x.least, x.most or 4 * LONGEST} for each, x in self.box.items()}
        for each, other in self.box.items():  # A line may compare two sizes.
            ends[each] |= {size} if other.least <= size <= (other.most or size) else set()
        ends[group] = {size}
        corners = [dict(zip(ends, sizes, strict=True)) for sizes in product(*ends.values())]
        return [corner for corner in corners if not self.guards.hold(self.trials.shapes(corner))]

    def points(self, group: Group, size: int) -> list[Point]:
        """A size is tried beside the example's other sizes, and where those are likely to harm."""
        points = [*self.unguarded(group, size)[:1], {group: size}]
        if size < self.box[group].least:
            points.append({each: x.least for each, x in self.box.items()} | {group: size})
        return points

    def is_wrong(self, group: Group, size: int) -> bool:
        return False in map(self.is_right, self.points(group, size))

    def is_taken(self, group: Group, size: int) -> bool:
        possible = list(filter(self.trials.expected, self.points(group, size)))
        return bool(possible) and all(map(self.is_right, possible))

    def leave_out(self, group: Group, size: int) -> None:
        possible = list(filter(self.trials.expected, self.points(group, size)))
        if possible:
            point = next((point for point in possible if not self.is_right(point)), possible[0])
            self.beyond[group[0]] = self.trials.inputs(point)

    def step_for(self, group: Group) -> int:
        """The smallest at which the file is right between the samples."""
        sizes = self.trials.sizes[group[0]]
        spacing = math.gcd(*(size - min(sizes) for size in sizes)) or 1
        for step in (step for step in range(1, spacing + 1) if spacing % step == 0):
            inside = range(min(sizes), max(sizes) + 1, step)
            doubtful = [size for size in inside if self.unguarded(group, size)]
            tried = [*doubtful[:3], *inside[1 : EVERY if self.trials.is_small else 2]]
            wrong = next((size for size in tried if self.is_wrong(group, size)), None)
            if not wrong and (not doubtful or step == spacing):
                return step
            self.leave_out(group, wrong or doubtful[0])
        raise WrongSize(self.beyond[group[0]])

    def widened(self, group: Group) -> Range:
        sizes, step = self.trials.sizes[group[0]], self.step_for(group)
        least = self.reach(group, range(min(sizes), 0, -step) or [0])
        most = self.reach(group, range(max(sizes), NO_LIMIT, step))
        return Range(least, None if most >= NO_LIMIT - step else most, step)

    def reach(self, group: Group, sizes: Sequence[int]) -> int:
        """The furthest of these sizes up to which the file is right. A sample has the first."""
        axis, trials = group[0], self.trials
        guarded = sizes[: self.count_guarded(group, sizes)]
        # If nothing can be frozen unseen, the guards decide beyond the sizes that are tried.
        is_trusted = axis not in self.guards.clamped if self.guards else not self.is_frozen
        longest = LONGEST + is_trusted
        if trials.is_batch(axis):
            longest = 3 if is_trusted and guarded == sizes else LARGEST_BATCH
        near = takewhile(lambda size: size <= max(longest, 2 * sizes[0] + 1), guarded)
        tried = [size for size in near if trials.fits({group: size})] or [sizes[0]]
        end = tried[-1]
        if trials.is_small and (trials.varies(axis) or trials.is_batch(axis)):
            wrong = (at for at, size in enumerate(tried[:EVERY]) if self.is_wrong(group, size))
            tried = tried[: max(1, next(wrong, len(tried)))]
        last = furthest(tried, partial(self.is_taken, group))
        if last == end and is_trusted:
            last = guarded[-1]
        if last != sizes[-1]:
            self.leave_out(group, sizes[sizes.index(last) + 1])
        return last

    def count_guarded(self, group: Group, sizes: Sequence[int]) -> int:
        """A guard on one size or on a remainder fails early. Any other fails from some size on."""

        def fails(size: int) -> bool:
            return bool(self.unguarded(group, size))

        first = next((at for at, size in enumerate(sizes[1:LONGEST], 1) if fails(size)), None)
        return first or bisect_left(sizes, True, min(LONGEST, len(sizes)), key=fails)


def furthest(sizes: Sequence[int], is_taken: Callable[[int], bool]) -> int:
    """By bisection. The first is taken. Most limits are the last size, or a power of two."""
    good, bad = 0, len(sizes)
    likely = [at for at, size in enumerate(sizes) if size.bit_count() == 1] + [bad - 1]
    while bad - good > 1:
        middle = max((at for at in likely if good < at < bad), default=(good + bad) // 2)
        if not is_taken(sizes[middle]):
            bad = middle
            continue
        good = middle
        if sizes[good].bit_count() == 1:
            likely.append(good + 1)
    return sizes[good]

"""Rules for the MLU that only move values: reshape, pad, shuffle, index and write a slice."""

import math
import operator
from typing import Any

import torch

from ....graph.layer_rules import rule
from ....graph.recorder import Recorder, Rule, Value, aten, example, is_constant

SHAPE_RULES: dict[str, Rule] = {}
MOST_PIECES = 256  # More slices than this make a model.py that nobody can read.


def sizes(g: Recorder, x: Value) -> list[Any]:
    """The shape, with the batch as a value."""
    return [size(g, x, axis) for axis in range(x.dim())] if isinstance(x, Value) else list(x.shape)


@rule(SHAPE_RULES, "sym_size")
def size(g: Recorder, x: Value, axis: int) -> Any:
    known = example(x).shape[axis]  # The first example has batch 1.
    if x.shape[axis] != -1:
        return known
    return g.batch if known == 1 else g.record(operator.mul, g.batch, known)


@rule(SHAPE_RULES, "reshape")
def reshape(g: Recorder, x: Value, shape: Any) -> Any:
    a, b = (example(x, i).reshape(example(list(shape), i)).shape for i in (0, 1))
    shape = [one if one == two else -1 for one, two in zip(a, b, strict=True)]
    if shape.count(-1) > 1:
        return None
    return x if shape == x.shape else g.record(aten.reshape, x, shape)


def filled(name: str) -> Rule:
    def constant(g: Recorder, *args: Any, **kwargs: Any) -> Any:
        """a constant"""
        make = getattr(aten, name.replace("empty", "zeros"))
        a, b = (make(*example(args, i), **kwargs) for i in (0, 1))
        if a.shape == b.shape:
            return a
        lengths = zip(a.shape, b.shape, strict=True)
        shape = [n if n == m else g.record(operator.mul, g.batch, n) for n, m in lengths]
        return g.expand(a.flatten()[:1].reshape([1] * a.dim()).clone(), shape)

    return constant


for stem in ("zeros", "ones", "full", "empty"):
    SHAPE_RULES |= {name: filled(name) for name in (stem, f"{stem}_like", f"new_{stem}")}


@rule(SHAPE_RULES, "slice")
def whole_slice(
    g: Recorder, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    for i in (0, 1):
        if aten.slice(*example((x, dim, start, end, step), i)).shape != example(x, i).shape:
            return None
    return x


@rule(SHAPE_RULES, "split_with_sizes split")
def split(g: Recorder, x: Value, lengths: Any, dim: int = 0) -> Any:
    ends = [0]
    for part in example(x).split(lengths, dim):
        ends.append(ends[-1] + part.shape[dim])
    return [x.slice(dim, start, end) for start, end in zip(ends, ends[1:], strict=False)]


@rule(SHAPE_RULES, "unbind")
def unbind(g: Recorder, x: Value, dim: int = 0) -> Any:
    return [x.select(dim, index) for index in range(x.shape[dim])]


@rule(SHAPE_RULES, "squeeze")
def squeeze(g: Recorder, x: Value, dim: Any = None) -> Any:
    if isinstance(dim, int):
        return None
    dims = range(x.dim()) if dim is None else [axis % x.dim() for axis in dim]
    return x.reshape([n for axis, n in enumerate(x.shape) if n != 1 or axis not in dims])


@rule(SHAPE_RULES, "t")
def transposed(g: Recorder, x: Value) -> Any:
    return x.transpose(0, -1)


def even_runs(indices: list[int]) -> list[range]:
    """[0, 2, 4, 3] as range(0, 5, 2) and range(3, 4): each of them is one slice."""
    runs: list[range] = []
    for index in indices:
        last = runs[-1] if runs else range(0)
        if len(last) == 1 and index > last[0]:
            runs[-1] = range(last[0], index + 1, index - last[0])
        elif len(last) > 1 and index == last[-1] + last.step:
            runs[-1] = range(last[0], index + 1, last.step)
        else:
            runs.append(range(index, index + 1))
    return runs


def take(g: Recorder, x: Value, dim: int, indices: list[int]) -> Any:
    """x at these positions along one axis, as slices joined together."""
    runs = even_runs([index % x.shape[dim] for index in indices])
    if len(runs) > MOST_PIECES and x.dtype.is_floating_point:
        return along(g, x, dim, torch.eye(x.shape[dim])[:, indices])
    pieces = [g.slice(x, dim, run.start, run.stop, run.step) for run in runs]
    return pieces[0] if len(pieces) == 1 else g.cat(pieces, dim)


def along(g: Recorder, x: Value, dim: int, matrix: torch.Tensor) -> Any:
    """Multiply one axis by a fixed matrix. On the chip, stored.py makes it a linear layer."""
    last = dim % x.dim() == x.dim() - 1
    x = x if last else x.transpose(dim, -1)
    rows = g.record(aten.mm, x.reshape([-1, x.shape[-1]]), matrix.contiguous())
    if isinstance(rows, Value):
        rows.node.meta["fixed_matrix"] = True
    x = rows.reshape([*x.shape[:-1], matrix.shape[1]])
    return x if last else x.transpose(dim, -1)


@rule(SHAPE_RULES, "pad")
def pad(
    g: Recorder, x: Value, widths: list[int], mode: str = "constant", value: float | None = None
) -> Any:
    """padding that torch 1.3 gets right: constant, or slices joined together"""
    for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), start=1):
        if mode == "constant":  # Only a negative width, which crops, takes a slice.
            before, after = min(before, 0), min(after, 0)
        if before or after:
            positions = torch.arange(float(x.shape[-axis]))[None, None]
            padded = torch.nn.functional.pad(positions, [before, after], mode)
            x = take(g, x, -axis, padded.long().flatten().tolist())
    added = [max(width, 0) for width in widths]
    if mode == "constant" and any(added):
        return g.record(aten.constant_pad_nd, x, added, value or 0.0)
    return x


for name, mode in (("reflection", "reflect"), ("replication", "replicate")):
    for rank in (1, 2):
        SHAPE_RULES[f"{name}_pad{rank}d"] = lambda g, x, widths, mode=mode: pad(g, x, widths, mode)


@rule(SHAPE_RULES, "flip")
def flip(g: Recorder, x: Value, dims: Any) -> Any:
    """slices in reverse order"""
    for dim in dims:
        x = take(g, x, dim, list(range(x.shape[dim]))[::-1])
    return x


@rule(SHAPE_RULES, "roll")
def roll(g: Recorder, x: Value, shifts: Any, dims: Any) -> Any:
    """two slices, swapped"""
    for shift, dim in zip(shifts, dims, strict=True):
        if cut := -shift % x.shape[dim]:
            x = g.cat([x.slice(dim, cut), x.slice(dim, 0, cut)], dim)
    return x


@rule(SHAPE_RULES, "repeat")
def repeat(g: Recorder, x: Value, counts: Any) -> Any:
    """expand or cat"""
    while x.dim() < len(counts):
        x = x.unsqueeze(0)
    for dim, count in enumerate(counts):
        if count != 1 and x.shape[dim] == 1:
            x = g.expand(x, [count if axis == dim else -1 for axis in range(x.dim())])
        elif count != 1:
            x = g.cat([x] * count, dim)
    return x


@rule(SHAPE_RULES, "index_select")
def index_select(g: Recorder, x: Value, dim: int, index: Any) -> Any:
    """slices joined together"""
    return take(g, x, dim, index.tolist()) if is_constant(index) else None


@rule(SHAPE_RULES, "index")
def fixed_index(g: Recorder, x: Value, indices: Any) -> Any:
    """slices joined together"""
    *whole, index = indices
    has_other_axes = any(other is not None for other in whole)
    if has_other_axes or not is_constant(index) or index.dtype == torch.bool:
        return None
    dim = len(whole)
    taken = take(g, x, dim, index.flatten().tolist())
    return taken.reshape([*x.shape[:dim], *index.shape, *x.shape[dim + 1 :]])


@rule(SHAPE_RULES, "copy")
def copy(g: Recorder, x: Value, source: Any, non_blocking: bool = False) -> Any:
    source = g._to_copy(source, dtype=x.dtype)
    return source if list(source.shape) == list(x.shape) else g.expand(source, sizes(g, x))


@rule(SHAPE_RULES, "fill")
def fill(g: Recorder, x: Value, value: Any) -> Any:
    return g.full_like(x, float(value)) if is_constant(value) else copy(g, x, value)


@rule(SHAPE_RULES, "slice_scatter")
def slice_write(
    g: Recorder,
    x: Value,
    source: Any,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Any:
    """cat of the written slice and the rest"""
    if list(source.shape) == list(x.shape):
        return source
    length = x.shape[dim]
    written = range(length)[start:end:step]
    if step > 1:
        order = [length + written.index(i) if i in written else i for i in range(length)]
        return take(g, g.cat([x, source], dim), dim, order)
    pieces = [source]
    if written.start > 0:
        pieces.insert(0, g.slice(x, dim, 0, written.start))
    if written.stop < length:
        pieces.append(g.slice(x, dim, written.stop))
    return g.cat(pieces, dim)


@rule(SHAPE_RULES, "select_scatter")
def select_write(g: Recorder, x: Value, source: Any, dim: int, index: int) -> Any:
    """cat of the written slice and the rest"""
    index %= x.shape[dim]
    return slice_write(g, x, source.unsqueeze(dim % x.dim()), dim, index, index + 1)


@rule(SHAPE_RULES, "channel_shuffle")
def channel_shuffle(g: Recorder, x: Value, groups: int) -> Any:
    """reshape and transpose"""
    by_group = x.reshape([-1, groups, x.shape[1] // groups, math.prod(x.shape[2:])])
    return by_group.transpose(1, 2).reshape(x.shape)


@rule(SHAPE_RULES, "pixel_shuffle")
def pixel_shuffle(g: Recorder, x: Value, r: int) -> Any:
    """reshapes and permutes of at most four axes"""
    *batch, channels, height, width = x.shape
    x = x.reshape([-1, r, height, width]).permute([0, 2, 3, 1])
    x = x.reshape([-1, r, height, width * r]).transpose(1, 2)
    return x.reshape([*batch, channels // r**2, height * r, width * r])


@rule(SHAPE_RULES, "pixel_unshuffle")
def pixel_unshuffle(g: Recorder, x: Value, r: int) -> Any:
    """reshapes and permutes of at most four axes"""
    *batch, channels, height, width = x.shape
    x = x.reshape([-1, height // r, r, width]).transpose(1, 2)
    x = x.reshape([-1, height // r, width // r, r]).permute([0, 3, 1, 2])
    return x.reshape([*batch, channels * r**2, height // r, width // r])

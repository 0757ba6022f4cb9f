"""A transposed conv as ordinary convs with the same multiply-adds, and a pixel shuffle.

With stride 2, the even and the odd outputs each see half of the kernel's taps. Each such *phase*
is an ordinary conv on the input, and the phases are then interleaved.
"""

import math
from itertools import product
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import functional

from ....graph.layer_rules import Sizes, pair, rule
from ....graph.recorder import Recorder, Rule, Value, aten, example

TRANSPOSED_RULES: dict[str, Rule] = {}
MOST_WASTE = 1.1  # One conv for all phases may take this many times their multiply-adds.
MOST_PHASES = 64


class Axis(NamedTuple):
    """The rows or the columns of a transposed conv."""

    inputs: int
    outputs: int
    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def steps(self) -> int:
        """The outputs of one phase."""
        return math.ceil(self.outputs / self.stride)

    @property
    def window(self) -> int:
        """The inputs that any phase may read for one output."""
        return math.ceil((self.dilation * (self.kernel - 1) + 1) / self.stride)

    @property
    def margin(self) -> int:
        """The padding with which one conv covers every output of every phase."""
        last = (self.outputs - 1 + self.padding) // self.stride
        return max(0, self.window - 1 - self.padding // self.stride, last - self.inputs + 1)

    def taps(self, phase: int) -> dict[int, int]:
        """Those that reach this phase's first output, by the input that each of them reads."""
        reach = {tap: phase + self.padding - tap * self.dilation for tap in range(self.kernel)}
        taps = {at // self.stride: tap for tap, at in reach.items() if at % self.stride == 0}
        return dict(sorted(taps.items()))


@rule(TRANSPOSED_RULES, "conv_transpose2d")
def conv_transpose2d(
    g: Recorder,
    x: Value,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Any:
    """ordinary convs and a pixel shuffle"""
    stride, padding, dilation = pair(stride), pair(padding), pair(dilation)
    options = stride, padding, pair(output_padding), groups, dilation
    size = aten.conv_transpose2d(example(x), weight, bias, *options).shape[2:]
    sizes = zip(x.shape[2:], size, weight.shape[2:], stride, padding, dilation, strict=True)
    axes = [Axis(*axis_sizes) for axis_sizes in sizes]
    weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)  # As a conv has it.
    together = math.prod(
        (axis.inputs + 2 * axis.margin - axis.window + 1) * axis.window * axis.stride
        for axis in axes
    )
    apart = math.prod(axis.steps * axis.kernel for axis in axes)
    # Phases of their own keep a depthwise conv depthwise, and so in float.
    is_cheap = together <= MOST_WASTE * apart and (groups == 1 or stride == [1, 1])
    if is_cheap or math.prod(stride) > MOST_PHASES:
        return in_one_conv(g, x, weight, bias, groups, axes)
    return by_phase(g, x, weight, bias, groups, axes)


def in_one_conv(
    g: Recorder, x: Value, weight: Tensor, bias: Any, groups: int, axes: list[Axis]
) -> Any:
    rows, columns = axes
    spread = weight.new_zeros(*weight.shape[:2], *(axis.window * axis.stride for axis in axes))
    taps = spread[..., :: rows.dilation, :: columns.dilation]
    taps[..., : rows.kernel, : columns.kernel] = weight
    spread = spread.unflatten(3, (-1, columns.stride)).unflatten(2, (-1, rows.stride))
    kernels = spread.permute(0, 3, 5, 1, 2, 4).flatten(0, 2).flip(2, 3)
    bias = None if bias is None else bias.repeat_interleave(rows.stride * columns.stride)
    x = g.conv2d(x, kernels, bias, [1, 1], [axis.margin for axis in axes], [1, 1], groups)
    x = interleaved(x, rows.stride, columns.stride, channels_between=1)
    for dim, axis in enumerate(axes, start=2):
        start = axis.padding + (axis.margin - axis.window + 1) * axis.stride
        x = x.slice(dim, start, start + axis.outputs)
    return x


def by_phase(
    g: Recorder, x: Value, weight: Tensor, bias: Any, groups: int, axes: list[Axis]
) -> Any:
    # A phase that no tap reaches, as with a kernel smaller than its stride, gets one of zeros.
    weight = functional.pad(weight, [0, 1, 0, 1])
    phases = [[axis.taps(phase) or {0: -1} for phase in range(axis.stride)] for axis in axes]
    before = [max(0, -min(map(min, axis_phases))) for axis_phases in phases]
    after = [
        max(0, max(map(max, axis_phases)) + axis.steps - axis.inputs)
        for axis, axis_phases in zip(axes, phases, strict=True)
    ]
    x = x.pad([before[1], after[1], before[0], after[0]])
    gaps = [axis.dilation // math.gcd(axis.dilation, axis.stride) for axis in axes]
    results = []
    for taps in product(*phases):
        window, dilation = x, []
        for index, axis_taps in enumerate(taps):
            start = before[index] + min(axis_taps)
            end = before[index] + max(axis_taps) + axes[index].steps
            window = window.slice(2 + index, start, end)
            dilation.append(gaps[index] if len(axis_taps) > 1 else 1)
        kernel = weight[:, :, list(taps[0].values())][..., list(taps[1].values())]
        results.append(g.conv2d(window, kernel, bias, [1, 1], [0, 0], dilation, groups))
        results[-1].node.meta["suffix"] = "phase"
    x = g.cat(results, 1) if results[1:] else results[0]
    x = interleaved(x, axes[0].stride, axes[1].stride, channels_between=len(weight))
    return x.slice(2, 0, axes[0].outputs).slice(3, 0, axes[1].outputs)


def interleaved(x: Value, rows: int, columns: int, channels_between: int) -> Any:
    """A pixel shuffle, of phases that lie so many channels apart.

    It uses only the permute that real offline models have, which moves the second axis last.
    """
    batch, channels, height, width = x.shape
    plane = channels_between * height * width

    def moved_last(x: Value, size: int, inner: int) -> Any:
        if size == 1 or inner == 1:
            return x
        return x.reshape([-1, size, inner, 1]).permute([0, 2, 3, 1])

    x = moved_last(x, rows, columns * plane)  # Now (columns, height, width, rows).
    x = moved_last(x, width, rows)  # (columns, height, rows, width).
    x = moved_last(x, columns, plane * rows)
    return x.reshape([batch, channels // (rows * columns), height * rows, width * columns])


@rule(TRANSPOSED_RULES, "conv_transpose1d")
def conv_transpose1d(
    g: Recorder,
    x: Value,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Any:
    """ordinary convs and a pixel shuffle"""
    sizes = [1, pair(stride)[0]], [0, pair(padding)[0]], [0, pair(output_padding)[0]]
    x, weight = x.unsqueeze(2), weight.unsqueeze(2)
    return conv_transpose2d(g, x, weight, bias, *sizes, groups, [1, pair(dilation)[0]]).squeeze(2)

"""Calibration: watch the float model's tensors, keeping summaries whose size is fixed."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..core.tensors import Tensors
from ..graph import Graph
from ..graph.plan import Plan

BLOCK = 1152  # Inputs are correlated in blocks of at most this many, which bounds time and memory.
ROWS = 4096  # How many of a layer's input patches estimate those correlations.
BINS = 128
REACH = 1.3  # The histograms that people look at show this much of the grid.


@dataclass
class Ranges:
    """Per channel: the smallest and largest value, and the sum of squares over `count` values."""

    low: Tensor
    high: Tensor
    squares: Tensor
    count: int

    @property
    def largest(self) -> Tensor:
        return torch.maximum(-self.low, self.high)

    def __add__(self, other: "Ranges") -> "Ranges":
        low, high = self.low.minimum(other.low), self.high.maximum(other.high)
        return Ranges(low, high, self.squares + other.squares, self.count + other.count)


RangesAt = Mapping[str, Ranges]  # By point.


@dataclass
class Seen:
    points: dict[str, Ranges] = field(default_factory=dict)
    # By layer: (blocks, inputs, inputs).
    correlations: dict[str, Tensor] = field(default_factory=dict)
    # By layer: the largest value that goes in or out.
    peaks: dict[str, float] = field(default_factory=dict)

    def with_ranges_of(self, other: "Seen") -> "Seen":
        points = {
            name: own + other.points[name] if name in other.points else own
            for name, own in self.points.items()
        }
        peaks = {name: max(own, other.peaks.get(name, 0.0)) for name, own in self.peaks.items()}
        return Seen(other.points | points, self.correlations, other.peaks | peaks)


def ranges_of(x: Tensor, layer: nn.Module) -> Ranges:
    if isinstance(layer, nn.Conv2d) and x.dim() == 4:
        rows = x.flatten(2)
        return Ranges(
            rows.amin(2).amin(0),
            rows.amax(2).amax(0),
            rows.norm(dim=2).square().sum(0),
            rows[:, 0].numel(),
        )
    rows = x.reshape(-1, x.shape[-1] if isinstance(layer, nn.Linear) else 1)
    return Ranges(rows.amin(0), rows.amax(0), rows.square().sum(0), len(rows))


def patches(layer: Any, x: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Up to `count` of the input vectors that the layer multiplies by its weights."""
    if isinstance(layer, nn.Conv2d):
        rows, columns = map(int, layer.padding)
        x = functional.pad(x, [columns, columns, rows, rows]) if rows or columns else x
        for axis, (size, step, gap) in enumerate(
            zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
        ):
            x = x.unfold(2 + axis, gap * (size - 1) + 1, step)[..., ::gap]
        x = x.permute(0, 2, 3, 1, 4, 5)
    else:
        x = x.reshape(-1, 1, 1, x.shape[-1])
    chosen = torch.randperm(math.prod(x.shape[:3]), generator=generator)[:count].to(x.device)
    return x[
        chosen // (x.shape[1] * x.shape[2]), chosen // x.shape[2] % x.shape[1], chosen % x.shape[2]
    ].flatten(1)


def in_blocks(rows: Tensor) -> Tensor:
    """(groups, rows, inputs) as (groups x blocks, rows, at most BLOCK), padded with zeros."""
    blocks = math.ceil(rows.shape[2] / BLOCK)
    rows = functional.pad(rows, [0, -rows.shape[2] % blocks])
    return rows.unflatten(2, (blocks, -1)).transpose(1, 2).flatten(0, 1)


def observe(graph: Graph, batches: Iterable[Tensors], correlate: int = 0) -> Seen:
    """Ranges at every point.

    `correlate` is the number of samples to come, if correlations are wanted too.
    """
    seen, generator = Seen(), torch.Generator().manual_seed(0)

    def at_point(name: str, x: Tensor) -> Tensor:
        ranges = ranges_of(x, graph.modules[graph.points[name]])
        seen.points[name] = seen.points[name] + ranges if name in seen.points else ranges
        return x

    def at_layer(name: str, x: Tensor) -> Tensor:
        layer = graph.modules[name]
        if correlate:
            rows = patches(layer, x, math.ceil(ROWS * len(batch[0]) / correlate), generator)
            rows = in_blocks(rows.unflatten(1, (getattr(layer, "groups", 1), -1)).transpose(0, 1))
            if name in seen.correlations:
                seen.correlations[name].baddbmm_(rows.mT, rows)
            else:
                seen.correlations[name] = rows.mT @ rows
        y = layer(x)
        peak = torch.stack([*x.aminmax(), *y.aminmax()]).abs().max()
        seen.peaks[name] = max(
            seen.peaks.get(name, 0.0), float(peak.nan_to_num(math.inf, math.inf))
        )
        return y

    with torch.no_grad():
        for batch in batches:
            graph.run(batch, at_point, at_layer)
    return seen


def with_margin(low: float, high: float) -> tuple[float, float]:
    margin = (high - low) * (REACH - 1) / 2
    return low - margin, high + margin


def histograms(
    graph: Graph, plan: Plan, ranges: RangesAt, batches: Iterable[Tensors]
) -> dict[str, Tensor]:
    """How each point's values spread over its grid, widened by REACH to show what lies outside."""
    counts: dict[str, Tensor] = {}

    def at_point(name: str, x: Tensor) -> Tensor:
        if grid := plan.grids.get(name):
            low, high = with_margin(*grid.ends(ranges[name].largest.max()))
            values = (x if grid.gain is None else x * grid.gain).nan_to_num().clamp_(low, high)
            counts[name] = counts.get(name, 0) + torch.histc(values, BINS, low, high).double().cpu()
        return x

    with torch.no_grad():
        for batch in batches:
            graph.run(batch, at_point)
    return counts

"""Calibration: watch the float model's tensors, keeping summaries whose size is fixed."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ..core.tensors import Tensors
from ..graph import Graph
from ..graph.plan import Plan

BINS = 128
REACH = 1.3  # The histograms that people look at show this much of the grid.


@dataclass
class Ranges:
    """Per channel: the smallest and the largest value."""

    low: Tensor
    high: Tensor
    runner_up: Tensor  # The largest magnitude, without the item that has the very largest.
    count: int = 0  # How many values each channel has shown.

    @property
    def largest(self) -> Tensor:
        return torch.maximum(-self.low, self.high)

    def scaled(self, gain: Tensor) -> "Ranges":
        return Ranges(self.low * gain, self.high * gain, self.runner_up * gain, self.count)

    def __add__(self, other: "Ranges") -> "Ranges":
        low, high = self.low.minimum(other.low), self.high.maximum(other.high)
        runner_up = self.largest.minimum(other.largest)
        runner_up = runner_up.maximum(self.runner_up).maximum(other.runner_up)
        return Ranges(low, high, runner_up, self.count + other.count)


RangesAt = Mapping[str, Ranges]  # By point.


@dataclass
class Seen:
    points: dict[str, Ranges] = field(default_factory=dict)
    # By layer: the largest value that goes in or out.
    peaks: dict[str, float] = field(default_factory=dict)

    def with_ranges_of(self, other: "Seen") -> "Seen":
        points = {
            name: ranges + other.points[name] if name in other.points else ranges
            for name, ranges in self.points.items()
        }
        peaks = {name: max(peak, other.peaks.get(name, 0.0)) for name, peak in self.peaks.items()}
        return Seen(other.points | points, other.peaks | peaks)


def as_planes(x: Tensor, layer: nn.Module, items: int = 1) -> Tensor:
    """(items, channels, positions). A layer that is neither Conv2d nor Linear has one channel."""
    if isinstance(layer, nn.Conv2d) and x.dim() == 4:
        return x.flatten(2)
    rows = x.reshape(-1, x.shape[-1] if isinstance(layer, nn.Linear) else 1)
    return rows.unflatten(0, (items if len(rows) % items == 0 else 1, -1)).mT


def ranges_of(planes: Tensor) -> Ranges:
    lows, highs = planes.amin(2), planes.amax(2)
    largest = torch.maximum(-lows, highs).sort(0, descending=True).values
    runner_up = largest[1] if len(largest) > 1 else torch.zeros_like(largest[0])
    return Ranges(lows.amin(0), highs.amax(0), runner_up, planes[:, 0].numel())


def observe(graph: Graph, batches: Iterable[Tensors]) -> Seen:
    """The ranges at every point, and the peak at every layer."""
    seen = Seen()

    def at_point(name: str, x: Tensor) -> Tensor:
        items = len(batch[0]) if graph.separable else 1
        ranges = ranges_of(as_planes(x, graph.modules[graph.points[name]], items))
        seen.points[name] = seen.points[name] + ranges if name in seen.points else ranges
        return x

    def at_layer(name: str, x: Tensor) -> Tensor:
        y = graph.modules[name](x)
        peak = torch.stack([*x.aminmax(), *y.aminmax()]).abs().max()
        peak = peak.nan_to_num(math.inf, math.inf)
        seen.peaks[name] = max(seen.peaks.get(name, 0.0), float(peak))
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
            values = x if grid.scale is None else grid.steps(x) / grid.scale
            values = values.nan_to_num().clamp_(low, high)
            counts[name] = counts.get(name, 0) + torch.histc(values, BINS, low, high).double().cpu()
        return x

    with torch.no_grad():
        for batch in batches:
            graph.run(batch, at_point)
    return counts

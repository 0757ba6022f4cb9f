"""How sensitive the model's output is to each channel, from one backward pass for each sample."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.tensors import Tensors
from ...graph import Graph
from ...tasks import Task, as_task
from ..observe import Ranges, RangesAt, as_planes
from ..rank import backward_probes, on_gradient
from ..rounding import in_blocks
from .headroom import clipping_by_headroom, reaches

ROWS = 4096  # How many of a layer's input patches estimate their correlations.
EVEN_SHARE = 0.5  # Of those, the share that is drawn evenly from all positions.


@dataclass
class Sensitivity:
    """The output's noise power for a noise of power 1 in each value of one channel."""

    items: int  # How many it is summed over.
    points: dict[str, Tensor] = field(default_factory=dict)
    # By point: the noise for each headroom.
    clipping: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)  # By layer.
    # By layer, the mean products of the inputs that the output depends on: (blocks, inputs,
    # inputs).
    correlations: dict[str, Tensor] = field(default_factory=dict)


def patches(layer: Any, x: Tensor, chosen: Tensor) -> Tensor:
    """The input vectors that the layer multiplies by its weights, at these output positions."""
    if not isinstance(layer, nn.Conv2d):
        return x.reshape(-1, x.shape[-1])[chosen]
    rows, columns = map(int, layer.padding)
    x = functional.pad(x, [columns, columns, rows, rows]) if rows or columns else x
    windows = zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
    for axis, (size, step, gap) in enumerate(windows, start=2):
        x = x.unfold(axis, gap * (size - 1) + 1, step)[..., ::gap]
    x = x.permute(0, 2, 3, 1, 4, 5)
    height, width = x.shape[1:3]
    return x[chosen // (height * width), chosen // width % height, chosen % width].flatten(1)


def weighted_patches(
    layer: Any, x: Tensor, importance: Tensor, count: int, generator: torch.Generator
) -> Tensor:
    """Up to `count` patches, drawn more often where the output depends on them.

    A detector's output depends on the few places with an object, and not on the sky.
    """
    importance = importance.flatten().double().cpu().nan_to_num(0, 0, 0)
    importance = EVEN_SHARE + (1 - EVEN_SHARE) * importance / importance.mean().clamp(min=1e-300)
    ends = importance.cumsum(0)
    draws = (torch.arange(count) + torch.rand(count, generator=generator)) / count * ends[-1]
    drawn = torch.searchsorted(ends, draws).clamp(max=len(ends) - 1)
    chosen, times = drawn.unique_consecutive(return_counts=True)
    return patches(layer, x, chosen.to(x.device)) * times.sqrt().to(x.device)[:, None]


def to_rounding(values: Tensor, gradient: Tensor, ranges: Ranges) -> Tensor:
    """From real errors, not random ones: a zero has none, and a flat region has one throughout."""
    # Between a scale for each channel and one for all.
    step = (ranges.largest * ranges.largest.max()).sqrt().clamp(min=1e-20) / 127
    steps = values / step[:, None]
    moves = steps.round().sub_(steps).mul_(gradient).sum(2)
    return moves.square().sum(0) * 12  # A random error has the power 1/12.


def study(
    graph: Graph, ranges: RangesAt, batches: Callable[[], Iterable[Tensors]], items: int, task: Task
) -> Sensitivity:
    """Measure how sensitive the outputs are to each point and layer.

    `batches()` gives so many `items`.
    """
    found = probe(graph, ranges, batches(), items, task)
    if all(name in found.outputs for name in graph.layers):
        return found
    # No gradient comes back through an argmax, so the last layers stand in for the outputs.
    shorter = graph.copy(str(graph.example[0].device))
    calls = [call for call in shorter.layer_calls() if not call.meta["host"]]
    inner = shorter.leading_to(call.args[0] for call in calls)
    shorter.nodes.output_node().args = ([call for call in calls if call not in inner],)
    return probe(shorter, ranges, batches(), items, as_task("tensor"))


def probe(
    graph: Graph, ranges: RangesAt, batches: Iterable[Tensors], items: int, task: Task
) -> Sensitivity:
    found, generator = Sensitivity(items), torch.Generator().manual_seed(0)
    limits = {name: reaches(channel_ranges.runner_up) for name, channel_ranges in ranges.items()}

    def add(sums: dict[str, Tensor], name: str, more: Tensor) -> None:
        more = more.nan_to_num(0, 0, 0)
        sums[name] = sums[name].add_(more) if name in sums else more

    def at_point(name: str, x: Tensor) -> Tensor:
        def note(gradient: Tensor) -> None:
            planes = as_planes(gradient, layer, rows)
            add(found.points, name, to_rounding(values, planes, ranges[name]))
            clipping = clipping_by_headroom(values, planes, ranges[name].runner_up, limits[name])
            add(found.clipping, name, clipping)

        layer, rows = graph.modules[graph.points[name]], len(batch[0]) if graph.separable else 1
        values = as_planes(x.detach(), layer, rows)
        return on_gradient(x, note)

    def at_layer(name: str, x: Tensor) -> Tensor:
        def note(gradient: Tensor) -> None:
            squares = as_planes(gradient, layer).square()
            add(found.outputs, name, squares.sum((0, 2)))
            count = math.ceil(ROWS * len(batch[0]) / items)
            rows = weighted_patches(layer, values, squares.sum(1), count, generator)
            rows = in_blocks(rows.unflatten(1, (getattr(layer, "groups", 1), -1)).transpose(0, 1))
            rows = rows.nan_to_num_(0, 0, 0) * math.sqrt(len(batch[0]) / items / count)
            if name in found.correlations:
                found.correlations[name].baddbmm_(rows.mT, rows)
            else:
                found.correlations[name] = rows.mT @ rows

        layer, values = graph.modules[name], x.detach()
        return on_gradient(layer(x), note)

    for batch in batches:
        for _ in backward_probes(graph, batch, task, at_point, at_layer, probes=1):
            pass
    return found

"""From a plan to the model that is saved.

The vendor's checkpoint has one input scale and one weight scale per layer. Everything finer that
a plan uses is moved here into the layer's neighbours, or into an adapter.
"""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from ..core.targets import TARGETS
from ..graph import Graph
from ..graph.plan import (
    Grid,
    Plan,
    Port,
    Scales,
    Weights,
    min_max_scales,
    per_channel,
    per_column,
    per_row,
    scale_for,
    vendor_plan,
)
from ..graph.stored import keep_in_half
from .adapters import adapt_input, inlets, undo_stretch
from .choices import widen
from .observe import Ranges
from .result import Quantization
from .streams import Stream, carry, streams


def make_port(graph: Graph, result: Quantization, bits: Mapping[str, int] | None = None) -> Port:
    """The quantized model, exactly as it is saved. Call it with a tuple of inputs to simulate it.

    Args:
        graph: The one that was quantized. It is not changed.
        result: From `quantize`.
        bits: Other widths to try, by layer.
    """
    target, ranges = TARGETS[result.target], dict(result.ranges)
    original, graph = graph, graph.copy()
    if result.half and target.operators:
        keep_in_half(graph)
    plan = Plan(dict(result.narrow.grids), dict(result.narrow.weights))
    for stream in streams(graph):
        if (gain := result.narrow.carried.get(stream.points[0])) is not None:
            carry(graph, stream, gain)
            follow_gain(graph, plan, ranges, stream, gain)
    plan = widen(graph, ranges, plan, {**result.bits, **(bits or {})}, result.optimized)
    if target.affine or not target.integer:  # Their files hold the plan as it is.
        return Port(graph, replace(plan, half=result.half), original=original)
    scales = {}
    for name, point in graph.point_of.items():
        if name not in plan.weights:  # It runs in float, but the vendor's loader expects scales.
            scales[name] = min_max_scales(ranges[point].largest, graph.modules[name].weight)
    served = inlets(graph)
    scales |= {name: rebuild(graph, plan, name, result.optimized) for name in graph.layers}
    for inlet in served:
        grids = [plan.grids[graph.point_of[name]] for name in inlet.layers]
        if (gain := grids[0].gain) is not None:
            adapt_input(graph, inlet, gain.flatten(), shared_offset(grids))
    final = replace(vendor_plan(graph, scales), half=result.half, pixels=result.narrow.pixels)
    return Port(graph, final, scales, original)


def shared_offset(grids: list[Grid]) -> Tensor | None:
    """What an inlet's adapter adds to each channel. Every layer's bias has counted on it."""
    offsets = [
        -grid.shift.flatten() / grid.scale
        for grid in grids
        if grid.shift is not None and grid.scale is not None
    ]
    assert all(torch.equal(offset, offsets[0]) for offset in offsets[1:]), "two offsets"
    return offsets[0] if offsets else None


def follow_gain(
    graph: Graph, plan: Plan, ranges: dict[str, Ranges], stream: Stream, gain: Tensor
) -> None:
    """Restate the plan for a graph that now carries this gain. No integer changes."""
    for name in plan.weights.keys() & stream.writers:
        old = plan.weights[name]
        values = old.values * per_row(old.values, gain)
        plan.weights[name] = Weights(old.bits, values, graph.modules[name].bias, old.scale / gain)
    for name in plan.weights.keys() & stream.readers:
        old = plan.weights[name]
        plan.weights[name] = replace(old, values=old.values / per_column(graph.modules[name], gain))
    for point in stream.points:
        ranges[point] = ranges[point].scaled(gain)
        if (grid := plan.grids.get(point)) and grid.gain is not None:
            rest = grid.gain / per_channel(graph.modules[graph.points[point]], gain)
            is_done = grid.shift is None and bool((rest == 1).all())
            plan.grids[point] = replace(grid, gain=None if is_done else rest)


def rebuild(graph: Graph, plan: Plan, name: str, optimized: bool) -> Scales:
    """Change a layer, so that rounding to nearest gives the plan's values for its adapted input."""
    layer, grid, weights = graph.modules[name], plan.grids[graph.point_of[name]], plan.weights[name]
    assert grid.scale is not None
    # Weights that lie on the grid keep their chosen rounding when the compiler rounds them again.
    weight, bias = (weights.values, weights.bias) if optimized else (layer.weight, layer.bias)
    if grid.gain is not None:
        weight = weight / per_column(layer, grid.gain.flatten())
    if grid.shift is not None:
        subtracted = per_column(layer, grid.shift.flatten() / grid.scale)
        bias = (weight * subtracted).flatten(1).sum(1) + (0 if bias is None else bias)
    scale = weights.scale.min()
    if weights.scale.max() > scale * (1 + 1e-5):
        stretch = weights.scale / scale
        weight = weight * per_row(weight, stretch)
        bias = None if bias is None else bias * stretch
        undo_stretch(graph, name, stretch)
    layer.weight = nn.Parameter(weight, requires_grad=False)
    layer.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
    # To the last bit, as the vendor computes it.
    exact = scale_for(weight.abs().max(), 2 ** (weights.bits - 1) - 1)
    is_same = torch.isclose(exact, scale, rtol=1e-4)
    return Scales(weights.bits, grid.scale, exact if is_same else scale)

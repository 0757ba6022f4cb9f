"""Build a plan's gains into the model.

The vendor's checkpoint has one input scale and one weight scale per layer. Everything finer that
a plan uses is moved here into the layer's neighbours, or into an adapter.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ...graph import Graph
from ...graph.plan import Grid, Plan, Scales, Weights, per_channel, per_column, per_row, scale_for
from ..observe import Ranges
from .adapters import adapt_input, inlets, undo_stretch
from .streams import Stream, carry, streams


def carry_gains(graph: Graph, narrow: Plan, ranges: dict[str, Ranges]) -> Plan:
    """Put the free gains into `graph` and `ranges`, and return the plan for that graph."""
    plan = Plan(dict(narrow.grids), dict(narrow.weights))
    for stream in streams(graph):
        if (gain := narrow.carried.get(stream.points[0])) is not None:
            carry(graph, stream, gain)
            follow_gain(graph, plan, ranges, stream, gain)
    return plan


def build_in(graph: Graph, plan: Plan, optimized: bool) -> dict[str, Scales]:
    """Change the layers of `graph` and add its adapters, so that two scales a layer are enough."""
    served = inlets(graph)
    scales = {name: rebuild(graph, plan, name, optimized) for name in graph.layers}
    for inlet in served:
        grids = [plan.grids[graph.point_of[name]] for name in inlet.layers]
        if (gain := grids[0].gain) is not None:
            adapt_input(graph, inlet, gain.flatten(), shared_offset(grids))
    return scales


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

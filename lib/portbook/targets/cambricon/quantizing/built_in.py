"""Build a plan's gains into the model.

The vendor's checkpoint has one input scale and one weight scale per layer. Everything finer that
a plan uses is moved here into the layer's neighbours, or into an adapter.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ....graph import Graph
from ....graph.plan import Grid, Plan, Port, per_column, per_row, scale_for
from ....quantize import Quantization
from ....quantize.improve.inlets import inlets
from ..torch13.stored import keep_in_half
from .adapters import adapt_input, undo_stretch
from .bill import bill_of
from .scales import Scales, min_max_scales, vendor_plan


def in_vendors_form(port: Port, result: Quantization) -> Port:
    """The same port with two scales for each layer, and with its bill. Its graph is changed."""
    graph, scales = port.graph, {}
    assert port.original
    if result.half:
        keep_in_half(graph)
    for name, point in graph.point_of.items():
        if name not in port.plan.weights:  # It runs in float, but the vendor's loader wants scales.
            scales[name] = min_max_scales(result.ranges[point].largest, graph.modules[name].weight)
    scales |= build_in(graph, port.plan, result.optimized)
    plan = replace(vendor_plan(graph, scales), half=result.half, pixels=result.narrow.pixels)
    return Port(graph, plan, port.original, bill_of(port.original, graph, plan), scales)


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

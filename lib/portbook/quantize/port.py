"""From a plan to the model that is saved.

The vendor's checkpoint has one input scale and one weight scale per layer. Everything finer that
a plan uses is built here from float operators, which the chip runs around its integer layers.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx, nn

from ..core.targets import TARGETS
from ..graph import Graph
from ..graph.graph import operator_name
from ..graph.plan import (
    Grid,
    Plan,
    Port,
    Scales,
    Weights,
    per_channel,
    per_column,
    per_row,
    scale_for,
    vendor_plan,
)
from ..graph.points import norm_after, only_user
from ..graph.recorder import aten, free_name
from .choices import widen
from .result import Quantization
from .smoothing import Stream, streams


def make_port(graph: Graph, result: Quantization, bits: Mapping[str, int] | None = None) -> Port:
    """The quantized model.

    `bits` tries other widths for some layers. The graph is left as it is.
    """
    target = TARGETS[result.target]
    plan = widen(
        graph, result.ranges, result.narrow, {**result.bits, **(bits or {})}, result.optimized
    )
    graph, scales = graph.copy(), {}
    if target.affine or not target.integer:  # Their files hold the plan as it is.
        for stream in streams(graph, target) if result.optimized else ():
            if (gain := result.narrow.grids[stream.points[0]].gain) is not None:
                fold_gain(graph, plan, stream, gain.flatten())
        return Port(graph, replace(plan, half=result.half))
    for name, point in graph.point_of.items():
        if name in plan.weights:
            scales[name] = rebuild(graph, plan, name, result.optimized)
        else:  # A depthwise conv runs in float, but the vendor's loader expects its scales.
            largest = result.ranges[point].largest.max(), graph.modules[name].weight.abs().max()
            scales[name] = Scales(8, scale_for(largest[0], 127), scale_for(largest[1], 127))
    return Port(graph, replace(vendor_plan(graph, scales), half=result.half), scales)


def fold_gain(graph: Graph, plan: Plan, stream: Stream, gain: Tensor) -> None:
    """With a scale per channel, the convs before a point take its gain, and no integer changes."""
    for name, before in [(name, True) for name in stream.writers] + [
        (name, False) for name in stream.readers
    ]:
        layer, old = graph.modules[name], plan.weights[name]
        factor = per_row(layer.weight, gain) if before else 1 / per_column(layer, gain)
        layer.weight.data *= factor
        if before and layer.bias is not None:
            layer.bias.data *= gain
        scale = old.scale / gain if before else old.scale
        plan.weights[name] = Weights(old.bits, old.values * factor, layer.bias, scale)
    for point in plan.grids.keys() & stream.points:
        plan.grids[point] = replace(plan.grids[point], gain=None)


def rebuild(graph: Graph, plan: Plan, name: str, optimized: bool) -> Scales:
    """Change a layer and its neighbours, so that rounding to nearest gives the plan's values."""
    layer, grid, weights = graph.modules[name], plan.grids[graph.point_of[name]], plan.weights[name]
    assert grid.scale is not None
    # Weights that lie on the grid keep their chosen rounding when the compiler rounds them again.
    weight, bias = (weights.values, weights.bias) if optimized else (layer.weight, layer.bias)
    if grid.gain is not None:
        weight = weight / per_column(layer, grid.gain.flatten())
        amplify_input(graph, name, grid.gain)
    if offset := centre_of(grid):
        shift_input(graph, name, offset)
        bias = offset * weight.flatten(1).sum(1) + (0 if bias is None else bias)
    scale = weights.scale.min()
    if weights.scale.max() > scale:
        stretch = weights.scale / scale
        weight, bias = weight * per_row(weight, stretch), None if bias is None else bias * stretch
        shrink_output(graph, name, stretch)
    layer.weight = nn.Parameter(weight, requires_grad=False)
    layer.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
    # To the last bit, as the vendor computes it.
    exact = scale_for(weight.abs().max(), 2 ** (weights.bits - 1) - 1)
    return Scales(
        weights.bits, grid.scale, exact if torch.isclose(exact, scale, rtol=1e-4) else scale
    )


def centre_of(grid: Grid) -> float:
    assert grid.scale is not None
    # It appears in model.py.
    return float(f"{(grid.low + grid.high + 1) // 2 / float(grid.scale):.8g}")


def insert(graph: Graph, after: fx.Node, readers: list[fx.Node], operator: Any, *args: Any) -> None:
    """Put `operator(after, *args)` between a node and these readers."""
    with graph.nodes.inserting_before(min(readers)):
        args = tuple(graph.nodes.get_attr(arg) if isinstance(arg, str) else arg for arg in args)
        node = graph.nodes.call_function(operator, (after, *args))
    for new in (node, *node.all_input_nodes[1:]):
        new.meta = after.meta | {"host": False}
    for reader in readers:
        reader.replace_input_with(after, node)


def constant(graph: Graph, name: str, values: Tensor) -> str:
    name = free_name(name.replace(".", "_"), graph.constants)
    graph.constants[name] = values
    return name


def amplify_input(graph: Graph, name: str, gain: Tensor) -> None:
    points: list[Any] = [call.args[0] for call in graph.calls(name)]
    source = points[0].args[0]
    while only_user(source) and operator_name(source) in ("relu", "leaky_relu", "max_pool2d"):
        source = source.args[0]  # A positive factor passes through these.
    norm = (
        graph.modules[source.target] if source.op == "call_module" and only_user(source) else None
    )
    if (
        isinstance(norm, nn.BatchNorm2d)
        and gain.dim() == 4
        and len(points) == len(graph.calls(source.target)) == 1
    ):
        norm.weight.data *= gain.flatten()
        norm.bias.data *= gain.flatten()
        return
    held = constant(graph, f"{name}_gain", gain)
    for point in points:
        insert(graph, point.args[0], [point], aten.mul.Tensor, held)


def shift_input(graph: Graph, name: str, offset: float) -> None:
    """Subtract the middle of the range.

    A conv's zero padding must be shifted too, so it comes first.
    """
    layer = graph.modules[name]
    rows, columns = getattr(layer, "padding", (0, 0))
    widths = [columns, columns, rows, rows]
    for point in (call.args[0] for call in graph.calls(name)):
        assert isinstance(point, fx.Node)
        if rows or columns:
            insert(graph, point.all_input_nodes[0], [point], aten.constant_pad_nd.default, widths)
            layer.padding = (0, 0)
        insert(graph, point.all_input_nodes[0], [point], aten.sub.Tensor, offset)


def shrink_output(graph: Graph, name: str, stretch: Tensor) -> None:
    norm: Any = norm_after(graph, name)
    if norm:
        norm.running_mean *= stretch
        norm.weight.data /= stretch
        return
    held = constant(graph, f"{name}_unstretch", per_channel(graph.modules[name], 1 / stretch))
    for call in graph.calls(name):
        insert(graph, call, list(call.users), aten.mul.Tensor, held)

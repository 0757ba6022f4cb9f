"""Adapters: a BatchNorm that scales and shifts a layer's channels, before it or after it.

The vendor's checkpoint has one input scale and one weight scale for each layer. An adapter gives
the layer a scale and a zero point for each channel, at the price of moving its values once more.
"""

from typing import Any

import torch
from torch import Tensor, fx, nn

from ....graph import Graph
from ....graph.channels import (
    NORMS,
    affine_norm,
    axis_after_reshape,
    channel_axis,
    expect_scaled_input,
    module_of,
    scalar_step,
    scale_output,
    shape_of,
    users_of,
)
from ....graph.cost import frames_in
from ....graph.graph import operator_name
from ....graph.points import norm_after
from ....graph.recorder import aten
from ....quantize.improve.inlets import Inlet, markers_of
from ..torch13.limits import MOST_NORM_CHANNELS


def absorber(graph: Graph, inlet: Inlet, source: fx.Node) -> fx.Node | None:
    """A norm or a scalar step that only this inlet reads. It can do an adapter's work for free."""
    markers = {marker for name in inlet.layers for marker in markers_of(graph, name)}
    if not markers.issuperset(users_of(source)):
        return None
    axis: int | None = channel_axis(graph.modules[inlet.layers[0]], source)
    if scalar_step(source):
        return source
    while axis is not None and operator_name(source) == "reshape":
        view, source = source, source.all_input_nodes[0]
        is_alone = users_of(source) == [view]
        axis = axis_after_reshape(shape_of(view), axis, shape_of(source)) if is_alone else None
    if axis is None:
        return None
    module = module_of(graph, source)
    if isinstance(module, (*NORMS, nn.LayerNorm)) and module.weight.dim() == 1:
        is_own = len(graph.calls(str(source.target))) == 1
        return source if is_own and channel_axis(module, source) == axis else None
    return source if scalar_step(source) else None


def price_before(graph: Graph, inlet: Inlet, centred: bool) -> int:
    """The values that an adapter adds to each frame."""
    values = 0
    for source in set(inlet.sources):
        shape = torch.Size(shape_of(source))
        if centred and any(inlet.padding):
            rows, columns = inlet.padding
            padded = shape[:2].numel() * (shape[2] + 2 * rows) * (shape[3] + 2 * columns)
            values += shape.numel() + 3 * padded  # The pad, and then the BatchNorm.
            values += (padded - shape.numel()) * len(inlet.layers)  # They read the padding too.
        elif not absorber(graph, inlet, source):
            values += 2 * shape.numel()
    return -(-values // frames_in(graph))


def price_after(graph: Graph, name: str) -> int | None:
    """The same, for a weight scale per output channel. None where there can be no adapter."""
    calls = graph.calls(name)
    if any(call.meta["host"] for call in calls):
        return None
    if norm_after(graph, name):
        return 0
    if len(graph.modules[name].weight) > MOST_NORM_CHANNELS:
        return None
    values = sum(2 * torch.Size(shape_of(call)).numel() for call in calls)
    return -(-values // frames_in(graph))


def adapt_input(graph: Graph, inlet: Inlet, gain: Tensor, offset: Tensor | None) -> None:
    """Let the inlet's layers see `x * gain + offset`."""
    first = inlet.layers[0]
    pads_first = offset is not None and any(inlet.padding)  # The padding's zeros shift too.
    offset = torch.zeros_like(gain) if offset is None else offset
    markers = [marker for name in inlet.layers for marker in markers_of(graph, name)]
    for source in dict.fromkeys(marker.all_input_nodes[0] for marker in markers):
        readers = [marker for marker in markers if marker.all_input_nodes[0] is source]
        taker = None if pads_first else absorber(graph, inlet, source)
        if taker and taker.op == "call_module":
            scale_output(module_of(graph, taker), gain)
            module_of(graph, taker).bias.data += offset
            continue
        norm = affine_norm(gain, offset)
        if step := taker and scalar_step(taker):
            assert taker
            norm = affine_norm(gain * step[0], gain * step[1] + offset)
            taker.replace_all_uses_with(taker.all_input_nodes[0])
            graph.nodes.erase_node(taker)
            source = readers[0].all_input_nodes[0]
        if pads_first:
            rows, columns = inlet.padding
            widths = [columns, columns, rows, rows]
            source = insert(graph, first, source, readers, aten.constant_pad_nd.default, widths)
        for added in insert_norm(graph, first, "input", source, readers, norm):
            added.meta["is_free"] = bool(step)
    if pads_first:
        for name in inlet.layers:
            graph.modules[name].padding = (0, 0)


def undo_stretch(graph: Graph, name: str, stretch: Tensor) -> None:
    """Divide the layer's output by `stretch`."""
    if norm := norm_after(graph, name):
        expect_scaled_input(norm, stretch)
        return
    for call in graph.calls(name):
        norm = affine_norm(1 / stretch, torch.zeros_like(stretch))
        insert_norm(graph, name, "output", call, list(call.users), norm)


def insert_norm(
    graph: Graph, layer: str, side: str, source: fx.Node, readers: list[fx.Node], norm: nn.Module
) -> list[fx.Node]:
    """Returns the new nodes."""
    name = graph.free_module_name(layer, side)
    graph.modules[name] = norm
    if not isinstance(graph.modules[layer], nn.Linear):
        return [insert(graph, layer, source, readers, name)]
    channels = len(norm.state_dict()["weight"])  # Real offline models show BatchNorm on four axes.
    planes = insert(graph, layer, source, readers, aten.reshape.default, [-1, channels, 1, 1])
    scaled = insert(graph, layer, planes, readers, name)
    rows = insert(graph, layer, scaled, readers, aten.reshape.default, [-1, channels])
    return [planes, scaled, rows]


def insert(
    graph: Graph, layer: str, source: fx.Node, readers: list[fx.Node], operator: Any, *args: Any
) -> fx.Node:
    """Put an operator, or the module of that name, between a node and these readers."""
    kind = "call_module" if isinstance(operator, str) else "call_function"
    with graph.nodes.inserting_before(min(readers)):
        node = graph.nodes.create_node(kind, operator, (source, *args), name="added")
    node.meta = graph.calls(layer)[0].meta | {"added_for": layer}
    node.meta |= {key: source.meta[key] for key in ("shape", "example_shape")}
    if operator is aten.reshape.default:
        rows = torch.Size(shape_of(source)).numel() // args[0][1]
        node.meta |= {"shape": args[0], "example_shape": [rows, *args[0][1:]]}
    for reader in readers:
        reader.replace_input_with(source, node)
    return node

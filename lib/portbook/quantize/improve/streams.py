"""Streams: tensors whose channels can take a gain at no cost on the chip.

A positive gain passes through ReLU, pooling and a residual sum. So the layers that write a stream
can multiply a channel by it, and those that read the stream divide by it again. The field calls
this cross-layer equalization.
"""

from dataclasses import dataclass, field

from torch import Tensor, fx, nn

from ...graph import Graph
from ...graph.channels import (
    NORMS,
    axis_after_reshape,
    channel_axis,
    expect_scaled_input,
    module_of,
    scale_output,
    shape_of,
    users_of,
)
from ...graph.graph import LAYER_KINDS, operator_name, point
from ...graph.plan import per_column

EACH_VALUE = ("point", "relu", "leaky_relu")
EACH_PLANE = """
    adaptive_avg_pool2d avg_pool2d max_pool2d upsample_bilinear2d upsample_nearest2d
""".split()


@dataclass
class Stream:
    points: list[str] = field(default_factory=list)  # The first one names the stream.
    writers: list[str] = field(default_factory=list)  # Convs, linear layers and norms.
    readers: list[str] = field(default_factory=list)


def streams(graph: Graph) -> list[Stream]:
    found, done = [], set[str]()
    for node in graph.nodes.nodes:
        if node.target is point and node.args[1] not in done:
            owner = graph.modules[graph.points[node.args[1]]]
            if stream := stream_around(graph, node, channel_axis(owner, node)):
                found.append(stream)
                done.update(stream.points)
    return found


def stream_around(graph: Graph, start: fx.Node, axis: int) -> Stream | None:
    """None if a gain would reach an operator that neither passes it on nor absorbs it."""
    stream, axes, waiting = Stream(), {start: axis}, [start]
    while waiting:
        node = waiting.pop()
        if node.target is point and node.args[1] not in stream.points:
            stream.points.append(str(node.args[1]))
        neighbours = {}
        if absorbs(graph, node, node, axes[node], (*LAYER_KINDS, *NORMS, nn.LayerNorm)):
            stream.writers.append(str(node.target))
        elif node.all_input_nodes:
            neighbours = dict.fromkeys(node.all_input_nodes, node)
        else:
            return None  # An input of the model, or a constant.
        for user in users_of(node):
            if absorbs(graph, user, node, axes[node], (*LAYER_KINDS, *NORMS)):
                stream.readers.append(str(user.target))
            else:
                neighbours[user] = user
        for other, operator in neighbours.items():
            there = axis_across(graph, operator, node, axes[node], other)
            if there is None or axes.get(other, there) != there:
                return None
            if other not in axes:
                axes[other] = there
                waiting.append(other)
    return stream


def absorbs(graph: Graph, call: fx.Node, tensor: fx.Node, axis: int, kinds: tuple) -> bool:
    """Whether this is the only call of a module that has weights for that axis of the tensor."""
    module = module_of(graph, call)
    if not isinstance(module, kinds) or call.meta["host"]:
        return False
    if isinstance(module, nn.LayerNorm) and module.weight.dim() > 1:
        return False
    return channel_axis(module, tensor) == axis and len(graph.calls(str(call.target))) == 1


def axis_across(
    graph: Graph, operator: fx.Node, known: fx.Node, axis: int, other: fx.Node
) -> int | None:
    """The channel axis on the other side of an operator, if a gain passes through it."""
    name, ours, theirs = operator_name(operator), shape_of(known), shape_of(other)
    if operator.meta["host"] or not theirs:
        return None
    if name == "reshape":
        return axis_after_reshape(ours, axis, theirs)
    if name in EACH_PLANE:
        return axis if axis == 1 and len(ours) == 4 else None
    is_sum = name == "add" and all(isinstance(arg, fx.Node) for arg in operator.args)
    is_prelu = isinstance(module_of(graph, operator), nn.PReLU)
    return axis if (name in EACH_VALUE or is_sum or is_prelu) and ours == theirs else None


def carry(graph: Graph, stream: Stream, gain: Tensor) -> None:
    """Multiply the stream's channels by `gain`. The graph's outputs stay the same."""
    for name in stream.writers:
        scale_output(graph.modules[name], gain)
    for name in stream.readers:
        module = graph.modules[name]
        if isinstance(module, NORMS):
            expect_scaled_input(module, gain)
        else:
            module.weight.data /= per_column(module, gain)

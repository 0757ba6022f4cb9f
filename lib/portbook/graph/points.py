"""Mark where a target rounds tensors, and fold BatchNorm for a target that needs it folded."""

from typing import Any

from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ..core.arithmetic import Arithmetic
from ..core.tensors import flush_subnormals
from .channels import NORMS, axis_after_reshape, channel_axis, module_of, shape_of, users_of
from .graph import LAYER_KINDS, Graph, is_depthwise, operator_name, point
from .recorder import aten, free_name

EACH_VALUE = "relu relu6 hardtanh leaky_relu sigmoid silu add mul".split()
# ONNX Runtime has integer kernels for these. Each has a word for the name of its point.
OWN_GRID = {"add": "sum", "mul": "product", "sigmoid": "sigmoid", "cat": "concatenation"}
OWN_GRID |= {"leaky_relu": "activation", "adaptive_avg_pool2d": "mean"}
SAME_GRID = ("max_pool2d", "upsample_nearest2d")  # They only pick values.


def only_user(node: fx.Node) -> fx.Node | None:
    users = users_of(node)
    return users[0] if len(users) == 1 else None


def norm_after(graph: Graph, name: str) -> nn.Module | None:
    """The BatchNorm that alone reads this layer's output, and reads nothing else."""
    calls = graph.calls(name)
    norms = {norm_reading(graph, call) for call in calls}
    norm = norms.pop()
    if norms or norm is None or len(graph.calls(norm)) != len(calls):
        return None
    return graph.modules[norm]


def norm_reading(graph: Graph, call: fx.Node) -> str | None:
    """Reshapes may lie between them, if the channels stay the BatchNorm's."""
    node = call
    while (user := only_user(node)) and operator_name(user) in ("reshape", "squeeze"):
        node = user
    if not user or user.meta["host"] or not isinstance(module_of(graph, user), NORMS):
        return None
    axis = channel_axis(module_of(graph, call), call)
    same_axis = node is call and axis == 1
    is_kept = same_axis or axis_after_reshape(shape_of(call), axis, shape_of(node)) == 1
    return str(user.target) if is_kept else None


def fold_batchnorms(graph: Graph) -> None:
    for name, layer in list(graph.modules.items()):
        if isinstance(layer, LAYER_KINDS) and (norm := norm_after(graph, name)):
            statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
            layer.weight, layer.bias = fuse_conv_bn_weights(layer.weight, layer.bias, *statistics)  # type: ignore[arg-type]
            flush_subnormals(layer.weight)
            norm_name = norm_reading(graph, graph.calls(name)[0]) or ""
            for call in graph.calls(norm_name):
                call.replace_all_uses_with(call.all_input_nodes[0])
                graph.nodes.erase_node(call)
            del graph.modules[norm_name]


def stay_in_two_axes(graph: Graph) -> None:
    """A Conv1d is a Conv2d between an unsqueeze and a squeeze. Drop those between two of them."""

    def is_squeeze(node: fx.Node) -> bool:
        return (
            operator_name(node) == "squeeze" and node.args[1:] == (-2,) and len(shape_of(node)) == 3
        )

    for node in list(graph.nodes.nodes):
        squeezes, name = node.all_input_nodes, operator_name(node)
        if not squeezes or not all(map(is_squeeze, squeezes)):
            continue
        planes = [squeeze.all_input_nodes[0] for squeeze in squeezes]
        if name == "unsqueeze" and node.args[1] == -2:
            node.replace_all_uses_with(planes[0])
        elif name in EACH_VALUE and all(shape_of(x) == shape_of(node) for x in squeezes):
            with graph.nodes.inserting_after(node):
                after = graph.nodes.call_function(squeezes[0].target, (node, -2))  # type: ignore[arg-type]
            node.replace_all_uses_with(after, lambda user, after=after: user is not after)  # type: ignore[misc]
            after.meta |= node.meta
            node.meta |= {key: planes[0].meta[key] for key in ("shape", "example_shape")}
            for squeeze, plane in zip(squeezes, planes, strict=True):
                node.replace_input_with(squeeze, plane)
    for node in reversed(graph.nodes.nodes):
        if not node.users and operator_name(node) in ("squeeze", "unsqueeze"):
            graph.nodes.erase_node(node)


def split_silus(graph: Graph) -> None:
    """As a sigmoid and a product, a conv's SiLU can stay in integers."""
    for node in graph.nodes.find_nodes(op="call_function", target=aten.silu.default):
        (x,) = node.all_input_nodes
        if isinstance(module_of(graph, x), nn.Conv2d):
            with graph.nodes.inserting_before(node):
                gate = graph.nodes.call_function(aten.sigmoid.default, (x,))
            gate.meta |= node.meta
            node.target, node.args = aten.mul.Tensor, (x, gate)


def add_point(
    graph: Graph, source: fx.Node, name: str, layer: str, readers: list[fx.Node]
) -> fx.Node:
    successor = source.next if len(readers) > 1 else readers[0]
    with graph.nodes.inserting_before(successor):
        marker = graph.nodes.call_function(point, (source, name))
    marker.meta |= source.meta | {"kernel_of": None}
    for reader in readers:
        reader.replace_input_with(source, marker)
    graph.points.setdefault(name, layer)
    return marker


def mark_points(graph: Graph, arithmetic: Arithmetic) -> None:
    if arithmetic.integer_between_layers:
        fold_batchnorms(graph)
        stay_in_two_axes(graph)
        split_silus(graph)
    calls: list[Any] = [call for call in graph.layer_calls() if not call.meta["host"]]
    graph.places = {
        call.target: call.meta["place"]._replace(module=call.target) for call in reversed(calls)
    }
    graph.layers = list(dict.fromkeys(call.target for call in calls))
    if arithmetic.float_depthwise:
        graph.layers = [name for name in graph.layers if not is_depthwise(graph.modules[name])]
    if arithmetic.integer_between_layers:
        mark_outputs(graph, calls)
    for call in calls:
        source = call.args[0]
        if source.target is not point:
            name = call.target
            if arithmetic.integer_between_layers:
                name = free_name(name, graph.points)
            add_point(graph, source, name, call.target, [call])
        graph.point_of.setdefault(call.target, call.args[0].args[1])


def clamps_at_zero(node: fx.Node) -> bool:
    name = operator_name(node)
    return name in ("relu", "relu6") or (name == "hardtanh" and node.args[1:2] == (0,))


def tensor_operands(node: fx.Node) -> list[fx.Node]:
    operands: list[fx.Node] = []
    fx.map_arg(node.args, operands.append)
    return [operand for operand in operands if "dtype" in operand.meta]


def has_kernel(node: fx.Node, operands: int) -> bool:
    name = operator_name(node)
    if name == "adaptive_avg_pool2d":
        return shape_of(node)[2:] == [1, 1]
    return name in OWN_GRID and (name not in ("add", "mul") or operands == 2)


def mark_outputs(graph: Graph, calls: list[fx.Node]) -> None:
    """Integer kernels write integers: round after each one that leads to a layer.

    The last layers therefore return floats, and boxes never share a scale with scores.
    """
    leading = graph.leading_to(call.args[0] for call in calls)
    for node in [node for node in graph.nodes.nodes if node in leading]:
        operator, operands = operator_name(node), tensor_operands(node)
        rounded = [str(operand.args[1]) for operand in operands if operand.target is point]
        is_integer = bool(rounded) and len(rounded) == len(operands)
        if node in calls and isinstance(graph.modules[node.target], nn.Conv2d):
            layer, name = node.target, free_name(f"{node.target} output", graph.points)
        elif is_integer and has_kernel(node, len(rounded)):
            layer = max(map(graph.points.__getitem__, rounded), key=graph.layers.index)
            name = free_name(f"{layer} {OWN_GRID[operator]}", graph.points)
        elif is_integer and operator in SAME_GRID:
            layer, name = graph.points[rounded[0]], rounded[0]
        else:
            continue
        node.meta["kernel_of"] = layer  # It is an integer kernel if that layer is in int8.
        if (user := only_user(node)) and clamps_at_zero(user):
            node = user  # The kernel's own clamp does this for free.
        marker = add_point(graph, node, name, layer, list(node.users))
        # Only a file needs this point; rounding again changes nothing.
        marker.meta |= {"on_grid": name in rounded, "kernel_of": layer}

"""Mark where a target rounds tensors, and fold BatchNorm for a target that needs it folded."""

from typing import Any

from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ..core.arithmetic import Arithmetic
from .channels import NORMS, axis_after_reshape, channel_axis, module_of, shape_of, users_of
from .graph import Graph, is_depthwise, operator_name, point
from .recorder import free_name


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
    while (user := only_user(node)) and operator_name(user) == "reshape":
        node = user
    if not user or user.meta["host"] or not isinstance(module_of(graph, user), NORMS):
        return None
    axis = channel_axis(module_of(graph, call), call)
    same_axis = node is call and axis == 1
    is_kept = same_axis or axis_after_reshape(shape_of(call), axis, shape_of(node)) == 1
    return str(user.target) if is_kept else None


def fold_batchnorms(graph: Graph) -> None:
    for name, layer in list(graph.modules.items()):
        norm = norm_after(graph, name) if isinstance(layer, nn.Conv2d) else None
        if norm and all(users_of(call)[0].op == "call_module" for call in graph.calls(name)):
            statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
            layer.weight, layer.bias = fuse_conv_bn_weights(layer.weight, layer.bias, *statistics)  # type: ignore[arg-type]
            for call in graph.calls(name):
                user = only_user(call)
                assert user
                user.replace_all_uses_with(call)
                graph.nodes.erase_node(user)
                graph.modules.pop(str(user.target), None)


def add_point(
    graph: Graph, source: fx.Node, name: str, layer: str, readers: list[fx.Node]
) -> fx.Node:
    successor = source.next if len(readers) > 1 else readers[0]
    with graph.nodes.inserting_before(successor):
        marker = graph.nodes.call_function(point, (source, name))
    marker.meta |= source.meta
    for reader in readers:
        reader.replace_input_with(source, marker)
    graph.points.setdefault(name, layer)
    return marker


def mark_points(graph: Graph, arithmetic: Arithmetic) -> None:
    if arithmetic.integer_between_layers:
        fold_batchnorms(graph)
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


def mark_outputs(graph: Graph, calls: list[fx.Node]) -> None:
    """Integer kernels write integers: round after each conv, sum and pool that leads to a layer.

    The last layers therefore return floats, and boxes never share a scale with scores.
    """
    leading = graph.leading_to(call.args[0] for call in calls)
    for node in [node for node in graph.nodes.nodes if node in leading]:
        operands = [arg for arg in node.args if isinstance(arg, fx.Node)]
        rounded = [str(operand.args[1]) for operand in operands if operand.target is point]
        if node in calls and isinstance(graph.modules[node.target], nn.Conv2d):
            layer, name = node.target, free_name(f"{node.target} output", graph.points)
        elif operator_name(node) == "add" and len(rounded) == 2:
            layer = max(map(graph.points.__getitem__, rounded), key=graph.layers.index)
            name = free_name(f"{layer} sum", graph.points)
        elif operator_name(node) == "max_pool2d" and rounded:
            # A maximum stays on its input's grid.
            layer, name = graph.points[rounded[0]], rounded[0]
        else:
            continue
        if (user := only_user(node)) and clamps_at_zero(user):
            node = user  # The kernel's own clamp does this for free.
        marker = add_point(graph, node, name, layer, list(node.users))
        # Only a file needs this point; rounding again changes nothing.
        marker.meta["on_grid"] = name in rounded

"""Stored operands on the chip: tensors that are neither a layer's weights nor an input.

No real offline model has one. This takes out those that portbook's own rules would leave.
"""

import torch
from torch import fx, nn

from ....graph.graph import Graph, make_layer
from ....graph.recorder import aten
from .constant_rules import only_value


def stored_operands(graph: Graph) -> list[fx.Node]:
    constants = graph.nodes.find_nodes(op="get_attr")
    return [node for node in constants if readers_on_chip(node)]


def readers_on_chip(node: fx.Node) -> list[fx.Node]:
    return [user for user in node.users if not user.meta["host"] and user.op != "output"]


def keep_in_half(graph: Graph) -> None:
    """Round what enters the chip's operators beside half activations, and so must be half too."""
    for node in stored_operands(graph):
        constant = graph.constants[str(node.target)]
        if constant.is_floating_point():
            graph.constants[str(node.target)] = constant.half().to(constant.dtype)
    for module in graph.modules.values():
        if isinstance(module, nn.Embedding):
            module.weight.data = module.weight.half().float()


def remove_own_constants(graph: Graph) -> None:
    for node in list(graph.nodes.nodes):
        if node.meta.get("fixed_matrix") and not node.meta["host"]:
            as_linear_layer(graph, node)
    inputs = graph.nodes.find_nodes(op="placeholder")
    seed = next((x for x in inputs if x.meta["dtype"] == torch.float32 and x.meta["shape"]), None)
    for node in stored_operands(graph):
        constant = graph.constants[str(node.target)]
        is_float = constant.dtype == torch.float32 and constant.numel() > 0
        if seed and is_float and only_value(constant) is not None:
            computed_from(graph, node, seed)
    for node in graph.nodes.find_nodes(op="get_attr"):
        if not node.users:
            graph.nodes.erase_node(node)
    used = {node.target for node in graph.nodes.find_nodes(op="get_attr")}
    graph.constants = {name: constant for name, constant in graph.constants.items() if name in used}


def as_linear_layer(graph: Graph, product: fx.Node) -> None:
    """A product with a fixed matrix, as for a resize. It is then quantized like any layer."""
    rows, matrix = product.all_input_nodes
    weight = graph.constants[str(matrix.target)].t()
    name = graph.free_module_name(product.meta["place"].module or "", "matrix")
    tensors = {"weight": weight, "bias": None}
    graph.modules[name] = make_layer(nn.Linear, *weight.shape[::-1], tensors=tensors)
    with graph.nodes.inserting_before(product):
        call = graph.nodes.create_node("call_module", name, (rows,), name="node")
    call.meta = product.meta | {"suffix": "matrix"}
    product.replace_all_uses_with(call)
    graph.nodes.erase_node(product)


def computed_from(graph: Graph, constant: fx.Node, seed: fx.Node) -> None:
    """A tensor of one value, such as an LSTM's first state, as `seed[0, 0] * 0 + value`."""
    tensor, readers = graph.constants[str(constant.target)], readers_on_chip(constant)
    seed_axes, ones = range(len(seed.meta["shape"])), [1] * tensor.dim()
    steps: list[tuple] = [(aten.slice.Tensor, axis, 0, 1) for axis in seed_axes]
    steps += [(aten.mul.Tensor, 0.0), (aten.reshape.default, ones)]
    if value := only_value(tensor):
        steps.append((aten.add.Tensor, value))
    if tensor.numel() > 1:
        steps.append((aten.expand.default, list(tensor.shape)))
    node = seed
    with graph.nodes.inserting_before(min(readers)):
        for operator, *args in steps:
            node = graph.nodes.create_node("call_function", operator, (node, *args), name="node")
            node.meta = constant.meta | {"shape": ones, "example_shape": ones, "host": False}
    node.meta |= {key: constant.meta[key] for key in ("shape", "example_shape")}
    for reader in readers:
        reader.replace_input_with(constant, node)

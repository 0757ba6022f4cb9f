"""How well the chip supports an operator. That depends on the form in which it is used."""

from typing import Any, NamedTuple

from torch import fx, nn

from ...core.running.source import Place
from ...core.targets import Target
from ..channels import module_of, shape_of
from ..graph import Graph, is_depthwise, operator_name
from .spelling import can_spell

BOOKKEEPING = ("", "getitem", "point", "sym_size")
MODULE_OPERATORS = {
    nn.Conv2d: "conv2d",
    nn.Linear: "linear",
    nn.PReLU: "prelu",
    nn.LayerNorm: "layer_norm",
    nn.Embedding: "embedding",
}
BEST_FIRST = ("proven", "likely", "unproven", "unsupported")
STORED = "with a stored tensor"


class Support(NamedTuple):
    operator: str
    level: str  # One of BEST_FIRST.
    form: str = ""  # What sets this use apart from those in real offline models.


def is_tensor(node: fx.Node) -> bool:
    """A tensor, or a tuple of them; not a size."""
    return "shape" in node.meta or any(operator_name(user) == "getitem" for user in node.users)


def is_operator(node: fx.Node) -> bool:
    return node.op == "call_module" or (operator_name(node) not in BOOKKEEPING and is_tensor(node))


def support_of(graph: Graph, node: fx.Node, target: Target) -> Support:
    module, name = module_of(graph, node), operator_name(node)
    if module is not None:
        name = MODULE_OPERATORS.get(type(module), "batch_norm")
    if node.meta.get("ragged"):
        return Support(name, "unsupported")
    if not target.is_mlu or not is_operator(node):
        return Support(name, "proven")
    if module is None and not can_spell(node):
        return Support(name, "unsupported")
    found = [Support(name, target.support(name))]
    found += [Support(name, level, form) for level, form in rare_forms(name, node, module)]
    return max(found, key=lambda support: BEST_FIRST.index(support.level))


def uses_by_support(graph: Graph, target: Target) -> dict[Support, list[Place]]:
    """Where each form of each operator is used. The host's have the level "host"."""
    uses: dict[Support, list[Place]] = {}
    for node in filter(is_operator, graph.nodes.nodes):
        found = support_of(graph, node, target)
        if node.meta["host"] and (node.op == "call_module" or can_spell(node)):
            found = Support(found.operator, "host")
        uses.setdefault(found, []).append(node.meta["place"])
    return uses


def rare_forms(name: str, node: fx.Node, module: Any) -> list[tuple[str, str]]:
    """Each way in which this use differs from real offline models, and the best that it can be."""
    operands = [operand for operand in node.all_input_nodes if "shape" in operand.meta]
    rank = max(len(shape_of(tensor)) for tensor in [node, *operands])
    broadcasts = any(shape_of(operand) != shape_of(node) for operand in operands)
    forms = {
        ("unproven", STORED): any(operand.op == "get_attr" for operand in operands),
        ("unproven", "on more than five axes"): rank > 5,
        ("likely", "on five axes"): rank == 5,
        ("likely", "on one axis"): rank == 1,
    }
    if name == "div":
        divisor = shape_of(operands[-1])
        forms["unproven", "with broadcasting"] = broadcasts and set(divisor) - {1} != set()
        forms["likely", "by a tensor"] = isinstance(node.args[1], fx.Node)
    elif name in ("add", "mul"):
        forms["likely", "with broadcasting"] = broadcasts
    elif name == "permute":
        forms["likely", "in another order than 0, 2, 3, 1"] = list(node.args[1]) != [0, 2, 3, 1]  # type: ignore[arg-type]
    elif name == "hardtanh":
        forms["likely", "with other bounds than 0 and 6"] = node.args[1:] != (0, 6)
    elif name == "softmax":
        axis = int(node.args[1]) % max(rank, 1)  # type: ignore[arg-type]
        forms["likely", "of another shape"] = rank > 3 or axis != rank - 1
    elif name == "cat":
        axis = int(node.args[1]) % rank if node.args[1:] else 0  # type: ignore[arg-type]
        forms["likely", "along another axis than 1"] = axis != 1
    elif name == "upsample_nearest2d":
        doubled = [2 * size for size in shape_of(operands[0])[2:]]
        forms["likely", "by another factor than 2"] = shape_of(node)[2:] != doubled
    elif name == "max_pool2d":
        dilation: Any = node.args[4] if node.args[4:] else [1]
        forms["unproven", "with dilation"] = dilation != 1 and set(dilation) != {1}
    elif name == "conv2d":
        is_dilated = module.dilation != (1, 1)
        forms["unproven", "depthwise and dilated"] = is_dilated and is_depthwise(module)
        forms["likely", "with dilation"] = is_dilated
        forms["likely", "in groups"] = module.groups > 1 and not is_depthwise(module)
    return [form for form, applies in forms.items() if applies]

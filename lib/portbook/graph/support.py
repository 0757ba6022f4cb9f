"""Which operators a graph uses, and in which form."""

from typing import NamedTuple

from torch import fx, nn

from ..core.running.source import Place
from .channels import module_of
from .graph import Graph, operator_name

BOOKKEEPING = ("", "getitem", "point", "sym_size")
MODULE_OPERATORS = {
    nn.Conv2d: "conv2d",
    nn.Linear: "linear",
    nn.PReLU: "prelu",
    nn.LayerNorm: "layer_norm",
    nn.Embedding: "embedding",
}


class Support(NamedTuple):
    operator: str
    level: str  # proven, likely, unproven, unsupported; or host.
    form: str = ""  # What sets this use apart from the proven ones.


Uses = dict[Support, list[Place]]


def is_tensor(node: fx.Node) -> bool:
    """A tensor, or a tuple of them; not a size."""
    return "shape" in node.meta or any(operator_name(user) == "getitem" for user in node.users)


def is_operator(node: fx.Node) -> bool:
    return node.op == "call_module" or (operator_name(node) not in BOOKKEEPING and is_tensor(node))


def name_of(graph: Graph, node: fx.Node) -> str:
    """The operator's name, also if a module calls it."""
    if (module := module_of(graph, node)) is None:
        return operator_name(node)
    return MODULE_OPERATORS.get(type(module), "batch_norm")


def modules_at(places: list[Place]) -> list[str]:
    return list(dict.fromkeys(place.module or "(model)" for place in places))


def one_per_line(places: list[Place]) -> list[Place]:
    """The first of these places on each line of source."""
    return list({place[:2]: place for place in reversed(places)}.values())

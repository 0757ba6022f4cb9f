"""Cut off the tail of a model that the chip cannot run, for the host to finish."""

from collections.abc import Iterable, Sequence

import torch
from torch import fx

from ....core.findings import Finding, InputError, nearest, some
from ....graph.graph import Graph, operator_name
from ....graph.support import is_tensor
from ....tasks.heads import find_head
from .limits import broken_limit
from .support import support_of


def after(nodes: fx.Graph, starts: Iterable[fx.Node]) -> set[fx.Node]:
    """These nodes, and all that depend on their values."""
    reached = set(starts)
    for node in nodes.nodes:
        if node.op != "output" and is_tensor(node) and reached.intersection(node.all_input_nodes):
            reached.add(node)
    return reached


def readers_of(nodes: Iterable[fx.Node]) -> list[fx.Node]:
    """The operators that take these nodes' values."""
    readers = []
    for node in nodes:
        readers += [user for user in node.users if user.op != "output"]
    return readers


def feeds_a_module(node: fx.Node) -> bool:
    return any(user.op == "call_module" for user in node.users)


def tail(graph: Graph) -> list[fx.Node]:
    """The nodes that follow a conv or linear layer and lead to no other."""
    layers = graph.layer_calls()
    following = after(graph.nodes, layers) - graph.leading_to(layers)
    return [node for node in graph.nodes.nodes if node in following]


def box_decoding(graph: Graph) -> list[fx.Node]:
    """What reads the raw maps of a YOLO head. YOLOv8 decodes with a conv, so that is no `tail`."""
    shapes = [node.meta.get("shape", ()) for node in graph.results if isinstance(node, fx.Node)]
    if graph.example[0].dim() != 4 or 3 not in map(len, shapes):
        return []
    calls = [call for call in graph.layer_calls() if not feeds_a_module(call)]
    with torch.no_grad():
        values = graph.values(graph.example, calls + graph.results)
    maps, outputs = values[: len(calls)], values[len(calls) :]
    head = find_head(maps, outputs, graph.example[0])
    if not head:
        return []
    readers = readers_of(calls[index] for index in head.maps)
    return [reader for reader in readers if is_tensor(reader)]


def is_doubtful(graph: Graph, node: fx.Node) -> bool:
    """Whether the chip may lack this operator.

    In a tail, which the host can run, even five axes are not worth the risk.
    """
    is_likely = support_of(graph, node).level in ("proven", "likely")
    has_five_axes = len(node.meta.get("shape", ())) > 4
    return not is_likely or has_five_axes or bool(broken_limit(graph, node))


def cut(graph: Graph, names: Sequence[str], task: str) -> list[Finding]:
    """Mark the host's nodes: those after the named modules, and a tail unfit for the chip."""
    starts = []
    for name in names:
        starts += first_outside(graph, name)
    ending = tail(graph)
    doubtful = [node for node in ending if is_doubtful(graph, node)]
    # Boxes are decoded on the host even where the chip could: half precision misplaces them.
    unfit = box_decoding(graph) + (ending if task == "detection" else doubtful)
    host = after(graph.nodes, starts + unfit)
    for node in host:
        node.meta["host"] = True
    ordered = [node for node in graph.nodes.nodes if node in host]
    if not ordered:
        return []
    if not any(n.op == "call_module" and n not in host for n in graph.nodes.nodes):
        raise InputError("cut leaves no layer on the chip.", "Set cut to a later module.")
    operators = list(dict.fromkeys(filter(None, map(operator_name, ordered))))
    why = "as the recipe's cut asks" if starts else "since the chip may not support some of them"
    message = (
        f"From here on, the host runs the last {len(ordered)} operators, {why}:"
        f" {some(operators, 6)}."
    )
    fix = "They are in offline/host.py. To change this, set cut to the chip's last module."
    return [Finding("host-tail", "note", message, fix, *ordered[0].meta["place"])]


def first_outside(graph: Graph, name: str) -> list[fx.Node]:
    nodes = graph.nodes.nodes
    inside = [node for node in nodes if name in node.meta["within"] and node.op != "output"]
    if not name or not inside:
        known: set[str] = set()
        for node in nodes:
            known.update(node.meta["within"])
        message = f"cut names {name!r}, which is no module that the model runs."
        raise InputError(message, nearest(name, known))
    computed = [node for node in inside if is_tensor(node) and node.op != "get_attr"]
    return [reader for reader in readers_of(computed) if reader not in inside]


def crossing(graph: Graph) -> list[fx.Node]:
    """What the chip returns: the tensors that the host, or the model's caller, needs from it."""
    takers = [node for node in graph.nodes.nodes if node.meta["host"]]
    if not takers:
        return graph.results
    needed: set[fx.Node] = set()
    for node in [*takers, graph.nodes.output_node()]:
        needed.update(node.all_input_nodes)
    on_chip = [node for node in graph.nodes.nodes if node in needed and not node.meta["host"]]
    return [node for node in on_chip if node.op.startswith("call") and is_tensor(node)]

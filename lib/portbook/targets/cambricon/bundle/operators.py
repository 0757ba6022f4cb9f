"""operators.json: the chip's operators one by one, so that compile.py can compile a few of them."""

import json
import os
from typing import Any

import torch
from torch import Tensor, fx

from ....core.keys import Recipe
from ....core.tensors import Tensors, dtype_text
from ....graph import Graph
from ....graph.graph import operator_name
from ....graph.plan import Port
from ....graph.support import is_operator, name_of
from .border import upstream
from .source import Forward, declarations, part_of


def operator_list(port: Port, recipe: Recipe, inputs: Tensors) -> dict[str, Any]:
    """Each operator has source of its own, in which every tensor has a variable of its own."""
    graph, nodes = port.graph, part_of(port.graph, host=False)
    given = {node: f"x{i}" for i, node in enumerate(graph.nodes.find_nodes(op="placeholder"))}
    forward = Forward(graph, nodes, [], given, port.plan.half)
    written = [node for node in nodes if is_operator(node) or operator_name(node) == "getitem"]
    forward.inline = set(nodes) - set(written) - set(given)
    forward.variables |= {node: f"v{number}" for number, node in enumerate(written)}
    names = forward.variables

    operators = []
    for node in filter(is_operator, nodes):
        parts = [user for user in node.users if operator_name(user) == "getitem" and user in names]
        held = [node, *node.all_input_nodes]
        file, line, module = node.meta["place"]
        operators.append(
            {
                "title": title_of(node, name_of(graph, node)),
                "place": [file and os.path.basename(file), line, module],
                "added": bool(node.meta.get("added_for")),
                "fix": fix_for(node, recipe),
                "declarations": declarations(graph, held, port.plan.half, forward.buffers),
                "statements": [
                    f"{names[part]} = {forward.expression(part)}" for part in [node, *parts]
                ],
                "reads": [names[used] for used in forward.reads(node)],
                "makes": [names[part] for part in parts or [node]],
            }
        )
    return {"tensors": tensors_of(graph, names, inputs), "operators": operators}


def tensors_of(graph: Graph, names: dict[fx.Node, str], inputs: Tensors) -> dict[str, Any]:
    """By variable, its shape and type."""
    tensors = {}

    def note(node: fx.Node, value: Any) -> Any:
        if node in names and isinstance(value, Tensor):
            tensors[names[node]] = [list(value.shape), dtype_text(value.dtype)]
        return value

    with torch.no_grad():
        graph.values(inputs, [], at_node=note)
    return tensors


def title_of(node: fx.Node, name: str) -> str:
    """The operator, and who wrote it."""
    if node.meta.get("added_for"):
        return f"{name} (added by portbook, in an adapter for {node.meta['added_for']})"
    if (original := node.meta.get("written_for", name)) != name:
        return f"{name} (written by portbook in place of your {original})"
    return f"{name} (from your own model)"


def fix_for(node: fx.Node, recipe: Recipe) -> str:
    """The recipe key that takes this operator off the chip."""
    if node.meta.get("added_for"):
        return "Set optimize: false." if node.meta.get("is_free") else "Set extra_traffic: 0."
    within = node.meta["within"]
    before = [earlier for earlier in upstream(node) if earlier.meta["place"].module not in within]
    modules = [earlier.meta["place"].module for earlier in before if earlier.meta["place"].module]
    if not modules or not any(earlier.op == "call_module" for earlier in before):
        return "Write that line with other operators. No layer runs before it, so cut cannot help."
    cut = json.dumps([*recipe.cut, modules[0]], ensure_ascii=False)
    return f"Set cut: {cut}, so that the host runs it. Or write that line with other operators."

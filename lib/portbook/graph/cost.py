"""Count what a graph asks of the chip: multiply-adds, and values read and written.

These are counts. Nothing calibrates a time.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from ..core.samples import batch_size
from ..core.tensors import flatten
from .graph import LAYER_KINDS, Graph, operator_name

# These only look at the same values in another way. For a slice, a compiler may differ.
VIEWS = ("expand", "getitem", "point", "select", "slice")
RESHAPES = ("reshape", "squeeze", "unsqueeze")


@dataclass
class Cost:
    """Per frame."""

    multiply_adds: int = 0
    values: int = 0  # Read and written, apart from weights and other stored tensors.

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.multiply_adds + other.multiply_adds, self.values + other.values)


def frames_in(graph: Graph) -> int:
    """How many frames the graph's example holds."""
    return batch_size(graph.example) or 1


def sizes_of(graph: Graph) -> dict[fx.Node, int]:
    """How many values each node holds for the graph's example."""
    sizes = {}

    def note(node: fx.Node, value: Any) -> Any:
        sizes[node] = sum(x.numel() for x in flatten(value))
        return value

    with torch.no_grad():
        graph.run(graph.example, at_node=note)
    for node in graph.nodes.nodes:
        if operator_name(node) == "point":
            sizes[node] = sizes[node.all_input_nodes[0]]
    return sizes


def planes_of(node: fx.Node) -> tuple[int, int] | None:
    """Channels and positions, which NHWC interleaves. None if it has PyTorch's order."""
    shape = torch.Size(node.meta["example_shape"])
    planes = shape[1:2].numel(), shape[2:].numel()
    return None if 1 in planes else planes


def is_view(node: fx.Node) -> bool:
    """The chip keeps tensors as NHWC, so a permute moves every value, and so do most reshapes."""
    if operator_name(node) in RESHAPES:
        return planes_of(node) == planes_of(node.all_input_nodes[0])
    return operator_name(node) in VIEWS


def cost_of(graph: Graph, node: fx.Node, sizes: dict[fx.Node, int]) -> Cost:
    name, written = operator_name(node), sizes.get(node, 0)
    if not node.op.startswith("call") or not written or is_view(node):
        return Cost()
    operands: list[fx.Node] = []
    fx.map_arg((node.args, node.kwargs), operands.append)
    read = sum(sizes[operand] for operand in operands if operand.op != "get_attr")
    each = 0  # Multiply-adds for each value written.
    if node.op == "call_module" and isinstance(graph.modules[str(node.target)], LAYER_KINDS):
        each = graph.modules[str(node.target)].weight[0].numel()
    elif name in ("mm", "bmm"):
        each = operands[0].meta["example_shape"][-1]
    frames = frames_in(graph)
    return Cost(written * each // frames, (read + written) // frames)


def costs_by_layer(graph: Graph, sizes: dict[fx.Node, int]) -> dict[str, Cost]:
    """The chip's side of the graph. A layer's cost includes the operators up to the next one."""
    calls = set(graph.layer_calls())
    on_chip = [node for node in graph.nodes.nodes if not node.meta["host"]]
    costs = {str(node.target): Cost() for node in on_chip if node in calls} or {"": Cost()}
    layer = next(iter(costs))
    for node in on_chip:
        if node in calls:
            layer = str(node.target)
        costs[node.meta.get("added_for", layer)] += cost_of(graph, node, sizes)
    return costs


def total(costs: dict[str, Cost]) -> Cost:
    return sum(costs.values(), Cost())

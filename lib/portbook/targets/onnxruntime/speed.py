"""Which layers are faster in float. A rule on shapes, so that a recipe gives one file everywhere.

The unit is what int8 saves on one multiply-add. CONTRIBUTING.md says how the costs were fitted.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from torch import fx, nn

from ...graph import Graph
from ...graph.cost import sizes_of
from ...graph.graph import is_depthwise, operator_name, point

WRITING = 33  # For each value that an integer kernel scales and rounds.
CONVERTING = 36  # For each value that goes between float and int8. Its layout changes too.
CALLING = 20_000  # For each such conversion, however small.
POOLING = 250  # For each value. ONNX Runtime pools very slowly right after a conversion.
WORTH = 0.1  # Of the model's multiply-adds. A smaller saving is within the rule's error.


class Border(NamedTuple):
    """A point, with the layers that decide whether each side of it is an integer kernel."""

    writer: str | None
    readers: set[str | None]
    to_int8: int  # The cost of converting it.
    to_float: int


def layer_of(node: fx.Node) -> str | None:
    return str(node.target) if node.op == "call_module" else node.meta.get("kernel_of")


def float_layers(graph: Graph, pins: Mapping[str, int]) -> list[str]:
    """Those that should stay in float, with those that are pinned to it."""
    sizes, gains, work = sizes_of(graph), dict.fromkeys(graph.layers, 0), 0
    never = {name for name in pins if pins[name] == 32}
    for call in graph.layer_calls():
        name, layer = str(call.target), graph.modules[str(call.target)]
        work += sizes[call] * layer.weight[0].numel()
        if not is_depthwise(layer):  # That one is as quick in either type.
            gains[name] += sizes[call] * (layer.weight[0].numel() - WRITING)
        # A last conv writes floats, for which ONNX Runtime has no integer kernel.
        if isinstance(layer, nn.Conv2d) and "kernel_of" not in call.meta:
            never.add(name)
    borders = []
    for node in graph.nodes.find_nodes(op="call_function", target=point):
        cost = CONVERTING * sizes[node] + CALLING
        is_pooled = "max_pool2d" in map(operator_name, node.users)
        to_int8 = cost + is_pooled * POOLING * sizes[node]
        borders.append(Border(layer_of(node), set(map(layer_of, node.users)), to_int8, cost))

    def saving(in_int8: Collection[str]) -> int:
        saved = sum(gains[name] for name in in_int8)
        for writer, readers, to_int8, to_float in borders:
            if writer in in_int8:
                saved -= to_float * any(name not in in_int8 for name in readers)
            else:
                saved -= to_int8 * any(name in in_int8 for name in readers)
        return saved

    asked = {name for name in pins if pins[name] == 8}
    free = [name for name in graph.layers if name not in never | asked]
    # The first layers have few channels and large maps, so they gain least.
    in_int8 = max((asked | set(free[start:]) for start in range(len(free) + 1)), key=saving)
    for name in reversed(free):
        in_int8 = max(in_int8, in_int8 - {name}, key=saving)
    if saving(in_int8) - saving(asked) < WORTH * work:
        in_int8 = asked
    return [name for name in graph.layers if name not in in_int8]

"""Write a graph as Python 3.5 source for torch 1.3: model.py for the chip, host.py for the rest."""

import keyword
from collections.abc import Sequence
from itertools import chain, count
from typing import Any, NamedTuple, cast

import torch
from torch import fx, nn

from ....graph import Graph
from ....graph.graph import operator_name, point
from ....graph.recorder import free_name
from ....graph.support import is_tensor
from ....save.templates import TEMPLATES
from ..torch13.cut import crossing
from ..torch13.spelling import SPELLINGS, Code, call, spell

WIDTH = 88  # Longer expressions get a line of their own.
RESERVED = {"self", "torch", "nn", "F", "nms", "batch", "float", "int", "float_type"}


class Held(NamedTuple):
    """What a generated class must declare."""

    modules: dict[str, Any]
    buffers: dict[str, str]  # By a constant's name in the graph, its name in the class.


def is_plain(name: str) -> bool:
    is_reserved = keyword.iskeyword(name) or name.startswith("__")
    return name.isidentifier() and name.isascii() and not is_reserved


def path_code(name: str) -> str:
    """'layer1.0.conv' as self.layer1[0].conv. Any other text becomes a quoted key, never code."""
    path = "self"
    for part in name.split("."):
        if is_plain(part):
            path += f".{part}"
        elif part.isascii() and part.isdigit() and str(int(part)) == part:
            path += f"[{part}]"
        else:
            path += f"[{ascii(part)}]"
    return path


def size_argument(sizes: tuple[int, ...], default: int | None = None) -> Code | int | None:
    """A conv's pair of sizes, as people write it. None leaves the argument out."""
    if sizes[0] != sizes[1]:
        return Code(sizes)
    if sizes[0] == default:
        return None
    return sizes[0]


def unless(default: float, value: float) -> float | None:
    """None leaves an argument out."""
    return None if value == default else value


def constructor(module: Any) -> str:
    """The call that makes this module, such as nn.Conv2d(3, 8, 3, bias=False)."""
    name = f"nn.{type(module).__name__}"
    if isinstance(module, nn.Conv2d):
        return call(
            name,
            module.in_channels,
            module.out_channels,
            size_argument(module.kernel_size),
            stride=size_argument(module.stride, default=1),
            padding=size_argument(cast(tuple[int, ...], module.padding), default=0),
            dilation=size_argument(module.dilation, default=1),
            groups=unless(1, module.groups),
            bias=unless(True, module.bias is not None),
        )
    if isinstance(module, nn.Linear):
        bias = unless(True, module.bias is not None)
        return call(name, module.in_features, module.out_features, bias=bias)
    if isinstance(module, nn.Embedding):
        return call(name, *module.weight.shape)
    if isinstance(module, nn.PReLU):
        return call(name, module.num_parameters)
    if isinstance(module, nn.LayerNorm):
        return call(name, module.normalized_shape, eps=unless(1e-5, module.eps))
    return call(name, module.num_features, eps=unless(1e-5, module.eps))  # A BatchNorm.


def part_of(graph: Graph, host: bool) -> list[fx.Node]:
    """The nodes that compute this side's results, with the constants and sizes that they need."""
    if host:
        needed = set(graph.results)
        given = set(crossing(graph))
    else:
        needed = set(crossing(graph))
        given = set()
    for node in reversed(graph.nodes.nodes):
        if host and is_batch(node):
            continue  # The host reads the batch size off the chip's outputs, and needs no input.
        if node in needed and node not in given:
            needed.update(node.all_input_nodes)
    return [node for node in graph.nodes.nodes if node in needed and node not in given]


def is_batch(node: fx.Node) -> bool:
    """Whether this node asks an input for its batch size."""
    return operator_name(node) == "sym_size" and node.args[0].op == "placeholder"  # type: ignore[union-attr]


def held_by(graph: Graph, nodes: Sequence[fx.Node]) -> Held:
    """The modules that these nodes call, and a buffer name for each constant that they read."""
    called = [str(node.target) for node in nodes if node.op == "call_module"]
    constants = [str(node.target) for node in nodes if node.op == "get_attr"]
    modules = {name: graph.modules[name] for name in called}
    taken = {name.partition(".")[0] for name in modules} | set(dir(nn.Module())) | RESERVED
    buffers: dict[str, str] = {}
    for name in dict.fromkeys(constants):
        wish = name if is_plain(name) else "constant"
        buffers[name] = free_name(wish, taken)
        taken.add(buffers[name])
    return Held(modules, buffers)


def is_cast_to_float(node: fx.Node) -> bool:
    return operator_name(node) == "to" and node.args[1] == torch.float32


def declarations(
    graph: Graph,
    nodes: Sequence[fx.Node],
    half: bool = False,
    buffers: dict[str, str] | None = None,
) -> list[str]:
    """The body of __init__. With `half`, all that meets the activations directly has their type.

    `buffers` gives the constants the names that they have in a larger class.
    """
    held = held_by(graph, nodes)
    lines = []
    groups = set()
    for name, module in held.modules.items():
        parts = name.split(".")
        for depth in range(1, len(parts)):
            group = ".".join(parts[:depth])
            if group not in groups:
                groups.add(group)
                lines.append(f"{path_code(group)} = Group()")
        line = f"{path_code(name)} = {constructor(module)}"
        if half and isinstance(module, nn.Embedding):
            line += ".half()"
        lines.append(line)
    if half and any(map(is_cast_to_float, nodes)):
        lines.append("self.float_type = torch.float16")
    for name, buffer in held.buffers.items():
        constant = graph.constants[name]
        dtype: torch.dtype | None = constant.dtype
        if constant.dtype.is_floating_point:
            dtype = torch.float16 if half else None
        zeros = call("torch.zeros", constant.shape, dtype=dtype)
        lines.append(f'self.register_buffer("{buffers[name] if buffers else buffer}", {zeros})')
    return lines


class Forward:
    """Writes the body of forward, which computes `results` by `nodes`.

    A value with one use is written in place, and variables are reused once free. `given` names
    the nodes that are known at the start.
    """

    def __init__(
        self,
        graph: Graph,
        nodes: list[fx.Node],
        results: list[fx.Node],
        given: dict[fx.Node, str],
        half: bool = False,
    ) -> None:
        self.nodes = [node for node in nodes if node not in given]
        self.inside = set(nodes)
        self.results = results
        self.half = half
        self.buffers = held_by(graph, nodes).buffers
        self.variables = dict(given)
        self.inline: set[fx.Node] = set()  # Written where they are used, with no variable.
        for node in self.nodes:
            for used in node.all_input_nodes:
                if used in self.inside and used not in given:
                    self.try_inline(used, node)

    def try_inline(self, used: fx.Node, user: fx.Node) -> None:
        costs_nothing = used.op == "get_attr" or used.target is point
        is_number = not is_tensor(used) and not is_batch(used)
        if costs_nothing or is_number:
            self.inline.add(used)
            return
        is_used_once = self.count_uses(used) == 1 and used not in self.results
        if is_used_once and is_tensor(used) and block(used) == block(user):
            self.inline.add(used)
            if len(self.expression(user)) > WIDTH and user.target is not point:
                self.inline.remove(used)

    def count_uses(self, node: fx.Node) -> int:
        """How often each tensor is read. `x * x` uses x twice."""
        arguments: list[fx.Node] = []
        for user in node.users:
            if user in self.inside:
                fx.map_arg((user.args, user.kwargs), arguments.append)
        return arguments.count(node)

    def operand(self, node: fx.Node) -> Code:
        if node in self.inline:
            return self.expression(node)
        return Code(self.variables.get(node, "x"))  # Before it has a name, only the width counts.

    def expression(self, node: fx.Node) -> Code:
        if node.op == "get_attr":
            return Code(f"self.{self.buffers[str(node.target)]}")
        if node.op == "call_module":
            return call(path_code(str(node.target)), self.operand(node.all_input_nodes[0]))
        if self.half and is_cast_to_float(node):
            return SPELLINGS["to"](self.operand(node.all_input_nodes[0]), Code("self.float_type"))
        return spell(node, self.operand)

    def reads(self, node: fx.Node) -> list[fx.Node]:
        """The nodes whose variables stand in this node's expression."""
        found = []
        for used in node.all_input_nodes:
            if used in self.inline:
                found += self.reads(used)
            else:
                found.append(used)
        return found

    def statements(self) -> list[str]:
        written = [node for node in self.nodes if node not in self.inline]
        last_reader = {}
        for node in written:
            for used in self.reads(node):
                last_reader[used] = node
        live = set(self.variables)  # The nodes whose variables are still needed.
        lines: list[str] = []
        heading = ""
        for node in written:
            source = self.expression(node)
            for used in self.reads(node):
                if last_reader[used] is node and used not in self.results:
                    live.discard(used)
            self.variables[node] = free_variable(node, {self.variables[other] for other in live})
            live.add(node)
            if is_tensor(node) and block(node) not in ("", heading):
                heading = block(node)
                if lines:
                    lines.append("")
                lines.append(f"# {ascii(heading)[1:-1]}")
            lines.append(f"{self.variables[node]} = {source}")
        lines.append("return " + ", ".join(self.variables[node] for node in self.results))
        return lines


def free_variable(node: fx.Node, taken: set[str]) -> str:
    if is_batch(node) and "batch" not in taken:
        return "batch"
    numbered = (f"x{number}" for number in count(1))
    return next(name for name in chain("xyz", numbered) if name not in taken)


def block(node: fx.Node) -> str:
    """The part of the user's model that a node belongs to: `layer1.0` or `head`."""
    parts = (node.meta["place"].module or "").split(".")
    if len(parts) > 1 and node.meta.get("in_leaf"):
        parts.pop()  # A single layer is too small for a heading.
    for index in range(1, len(parts)):
        if parts[index].isdigit():
            return ".".join(parts[: index + 1])
    return parts[0]


def argument_names(nodes: Sequence[fx.Node]) -> dict[fx.Node, str]:
    names: dict[fx.Node, str] = {}
    for node in nodes:
        wish = str(node.target) if node.op == "placeholder" else f"chip_{len(names)}"
        if not is_plain(wish):
            wish = "input"
        names[node] = free_name(wish, RESERVED | set(names.values()))
    return names


def model_source(graph: Graph, half: bool) -> str:
    nodes = part_of(graph, host=False)
    names = argument_names(graph.nodes.find_nodes(op="placeholder"))
    return TEMPLATES.get_template("targets/cambricon/bundle/templates/model.py.jinja").render(
        arguments=list(names.values()),
        declarations=declarations(graph, nodes, half),
        statements=Forward(graph, nodes, crossing(graph), names, half).statements(),
    )


def host_source(graph: Graph) -> str:
    nodes = part_of(graph, host=True)
    from_chip = crossing(graph)
    if any(node.op == "placeholder" for node in nodes):
        names = argument_names(from_chip + graph.nodes.find_nodes(op="placeholder"))
        arguments = list(names.values())
    else:
        names = argument_names(from_chip)
        arguments = [*names.values(), "*inputs"]
    statements = []
    if sizes := [node for node in nodes if is_batch(node)]:
        statements.append(batch_statement(from_chip, names))
        names |= dict.fromkeys(sizes, "batch")
    statements += Forward(graph, nodes, graph.results, names).statements()
    return TEMPLATES.get_template("targets/cambricon/bundle/templates/host.py.jinja").render(
        arguments=arguments,
        uses_nms=any(operator_name(node) == "nms" for node in nodes),
        declarations=declarations(graph, nodes),
        statements=statements,
    )


def batch_statement(from_chip: list[fx.Node], names: dict[fx.Node, str]) -> str:
    """Take the batch size from one of the chip's outputs, since the host may not have the input."""
    node = next(node for node in from_chip if -1 in node.meta["shape"])
    axis = node.meta["shape"].index(-1)
    per_item = node.meta["example_shape"][axis]
    statement = f"batch = {names[node]}.size({axis})"
    if per_item > 1:
        statement += f" // {per_item}"
    return statement

"""Find the devices and tensors frozen into a TorchScript graph, and make them follow the input."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from ..core.running.aliases import restored
from ..core.running.source import Place, traced_line
from ..core.torch_private import argument_names, inline_calls, remove_dead_code
from .frozen import Frozen

if TYPE_CHECKING:
    from ..core.torch_private import Block, Graph, Node, Use, Value

# These need their second input, the lengths, on the CPU.
TAKES_LENGTHS = ("aten::_pack_padded_sequence", "aten::_pad_packed_sequence")
ARITHMETIC = ("aten::add", "aten::sub", "aten::rsub", "aten::mul", "aten::div")


class Constant(NamedTuple):
    """Input `position` of `node` is a device or a tensor that `.to(device)` will not change."""

    node: Node
    position: int
    value: torch.Tensor | torch.device


def walk(block: Graph | Block) -> Iterator[Node]:
    """Every node, those inside branches and loops too."""
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from walk(inner)


def device_argument(node: Node) -> int | None:
    if not node.kind().startswith("aten::") or node.schema() == "(no schema)":
        return None
    names = argument_names(node.schema())
    return names.index("device") if "device" in names else None


def is_moved(node: Node, index: int) -> bool:
    """Whether this use of a tensor only moves it, or needs it on the CPU."""
    if node.kind() in TAKES_LENGTHS:
        return index == 1
    if node.kind() == "aten::to" and index == 0 and device_argument(node) is not None:
        return True
    if node.kind() in ("aten::detach", "aten::to") and index == 0:
        return only_moved(node.output())
    return index == 0 and node.kind() in ("aten::type_as", "aten::size", "aten::len")


def only_moved(value: Value) -> bool:
    return all(is_moved(use.user, use.offset) for use in value.uses())


def are_lengths(value: Value) -> bool:
    """Whether this tensor is only used to pack a sequence, perhaps after sorting."""

    def packs(use: Use) -> bool:
        if use.user.kind() in ("aten::sort", "aten::to", "aten::detach"):
            return use.offset == 0 and are_lengths(use.user.outputsAt(0))
        return use.user.kind() in TAKES_LENGTHS and use.offset == 1

    return bool(value.uses()) and all(map(packs, value.uses()))


def moved_next(value: Value) -> bool:
    """Whether only .type_as(x) takes this tensor. torch.tensor records a detach before that."""

    def moves(use: Use) -> bool:
        if use.user.kind() == "aten::detach":
            return moved_next(use.user.output())
        return use.user.kind() == "aten::type_as" and use.offset == 0

    return all(map(moves, value.uses()))


def is_own_state(graph: Graph, value: Value) -> bool:
    """Whether it is only stored, and is empty, or is moved wherever the model reads it."""
    if not value.uses() or any(use.user.kind() != "prim::SetAttr" for use in value.uses()):
        return False
    sizes = value.node().inputsAt(0)
    if [size.toIValue() for size in sizes.node().inputs()] == [0] or sizes.toIValue() == [0]:
        return True
    names = {use.user.s("name") for use in value.uses()}
    every_read = [node for node in walk(graph) if node.kind() == "prim::GetAttr"]
    reads = [node for node in every_read if node.s("name") in names]
    return bool(reads) and all(only_moved(read.output()) for read in reads)


def names_a_device(graph: Graph, node: Node, device: torch.device | None) -> bool:
    """Whether this constant, as the node's device argument, puts the result on the wrong device."""
    if are_lengths(node.output()) or is_own_state(graph, node.output()):
        return False
    if moved_next(node.output()) and str(device or "cpu") == "cpu":
        return False
    # In scripted code, a factory with no device and no tensor to copy makes its result on the CPU.
    return device is not None or not any("Tensor" in x.type().kind() for x in node.inputs())


def find_frozen(graph: Graph) -> list[Constant]:
    found = []
    for node in walk(graph):
        device_index = device_argument(node)
        for index, value in enumerate(node.inputs()):
            if value.node().kind() != "prim::Constant":
                continue
            constant: Any = value.toIValue()
            if isinstance(constant, torch.Tensor):
                # A GPU accepts a CPU tensor with no axes.
                if constant.dim() and not is_moved(node, index):
                    found.append(Constant(node, index, constant))
            elif index == device_index and names_a_device(graph, node, constant):
                found.append(Constant(node, index, constant or torch.device("cpu")))
    return found


def place_of(node: Node, prefix: str = "") -> Place:
    """The original line, which an archive keeps. `prefix` is dropped from the module's name."""
    hierarchy = "." + node.getModuleHierarchy().lstrip(".")  # Such as .model(Net).head(Linear)
    names = re.findall(r"\.([^.()]+)\(", hierarchy)
    path = restored(".".join(names)) + "."
    module = path.removeprefix(prefix).rstrip(".")
    return traced_line(str(node.sourceRange()))._replace(module=module or None)


def frozen_in(graph: Graph, prefix: str = "") -> Iterator[Frozen]:
    for node, _, value in find_frozen(graph):
        in_torch = bool(re.search(r"torch.nn.\w+.rnn\.py", str(node.sourceRange())))
        shown = tuple(value.shape) if isinstance(value, torch.Tensor) else str(value)
        yield Frozen(place_of(node, prefix), node.kind(), shown, in_torch)


def first_tensor(graph: Any, values: list[Any]) -> Value | None:
    """The first tensor in these arguments. It adds the nodes that open tuples, lists and dicts."""
    for value in values:
        if value.type().kind() == "TensorType":
            return value
        if tensor := first_tensor(graph, parts_of(graph, value)):
            return tensor
    return None


def parts_of(graph: Any, value: Any) -> list[Value]:
    """A tuple's items, a dict's list of values, or the first item of a list with tensors."""
    kind = value.type().kind()
    if kind == "TupleType":
        types = value.type().elements()
        unpack = graph.insertNode(graph.create("prim::TupleUnpack", [value], len(types)))
        return [part.setType(type_) for part, type_ in zip(unpack.outputs(), types, strict=True)]
    if kind == "DictType":
        return [graph.insert("aten::values", [value])]
    if kind == "ListType" and "Tensor" in str(value.type()):
        return [graph.insert("aten::__getitem__", [value, graph.insertConstant(0)])]
    return []


def takes_a_tensor(graph: Any) -> bool:
    """Whether a method has an input whose device it could follow."""
    trial = graph.copy()
    _self, *arguments = trial.inputs()
    return first_tensor(trial, arguments) is not None


def follow_input(graph: Any) -> None:
    """Replace each frozen device by the device of the first input, and move each constant there."""
    inline_calls(graph)  # Submodules have no way to ask for the first input's device.
    if not (frozen := find_frozen(graph)) or not takes_a_tensor(graph):
        return
    with graph.insert_point_guard(next(iter(graph.nodes()))):
        _self, *arguments = graph.inputs()
        device = graph.insert("prim::device", [first_tensor(graph, arguments)])
    for node, index, value in frozen:
        if isinstance(value, torch.Tensor):
            with graph.insert_point_guard(node):
                node.replaceInput(index, graph.insert("aten::to", [node.inputsAt(index), device]))
        else:
            node.replaceInput(index, device)
    move_lengths(graph, device)
    remove_dead_code(graph)


def move_lengths(graph: Any, device: Value) -> None:
    """Sequence lengths follow the input too, but packing takes and unpacking gives CPU ones."""
    for node in list(walk(graph)):
        if node.kind() == "aten::_pack_padded_sequence":
            with graph.insert_point_guard(node):
                node.replaceInput(1, graph.insert("aten::cpu", [node.inputsAt(1)]))
        elif node.kind() == "aten::_pad_packed_sequence":
            lengths = node.outputsAt(1)
            for use in lengths.uses():
                with graph.insert_point_guard(use.user):
                    use.user.replaceInput(use.offset, graph.insert("aten::to", [lengths, device]))


def keep_numbers(graph: Any) -> None:
    """The tracer stores `0.5` as a float64 tensor.

    Once saved, that turns `ids * 0.5` into float64 too. So make it a plain number again.
    """
    for node in list(walk(graph)):
        if node.kind().rstrip("_") not in ARITHMETIC:
            continue
        operand = node.inputsAt(1)
        if operand.node().kind() != "prim::Constant":
            continue
        number = operand.toIValue()
        if isinstance(number, float):
            with graph.insert_point_guard(node):
                node.replaceInput(1, graph.insertConstant(number))

"""The sizes that a saved file takes on each axis, and what torch.export knows about them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import fx
from torch.export import ExportedProgram

from ..core.samples import Shapes
from ..core.tensors import Tensors, shapes_of
from ..core.torch_private import GUARD_NAMES, size_guards


class Axis(NamedTuple):
    input: int
    number: int


class Range(NamedTuple):
    least: int
    most: int | None  # None for no limit.
    step: int = 1

    def __str__(self) -> str:
        if self.least == self.most:
            return str(self.least)
        span = f"{self.least} or more" if self.most is None else f"{self.least} to {self.most}"
        return span if self.step == 1 else f"{span} in steps of {self.step}"


Ranges = dict[Axis, Range]  # Of every axis of every input.


def sizes_by_axis(samples: Sequence[Tensors]) -> dict[Axis, tuple[int, ...]]:
    found = {}
    for index, tensors in enumerate(zip(*samples, strict=True)):
        for number, sizes in enumerate(zip(*shapes_of(tensors), strict=False)):
            found[Axis(index, number)] = sizes
    return found


def spans_of(samples: Sequence[Tensors]) -> Ranges:
    return {axis: Range(min(sizes), max(sizes)) for axis, sizes in sizes_by_axis(samples).items()}


def common(ranges: Sequence[Range]) -> Range:
    """What all of these take."""
    most = min((each.most for each in ranges if each.most is not None), default=None)
    return Range(max(each.least for each in ranges), most, math.lcm(*(x.step for x in ranges)))


def limits(ranges: Ranges, names: Sequence[str]) -> Iterator[tuple[Axis, Range, str]]:
    """Each axis that a file must check, with its message for another size."""
    for axis, sizes in ranges.items():
        # An empty batch has no item to get wrong. An empty cache has.
        if sizes.least > (axis.number == 0) or sizes.most is not None or sizes.step > 1:
            subject = f"axis {axis.number} of {names[axis.input]}"
            yield axis, sizes, f"The size of {subject} must be {sizes}"


class Guards(NamedTuple):
    """What export has assumed about the sizes. It also assumes that none is 1, and has no guard."""

    hold: Callable[[Shapes], bool]
    clamped: set[Axis]  # Those in a min or a max, which export follows and a tracer freezes.


def guards_of(program: ExportedProgram) -> Guards:
    conditions = compile(" and ".join(f"({x})" for x in [True, *size_guards(program)]), "", "eval")

    def hold(shapes: Shapes) -> bool:
        try:  # Export has written these conditions, from sizes and numbers alone.
            inputs = [torch.empty(shape, device="meta") for shape in shapes]
            return bool(eval(conditions, {**GUARD_NAMES, "L": {"inputs": inputs}, "inf": math.inf}))
        except (ArithmeticError, RuntimeError):  # No tensor can be that large.
            return False

    chosen_by = set()
    for module in program.graph_module.modules():  # A block such as no_grad has its own graph.
        for node in module.graph.nodes if isinstance(module, fx.GraphModule) else ():
            if node.target in (torch.sym_min, torch.sym_max):
                chosen_by |= symbols_in(node.meta["val"])
    clamped = set()
    for index, node in enumerate(user_inputs(program)):
        sizes = enumerate(node.meta["val"].shape)
        clamped |= {Axis(index, number) for number, size in sizes if symbols_in(size) & chosen_by}
    return Guards(hold, clamped)


def symbols_in(size: object) -> set[object]:
    return size.node.expr.free_symbols if isinstance(size, torch.SymInt | torch.SymFloat) else set()


def user_inputs(program: ExportedProgram) -> list[fx.Node]:
    names = program.graph_signature.user_inputs
    return [node for node in program.graph.find_nodes(op="placeholder") if node.name in names]

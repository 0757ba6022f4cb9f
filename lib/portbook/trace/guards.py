"""Make a recording refuse the sizes outside its ranges, with a message that names the axis."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from ..core.torch_private import assert_scalar, script_graph
from ..graph.ranges import Ranges, limits, user_inputs
from .script import reloaded

CHECK = """
def check(x: Tensor, axis: int, least: int, most: int, step: int, message: str):
    size = x.size(axis)
    if size < least or (most >= 0 and size > most) or (size - least) % step != 0:
        raise RuntimeError(message + ", not " + str(size))
"""


def guarded_script(module: Any, ranges: Ranges, names: Sequence[str]) -> Any:
    """By itself, TorchScript checks no size."""
    graph, check = module.graph, script_graph(CHECK, "check")
    _self, *inputs = graph.inputs()
    with graph.insert_point_guard(next(iter(graph.nodes()))):
        for axis, (least, most, step), message in limits(ranges, names):
            constants = axis.number, least, -1 if most is None else most, step, message
            graph.insertGraph(check, [inputs[axis.input], *map(graph.insertConstant, constants)])
    return reloaded(module)


def guard_program(program: ExportedProgram, ranges: Ranges, names: Sequence[str]) -> None:
    """Export's own guards let a size of 1 through, though it has assumed 2 or more."""
    graph, inputs = program.graph, user_inputs(program)

    def call(function: Any, *args: Any) -> fx.Node:
        node = graph.call_function(function, args)
        values = fx.map_arg(args, lambda known: known.meta["val"])
        node.meta["val"] = None if function is assert_scalar else function(*values)
        return node

    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        for axis, (least, most, step), message in limits(ranges, names):
            x = inputs[axis.input]
            if isinstance(x.meta["val"].shape[axis.number], int):  # Export checks a fixed size.
                continue
            size = call(torch.ops.aten.sym_size.int, x, axis.number)
            conditions = [call(operator.ge, size, least)]
            if most is not None:
                conditions.append(call(operator.le, size, most))
            if step > 1:
                conditions.append(call(operator.eq, call(operator.mod, size, step), least % step))
            for condition in conditions:
                call(assert_scalar, condition, message)
    program.graph_module.recompile()

"""Record with torch.export, which freezes branches, sizes and devices as any tracer does."""

import copy
import io
import zipfile
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

from ..core.running.source import running_line
from ..core.tensors import TO_PYTHON, Flat, Tensors, fresh_copy, run_model
from ..core.torch_private import assert_metadata
from ..graph.exporting import Axes, export, quietly
from ..graph.traced import PROGRAM_FILE
from .conversions import Watched, name_of
from .pt2 import inspect_programs, programs_in, write_copy
from .recorder import Recorder, Recording


class Answers(TorchFunctionMode):
    """Notes each value that a real run hands to Python, and then gives export the same ones.

    Export computes with shapes alone, and stops at the first `if x.sum() > 0`. With the answers it
    records the side that the example takes, and the other samples then show if that is right.
    """

    def __init__(self) -> None:
        super().__init__()
        self.by_line: defaultdict[tuple, list[object]] = defaultdict(list)
        self.is_complete = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = name_of(func)
        if name not in (*TO_PYTHON, "data"):
            return func(*args, **(kwargs or {}))
        answers = self.by_line[running_line(), name]
        if self.is_complete and answers:
            return answers.pop(0)
        result = func(*args, **(kwargs or {}))
        if not self.is_complete:  # A copy, since the model may go on to write into it.
            answers.append(result.clone() if isinstance(result, Tensor) else copy.copy(result))
        return result


def exported(flat: Flat, inputs: Tensors, free_axes: Axes) -> ExportedProgram:
    answers = Answers()
    model = fresh_copy(flat.model)
    with answers:
        run_model(model, inputs)
    answers.is_complete = True
    return export(flat, inputs, free_axes, answers)


def trace(flat: Flat, inputs: Tensors, free_axes: Axes) -> nn.Module:
    return exported(flat, inputs, free_axes).module()


def drop_device_checks(program: ExportedProgram) -> None:
    """Export adds one wherever a type changes, and each would tie the file to the CPU."""
    for module in program.graph_module.modules():
        if isinstance(module, fx.GraphModule):
            for node in module.graph.find_nodes(op="call_function", target=assert_metadata):
                module.graph.erase_node(node)
            module.recompile()


def record(model: nn.Module, inputs: Tensors, free_axes: Axes) -> Recording:
    watched = Watched(fresh_copy(model))
    program = exported(watched, inputs, free_axes)
    drop_device_checks(program)
    file, mended = io.BytesIO(), io.BytesIO()
    with quietly():
        torch.export.save(program, file)
    with zipfile.ZipFile(file) as archive:
        remedy = "portbook moves it when it compiles its own model.pt2."
        findings = inspect_programs(programs_in(archive), "note", remedy, prefix="model.")
        write_copy(archive, mended, torch.device("cpu"))
    del program, file  # Each holds all the weights.
    with quietly():
        mended.seek(0)
        program = torch.export.load(mended)
        module = program.module()
    return Recording(program, module, watched.seen, findings)


EXPORT = Recorder("torch.export", PROGRAM_FILE, trace, record)

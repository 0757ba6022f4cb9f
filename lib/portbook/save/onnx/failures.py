"""Which operator and which line an exporter failed on. Its message has no line; its stack has."""

import re
import traceback
from collections.abc import Sequence
from dataclasses import replace
from types import FrameType
from typing import Any, NamedTuple

from torch import nn
from torch.overrides import TorchFunctionMode

from ...core.findings import Finding, ModelFault, first_line
from ...core.running.source import Place, recorded_line, return_line, running_line, traced_line
from ...core.tensors import Tensors, run_copy
from ...core.torch_private import ONNX_FRAMES


class Operator(NamedTuple):
    name: str
    place: Place


def frame_of(failure: BaseException | None, function: str) -> FrameType | None:
    """The call of this function in which the failure, or its cause, arose."""
    if failure is None:
        return None
    for frame, _ in traceback.walk_tb(failure.__traceback__):
        if frame.f_code.co_name == function:
            return frame
    return frame_of(failure.__cause__, function)


def failing_operator(failure: Exception) -> Operator | None:
    older, newer = ONNX_FRAMES
    if frame := frame_of(failure, older):
        node = frame.f_locals["node"]
        return Operator(node.kind(), traced_line(node.sourceRange()))
    if frame := frame_of(failure, newer):
        node = frame.f_locals["node"]
        return Operator(str(node.target), recorded_line(node.stack_trace or ""))
    return None


def why_not(failures: Sequence[Exception], opset: int) -> Finding:
    """The finding for a model that no exporter can write.

    `failures` has the older exporter's first. The newer one lacks less, so it is named.
    """
    cause = first_line(failures[0]).partition("  [Caused")[0]
    cause = re.sub(r"Load model from .* failed:", "", cause)  # A temporary file's path.
    place = Place()
    fix = "Find the line that this message is about, and write it with other operators."
    for failure in reversed(failures):
        if operator := failing_operator(failure):
            place = operator.place
            cause = f"opset {opset} lacks {operator.name}, or this use of it."
            fix = "Write this line with other operators, or move it out of the model."
            break
    later = re.search(r"added in version (\d+)", str(failures[0]))
    if later and len(failures) == 1:
        fix += f" If your runtime reads it, set onnx_opset: {later[1]}."
    message = f"No correct ONNX file could be written: {cause}"
    return Finding("onnx-failed", "error", message, fix, *place)


class Packing(TorchFunctionMode):
    """Notes the line that packs a sequence."""

    place = Place()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "pack_padded_sequence" in getattr(func, "__name__", ""):
            self.place = running_line()
        return func(*args, **(kwargs or {}))


def with_a_line(fault: ModelFault, model: nn.Module, inputs: Tensors) -> ModelFault:
    """Where no exporter names one: the line that packs a sequence, or else the end of forward."""
    (failed,) = fault.findings
    if failed.file:
        return fault
    with Packing() as packing:
        run_copy(model, inputs)
    if not packing.place.file:
        return ModelFault(replace(failed, **return_line(model.forward)._asdict()))
    message = "No correct ONNX file could be written: the exporters fail on this packed sequence."
    fix = "Run the RNN on the padded batch, and pick or mask its outputs by the lengths."
    return ModelFault(Finding("onnx-failed", "error", message, fix, *packing.place))

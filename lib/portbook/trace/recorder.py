"""What step 4 asks of its two recorders, torch.export and TorchScript."""

import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from torch import nn

from ..core.findings import Findings
from ..core.tensors import (
    Flat,
    Tensors,
    fresh_copy,
    relative_error,
    run_copy,
    run_model,
    subsampled,
)
from ..core.torch_private import is_script, unoptimized
from ..graph.exporting import Axes
from .conversions import Conversion, Watched


class Recording(NamedTuple):
    saved: Any  # What goes into the file: an ExportedProgram, or a ScriptModule.
    module: Any  # As it is loaded again from there. It is called like the model.
    seen: list[Conversion]
    findings: Findings  # Frozen devices, and operators that libtorch lacks.


class Recorder(NamedTuple):
    """Both functions take a module, its inputs and the free axes."""

    name: str
    file: str
    trace: Callable[[Flat, Tensors, Axes], Any]  # Only records, and returns a module.
    record: Callable[[nn.Module, Tensors, Axes], Recording]

    def conversions(self, model: nn.Module, inputs: Tensors, free_axes: Axes) -> list[Conversion]:
        watched = Watched(fresh_copy(model))
        with suppress(Exception):  # What was seen before any failure still counts.
            self.trace(watched, inputs, free_axes)
        return watched.seen


def run_trace(module: Any, inputs: Tensors) -> Tensors:
    with unoptimized() if is_script(module) else nullcontext():
        return run_model(module, inputs)


def difference(model: nn.Module, traced: Any, inputs: Tensors) -> float:
    """The trace's largest error, as a share of the model's largest output. Infinite if it fails."""
    expected = subsampled(run_copy(model, inputs))
    try:
        return relative_error(expected, subsampled(run_trace(traced, inputs)))
    except Exception:  # An operator or one of export's guards may raise any type.
        return math.inf

"""torch.export, set up so that each node knows the user's line, and nothing is printed."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

from ..core.running.source import running_line
from ..core.tensors import Flat, Tensors
from ..core.torch_private import annotate, preserve_node_meta, running_modules

Axes = list[list[int]]  # For each input, the axes whose size may vary.


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """PyTorch's exporters log, warn and print whole graphs.

    What matters of it becomes a finding.
    """
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(),
            contextlib.redirect_stderr(io.StringIO()),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


class Lines(TorchFunctionMode):
    """Export remembers only lines inside a `forward`. This notes the exact one, in helpers too."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Export cannot see through .data. Step 4 names the line, where it harms a trace.
        if func == Tensor.data.__get__:  # type: ignore[attr-defined]
            func = Tensor.detach
        elif func == Tensor.data.__set__:  # type: ignore[attr-defined]
            raise RuntimeError("this line assigns to .data. Write x = y in place of x.data = y")
        with annotate({"line": tuple(running_line()[:2])}):
            return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def unwound() -> Iterator[None]:
    """Export lists the modules that are running, and does not expect a cut to end them early."""
    running = running_modules()
    depth = len(running)
    yield
    while len(running) > depth:
        running.popitem()


def export(
    flat: Flat, inputs: Tensors, free_axes: Axes, mode: AbstractContextManager | None = None
) -> ExportedProgram:
    """Record the model with torch.export.

    `flat` serves only this call. `mode` is in force while its forward runs.
    """
    plain_forward = flat.forward

    def forward(*inputs: Tensor) -> Any:
        with preserve_node_meta(), Lines(), unwound(), mode or contextlib.nullcontext():
            return plain_forward(*inputs)

    flat.forward = forward  # type: ignore[method-assign]
    free = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free_axes)
    copies = tuple(x.clone() for x in inputs)
    with torch.no_grad(), quietly():
        return torch.export.export(flat, copies, dynamic_shapes=(free,), strict=False)

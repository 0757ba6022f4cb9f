"""Record with TorchScript, wherever this torch still can, so that the trace runs on any device."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from ..core.findings import Findings
from ..core.running.gpu import in_float32
from ..core.tensors import Flat, Tensors, fresh_copy
from ..core.torch_private import call_script, script_name, script_trace, without_deprecation
from ..graph.exporting import Axes
from ..graph.traced import SCRIPT_FILE
from .frozen import describe_frozen
from .operators import foreign_operators
from .recorder import Recorder, Recording
from .script_graph import follow_input, frozen_in, keep_numbers


def trace(flat: Flat, inputs: Tensors, free_axes: Axes) -> Any:
    """To this tracer, every axis is free."""
    fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # Its fused operators exist only in some builds.
    try:
        # Each conv records whether it may use TF32, which would put a GPU's outputs 0.3% off.
        with torch.no_grad(), in_float32(repeatable=False):
            return script_trace(flat, tuple(x.clone() for x in inputs))
    finally:
        torch.backends.mha.set_fastpath_enabled(fast)


def record(model: nn.Module, inputs: Tensors, free_axes: Axes) -> Recording:
    traced = trace(Flat(fresh_copy(model)), inputs, free_axes)
    inlined = traced.inlined_graph
    remedy = "portbook repaired its own trace."
    frozen = describe_frozen(frozen_in(inlined, prefix="model."), "note", remedy)
    foreign = foreign_operators(inlined, prefix="model.")
    follow_input(traced.graph)
    keep_numbers(traced.graph)
    traced = reloaded(traced)
    seen = SCRIPT.conversions(model, inputs, free_axes)
    return Recording(traced, traced, seen, Findings(foreign + frozen))


def plain_trace(model: nn.Module, inputs: Tensors) -> Any:
    """What `torch.jit.trace` gives, with no check and no repair. torch 2.16 lacks that name.

    Args:
        model: It is traced as a copy, and not changed.
        inputs: One sample.

    Returns:
        The TorchScript module, or None on a torch that has no TorchScript at all.
    """
    if not script_name("trace"):
        return None
    return trace(Flat(fresh_copy(model)), inputs, [])


def reloaded(module: Any) -> Any:
    """A module that has run keeps its old plan, so changes count only after saving and loading."""
    with script_file(module) as path:
        return call_script("load", path, map_location="cpu")


@contextmanager
def script_file(module: Any) -> Iterator[str]:
    """A temporary file. Saving to a buffer would hold the weights three more times."""
    with tempfile.TemporaryDirectory(prefix="portbook-") as scratch, without_deprecation():
        module.save(path := os.path.join(scratch, "archive"))
        yield path


SCRIPT = Recorder("TorchScript", SCRIPT_FILE, trace, record)

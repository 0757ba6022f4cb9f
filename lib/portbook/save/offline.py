"""Write the offline folder for a target, and check it from a fresh process."""

import re
import sys
from pathlib import Path

import torch
from torch import nn

from ..core.findings import Finding, Findings, some
from ..core.keys import Recipe
from ..core.running.programs import run_program
from ..core.samples import Samples
from ..core.tensors import Tensors, alone, hollow, run_copy, shapes_of
from ..core.torch_private import script_name
from ..graph.exporting import quietly
from ..graph.plan import Port
from ..graph.traced import PROGRAM_FILE, SCRIPT_FILE, Trace
from ..tasks import Task, task_of
from .cambricon.runtime import Cambricon
from .folder import changed_files, refuse_other_files, saving_into
from .libtorch.cpp import torchvision_library
from .libtorch.runtime import Libtorch
from .manifest import make_manifest, write_manifest
from .onnx.runtime import OnnxRuntime
from .runtime import ENOUGH_BYTES, Parts, Runtime

RELOAD = Path(__file__).with_name("reload.py")
RUNTIMES: dict[str, Runtime] = {
    "cambricon": Cambricon(),
    "libtorch": Libtorch(),
    "onnxruntime": OnnxRuntime(),
}
MOST_SAMPLES = 6  # In samples.pt.


def save_offline(
    folder: str | Path,
    recipe: Recipe,
    model: nn.Module,
    trace: Trace,
    port: Port | None = None,
    task: Task | None = None,
) -> Findings:
    """Write the target's files. They carry no verdict; those from `Job.save` do.

    Args:
        folder: It must be new, empty, or from an earlier save.
        recipe: Names the target, and how its files are made.
        model: The float model.
        trace: Its trace, from `trace_model`.
        port: The quantized model, from `make_port`. cuda needs none.
        task: By default the recipe's. Pass `job.task` to keep `decode` and `threshold`.

    Returns:
        What was found while writing.
    """
    target = recipe.chip
    folder = Path(folder).expanduser()
    if target.captured and not port:
        message = f"{recipe.target} needs a quantized model: pass the result of quantize.make_port."
        raise ValueError(message)
    refuse_other_files(folder)
    task = (task or task_of(recipe)).fitted(run_copy(model, sample) for sample in trace.samples)
    parts = Parts(
        recipe, model, trace, port if target.captured else None, task, Samples.of(trace.samples)
    )
    with saving_into(folder) as new:
        return write_files(new, parts)


def write_files(folder: Path, parts: Parts) -> Findings:
    """`folder` is empty."""
    trace, target = parts.trace, parts.recipe.chip
    if trace.has_torchscript:
        (folder / SCRIPT_FILE).write_bytes(trace.module.save_to_buffer())
    if trace.program and not target.is_mlu:
        with quietly(), (folder / PROGRAM_FILE).open("wb") as file:
            torch.export.save(trace.program, file)
    write_samples(folder / "samples.pt", parts.model, trace.samples)
    runtime = RUNTIMES[target.runtime]
    written = runtime.write(folder, parts)
    outputs = [hollow(run_copy(parts.model, sample)) for sample in trace.samples]
    manifest = make_manifest(parts, outputs, written.manifest)
    runtime.write_from_manifest(folder, manifest, parts)
    write_manifest(folder, manifest)
    return written.findings


def write_samples(path: Path, model: nn.Module, samples: list[Tensors]) -> None:
    """Two samples of the usual shape and those of others, as tuples, which C++ can read too."""
    others = [sample for sample in samples[2:] if shapes_of(sample) != shapes_of(samples[0])]
    pairs = []
    size = 0
    for inputs in [*samples[:2], *others][:MOST_SAMPLES]:
        outputs = run_copy(model, inputs)
        saved_inputs = tuple(alone(x) for x in inputs)
        saved_outputs = tuple(alone(x) for x in outputs)
        pairs.append((saved_inputs, saved_outputs))
        size += sum(x.nbytes for x in (*inputs, *outputs))
        if size > ENOUGH_BYTES:
            break
    with path.open("wb") as file:
        torch.save(tuple(pairs), file)


def verify_offline(folder: str | Path) -> Findings:
    """Load the saved files in a new Python process, and compare with the saved outputs.

    Args:
        folder: What `save_offline` wrote.

    Returns:
        One finding: an error if the files fail there, or have changed since they were saved.
    """
    changed = changed_files(Path(folder))
    message = f"These files have changed since they were saved: {some(changed)}."
    has_changed = Findings([Finding("reload-failed", "error", message, "Save them again.")])
    # Only a bundle with reading.py is loaded in a way that runs no pickled code.
    if changed and not Path(folder, "reading.py").exists():
        return has_changed
    loader = script_name("load")
    command = [sys.executable, "-B", "-P", "-W", "ignore", str(RELOAD), str(folder), loader]
    done = run_program(command)
    if lacking := re.search(r"(?:builtin op: |torch\.ops\.)torchvision(?:::|\.)(\w+)", done.stdout):
        done = run_program([*command, torchvision_library()])  # As a C++ program would link it.
    if done.returncode:
        message = f"The saved files fail in a fresh process: {done.stdout.strip()[-400:]}"
        return Findings([Finding("reload-failed", "error", message, "Do not deploy them.")])
    if changed:
        return has_changed
    names = [SCRIPT_FILE, PROGRAM_FILE] if loader else [PROGRAM_FILE]
    loaded = [name for name in names if Path(folder, name).exists()]
    if Path(folder, "compile.py").exists():
        loaded.append("the bundle")
    files = " and ".join(loaded)
    if not files:
        message = f"torch {torch.__version__} cannot load {SCRIPT_FILE}, so it was not tried."
        return Findings([Finding("installation", "warning", message, "Save the port again.")])
    if lacking:
        message = (
            f"A fresh process with torch alone cannot load {files}, since it lacks"
            f" torchvision::{lacking[1]}. With torchvision's library, it gets the saved outputs."
        )
        fix = "Link libtorchvision as cpp/CMakeLists.txt does; in Python, import torchvision."
        return Findings([Finding("library-operator", "warning", message, fix)])
    message = f"A fresh process loaded {files}, and got the saved outputs."
    return Findings([Finding("reloaded", "note", message)])

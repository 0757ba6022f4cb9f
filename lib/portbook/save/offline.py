"""Write the offline folder for a target, and check it from a fresh process."""

import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import nn

from ..core.findings import Finding, Findings, some
from ..core.folders import checksums, files_in
from ..core.running.programs import run_program
from ..core.stamps import Stamp
from ..core.tensors import Tensors, alone, run_copy
from ..core.torch_private import script_name
from ..explain.answer import explain
from ..graph.traced import PROGRAM_FILE, SCRIPT_FILE
from .folder import (
    changed_files,
    edited_files,
    is_same_model,
    plan_replacing,
    read_manifest,
)
from .made_up import real_tests, shipped_inputs
from .manifest import make_manifest, write_manifest
from .own_decode import copy_decode
from .parts import ENOUGH_BYTES, Outcome, Parts
from .predicting import write_predict

if TYPE_CHECKING:
    from ..targets import Target

RELOAD = Path(__file__).with_name("reload.py")
DATA_SUFFIXES = (".pt", ".pt2", ".pth", ".onnx", ".bin")  # A change to these is no edit by hand.


def write_files(folder: Path, parts: Parts, target: "Target") -> Findings:
    """Fill an empty folder."""
    manifest = make_manifest(parts) | {"needs": ["numpy", "Pillow"]}
    parts = replace(parts, tests=shipped_inputs(parts))
    if target.runtime:
        write_predict(folder, target.runtime)
    ours = set(files_in(folder))
    findings = target.write(folder, parts, manifest)
    of_model = [name for name in files_in(folder) if name not in ours]
    manifest.setdefault("stamp", str(Stamp(checksums(folder, of_model))))
    write_samples(folder / "samples.pt", parts.model, parts.tests)
    if target.runtime and parts.task.decode:
        manifest["decoding"] |= copy_decode(folder, parts)
    write_manifest(folder, manifest)
    return findings


def write_samples(path: Path, model: nn.Module, samples: Sequence[Tensors]) -> None:
    """Each with the model's outputs, as tuples, which C++ can read too."""
    pairs = []
    size = 0
    for inputs in samples:
        outputs = run_copy(model, inputs)
        saved_inputs = tuple(alone(x) for x in inputs)
        saved_outputs = tuple(alone(x) for x in outputs)
        pairs.append((saved_inputs, saved_outputs))
        size += sum(x.nbytes for x in (*inputs, *outputs))
        if size > ENOUGH_BYTES:
            break
    with path.open("wb") as file:
        torch.save(tuple(pairs), file)


@contextmanager
def with_real_samples(folder: Path, parts: Parts | None) -> Iterator[Path]:
    """A file like samples.pt, outside the folder, with real samples before the folder's own."""
    if not parts or not parts.trace or parts.recipe.keep_samples:
        yield folder / "samples.pt"
        return
    tests = [inputs for inputs, _ in torch.load(folder / "samples.pt", weights_only=True)]
    with tempfile.TemporaryDirectory(prefix="portbook-") as scratch:
        write_samples(Path(scratch, "samples.pt"), parts.model, real_tests(parts) + tests)
        yield Path(scratch, "samples.pt")


def causes_in_log(outcome: Outcome) -> list[Finding]:
    """If trying the files has failed, the causes that the log shows and no finding names yet."""
    if not outcome.findings.errors:
        return []
    known = {finding.code for finding in outcome.findings}
    return [cause for cause in explain(outcome.log, "en") if cause.code not in known]


def plan_offline(new: Path, folder: Path, compiled: Collection[str]) -> None:
    """Plan how the files in `new` replace those in `folder`.

    If both hold the same model, what the user has edited or compiled stays, unless an edit has
    changed what the model computes.
    """
    edits = edited_files(folder)
    keeps = is_same_model(read_manifest(new), read_manifest(folder))
    keeps = keeps and not any(name.endswith(DATA_SUFFIXES) for name in edits)
    if keeps and (scripts := [name for name in edits if name.endswith(".py")]):
        with tempfile.TemporaryDirectory(prefix="portbook-") as scratch:
            trial = shutil.copytree(new, Path(scratch, "offline"))
            for name in scripts:
                shutil.copyfile(folder / name, trial / name)
            keeps = not reload_offline(trial).errors
    plan_replacing(new, folder, compiled, keeps)


def verify_offline(folder: str | Path, parts: Parts | None = None) -> Findings:
    """Load the saved files in a new Python process, and compare with the saved outputs.

    Args:
        folder: What `Job.save` wrote.
        parts: What it was made from: `job.parts`. Traces are then tried on real samples too.

    Returns:
        An error if the files fail there, or have changed since they were saved.
    """
    folder = Path(folder)
    if not (changed := changed_files(folder)):
        with with_real_samples(folder, parts) as samples:
            return reload_offline(folder, samples)
    # Only a bundle with reading.py is loaded in a way that runs no pickled code.
    if (folder / "reading.py").exists() and (reloaded := reload_offline(folder)).errors:
        return reloaded
    message = f"These files have changed since they were saved: {some(changed)}."
    return Findings([Finding("reload-failed", "error", message, "Save into a new folder.")])


def reload_offline(folder: Path, samples: Path | None = None) -> Findings:
    names = [name for name in (SCRIPT_FILE, PROGRAM_FILE, "compile.py") if (folder / name).exists()]
    if not names:  # The target itself tries any other kind of file.
        return Findings()
    loader = script_name("load")
    command: list[str | Path] = [sys.executable, "-B", "-P", "-W", "ignore", RELOAD, folder]
    command += [samples or folder / "samples.pt", loader]
    done = run_program(command)
    if lacking := re.search(r"(?:builtin op: |torch\.ops\.)torchvision(?:::|\.)(\w+)", done.stdout):
        done = run_program([*command, torchvision_library()])  # As a C++ program would link it.
    if done.returncode:
        message = f"The saved files fail in a fresh process: {done.stdout.strip()[-400:]}"
        return Findings([Finding("reload-failed", "error", message, "Do not deploy them.")])
    loaded = [name for name in names if loader or name != SCRIPT_FILE]
    files = " and ".join(loaded).replace("compile.py", "the bundle")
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


def torchvision_library() -> str:
    """The C++ operators inside the Python package, found without importing it."""
    spec = find_spec("torchvision")
    if not spec or not spec.origin:
        return ""
    return str(next(Path(spec.origin).parent.glob("_C[._]*"), ""))

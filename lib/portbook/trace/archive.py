"""Check and repair a saved trace without its source: TorchScript here, and .pt2 in pt2.py."""

import importlib
import re
import sys
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..core.files import nearest_path, replacing
from ..core.findings import Finding, Findings, InputError, Severity, first_line
from ..core.torch_private import call_script, refuse_broken, script_methods, without_deprecation
from .constants import doubtful_constants
from .frozen import Frozen, describe_frozen
from .operators import foreign_operators, line_of_call
from .pt2 import check_pt2, opened, repair_pt2
from .script import SCRIPT
from .script_graph import follow_input, frozen_in, takes_a_tensor

UNVERIFIED = Finding(
    "not-verified",
    "note",
    "The copy loads, and was not run: an archive holds no model to compare with. It is right only"
    " where the original was. A branch, a loop, a size or a value that tracing froze stays frozen.",
    "`portbook check` on a recipe compares the trace with the model.",
)
PT2_MARKS = ("/archive_format", "serialized_exported_program.json")  # Now, and before torch 2.8.


class Contents(NamedTuple):
    format_version: bytes
    extra_files: dict[str, bytes]  # What the user saved beside the model.


def is_pt2(path: Path) -> bool:
    """By content, since people call either kind model.pt. A damaged file has only its name."""
    if not zipfile.is_zipfile(path):
        return path.suffix.lower() == ".pt2" and path.is_file()
    with opened(path) as archive:
        return any(name.endswith(PT2_MARKS) for name in archive.namelist())


def contents_of(path: Path) -> Contents:
    """Raises InputError unless the file is a TorchScript archive."""
    try:
        with zipfile.ZipFile(path) as archive:
            # All members lie in one folder, whose name does not matter.
            members = {member.partition("/")[2]: member for member in archive.namelist()}
            if "constants.pkl" not in members and "model.json" not in members:
                message = f"{path} is a checkpoint or another zip file, not TorchScript."
                fix = "Set checkpoint to it in a recipe, and check that recipe."
                raise InputError(message, fix)
            version = b""
            extra_files = {}
            for name, member in members.items():
                if name in ("version", ".data/version"):
                    version = archive.read(member)
                elif name.startswith("extra/"):
                    extra_files[name.removeprefix("extra/")] = archive.read(member)
            return Contents(version or b"1", extra_files)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", nearest_path(path)) from None
    except zipfile.BadZipFile:
        fix = "Use a whole file that torch.jit.save wrote. A checkpoint belongs in a recipe."
        raise InputError(f"{path} is not a TorchScript archive, or is cut off.", fix) from None


def open_archive(path: Path) -> Any:
    """Load a TorchScript file, or raise an InputError that says why it cannot be loaded.

    Args:
        path: A file that `torch.jit.save` wrote.

    Returns:
        Its module, on the CPU.
    """
    contents_of(path)  # For a clear error, if it is another kind of file.
    try:
        with path.open("rb") as file:
            return call_script("load", file, map_location="cpu")
    except Exception as error:  # libtorch's errors arrive with several types.
        missing = re.search(r"Unknown (?:builtin op|type name):? '?([\w:.]+\w)", str(error))
        if not missing:
            refuse_broken(SCRIPT.name, lambda layer, inputs: SCRIPT.record(layer, inputs, [[]]))
            message = f"Cannot load {path} ({first_line(error)})."
            raise InputError(message, "Trace the model again.") from None
        if missing[1].startswith("torchvision::") and "torchvision" not in sys.modules:
            # It registers nms and roi_align, and is slow to import.
            importlib.import_module("torchvision")
            return open_archive(path)
        raise missing_operator(path, missing[1]) from None


def missing_operator(path: Path, operator: str) -> InputError:
    message = (
        f"{path} needs the custom operator or class {operator}, which is not installed"
        " here and no part of libtorch"
    )
    place = line_of_call(path, operator)
    if place.file:
        message += f" ({place.file}:{place.line})"
    fix = (
        "Load its library with torch.ops.load_library and call"
        " portbook.trace.repair_archive from Python. A C++ program must link it too."
    )
    return InputError(f"{message}.", fix, "missing-operator")


def inspect(module: Any, severity: Severity, remedy: str) -> Findings:
    """What a repair can free gets this `severity`, and the sentence `remedy`."""
    # Keep the graphs in a list, since their nodes die with them.
    graphs = [method.inlined_graph for method in script_methods(module)]
    frozen: list[Frozen] = []
    lasting = Findings()
    for graph in graphs:
        if takes_a_tensor(graph):
            frozen += frozen_in(graph)
        else:
            cannot = "The method has no tensor input, so it cannot be repaired. Correct the source."
            lasting += describe_frozen(frozen_in(graph), "error", cannot)
        lasting += doubtful_constants(graph) + foreign_operators(graph)
    beyond_repair = {(finding.file, finding.line) for finding in lasting.errors}
    freed = describe_frozen(frozen, severity, remedy)
    repairable = [finding for finding in freed if (finding.file, finding.line) not in beyond_repair]
    return Findings(lasting + repairable)


def check_archive(path: str | Path) -> Findings:
    """Check a saved trace without its source.

    Args:
        path: A file that `torch.jit.save` or `torch.export.save` wrote.

    Returns:
        What is frozen into the file or missing from libtorch, with its line in the source.
    """
    if is_pt2(Path(path)):
        return check_pt2(Path(path))
    return inspect(open_archive(Path(path)), "error", "`portbook repair` fixes it.")


def repair_archive(
    path: str | Path, out: str | Path, device: str = "cuda", force: bool = False
) -> Findings:
    """Write a copy of a saved trace that runs on another device.

    Args:
        path: The file to repair. It is not changed.
        out: The copy.
        device: The one that a .pt2 copy names. A TorchScript copy follows its input's device.
        force: Whether to replace `out`, if it exists.

    Returns:
        Each change, since a .cpu() may be deliberate, and what cannot be repaired.
    """
    path, out = Path(path), Path(out)
    if out.is_dir() or (out.exists() and path.exists() and out.samefile(path)):
        raise InputError(f"{out} is a folder or the file to repair.", "Give -o a new file.")
    if out.exists() and not force:
        fix = "Give -o a new file. To replace this one, add --force; in Python, force=True."
        raise InputError(f"{out} exists.", fix)
    if is_pt2(path):
        return repair_pt2(path, out, device)
    module = open_archive(path)
    findings = inspect(module, "warning", "In the copy, it follows the input's device.")
    for method in script_methods(module):
        follow_input(method.graph)
    with replacing(out) as new, without_deprecation():
        new.write_bytes(module.save_to_buffer(_extra_files=contents_of(path).extra_files))
        open_archive(new)
    return Findings([*findings, UNVERIFIED, compare_formats(path, out)])


def compare_formats(original: Path, copy: Path) -> Finding:
    before = int(contents_of(original).format_version)
    after = int(contents_of(copy).format_version)
    message = (
        f"The original has format version {before}, and the copy, from torch {torch.__version__},"
        f" has {after}."
    )
    if after <= before:
        return Finding("format-version", "note", message)
    fix = "An old libtorch may refuse the copy. If yours does, correct the source and trace again."
    return Finding("format-version", "warning", message, fix)

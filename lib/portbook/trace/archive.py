"""Check and repair a TorchScript file without its source."""

import importlib
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

import torch

from ..core.files import replacing
from ..core.findings import Finding, Findings, InputError, first_line
from .frozen import deprecated, describe_frozen, find_frozen, follow_input


def members(path: Path) -> dict[str, bytes]:
    """The archive's version and the user's extra files, by their names inside it."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2]: name for name in archive.namelist()}
            if "constants.pkl" not in names and "model.json" not in names:
                fix = "Name it as the checkpoint in a recipe, and check that recipe."
                raise InputError(
                    f"{path} is a checkpoint or another zip file, not TorchScript.", fix
                )
            wanted = (
                name
                for name in names
                if name.startswith("extra/") or name in ("version", ".data/version")
            )
            return {name: archive.read(names[name]) for name in wanted}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    except zipfile.BadZipFile:
        fix = "Name a whole file that torch.jit.save wrote. A checkpoint belongs in a recipe."
        raise InputError(f"{path} is not a TorchScript archive, or is cut off.", fix) from None


def format_version(path: Path) -> int:
    held = members(path)
    return int(held.get("version") or held.get(".data/version") or 1)


def open_archive(path: Path) -> Any:
    """The module in a TorchScript file, on the CPU."""
    members(path)
    try:
        with deprecated(), path.open("rb") as file:
            return torch.jit.load(file, map_location="cpu")
    except (RuntimeError, ValueError, torch.jit.Error) as error:
        if missing := re.search(r"Unknown (?:builtin op|type name):? '?([\w:.]+\w)", str(error)):
            if missing[1].startswith("torchvision::") and "torchvision" not in sys.modules:
                # It registers nms and roi_align, and is slow to import.
                importlib.import_module("torchvision")
                return open_archive(path)
            message = (
                f"{path} needs the custom operator or class {missing[1]}, which is not installed"
                " here."
            )
            fix = (
                "Load its library with torch.ops.load_library and call"
                " portbook.trace.repair_archive from Python."
            )
            raise InputError(message, fix, "missing-operator") from None
        raise InputError(
            f"Cannot load {path} ({first_line(error)}).", "Trace the model again."
        ) from None


def graphs(module: Any) -> list[Any]:
    return [
        module._c._get_method(name)
        for name in module._c._method_names()
        if not name.startswith("__")
    ]


def frozen_in(module: Any) -> list[Any]:
    # Nodes die with their graph.
    module.inlined = [method.inlined_graph for method in graphs(module)]
    return [frozen for graph in module.inlined for frozen in find_frozen(graph)]


def check_archive(path: str | Path) -> Findings:
    """Each device and tensor that is frozen into the file, with its line in the original source."""
    module = open_archive(Path(path))
    return describe_frozen(frozen_in(module), "error", "`portbook repair` frees it.")


def repair_archive(path: str | Path, out: str | Path) -> Findings:
    """Write a copy that follows its input's device.

    Returns each change, since a .cpu() may be deliberate.
    """
    path, out = Path(path), Path(out)
    module = open_archive(path)
    if out.is_dir() or (out.exists() and out.samefile(path)):
        raise InputError(f"{out} is a folder or the file to repair.", "Name a new file with -o.")
    findings = describe_frozen(
        frozen_in(module), "warning", "In the copy, it follows the input's device."
    )
    for method in graphs(module):
        follow_input(method.graph)
    extra = {name[6:]: data for name, data in members(path).items() if name.startswith("extra/")}
    with replacing(out) as new, deprecated():
        new.write_bytes(module.save_to_buffer(_extra_files=extra))
        open_archive(new)
    before, after = format_version(path), format_version(out)
    message = (
        f"The original has format version {before}, and the copy, from torch {torch.__version__},"
        f" has {after}."
    )
    if after > before:
        fix = (
            "An old libtorch may refuse the copy. If yours does, correct the source and trace"
            " again."
        )
        return Findings([*findings, Finding("format-version", "warning", message, fix)])
    return Findings([*findings, Finding("format-version", "note", message)])

"""Which files of an offline folder are portbook's, and whether they are still as it saved them."""

import json
from pathlib import Path
from typing import Any

from ..core.files import checksum, files_in, refuse_file_as_folder, write_json
from ..core.findings import InputError, some

MANIFEST = "manifest.json"
# What the saved scripts make from the files beside them, which a new save would outdate.
COMPILED = (
    "model.cambricon",
    "model.cambricon_twins",
    "model.cambricon.rejected",
    "model.cpu.pt2",
    "model.cuda.pt2",
    "compile.log",
    "failure.txt",
)
BUILDS = ("build/", "board/build/")  # Where the docs have CMake build.
BUILT = "board/build/run_model"  # All that build_board leaves there.


def read_manifest(folder: Path) -> dict[str, Any]:
    """Empty if the folder has no manifest of portbook's."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        is_ours = "portbook" in manifest["versions"] and isinstance(manifest["checksums"], dict)
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return manifest if is_ours else {}


def update_manifest(folder: Path, **changes: object) -> None:
    write_json(folder / MANIFEST, read_manifest(folder) | changes)


def checksums(folder: Path, names: list[str]) -> dict[str, str]:
    return {name: checksum(folder / name) for name in names if (folder / name).is_file()}


def list_compiled(folder: Path) -> None:
    """Bring the manifest up to date with what the SDK wrote. No other checksum changes."""
    listed = read_manifest(folder)["checksums"]
    saved = {name: value for name, value in listed.items() if name not in COMPILED}
    update_manifest(folder, checksums=saved | checksums(folder, list(COMPILED)))


def changed_files(folder: Path) -> list[str]:
    """Those that the manifest lists, and that are missing or hold something else now."""
    listed = read_manifest(folder).get("checksums", {})
    found = checksums(folder, list(listed))
    return [name for name in listed if found.get(name) != listed[name]]


def other_files(folder: Path) -> list[str]:
    """What portbook did not write, and its scripts did not make."""
    names = files_in(folder)
    manifest = read_manifest(folder)
    if not manifest:
        return names
    builds = [own for own in BUILDS if (folder / own / "CMakeCache.txt").exists()]
    names = [name for name in names if not name.startswith(tuple(builds))]
    ours = {MANIFEST, BUILT, *COMPILED, *manifest["checksums"]}
    return [name for name in names if name not in ours]


def refuse_other_files(folder: Path) -> None:
    """Saving replaces the whole folder."""
    refuse_file_as_folder(folder)
    if others := other_files(folder):
        message = f"{folder} holds other files, which saving would delete: {some(others)}."
        raise InputError(message, "Move them, or name a new or empty folder.")
    if Path.cwd().is_relative_to(folder.resolve()):
        message = f"Saving replaces {folder.resolve()}, and you are working inside it."
        raise InputError(message, "Name a subfolder, such as offline.")

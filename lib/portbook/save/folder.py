"""Which files of an offline folder are portbook's, and whether they are still as it saved them."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..core.files import (
    SCRATCH,
    checksum,
    files_in,
    locked,
    move_files,
    refuse_file_as_folder,
    remove_files,
    write_json,
)
from ..core.findings import InputError, some

MANIFEST = "manifest.json"
OUT_OF_DATE = "out of date"  # As its verdict.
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
FAILING_MODEL = "failing_model/"  # From compile.py too.
OWN_DECODE = "board/src/own_decode.cpp"
BUILDS = ("build/", "board/build/")  # Where the docs have CMake build. A save leaves them alone,
BUILT = ("build/run_model", "board/build/run_model")  # except the programs of the earlier model.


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


def changed_files(folder: Path, names: Sequence[str] = ()) -> list[str]:
    """Those that are missing, or differ from their checksum; by default, of all of portbook's."""
    listed = read_manifest(folder).get("checksums", {})
    names = names or [name for name in listed if name != OWN_DECODE]
    found = checksums(folder, list(names))
    return [name for name in names if name not in found or found[name] != listed.get(name)]


def holds_files(folder: Path, stamp: str) -> bool:
    """Whether the folder is what step 5 saved under this stamp, byte for byte."""
    return read_manifest(folder).get("stamp") == stamp and not changed_files(folder)


def filled_in(folder: Path) -> list[str]:
    """The file that is the user's to fill in, if they have. No save replaces or deletes it."""
    return changed_files(folder, [OWN_DECODE]) if (folder / OWN_DECODE).is_file() else []


def own_files(folder: Path) -> list[str]:
    """What portbook wrote, and what its scripts made of that."""
    if not (manifest := read_manifest(folder)):
        return []
    ours = {MANIFEST, *BUILT, *COMPILED, *manifest["checksums"]} - set(filled_in(folder))
    return [name for name in files_in(folder) if name in ours or name.startswith(FAILING_MODEL)]


def other_files(folder: Path) -> list[str]:
    """The user's, outside the folders that CMake builds in."""
    builds = tuple(build for build in BUILDS if (folder / build / "CMakeCache.txt").exists())
    known = {OWN_DECODE, *own_files(folder)}
    return [name for name in files_in(folder) if name not in known and not name.startswith(builds)]


def refuse_other_files(folder: Path) -> None:
    refuse_file_as_folder(folder)
    if others := other_files(folder):
        message = f"{folder} holds other files, which would mix with the port's: {some(others)}."
        raise InputError(message, "Move them, or name a new or empty folder.")


@contextmanager
def saving_into(folder: Path) -> Iterator[Path]:
    """A new folder inside `folder`. If the block succeeds, its files replace portbook's own there.

    No other file is touched, and nothing is written beside `folder`.
    """
    with locked(folder):
        for left_over in folder.glob(f"{SCRATCH}*"):  # By a save that was killed.
            shutil.rmtree(left_over, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=folder) as scratch:
            yield Path(scratch)
            swap_files(Path(scratch), folder)


def swap_files(new: Path, folder: Path) -> None:
    old = [name for name in own_files(folder) if name != MANIFEST]
    names = [name for name in files_in(new) if name not in (MANIFEST, *filled_in(folder))]
    if taken := sorted({*names, MANIFEST} & set(other_files(folder))):
        message = f"{some(taken)} appeared in {folder} while portbook was saving there."
        raise InputError(message, "Move that away, and save again.")
    # Until the last line, the manifest gives no verdict, and claims the files of both saves.
    between = {"verdict": OUT_OF_DATE, "stamp": None, "checksums": dict.fromkeys(old + names, "")}
    write_json(folder / MANIFEST, {"versions": {"portbook": None}} | between)
    remove_files(folder, old)
    move_files(new, folder, [*names, MANIFEST])

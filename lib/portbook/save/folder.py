"""Which files of an offline folder are portbook's, and which the user has edited or compiled."""

import hashlib
import json
import sys
from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from ..core.files import write_json
from ..core.findings import InputError, some
from ..core.folders import checksums, files_in, finish_replacing, refuse_file_as_folder, write_plan

Manifest = dict[str, Any]  # docs/files.md has its keys.
MANIFEST = "manifest.json"
OWN = "*/own_*"  # These files are the user's to fill in. No save replaces their version.


def read_manifest(folder: Path) -> Manifest:
    """Empty if the folder has no manifest of portbook's."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        is_ours = "portbook" in manifest["versions"] and isinstance(manifest["checksums"], dict)
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return manifest if is_ours else {}


def own_checksum(manifest: Manifest) -> str:
    """Of a manifest's other keys. It shows whether the manifest itself has been edited."""
    others = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(others).encode()).hexdigest()


def store_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, manifest | {"checksum": own_checksum(manifest)})


def update_manifest(folder: Path, **changes: object) -> None:
    store_manifest(folder, read_manifest(folder) | changes)


def as_written(folder: Path) -> dict[str, str]:
    """The checksum of each file as portbook wrote it. An edited manifest has none."""
    if not (manifest := read_manifest(folder)):
        return {}
    is_edited = manifest.get("checksum") not in (None, own_checksum(manifest))
    return manifest["checksums"] | ({MANIFEST: ""} if is_edited else checksums(folder, [MANIFEST]))


def changed_files(folder: Path) -> list[str]:
    """Those of portbook's that are missing, or differ from their checksum."""
    listed = read_manifest(folder).get("checksums", {})
    found = checksums(folder, listed)
    return [name for name in listed if found.get(name) != listed[name] and not fnmatch(name, OWN)]


def edited_files(folder: Path) -> list[str]:
    return [name for name in changed_files(folder) if (folder / name).exists()]


def filled_in(folder: Path) -> list[str]:
    """The OWN files that the user has filled in."""
    found = checksums(folder, [name for name in files_in(folder) if fnmatch(name, OWN)])
    return [name for name in found if found[name] != as_written(folder).get(name)]


def is_same_model(first: Manifest, second: Manifest) -> bool:
    """Whether compiling the files of these two manifests gives the same result."""
    stamps = [manifest.get("chip", manifest).get("stamp") for manifest in (first, second)]
    return bool(stamps[0]) and stamps[0] == stamps[1]


def refuse_other_files(folder: Path) -> None:
    """Raise InputError for a folder that is neither empty nor from an earlier save."""
    refuse_file_as_folder(folder)
    finish_replacing(folder)
    others = sorted(set(files_in(folder)) - set(filled_in(folder)))
    if others and not read_manifest(folder):
        message = f"{folder} holds other files, which would mix with the port's: {some(others)}."
        if MANIFEST in others:
            message += f" Its {MANIFEST} is damaged, or is not portbook's."
        raise InputError(message, "Move them, or name a new or empty folder.")


def plan_replacing(new: Path, folder: Path, patterns: Collection[str], keeps_work: bool) -> None:
    """Write the plan by which the files in `new` replace those in `folder`.

    `patterns` match the files that a user compiles. With `keeps_work`, those stay, and so do edits
    of files that are otherwise the same.
    """
    earlier, manifest = as_written(folder), read_manifest(new)
    compiled = [name for name in files_in(folder) if any(fnmatch(name, own) for own in patterns)]
    stay = filled_in(folder)
    if keeps_work:
        edits = edited_files(folder)
        edits = [name for name in edits if manifest["checksums"].get(name) == earlier[name]]
        if edits:
            print(f"Kept your edits of {some(edits, 8)}, which no check covers.", file=sys.stderr)
        # Of two offline models, the one that portbook itself has compiled before may go.
        stay += edits
        stay += [name for name in compiled if name not in earlier or not (new / name).exists()]
    else:
        earlier |= dict.fromkeys(compiled, "")
    if is_measured(read_manifest(folder)) and not is_measured(manifest):
        earlier[MANIFEST] = ""  # It took a board to make.
    write_plan(new, earlier, stay, last=[MANIFEST])


def is_measured(manifest: Manifest) -> bool:
    """Whether its verdict is from a board's outputs."""
    return "board" in (manifest.get("metrics") or {})

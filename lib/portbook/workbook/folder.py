"""A run folder, and its record of what portbook has written there."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.files import write_json
from ..core.findings import InputError
from ..core.folders import checksums, files_in, refuse_file_as_folder, replacing_folder, write_plan
from .report import Report, read_report

MARK = "# Written by portbook."  # How a run folder's recipe begins.
RECIPE = "recipe.yaml"
SAVED_RECIPE = ".saved.yaml"  # The recipe that offline/ was saved with.
RECORD = ".record.json"  # docs/files.md has its keys.
CACHE = ".cache"
REPORT = ("report.html", "report.json")
RESULTS = (CACHE, "notebooks", "figures", "offline", *REPORT)


def read_record(folder: Path) -> dict[str, Any]:
    """Empty for a folder from a release up to 88e3ddc."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / RECORD).read_bytes()))
    return {}


def stored_report(folder: Path) -> Report:
    """Empty if the folder has none that can be read."""
    with suppress(InputError):
        return read_report(folder / "report.json", read_record(folder).get("with_paths"))
    return Report()


def figures_in(folder: Path) -> list[str]:
    """The files of the stored report's figures."""
    entries = stored_report(folder).entries.values()
    return [f"figures/{name}" for entry in entries for name in entry.figures]


def is_marked(folder: Path) -> bool:
    return (folder / RECIPE).is_file() and (folder / RECIPE).read_bytes().startswith(MARK.encode())


def refuse_foreign(folder: Path, but_recipe: bool = False) -> None:
    """Raise InputError for a folder that is no run folder.

    `-o .` must not move the user's own files. With `but_recipe`, their recipe may be read.
    """
    refuse_file_as_folder(folder)
    if is_marked(folder):
        return
    names = [] if but_recipe else [RECIPE]
    if not read_record(folder) and not stored_report(folder).findings:
        names += RESULTS
    for name in names:
        if (folder / name).exists():
            message = f"{folder} is not a run folder, and a run would replace its {name}."
            raise InputError(message, "Choose another, with -o or the parameter out.")


def update_folder(
    folder: Path,
    files: Mapping[str, str | bytes],
    obsolete: Iterable[str] = (),
    users: Iterable[str] = (),
    **facts: object,
) -> None:
    """Write these files all at once, and add `facts` to the record. `plan_run` has the rest."""
    with replacing_folder(folder) as stage:
        for name, content in files.items():
            (stage / name).parent.mkdir(exist_ok=True)
            if isinstance(content, str):
                content = content.encode(errors="backslashreplace")
            (stage / name).write_bytes(content)
        write_json(stage / RECORD, facts)
        plan_run(stage, folder, obsolete, users)


def plan_run(stage: Path, folder: Path, obsolete: Iterable[str], users: Iterable[str]) -> None:
    """Plan how the files in `stage` join those of a run folder.

    The `obsolete` files go. Those in `users` hold the user's work, though portbook wrote them.
    """
    record = read_record(folder)
    written = record.get("written", {})
    names = [name for name in files_in(stage) if not name.startswith("offline/")]
    hidden = [name for name in names if name.startswith(".")]  # Nobody edits these.
    earlier = {name: written.get(name, "") for name in [*names, *obsolete]}
    earlier |= checksums(folder, hidden) | dict.fromkeys(users, "")
    staying = {name: written[name] for name in written if name not in earlier}
    record |= read_record(stage)
    record["written"] = staying | checksums(stage, sorted(set(names) - set(hidden)))
    if RECIPE in names:
        record["folder"] = str(folder)
    write_json(stage / RECORD, record)
    write_plan(stage, earlier, last=REPORT)

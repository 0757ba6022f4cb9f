"""Change a run folder all at once, or not at all.

A run writes into OUT/.staging. Renaming that to OUT/.next is the moment at which the run counts;
its files then move into place, and if that is interrupted, the next run finishes the move.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.files import (
    files_in,
    locked,
    move_files,
    refuse_file_as_folder,
    remove_files,
    replacing,
)
from ..core.findings import InputError, some
from ..save.folder import BUILDS, BUILT, MANIFEST, filled_in, other_files
from .report import STEPS, read_report

MARK = "# Written by portbook."  # What makes a folder a run folder.
HEADER = f"{MARK} To repeat the run: portbook run recipe.yaml\n"
# The report leaves first and arrives last, so that it never describes another run's files.
RESULTS = ("recipe.yaml", ".cache", "notebooks", "figures", "offline", "report.html", "report.json")
FIGURE = re.compile(
    r"[1-5]-(samples|operators|ladder|errors_by_layer|layer_histograms|predictions|trace_errors"
    r"|file_sizes)\.png"
)


def refuse_foreign(out: Path, but_recipe: bool = False) -> None:
    """`-o .` must not replace the user's own files. With `but_recipe`, theirs may be read."""
    refuse_file_as_folder(out)
    recipe = out / "recipe.yaml"
    if recipe.is_file() and recipe.read_bytes().startswith(MARK.encode()):
        return
    if but_recipe and recipe.is_file() and holds_a_report(out):
        return
    for name in RESULTS:
        if but_recipe and name == "recipe.yaml":
            continue
        if (out / name).exists():
            message = f"{out} is not a run folder, and a run would replace its {name}."
            raise InputError(message, ("Choose another, with -o or the parameter out."))


def holds_a_report(out: Path) -> bool:
    try:
        read_report(out / "report.json")
    except InputError:
        return False
    return True


def refuse_other_files(out: Path) -> None:
    """A run replaces whole folders, and must not take the user's files with them."""
    notebooks = {f"{name}.ipynb" for name in STEPS.values()}
    others = [f"offline/{name}" for name in other_files(out / "offline") if name != MANIFEST]
    others += [f"notebooks/{name}" for name in files_in(out / "notebooks") if name not in notebooks]
    figures = files_in(out / "figures")
    others += [f"figures/{name}" for name in figures if not FIGURE.fullmatch(name)]
    if others:
        message = f"{out} holds other files, which a run would delete: {some(others)}."
        raise InputError(message, "Move them, or name another folder with -o.")


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def finish_move(out: Path) -> None:
    """Move a finished run from .next into place. It is safe to repeat after an interruption."""
    new = out / ".next"
    if not new.exists():
        return
    if not (new / "cleared").exists():
        for name in reversed(RESULTS):
            # The user may keep files where CMake builds.
            if name == "offline" and not (out / name).is_symlink():
                old = [file for file in files_in(out / name) if not file.startswith(BUILDS)]
                remove_files(out / name, {*old, *BUILT} - set(filled_in(out / name)))
                if files_in(out / name):
                    continue
            remove(out / name)
        (new / "cleared").touch()
    for name in RESULTS:
        if (out / name).is_dir():
            left = files_in(out / name)
            fresh = [file for file in files_in(new / name) if file not in left]
            move_files(new / name, out / name, fresh)
        elif (new / name).exists():
            os.replace(new / name, out / name)
    # Renamed first: without `cleared`, it would count again.
    shutil.rmtree(new.rename(out / ".staging"))


@contextmanager
def staging(out: Path) -> Iterator[Path]:
    """A folder to write a whole run into.

    It replaces the results in `out` if the block succeeds.
    """
    stage = out / ".staging"
    with locked(out):
        try:
            remove(stage)
            finish_move(out)
            refuse_foreign(out)
            stage.mkdir()
            with suppress(OSError):  # The cache is disposable.
                shutil.copytree(out / ".cache", stage / ".cache")
            for name in filled_in(out / "offline"):  # Notebook 5 builds with it.
                with replacing(stage / "offline" / name) as new:
                    shutil.copyfile(out / "offline" / name, new)
            yield stage
            stage.rename(out / ".next")
            finish_move(out)
        finally:
            shutil.rmtree(stage, ignore_errors=True)

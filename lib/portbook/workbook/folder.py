"""Change a run folder all at once, or not at all.

A run writes into OUT/.staging. Renaming that to OUT/.next is the moment at which the run counts;
its files then move into place, and if that is interrupted, the next run finishes the move.
"""

import fcntl
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.findings import InputError

MARK = "# Written by portbook."  # What makes a folder a run folder.
HEADER = f"{MARK} To repeat the run: portbook run recipe.yaml\n"
# The report leaves first and arrives last, so that it never describes another run's files.
RESULTS = ("recipe.yaml", ".cache", "notebooks", "figures", "offline", "report.html", "report.json")


def refuse_foreign(out: Path) -> None:
    """`-o .` must not replace the user's own recipe.yaml or notebooks/."""
    recipe = out / "recipe.yaml"
    ours = recipe.is_file() and recipe.read_bytes().startswith(MARK.encode())
    if not ours and (theirs := [name for name in RESULTS if (out / name).exists()]):
        message = f"{out} is not a run folder, and a run would replace its {theirs[0]}."
        raise InputError(message, "Name another with -o.")


@contextmanager
def locked(out: Path) -> Iterator[None]:
    while True:
        out.mkdir(parents=True, exist_ok=True)
        handle = os.open(out, os.O_RDONLY)
        try:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"Waiting for another run in {out}", file=sys.stderr)
                fcntl.flock(handle, fcntl.LOCK_EX)
            # That run may have removed it.
            if out.exists() and os.path.samestat(os.fstat(handle), out.stat()):
                yield
                return
        finally:
            os.close(handle)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def finish_move(out: Path) -> None:
    new = out / ".next"
    if not new.exists():
        return
    if not (new / "cleared").exists():
        for name in reversed(RESULTS):
            remove(out / name)
        (new / "cleared").touch()
    for name in RESULTS:
        if (new / name).exists():
            os.replace(new / name, out / name)
    # Renamed first: without `cleared`, it would count again.
    shutil.rmtree(new.rename(out / ".staging"))


@contextmanager
def staging(out: Path) -> Iterator[Path]:
    """A folder to write a whole run into.

    It replaces the results in `out` if the block succeeds.
    """
    made = [folder for folder in (out, *out.parents) if not folder.exists()]
    with locked(out):
        stage = out / ".staging"
        try:
            remove(stage)
            finish_move(out)
            refuse_foreign(out)
            stage.mkdir()
            with suppress(OSError):  # The cache is disposable.
                shutil.copytree(out / ".cache", stage / ".cache", copy_function=os.link)
            yield stage
            stage.rename(out / ".next")
            finish_move(out)
        except BaseException:
            shutil.rmtree(stage, ignore_errors=True)
            with suppress(OSError):
                for folder in made:
                    folder.rmdir()
            raise

"""Replace a folder's files. portbook replaces only what it wrote, and only if that is unchanged.

Any other file that is in the way moves to replaced/N/. The new files are written into .staging/.
They count from the moment when that is renamed to .next/, and then move into place. If that is
interrupted, the next command in the folder finishes it.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from .files import SCRATCH, checksum, write_json
from .findings import InputError, some

STAGE, READY, PLAN, LOCK = ".staging", ".next", ".plan.json", ".lock"
REPLACED = "replaced"
# What Python, Jupyter and file managers leave in any folder that they open.
IGNORED_NAMES = {"__pycache__", ".ipynb_checkpoints", ".DS_Store", "Thumbs.db", "desktop.ini"}


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """An empty folder, whose files replace those in `folder` if the block succeeds.

    The block ends with `write_plan`. Nothing is written beside `folder`, which may be a link.
    """
    with locked(folder):
        move_ready_files(folder)
        for left_over in [folder / STAGE, *folder.glob(f"{SCRATCH}*")]:  # By a killed process.
            shutil.rmtree(left_over, ignore_errors=True)
        (folder / STAGE).mkdir()
        try:
            yield folder / STAGE
            os.replace(folder / STAGE, folder / READY)
            move_ready_files(folder)
        finally:
            shutil.rmtree(folder / STAGE, ignore_errors=True)


def write_plan(
    stage: Path, earlier: Mapping[str, str], stay: Iterable[str] = (), last: Sequence[str] = ()
) -> None:
    """Say how the files in `stage` take the place of the earlier ones.

    Args:
        stage: The new files. A subfolder that has a plan of its own follows that.
        earlier: The files that go, with their checksums as portbook wrote them; "" for the user's.
        stay: Files that are left as they are, even if `stage` has another.
        last: Files that describe the others. They leave first and arrive last.
    """
    stay = set(stay)
    inner = [plan.parent.name for plan in stage.glob(f"*/{PLAN}")]
    names = [name for name in files_in(stage) if name.partition("/")[0] not in inner]
    names = sorted(set(names) - stay, key=lambda name: (name in last, name))
    # A manifest from elsewhere must not reach outside its folder.
    inside = [name for name in earlier if not Path(name).anchor and ".." not in Path(name).parts]
    earlier = {name: earlier[name] for name in inside if name not in stay}
    write_json(stage / PLAN, {"earlier": earlier, "new": names, "last": last, "inner": inner})


def finish_replacing(folder: Path) -> None:
    """Call this before reading a folder: a process may have been killed while its files moved."""
    if (folder / READY).exists():
        with locked(folder):
            move_ready_files(folder)


def move_ready_files(folder: Path) -> None:
    if (folder / READY).exists():
        if not (folder / READY / PLAN).exists():  # Releases up to 88e3ddc wrote none.
            write_plan(folder / READY, {})
        move_in(folder / READY, folder)
        shutil.rmtree(folder / STAGE, ignore_errors=True)
        os.replace(folder / READY, folder / STAGE)  # A half-deleted one would count again.
        shutil.rmtree(folder / STAGE)


def move_in(new: Path, folder: Path) -> None:
    """Carry out the plan in `new`. It is safe to repeat after an interruption at any point."""
    plan = json.loads((new / PLAN).read_bytes())
    waiting = [name for name in plan["new"] if (new / name).exists()]
    obsolete = sorted(plan["earlier"].keys() - plan["new"])
    in_the_way = []
    for name in waiting + obsolete:
        if is_users(folder / name, plan["earlier"].get(name, ""), new / name):
            in_the_way.append(name)
    set_aside(folder, in_the_way)
    remove_files(folder, [name for name in waiting if name in plan["last"]] + obsolete)
    for name in plan["inner"]:
        with locked(folder / name):
            move_ready_files(folder / name)
            move_in(new / name, folder / name)
    for name in waiting:
        move(new / name, folder / name)


def is_users(path: Path, as_written: str, successor: Path) -> bool:
    """Whether there is something at `path` that replacing it would lose."""
    if path.is_symlink() or path.is_dir():
        return True
    if not path.exists() or (found := checksum(path)) == as_written:
        return False
    return not successor.exists() or found != checksum(successor)


def set_aside(folder: Path, names: Sequence[str]) -> Path | None:
    """Move these files to a new replaced/N/ in `folder`, and say so. Returns that folder."""
    if not names:
        return None
    numbered = (folder / REPLACED / str(number) for number in count(1))
    aside = next(path for path in numbered if not path.exists())
    message = f"Moved to {aside}: {some(names, 8)}. They were in the way, and may hold your work."
    print(message, file=sys.stderr)
    for name in names:
        move(folder / name, aside / name)
    return aside


def move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)  # A rename, unless a link leads to another disk.


def remove_files(folder: Path, names: Iterable[str]) -> None:
    """Remove these files, and the folders below `folder` that this leaves empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        for parent in Path(name).parents[:-1]:
            shutil.rmtree(folder / parent / "__pycache__", ignore_errors=True)
            with suppress(OSError):
                (folder / parent).rmdir()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make two writers take turns in a folder. One that this makes is removed again if empty."""
    refuse_file_as_folder(folder)
    real = folder.resolve()
    made = [path for path in (real, *real.parents) if not path.exists()]
    lock = FileLock(real / LOCK)
    try:
        real.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=1)
    except Timeout:
        print(f"Waiting for another run in {folder}", file=sys.stderr)
        lock.acquire()
    except OSError as error:
        message = f"Cannot write in {folder}: {error.strerror}."
        raise InputError(message, "Use a folder that you may write in.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # On Windows, releasing the lock removes its file.
            (real / LOCK).unlink()
        lock.release()
        with suppress(OSError):  # It is not empty if the block has succeeded.
            for path in made:
                path.rmdir()


def refuse_file_as_folder(folder: Path) -> None:
    for path in (folder, *folder.parents):
        if path.is_file():
            raise InputError(f"{path} is a file, not a folder.", "Use a new or empty folder.")


def files_in(folder: Path) -> list[str]:
    """The files and links in a folder and below, by relative name.

    System files, unfinished writes and replaced/ are left out.
    """
    skipped = IGNORED_NAMES | {STAGE, READY, PLAN, LOCK, REPLACED}
    names = []
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        is_folder = path.is_dir() and not path.is_symlink()
        is_skipped = any(part in skipped or part.startswith(SCRATCH) for part in name.parts)
        if not is_folder and not is_skipped:
            names.append(name.as_posix())
    return sorted(names)


def checksums(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Of those of these files that exist."""
    return {name: checksum(folder / name) for name in names if (folder / name).is_file()}

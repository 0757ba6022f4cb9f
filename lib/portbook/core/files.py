"""Read files within a limit, and write them so that an interruption leaves the old ones."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .findings import InputError

# What Python, Jupyter and file managers leave in any folder that they open.
IGNORED_NAMES = {"__pycache__", ".ipynb_checkpoints", ".DS_Store", "Thumbs.db", "desktop.ini"}
SCRATCH = ".writing-"  # How the folder of a write that is under way begins.
LOCK = ".lock"


def refuse_large(path: Path, limit_mb: int = 64) -> None:
    if path.stat().st_size > limit_mb * 2**20:
        message = f"{path} is larger than {limit_mb} MB."
        raise InputError(message, "Check that it is the right file.")


def read_bytes(path: Path, limit_mb: int = 64) -> bytes:
    try:
        refuse_large(path, limit_mb)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path for a file, which replaces `path` if the block succeeds."""
    path = path.resolve()  # A link stays, and what it points to is replaced.
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=SCRATCH, dir=path.parent))
    try:
        new = scratch / path.name
        yield new
        os.replace(new, path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Two writers take turns in a folder. One that this makes is removed again on a failure."""
    refuse_file_as_folder(folder)
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    lock = FileLock(folder / LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=1)
    except Timeout:
        print(f"Waiting for another run in {folder}", file=sys.stderr)
        lock.acquire()
    except OSError as error:
        message = f"Cannot write in {folder}: {error.strerror}."
        raise InputError(message, ("Use a folder that you may write in.")) from None
    try:
        yield
    finally:
        with suppress(OSError):  # On Windows, releasing the lock removes its file.
            (folder / LOCK).unlink()
        lock.release()
        with suppress(OSError):  # It is not empty if the block has succeeded.
            for path in made:
                path.rmdir()


def move_files(source: Path, target: Path, names: Iterable[str]) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(source / name, target / name)


def remove_files(folder: Path, names: Iterable[str]) -> None:
    """Also the folders below `folder` that this leaves empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        for parent in Path(name).parents[:-1]:
            shutil.rmtree(folder / parent / "__pycache__", ignore_errors=True)
            with suppress(OSError):
                (folder / parent).rmdir()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as new:
        new.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, data: object) -> None:
    write_text(path, json.dumps(data, indent=2, allow_nan=False) + "\n")


def refuse_file_as_folder(folder: Path) -> None:
    for path in (folder, *folder.parents):
        if path.is_file():
            raise InputError(f"{path} is a file, not a folder.", ("Use a new or empty folder."))


def files_in(folder: Path) -> list[str]:
    """The files and links in a folder and below, by relative name, without system files."""
    names = []
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        is_folder = path.is_dir() and not path.is_symlink()
        is_passing = any(part.startswith(SCRATCH) or part == LOCK for part in name.parts)
        if not is_folder and not is_passing and IGNORED_NAMES.isdisjoint(name.parts):
            names.append(name.as_posix())
    return sorted(names)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""Read files within a limit, and write them so that an interruption leaves the old ones."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .findings import InputError

# What Python, Jupyter and file managers leave in any folder that they open.
LITTER = {"__pycache__", ".ipynb_checkpoints", ".DS_Store", "Thumbs.db", "desktop.ini"}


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
    """A temporary path for a file or folder, which replaces `path` if the block succeeds."""
    path = path.resolve()  # A link stays, and what it points to is replaced.
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".writing-", dir=path.parent))
    try:
        new = scratch / path.name
        yield new
        if new.is_dir() and path.is_dir():
            path.rename(scratch / f"{path.name}.old")
        os.replace(new, path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as new:
        new.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, data: object) -> None:
    write_text(path, json.dumps(data, indent=2, allow_nan=False) + "\n")


def refuse_file_as_folder(folder: Path) -> None:
    for path in (folder, *folder.parents):
        if path.is_file():
            raise InputError(f"{path} is a file, not a folder.", "Name a new or empty folder.")


def files_in(folder: Path) -> list[str]:
    """The files and links in a folder and below, by relative name, without litter."""
    names = []
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        is_folder = path.is_dir() and not path.is_symlink()
        if not is_folder and LITTER.isdisjoint(name.parts):
            names.append(name.as_posix())
    return sorted(names)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

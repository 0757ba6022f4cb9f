"""Read files within a limit, and write them so that an interruption leaves the old ones."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .findings import InputError

SCRATCH = ".writing-"  # How the folder of a write that is under way begins.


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
    with TemporaryDirectory(prefix=SCRATCH, dir=path.parent, ignore_cleanup_errors=True) as scratch:
        new = Path(scratch, path.name)
        yield new
        os.replace(new, path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as new:
        new.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, data: object) -> None:
    write_text(path, json.dumps(data, indent=2, allow_nan=False) + "\n")


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

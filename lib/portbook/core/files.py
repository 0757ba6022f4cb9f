"""Read files within a limit, and write them so that an interruption leaves the old ones."""

import difflib
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from .findings import InputError

SCRATCH = ".writing-"  # How the folder of a write that is under way begins.


def refuse_large(path: Path, limit_mb: int = 64) -> None:
    if path.stat().st_size > limit_mb * 2**20:
        message = f"{path} is larger than {limit_mb} MB."
        raise InputError(message, "Check that it is the right file.")


def nearest_path(path: Path) -> str:
    """The fix for a path that does not exist."""
    missing = next((x for x in reversed(path.parents) if not os.path.exists(x)), path)
    with suppress(OSError):  # Its parent may be a file, or closed to this user.
        for name in difflib.get_close_matches(missing.name, os.listdir(missing.parent), n=1):
            if name != missing.name:  # Or it exists, and cannot be read.
                return f"Did you mean {missing.with_name(name) / path.relative_to(missing)}?"
    return f"Check the path. It is relative to its recipe file, if any, and else to {Path.cwd()}."


def read_bytes(path: Path, limit_mb: int = 64) -> bytes:
    try:
        refuse_large(path, limit_mb)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", nearest_path(path)) from None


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

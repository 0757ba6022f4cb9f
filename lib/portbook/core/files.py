"""Read text as people save it, and write files so that an interruption leaves the old ones."""

import codecs
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from .findings import InputError


def decode(data: bytes) -> str:
    """Text from bytes in UTF-8, UTF-16, UTF-32 or a Windows code page, with plain line ends."""
    head = data[:4000]
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        text = data.decode("utf-32", "replace")
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    elif head.count(0) > len(head) / 5:  # UTF-16 with no mark
        text = data.decode(
            "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be", "replace"
        )
    else:
        try:
            text = data.decode("utf-8")
        except UnicodeDecodeError:
            text = decode_code_page(data)
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\x00")


def decode_code_page(data: bytes) -> str:
    # Detectors guess badly on a few file names, so try the page that most MLU users have first.
    with suppress(UnicodeDecodeError):
        text = data.decode("gb18030")
        text.encode("gb2312")  # Only everyday Chinese; Western accents decode to rare characters.
        return text
    guess = from_bytes(
        data, cp_isolation=["cp1252", "gb18030", "big5", "shift_jis", "cp1251"]
    ).best()
    return str(guess) if guess else data.decode("utf-8", "replace")


def read_text(path: Path, limit_mb: int = 64) -> str:
    try:
        if path.stat().st_size > limit_mb * 2**20:
            raise InputError(
                f"{path} is larger than {limit_mb} MB.", "Check that it is the right file."
            )
        return decode(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path for a file or folder, which replaces `path` if the block succeeds."""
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


def write_json(path: Path, data: Any) -> None:
    write_text(path, json.dumps(data, indent=2, allow_nan=False) + "\n")


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

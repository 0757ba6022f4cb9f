"""Read text as people save it, and say when that took a code page."""

import codecs
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from bs4 import UnicodeDammit

from .files import read_bytes
from .findings import Finding, Findings, InputError, some

# By code page, the files that were read with it inside `noting_code_pages`.
CODE_PAGES: ContextVar[dict[str, list[str]]] = ContextVar("code_pages")
SAVE_AS_UTF_8 = "If its names look wrong, save it as UTF-8."
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # It warns of empty files.


def decode(data: bytes, source: object = "The input") -> str:
    """Text with plain line ends. `source` names it in messages.

    A byte-order mark decides. Otherwise the order is UTF-8, GB2312, and chardet's answer.
    """
    if data in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):  # An empty file from PowerShell.
        return ""
    # UTF-16 with no mark starts with a zero byte, and would pass for UTF-8.
    likely = [] if 0 in data[:2] else ["utf-8", "gb2312"]
    read = UnicodeDammit(data, user_encodings=likely)
    text = read.unicode_markup or ""
    if text and read.contains_replacement_characters:
        raise InputError(f"{source} is not text in a known encoding.", "Save it as UTF-8.")
    if read.original_encoding and not read.original_encoding.startswith("utf"):
        CODE_PAGES.get({}).setdefault(read.original_encoding, []).append(str(source))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit_mb: int = 64) -> str:
    return decode(read_bytes(path, limit_mb), path)


@contextmanager
def noting_code_pages() -> Iterator[Findings]:
    """After the block, its findings name each code page that it read with. So do its errors."""
    used: dict[str, list[str]] = {}
    notes = Findings()
    token = CODE_PAGES.set(used)
    try:
        yield notes
    except InputError as error:
        if not used:
            raise
        found = error.finding
        hints = [f"{note.message} {note.fix}" for note in notes_on(used)]
        raise InputError(found.message, " ".join([found.fix, *hints]), found.code) from None
    finally:
        CODE_PAGES.reset(token)
    notes += notes_on(used)


def notes_on(used: dict[str, list[str]]) -> Iterator[Finding]:
    for code_page, files in used.items():
        names = some(list(dict.fromkeys(files)), limit=2)
        message = f"Text that is not UTF-8 was read with the code page {code_page}: {names}."
        yield Finding("code-page", "note", message, SAVE_AS_UTF_8)

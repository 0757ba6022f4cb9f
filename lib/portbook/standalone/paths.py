"""Keep this machine's folders out of the files that people hand on or commit."""

import os
import re
from typing import Any

# How an absolute path may begin: with a root and one folder.
START = re.compile(r"(?<![\w./\\])(?:[A-Za-z]:)?[/\\][^/\\\n]+[/\\]+")
NEXT_FOLDER = re.compile(r"[^/\\\n]+[/\\]+")


def without_folders(value: Any) -> Any:
    """A text, or nested lists and dicts, with each absolute path cut down to its last name.

    A path may hold spaces, so only the file system knows where its folders end.
    """
    if isinstance(value, dict):
        return {key: without_folders(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [without_folders(part) for part in value]
    if not isinstance(value, str):
        return value
    text, end = "", 0
    start = START.search(value)
    while start:
        if os.path.isdir(start.group()):
            text += value[end : start.start()]
            end = end_of_folders(value, start.start(), start.end())
        start = START.search(value, max(end, start.start() + 1))
    return text + value[end:]


def end_of_folders(text: str, start: int, end: int) -> int:
    """A folder with no space in its name counts even if it is gone."""
    folder = NEXT_FOLDER.match(text, end)
    while folder and (" " not in folder.group() or os.path.isdir(text[start : folder.end()])):
        end = folder.end()
        folder = NEXT_FOLDER.match(text, end)
    return end

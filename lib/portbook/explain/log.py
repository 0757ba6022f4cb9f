"""Search a log of many megabytes for hundreds of patterns, in about a second."""

import re
from collections.abc import Iterator
from functools import cache

TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Forums curl quotes, JSON escapes them, and İ is the one letter that grows in lower case.
PLAIN = {"’": "'", "‘": "'", "“": '"', "”": '"', '\\"': '"', "İ": "I"}
ONLY_LETTERS = bytes(byte if bytes([byte]).isalpha() else 32 for byte in range(256))
# A traceback shows the code that raises a message, and IPython's the code around it too.
QUOTED_CODE = re.compile(
    r"\s*(?:raise \w|warnings\.warn\(|(?:-+>|│ ❱|│)? +\d+ [^|]*?(?:['\"]|\braise |\bexcept |# ))"
)
MESSAGE_START = re.compile(r"(?:error|exception|warning|what\(\)): ")
REACH = 250_000  # The longest match, in characters. Lists of missing keys are long.
MOST_TRIES = 200  # Matches of one pattern that are looked at.


class Log:
    """A text, in which a pattern is tried only if, and only where, all of its words occur."""

    def __init__(self, text: str) -> None:
        text = TERMINAL_CODES.sub("", text)
        for odd, plain in PLAIN.items():
            text = text.replace(odd, plain)
        self.text = text
        self.lower = text.lower()  # Several times quicker than a search that ignores case.
        letters = self.lower.encode("ascii", "replace").translate(ONLY_LETTERS)
        vocabulary = b" ".join(set(letters.split())).decode()
        self.has = cache(lambda word: word in vocabulary)
        self.first = cache(self.lower.find)
        self.last = cache(self.lower.rfind)

    def matches(self, pattern: str, start: int, end: int) -> Iterator[re.Match[str]]:
        """The matches between two offsets, except for those in quoted source code."""
        words = needed_words(pattern)
        if not all(self.has(word) for word in words if word.isascii() and word.isalpha()):
            return
        for word in words:
            if self.first(word) < 0:
                return
            start = max(start, self.first(word) - REACH)
            end = min(end, self.last(word) + REACH)
        for _ in range(MOST_TRIES):
            match = compiled(pattern).search(self.lower, start, end)
            if match is None:
                return
            if not self.is_quoted_code(match.start()):
                yield match
            start = match.start() + 1  # A match in quoted code may reach into the real message.

    def is_quoted_code(self, offset: int) -> bool:
        before = self.line_before(offset)
        return bool(QUOTED_CODE.match(before)) and not MESSAGE_START.search(before)

    def line_before(self, offset: int) -> str:
        return self.lower[max(0, offset - 200) : offset].rpartition("\n")[2]

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    lower = re.sub(r"(?<!\\)[A-Z]", lambda letter: letter[0].lower(), pattern)
    # Terminals and forums wrap lines, so any white space may stand for a space.
    return re.compile(lower.replace(" ", r"\s+"))


@cache
def needed_words(pattern: str) -> list[str]:
    """The words, long numbers and runs of Chinese that every match of a pattern holds."""
    text = re.sub(r"\\.", " ", pattern)
    text = re.sub(r"\[[^\]]*\]|\{[^}]*\}", " ", text)
    while (group := re.search(r"\([^()]*\)", text)) is not None:
        text = text.replace(group[0], " ")
    if "|" in text:
        raise ValueError(f"Write each alternative of {pattern} on a line of its own.")
    text = re.sub(r"\w[?*]", " ", text)
    return re.findall(r"[a-z]+|\d{6}|[\u4e00-\u9fff]+", text.lower())

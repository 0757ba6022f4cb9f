"""Name the first cause in an error log. errors.yaml holds what is known."""

import re
from pathlib import Path

import yaml

from .findings import Finding, Findings
from .source import FRAME_IN_TEXT, Place, innermost

KNOWN = yaml.safe_load(Path(__file__).with_name("errors.yaml").read_text(encoding="utf-8"))
TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
SCRIPT_FRAME = re.compile(r"(?m)^(?P<file>\S[^\n(]{0,300}\.py)\((?P<line>\d+)\): \w+")
ONLY_LETTERS = bytes(byte if bytes([byte]).isalpha() else 32 for byte in range(256)).lower()
NEAR = 20_000  # How far above an error its traceback may start, in characters.


def explain(log: str) -> Findings:
    """The first cause as an error, then what else was recognised as notes. Empty if nothing was."""
    log = TERMINAL_CODES.sub("", log).replace("’", "'").replace("‘", "'")
    index, hits = Log(log), []
    for order, known in enumerate(KNOWN):
        if match := index.search(known["pattern"]):
            # Within one line the more exact entry, which is listed first, wins.
            hits.append((known.get("weak", False), log.rfind("\n", 0, match.start()), order, match))
    findings = Findings()
    for weak, _, order, match in sorted(hits, key=lambda hit: hit[:3]):
        known = KNOWN[order]
        seen = " ".join(match[0].split())[:160]
        message = f'Line {log.count(chr(10), 0, match.start()) + 1} says "{seen}". {known["cause"]}'
        fix = f"{known['fix']} Open {known['notebook']}.ipynb."
        if findings:
            findings.append(
                Finding(known["code"], "note", f"Perhaps only a consequence. {message}", fix)
            )
        else:
            place = (
                Place() if weak else line_above(log[max(0, match.start() - NEAR) : match.start()])
            )
            findings.append(Finding(known["code"], "error", message, fix, *place))
    return findings


def needed_words(pattern: str) -> list[list[str]]:
    """For each of a pattern's alternatives, the words that a match of it must hold."""
    text = re.sub(r"\\.", " ", pattern)
    text = re.sub(r"\[[^\]]*\]", " ", text)
    while (group := re.search(r"\([^()]*\)", text)) is not None:
        text = text.replace(group[0], " ")
    text = re.sub(r"\w[?*]", " ", text)
    return [re.findall("[a-z]+", part) for part in text.lower().split("|")]


class Log:
    """A search that ignores case is slow, so a pattern is tried only if its words all occur."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.letters = text.encode("ascii", "replace").translate(ONLY_LETTERS)
        self.vocabulary = b" ".join(set(self.letters.split()))

    def search(self, pattern: str) -> re.Match[str] | None:
        starts = []
        for words in needed_words(pattern):
            if all(word.encode() in self.vocabulary for word in words):
                starts.append(max(self.letters.find(word.encode()) for word in words))
        if not starts:
            return None
        # Terminals and forums wrap lines, so any white space may stand for a space.
        wrapped = re.compile(pattern.replace(" ", r"\s+"), re.IGNORECASE)
        return wrapped.search(self.text, max(0, min(starts) - NEAR))


def line_above(text: str) -> Place:
    """The innermost line of the user's code in the traceback that ends this text."""
    traceback = text.rpartition("Traceback")[2] if "Traceback" in text else ""
    traced = [(m["file"], int(m["line"]), "") for m in SCRIPT_FRAME.finditer(traceback)]
    frames = [(m["file"], int(m["line"]), "") for m in FRAME_IN_TEXT.finditer(traceback)][::-1]
    return innermost(
        frame for frame in traced + frames if not re.search(r"__torch__|torch_mlu", frame[0])
    )

"""Name the first cause in an error log, in English or Chinese."""

import re
from itertools import chain
from typing import NamedTuple

from ..core.findings import Finding, Findings, Severity, describe
from ..core.running.source import FRAME_IN_TEXT, Frame, Place, innermost
from .entries import Entry, Language, Rank, entries
from .log import Log

SCRIPT_FRAME = re.compile(r"(?m)^(?P<file>\S[^\n(]{0,300}\.py)\((?P<line>\d+)\): \w+")
EXCEPTION = re.compile(r"\n[\w.]{0,80}(?:Error|Exception): [^\n]{0,160}")
IN_EXCEPTION = re.compile(r"\w(?<!assertion)error: ")
IN_WARNING = re.compile(r"\wwarning: (?!.*error: )")
BEFORE_A_CODE = re.compile(r"cnrt|err|fail|code|\bret|错误|报错|返回")
CHINESE = re.compile(r"[\u4e00-\u9fff]{2}")
KANA = re.compile(r"[\u3041-\u30fa]")  # Japanese shares the other characters.
TRACEBACK = 20_000  # How far above an error its traceback may start, in characters.
NEAR = 50_000  # How far from a match its entry's `near` may be.
TYPED = 20_000  # A person's own words stand this close to the start or the end.


class Phrases(NamedTuple):
    says: str
    consequence: str
    notebook: str
    fix: str
    unknown: str
    nothing: str


PHRASES = {
    "en": Phrases(
        says='Line {line} says "{seen}". ',
        consequence="Perhaps only a consequence. ",
        notebook=" Open {notebook}.ipynb.",
        fix="Fix: ",
        unknown='portbook does not know the error "{seen}". Try `portbook check`.',
        nothing="Nothing in this log is recognised. Read its first error, not its last, and try"
        " `portbook check`.",
    ),
    "zh": Phrases(
        says="第 {line} 行出现“{seen}”。",
        consequence="这可能只是连带的结果。",
        notebook="详见 {notebook}.ipynb。",
        fix="解决办法：",
        unknown="portbook 不认识“{seen}”这条报错。可以试试 `portbook check`。",
        nothing="这段日志里没有能识别的报错。请先看第一条报错，而不是最后一条，"
        "也可以试试 `portbook check`。",
    ),
}


class Hit(NamedTuple):
    entry: Entry
    rank: Rank
    start: int
    end: int


def explain(log: str, language: Language | None = None) -> Findings:
    """Name the first cause in an error log.

    Args:
        log: Its text.
        language: "en" or "zh". By default Chinese if the log is; the locale plays no part.

    Returns:
        The first cause, then what else was recognised as notes; empty if nothing was. The cause is
        an error, or a warning if runs that succeed print it too.
    """
    language = language or language_of(log)
    index = Log(log)
    hits = [hit for entry in entries() if (hit := find(entry, index))]
    findings = []
    for number, hit in enumerate(worth_telling(hits, index)):
        findings.append(as_finding(hit, index, language, is_cause=number == 0))
    return Findings(findings)


def language_of(text: str) -> Language:
    is_chinese = not text.isascii() and CHINESE.search(text) and not KANA.search(text)
    return "zh" if is_chinese else "en"


def find(entry: Entry, log: Log) -> Hit | None:
    """The entry's earliest match, preferring one that is no warning."""
    size = len(log.text)
    parts = [(0, size)]
    if entry.rank == Rank.COMPLAINT:
        parts = [(0, TYPED), (max(TYPED, size - TYPED), size)]
    hits = []
    for pattern in entry.patterns:
        matches = chain.from_iterable(log.matches(pattern, start, end) for start, end in parts)
        for match in matches:
            if counts(entry, log, match):
                hits.append(as_hit(entry, log, *match.span()))
                if hits[-1].rank == entry.rank:
                    break
    return min(hits, key=lambda hit: (hit.rank, hit.start), default=None)


def as_hit(entry: Entry, log: Log, start: int, end: int) -> Hit:
    # Libraries also print an error's text as a warning, and go on.
    rank = Rank.WARNING if IN_WARNING.search(log.line_before(start)) else entry.rank
    return Hit(entry, rank, start, end)


def counts(entry: Entry, log: Log, match: re.Match[str]) -> bool:
    """Whether a match has the surroundings that its entry needs."""
    offset = match.start()
    before = log.line_before(offset)
    if match[0].isdigit():  # A return code, unless it is a step or a time.
        return offset == 0 or bool(BEFORE_A_CODE.search(before))
    # An exception that says "the outputs differ in size" is nobody's complaint.
    if entry.rank == Rank.COMPLAINT and IN_EXCEPTION.search(before):
        return False
    for pattern in entry.near:
        if any(log.matches(pattern, offset - NEAR, offset + NEAR)):
            return True
    return not entry.near


def worth_telling(hits: list[Hit], log: Log) -> list[Hit]:
    """The cause first. A line gets one answer, and a vague answer yields to any better one."""
    told: list[Hit] = []
    answered: set[int] = set()
    # The sort is stable, so within a line the entry that is listed first wins.
    for hit in sorted(hits, key=lambda hit: (hit.rank, log.line_at(hit.start))):
        first = log.line_at(hit.start)
        last = log.line_at(hit.end - 1)
        is_vague = hit.rank in (Rank.GENERAL, Rank.COMPLAINT)
        is_repeat = first in answered or any(hit.entry.code == other.entry.code for other in told)
        if not is_repeat and not (told and is_vague):
            told.append(hit)
            answered.update(range(first, last + 1))
    return told


def as_finding(hit: Hit, log: Log, language: Language, is_cause: bool) -> Finding:
    entry = hit.entry
    phrases = PHRASES[language]
    advice = entry.advice[language]
    seen = " ".join(log.text[hit.start : hit.end].split())[:160]
    message = phrases.says.format(line=log.line_at(hit.start), seen=seen) + advice.cause
    fix = numbered(advice.steps) + phrases.notebook.format(notebook=entry.notebook)
    if not is_cause:
        return Finding(entry.code, "note", phrases.consequence + message, fix)
    severity: Severity = "warning" if hit.rank == Rank.WARNING else "error"
    place = Place()
    if hit.rank in (Rank.EXACT, Rank.GENERAL):
        place = line_above(log.text[max(0, hit.start - TRACEBACK) : hit.start])
    return Finding(entry.code, severity, message, fix, *place)


def numbered(steps: list[str]) -> str:
    if len(steps) == 1:
        return steps[0]
    return "".join(f"\n  {number}. {step}" for number, step in enumerate(steps, 1))


def line_above(text: str) -> Place:
    """The innermost line of the user's code in the traceback that ends this text."""
    if "Traceback" not in text:
        return Place()
    traceback = text.rpartition("Traceback")[2]
    # TorchScript prints its innermost frame first, and Python last.
    in_script = list(SCRIPT_FRAME.finditer(traceback))
    in_python = list(FRAME_IN_TEXT.finditer(traceback))
    frames = [Frame(match["file"], int(match["line"])) for match in in_script + in_python[::-1]]
    libraries = r"__torch__|torch_mlu|-packages[/\\](?:onnx\w*|safetensors)[/\\]|[/\\]pickle\.py"
    return innermost(frame for frame in frames if not re.search(libraries, frame.file))


def answer(log: str, language: Language) -> str:
    """What the command prints. A warning is never passed off as the cause of an unknown error."""
    findings = explain(log, language)
    phrases = PHRASES[language]
    if not findings:
        return phrases.nothing
    parts = [describe(finding, full_path=True) for finding in findings]
    if not findings.errors and (exception := EXCEPTION.search(f"\n{log}")):
        parts.insert(0, phrases.unknown.format(seen=exception[0].strip()))
    text = "\n".join(parts).replace("\n  Fix: ", f"\n  {phrases.fix}")
    return text.replace(" \n", "\n")

"""What `portbook explain` knows: a file in topics/ for each topic, and one entry for each cause.

An entry has these keys. docs/errors.md is written from them, by scripts/write_errors_pages.py.

    code      the finding's code
    example   a message that this entry answers, for the docs; a complaint has an example_zh too
    match     regular expressions, one a line, of which one must match. Case is ignored, and a space
              stands for any white space. A line has no `|` outside a group.
    near      optional: more such lines, of which one must match close by
    returns   optional: CNRT's return codes that match too, each with the end of its name
    rank      optional: see `Rank`
    notebook  optional: the one to open, if not the topic's
    cause, fix, cause_zh, fix_zh      a fix may be a list of steps

Where two entries match on one line, the one listed first wins, so the more exact comes first.
A statement about the vendor's software is marked (known), or (inferred) if no source confirms it.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, Literal

import yaml

Language = Literal["en", "zh"]
TOPICS = (
    "bundle cambricon cnrt mlu370 int8 onnx_export onnx_runtime versions checkpoints libtorch"
    " tracing running complaints"
).split()


class Rank(IntEnum):
    """A match counts as the cause only if there is none of a lower rank."""

    EXACT = 0
    GENERAL = 1  # Says which part failed, and often wraps or precedes an exact message.
    COMPLAINT = 2  # A symptom, mostly in a person's own words.
    WARNING = 3  # Runs that succeed print it too.


@dataclass(frozen=True)
class Advice:
    cause: str
    steps: list[str]


@dataclass(frozen=True)
class Entry:
    code: str
    example: dict[Language, str]
    patterns: list[str]
    near: list[str]
    returns: dict[int, str]
    rank: Rank
    notebook: str
    advice: dict[Language, Advice]


@dataclass(frozen=True)
class Topic:
    title: dict[Language, str]
    entries: list[Entry]


@cache
def topics() -> dict[str, Topic]:
    return {name: read_topic(Path(__file__).parent / f"topics/{name}.yaml") for name in TOPICS}


def entries() -> list[Entry]:
    return [entry for topic in topics().values() for entry in topic.entries]


def read_topic(path: Path) -> Topic:
    topic = yaml.load(path.read_bytes(), yaml.CSafeLoader)
    listed = [read_entry(keys, topic["notebook"]) for keys in topic["entries"]]
    return Topic({"en": topic["title"], "zh": topic["title_zh"]}, listed)


def read_entry(keys: dict[str, Any], notebook: str) -> Entry:
    patterns = keys.get("match", "").splitlines()
    returns = keys.get("returns", {})
    for number, name in returns.items():
        patterns += [rf"{number}\b(?<![\w.]{number})", rf"CNRT_RET_ERR_{name}\b"]
    return Entry(
        code=keys["code"],
        example={"en": keys["example"], "zh": keys.get("example_zh", keys["example"])},
        patterns=patterns,
        near=keys.get("near", "").splitlines(),
        returns=returns,
        rank=Rank[keys.get("rank", "exact").upper()],
        notebook=keys.get("notebook", notebook),
        advice={
            "en": read_advice(keys["cause"], keys["fix"]),
            "zh": read_advice(keys["cause_zh"], keys["fix_zh"]),
        },
    )


def read_advice(cause: str, fix: str | list[str]) -> Advice:
    return Advice(cause, [fix] if isinstance(fix, str) else fix)

"""Find each sample's label, by the name of its file."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ...core.findings import Finding, InputError
from ...preprocessing.images import SUFFIXES

# As in 7_mask.png and gt_img_1.txt.
LABEL_WORD = re.compile(r"[_-](mask|seg\w*|label|gt)(?=\.\w+$)|(?<![^/])(mask|gt)[_-]", re.I)
Key = tuple[str, ...]
Label = TypeVar("Label")
Entries = Sequence[tuple[str, Label]]  # Each label, with the file that it names.


class Labels(NamedTuple):
    names: list[str]  # The samples that have a label.
    read: Callable[[str], Any]
    findings: Sequence[Finding] = ()


def key_of(name: str) -> Key:
    """A file's path in parts, without its suffix, letter case or the accents' encoding."""
    name = unicodedata.normalize("NFC", name).strip().casefold().replace("\\", "/")
    if name.endswith((*SUFFIXES, ".txt", ".xml")):
        name = name.rpartition(".")[0]
    return tuple(part for part in name.split("/") if part not in ("", "."))


def pair_up(samples: list[str], entries: Entries[Label], source: Path) -> dict[str, Label]:
    """Give each sample the entry whose path ends most like its own."""
    paired = by_ending(samples, entries)
    if not paired:
        renamed = [(LABEL_WORD.sub("", name), label) for name, label in entries]
        paired = by_ending(samples, renamed)
    if not paired:
        message = f"{source} has no label for any evaluation sample, such as {samples[0]}."
        fix = (
            "Give each label the name of its image; samples from an .npz or a callable are named"
            " 0, 1, 2..."
        )
        raise InputError(message, fix)
    return paired


def by_ending(samples: list[str], entries: Entries[Label]) -> dict[str, Label]:
    whole: dict[Key, set[Label]] = defaultdict(set)
    ending_in: dict[Key, set[Label]] = defaultdict(set)
    for name, value in entries:
        key = key_of(name)
        whole[key].add(value)
        for start in range(len(key)):
            ending_in[key[start:]].add(value)
    paired = {}
    for sample in samples:
        key = key_of(sample)
        shorter = (whole[key[start:]] for start in range(1, len(key)) if key[start:] in whole)
        values = ending_in.get(key) or next(shorter, set())
        if len(values) > 1:
            shown = sorted(map(str, values))[:4]
            raise InputError(f"The labels give {sample} several values: {shown}.", "Keep one.")
        if values:
            paired[sample] = next(iter(values))
    return paired

"""Text recognition with CTC: the best class of each step, without repeats and blanks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..core.findings import Finding, InputError, some
from ..core.keys import Recipe
from ..core.samples import Samples
from ..core.tensors import Tensors
from ..standalone.decoding import as_array, as_text, read_ctc, step_scores
from .drawing import write
from .labels.classes import CLASS_LIST
from .labels.pairing import Labels, pair_up
from .labels.tables import read_texts
from .task import FLOAT, Item, Match, Task

if TYPE_CHECKING:
    from matplotlib.axes import Axes


UNNAMED = 0xF0000  # Without a class list, class n stands as this private character plus n.


@dataclass(frozen=True)
class Text(Task):
    name = "text"
    metric = "exact"
    answer_form = "a string"
    keeps_answers = True  # For the edit distance.

    class_axis: int = 2  # In (batch, steps, classes).
    blank: int = 0
    characters: Sequence[str] = ()  # By class.

    def by_item(self, output: Tensor) -> Tensor:
        """The scores of each item, with the batch first."""
        if output.dim() == 2 and not output.is_floating_point():  # The best classes already.
            output = torch.nn.functional.one_hot(output.long(), len(self.characters) or -1)
        if output.dim() != 3 and not (output.dim() == 4 and 1 in output.shape[1:3]):
            raise self.wrong_output(output, "(batch, steps, classes)")
        return step_scores(output)

    def conventions(self, outputs: Iterable[Tensors]) -> dict[str, object]:
        some_outputs = [returned[0] for returned in islice(outputs, 16)]
        first = some_outputs[0]
        shape = self.by_item(first).shape
        listed = len(self.class_names)
        # The class axis is as long as the list, or longer by a blank and a space.
        fits = [axis for axis in (2, 1) if 0 <= shape[axis] - listed <= 2]
        axis = fits[0] if listed and fits else 2
        count = shape[axis]
        if not first.is_floating_point():  # The last classes may not have been seen.
            count = max(count, listed + 1)
        best = [self.by_item(output).argmax(axis).flatten() for output in some_outputs]
        wins = torch.cat(best).bincount(minlength=count)
        blank = count - 1 if wins[-1] > wins[0] else 0  # Most steps are blank.
        return {"class_axis": axis, "blank": blank, "characters": self.characters_for(count, blank)}

    def characters_for(self, count: int, blank: int) -> list[str]:
        names = list(self.class_names) or [chr(UNNAMED + number) for number in range(count)]
        if len(names) == count - 2:  # PaddleOCR adds a space to its list.
            names.append(" ")
        if len(names) == count - 1:
            names.insert(blank, "")
        if len(names) != count:
            message = f"{CLASS_LIST} lists {len(names)} characters; the model has {count} classes."
            fix = "List one on each line, in the model's order, without the blank."
            raise InputError(message, fix)
        names[blank] = ""
        return names

    def own_answers(self, outputs: Tensors) -> list[str]:
        lines = read_ctc(as_array(outputs[0]), self.class_axis, self.blank)
        return ["".join(self.characters[number] for number in line) for line in lines]

    def as_answer(self, returned: object) -> str:
        return as_text(returned)

    def readable(self, text: str) -> str:
        """Characters that have no names become their class numbers."""
        if self.class_names or self.decode:
            return text
        return " ".join(str(ord(letter) - UNNAMED) for letter in text)

    def match_label(self, answer: str, label: str) -> Match:
        return self.match(answer.strip(), label)

    def details(self, items: Sequence[Item]) -> dict[str, object]:
        """Edits for each character of the label, or without one of the float model's text."""
        from rapidfuzz.distance import Levenshtein

        float_edits = port_edits = length = 0
        for item in items:
            in_float, in_port = item.answers
            true = in_float.strip() if item.label is None else item.label
            length += len(true)
            float_edits += Levenshtein.distance(in_float.strip(), true)
            port_edits += Levenshtein.distance(in_port.strip(), true)
        length = max(length, 1)
        return {
            "edit_distance": {"float": float_edits / length, "ported": port_edits / length},
            "lines_read": sum(1 for item in items if item.answers[FLOAT]),
        }

    def read_labels(self, recipe: Recipe, names: list[str], images: Mapping[str, Path]) -> Labels:
        path = Path(recipe.labels or "")
        if not self.class_names and not recipe.decode:
            message = f"To compare with {path.name}, portbook needs the model's characters."
            fix = f"List them in the model's order, one per line, in {path.parent / CLASS_LIST}."
            raise InputError(message, fix)
        paired = pair_up(names, read_texts(path, recipe.label_column), path)
        return Labels(list(paired), paired.__getitem__)

    def check(self, outputs: Tensors, samples: Samples) -> list[Finding]:
        if not samples.labels or self.decode:
            return []
        used = set("".join(samples.labels(name) for name in samples.names))
        unknown = [repr(letter) for letter in sorted(used - set("".join(self.characters)))]
        if not unknown:
            return []
        message = f"The labels hold characters that the model lacks: {some(unknown)}."
        fix = f"Check {CLASS_LIST}. If the model has one letter case, convert the labels to it."
        return [Finding("label-range", "warning", message, fix)]

    def label_text(self, label: str) -> str:
        return f"label: {label!r}"

    def draw(self, panels: Sequence["Axes"], image: Tensor, outputs: Sequence[Tensors]) -> None:
        write(panels, [self.readable(self.answers(returned)[0]) for returned in outputs])

    def decoding(self) -> dict[str, object]:
        characters = list(self.characters) if self.class_names else None
        note = "Take the best class of each step, merge repeats, and drop the blanks."
        described = {"kind": "ctc", "note": note, "blank": self.blank, "characters": characters}
        return described | {"class_axis": self.class_axis}

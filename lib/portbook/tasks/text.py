"""Text recognition with CTC: the best class of each step, without repeats and blanks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..core.findings import Finding, InputError, some
from ..core.keys import Recipe
from ..core.samples import Samples
from ..core.tensors import Tensors
from .drawing import write
from .labels.classes import CLASS_LIST
from .labels.pairing import Labels, pair_up
from .labels.tables import read_texts
from .task import Item, Task, peek

UNNAMED = 0xF0000  # Without a class list, class n stands as this private character plus n.


@dataclass(frozen=True)
class Text(Task):
    name = "text"
    metric = "exact"
    answer_form = "a string"

    class_axis: int = 2  # In (batch, steps, classes).
    blank: int = 0
    characters: Sequence[str] = ()  # By class.

    def by_item(self, output: Tensor) -> Tensor:
        """With the batch first. Many recognisers put the steps first, and the batch second."""
        if output.dim() == 4 and 1 in output.shape[1:3]:
            output = output.flatten(1, 2)
        if output.dim() == 2 and not output.is_floating_point():  # The best classes already.
            output = torch.nn.functional.one_hot(output.long(), len(self.characters) or -1)
        if output.dim() != 3:
            raise self.wrong_output(output, "(batch, steps, classes)")
        return output.transpose(0, 1) if output.shape[1] == 1 < len(output) else output

    def conventions(self, outputs: Iterable[Tensors]) -> dict[str, Any]:
        first, outputs = peek(outputs)
        shape, listed = self.by_item(first[0]).shape, len(self.class_names)
        fits = [axis for axis in (2, 1) if 0 <= shape[axis] - listed <= 2]
        axis = fits[0] if listed and fits else 2
        count = shape[axis] if first[0].is_floating_point() else max(shape[axis], listed + 1)
        best = [self.by_item(own[0]).argmax(axis).flatten() for own in islice(outputs, 16)]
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
            message = (
                f"{CLASS_LIST} lists {len(names)} characters, and the model has {count} classes."
            )
            raise InputError(
                message, "List one on each line, in the model's order, without the blank."
            )
        names[blank] = ""
        return names

    def own_answers(self, outputs: Tensors) -> list[str]:
        best = self.by_item(outputs[0]).argmax(self.class_axis)
        steps = (own.unique_consecutive().tolist() for own in best)
        return ["".join(self.characters[number] for number in own) for own in steps]

    def as_answer(self, returned: Any) -> str:
        if not isinstance(returned, str):
            raise TypeError("That is no string.")
        return returned

    def match_label(self, answer: str, label: str) -> Any:
        return self.match(answer.strip(), label)

    def keep(self, answers: Sequence[str], label: str | None) -> Any:
        return *answers, label

    def details(self, items: Sequence[Item]) -> dict[str, Any]:
        """Edits for each character of the label, or without one of the float model's text."""
        from rapidfuzz.distance import Levenshtein

        edits, length = [0, 0], 0
        for *answers, label in (item.kept for item in items):
            true = answers[0].strip() if label is None else label
            length += len(true)
            for side, answer in enumerate(answers):
                edits[side] += Levenshtein.distance(answer.strip(), true)
        in_float, in_port = (own / max(length, 1) for own in edits)
        found = sum(bool(item.kept[0]) for item in items)
        return {"edit_distance": {"float": in_float, "ported": in_port}, "lines_read": found}

    def read_labels(self, recipe: Recipe, names: list[str], images: Mapping[str, Path]) -> Labels:
        path = Path(recipe.labels or "")
        if not self.class_names and not recipe.decode:
            message = f"To compare with {path.name}, portbook needs the model's characters."
            fix = (
                f"List them in the model's order, one on each line, in {path.parent / CLASS_LIST}."
            )
            raise InputError(message, fix)
        paired = pair_up(names, read_texts(path, recipe.label_column), path)
        return Labels(list(paired), paired.__getitem__)

    def check(self, outputs: Tensors, samples: Samples) -> list[Finding]:
        if not samples.labels or self.decode:
            return []
        used = {letter for name in samples.names for letter in samples.labels(name)}
        if not (unknown := sorted(used - set("".join(self.characters)))):
            return []
        message = (
            f"The labels hold characters that the model lacks: {some(list(map(repr, unknown)))}."
        )
        fix = (
            f"Check {CLASS_LIST}. If letter case does not count, write the labels as the model"
            " does."
        )
        return [Finding("label-range", "warning", message, fix)]

    def label_text(self, label: str) -> str:
        return f"label {label!r}"

    def draw(self, panels: Sequence[Any], image: Tensor, outputs: Sequence[Tensors]) -> None:
        texts = [self.answers(own)[0] for own in outputs]
        if not self.class_names and not self.decode:
            texts = [" ".join(str(ord(letter) - UNNAMED) for letter in text) for text in texts]
        write(panels, texts)

    def decoding(self) -> dict[str, Any]:
        characters = list(self.characters) if self.class_names else None
        note = "Take the best class of each step, merge repeats, and drop the blanks."
        return {"kind": "ctc", "note": note, "blank": self.blank, "characters": characters}

"""Classification: one class for each item."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..core.keys import Recipe
from ..core.tensors import Tensors
from ..standalone.decoding import as_class, class_scores
from .drawing import colours, write
from .labels.classes import read_classes
from .labels.pairing import Labels, pair_up
from .scores import ClassScores
from .task import FLOAT, Item, Outcome, Shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Classification(ClassScores):
    name = "classification"
    metric = "top1"
    answer_form = "one class number"
    keeps_answers = True

    def scores_in(self, output: Tensor) -> Tensor:
        if sum(size > 1 for size in output.shape[1:]) > 1:
            raise self.wrong_output(output, "(batch, classes)")
        return class_scores(output)

    def own_answers(self, outputs: Tensors) -> list[int]:
        return self.classes(outputs).tolist()

    def as_answer(self, returned: object) -> int:
        return as_class(returned, self.class_names)

    def chance(self, items: Sequence[Item]) -> float:
        """One in so many classes; more, if the model and the labels favour the same ones."""
        answers = Counter(item.answers[FLOAT] for item in items)
        labels = Counter(item.label for item in items)
        even = 1 / (self.class_count or max(2, len(answers | labels)))
        if len(labels) < 2:
            return even
        coincidences = sum(answers[number] * labels[number] for number in labels)
        return max(even, coincidences / len(items) ** 2)

    def outcomes(self, answers: Sequence[int], label: int | None) -> list[Outcome]:
        in_float, in_port = answers
        true = in_float if label is None else label
        return [Outcome(true, in_float=in_float == true, in_port=in_port == true)]

    def read_labels(self, recipe: Recipe, names: list[str], images: Mapping[str, Path]) -> Labels:
        path = Path(recipe.labels or "")
        paired = pair_up(names, read_classes(path, recipe.label_column), path)
        return Labels(list(paired), paired.__getitem__)

    def label_text(self, label: int) -> str:
        return f"label: {self.class_title(label)}"

    def draw(self, panels: Sequence["Axes"], image: Tensor, outputs: Sequence[Tensors]) -> Shown:
        answers = [self.answers(returned)[0] for returned in outputs]
        if self.decode:
            write(panels, [f"class {answer}" for answer in answers])
            return answers
        scores = torch.stack([self.scores_in(returned[0])[0].float() for returned in outputs])
        scores = scores.nan_to_num(0, 0, 0)
        likeliest = scores[0].argsort(descending=True)[:4].tolist()
        shown = list(dict.fromkeys(likeliest + scores.argmax(1).tolist()))  # With every answer.
        titles = [f"class {number}" for number in shown]
        if scores.shape[1] == 1:
            titles = ["its one score"]
        low, high = float(scores[:, shown].min()), float(scores[:, shown].max())
        for axes, row, answer, colour in zip(panels, scores, answers, colours(), strict=False):
            axes.barh(range(len(shown)), row[shown].numpy(), color=colour, tick_label=titles)
            axes.set_xlim(min(0, 1.2 * low), max(0.01, 1.2 * high))
            axes.set_xlabel(f"score; the answer is class {answer}")
            axes.invert_yaxis()
        return shown + answers

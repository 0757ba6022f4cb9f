"""Detection: rows of x1, y1, x2, y2, score and class for each image, in the input's pixels."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..core.findings import Finding, some
from ..core.keys import Recipe
from ..core.samples import Samples
from ..core.tensors import Tensors
from ..standalone.decoding import OVERLAP, as_array, as_rows, detect
from . import boxes
from .box_drawing import draw_boxes
from .drawing import draw_input
from .labels.annotations import read_annotations
from .labels.pairing import Labels
from .sketch import sketch
from .task import FLOAT, PORT, Item, Match, Outcome, Shown, Task

if TYPE_CHECKING:
    from matplotlib.axes import Axes


CONFIDENT = 0.25  # The score from which a box counts, unless the recipe has a threshold.
SLACK = 0.05  # With no threshold of the user's, a box near ours may fall this far and be kept.
WEAKEST, MOST_RANKED = 0.001, 300  # Of the boxes of one image that count for mAP.
SHOWN_THRESHOLDS = (0.1, 0.25, 0.5, 0.75, 0.9)


@dataclass(frozen=True)
class Detection(Task):
    name = "detection"
    metric = "map50"
    answer_form = (
        "rows of x1, y1, x2, y2, score, class in the input's pixels; landmarks may follow as more "
        "columns, or return (rows, masks) with one mask for each row"
    )
    keeps_answers = True  # mAP ranks boxes across images.

    layout: str = ""

    @property
    def confident(self) -> float:
        return self.threshold or CONFIDENT

    @property
    def match_score(self) -> float:
        return self.threshold or CONFIDENT - SLACK

    def conventions(self, outputs: Iterable[Tensors]) -> dict[str, object]:
        layout = boxes.layout_of(next(iter(outputs)))
        return {"layout": layout, "reads": (0, 1) if "corners" in layout else (0,)}

    def own_answers(self, outputs: Tensors) -> list[Tensor]:
        """The boxes that ship, and for mAP the best of the weaker ones."""
        layout = self.layout or boxes.layout_of(outputs)
        arrays = [as_array(x) for x in outputs[:2]]
        found = map(torch.from_numpy, detect(arrays, layout, min(WEAKEST, self.match_score)))
        return [
            rows[: max(MOST_RANKED, len(boxes.above(rows, self.match_score)))] for rows in found
        ]

    def as_answer(self, returned: object) -> Tensor:
        found, extras = as_rows(returned)
        rows = torch.from_numpy(found)
        if extras is None or not len(rows):
            return rows
        return torch.cat([rows, boxes.as_columns(torch.from_numpy(extras), rows)], dim=1)

    def match(self, first: Tensor, second: Tensor) -> Match:
        """How many confident boxes of either answer have a match in the other, and of how many."""
        found = torch.cat([self.has_match(first, second), self.has_match(second, first)])
        return np.array([int(found.sum()), len(found)])

    def has_match(self, ours: Tensor, theirs: Tensor) -> Tensor:
        confident = boxes.above(ours, self.confident)
        return boxes.has_match(confident, boxes.above(theirs, self.match_score))

    def match_label(self, answer: Tensor, label: Tensor) -> Match:
        return self.match(answer[:, :6], label)

    def against_labels(
        self, items: Sequence[Item], side: int, subsets: list[list[int]]
    ) -> list[float]:
        found = [item.answers[side] for item in items]
        truth = [item.label for item in items]
        return boxes.map50(found, truth, subsets)

    def details(self, items: Sequence[Item]) -> dict[str, object]:
        rows = []
        for threshold in sorted({*SHOWN_THRESHOLDS, self.confident}):
            row = {"threshold": threshold, "float": 0, "ported": 0, "kept": 0}
            for item in items:
                in_float = boxes.above(item.answers[FLOAT], threshold)
                in_port = boxes.above(item.answers[PORT], threshold)
                row["float"] += len(in_float)
                row["ported"] += len(in_port)
                row["kept"] += int(boxes.has_match(in_float, in_port).sum())
            rows.append(row)
        iou = {} if self.decode else {"iou": OVERLAP}
        return {"threshold": self.confident, "boxes_kept": rows} | iou

    def outcomes(self, answers: Sequence[Tensor], label: Tensor | None) -> list[Outcome]:
        """Each class in the image, and whether the port keeps half of its boxes."""
        numbers = boxes.above(answers[FLOAT], self.confident)[:, 5].long()
        kept = self.has_match(*answers).float()
        outcomes = []
        for number in numbers.unique().tolist():
            kept_share = kept[numbers == number].mean()
            outcomes.append(Outcome(number, in_float=True, in_port=bool(kept_share >= 0.5)))
        return outcomes

    def summary(self, answer: Tensor) -> list[float]:
        """Each box weighs what it scores above the threshold, so none jumps in or out."""
        rows = boxes.above(answer, self.confident)
        waves = torch.cat([torch.sin(rows[:, :4] / 16), torch.cos(rows[:, 5:6] * 2)], dim=1)
        return sketch((rows[:, 4] - self.confident) @ waves)

    def what_counts(self, outputs: Tensors, reference: Tensors) -> list[Tensor]:
        """Of thousands of rows, only the few with a score matter, and each box by its own size."""
        if self.decode:
            return super().what_counts(outputs, reference)
        corners, scores = boxes.candidates(outputs, self.layout)
        true_corners, true_scores = boxes.candidates([x.detach() for x in reference], self.layout)
        size = (true_corners[..., 2:] - true_corners[..., :2]).clamp(min=1e-6).repeat(1, 1, 2)
        weight = true_scores.amax(2, keepdim=True)
        drift = (corners - true_corners) / size
        return [torch.cat([scores, weight + drift * weight], dim=2)]

    def read_labels(self, recipe: Recipe, names: list[str], images: Mapping[str, Path]) -> Labels:
        return read_annotations(recipe, names, images, self.class_names)

    def check(self, outputs: Tensors, samples: Samples) -> list[Finding]:
        if self.decode:
            rows = self.answers(outputs)[0][None]
            corners, scores = rows[..., :4], rows[..., 4:5]
        else:
            corners, scores = boxes.candidates(outputs, self.layout)
        return boxes.oddities(corners, scores, samples[0][0], bool(self.decode))

    def draw(self, panels: Sequence["Axes"], image: Tensor, outputs: Sequence[Tensors]) -> Shown:
        shown = []
        for axes, returned in zip(panels, outputs, strict=True):
            rows = boxes.above(self.answers(returned)[0], self.confident)
            draw_input(axes, image)
            draw_boxes(axes, rows[rows[:, 4].argsort(descending=True)], image.shape[-2:])
            shown += rows[:, 5].int().tolist()
        return shown

    def label_text(self, label: Tensor) -> str:
        counts = Counter(self.class_title(int(number)) for number in label[:, 5])
        listed = some([f"{count} × {title}" for title, count in counts.most_common()], 3)
        return f"label: {listed or 'nothing'}"

    def decoding(self) -> dict[str, object]:
        return {
            "kind": "boxes",
            "layout": self.layout,
            "confidence": self.confident,
            "iou": OVERLAP,
        }

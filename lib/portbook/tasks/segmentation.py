"""Segmentation: one class for each pixel."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..core.keys import Recipe
from ..core.tensors import Tensors
from ..standalone.decoding import as_mask, pixel_scores
from .labels.masks import IGNORED, read_masks
from .labels.pairing import Labels
from .scores import ClassScores
from .sketch import sketch
from .task import FLOAT, Item, Match, Outcome, Shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes


MOST_CLASSES = 1024
FEWEST_PIXELS = 16  # A smaller speck comes and goes with any rounding.


def resized(mask: Tensor, like: Tensor) -> Tensor:
    if mask.shape == like.shape:
        return mask
    return functional.interpolate(mask[None, None].float(), like.shape)[0, 0].long()


def class_areas(pixels: Tensor) -> Tensor:
    return pixels.bincount(minlength=MOST_CLASSES)[:MOST_CLASSES]


def counted(either: np.ndarray) -> np.ndarray:
    """The classes that occur. With only background and one class, that class alone."""
    occurs = either > 0
    occurs[0] &= bool(occurs[2:].any())
    return occurs


@dataclass(frozen=True)
class Segmentation(ClassScores):
    name = "segmentation"
    metric = "iou"
    answer_form = "a (height, width) mask of class numbers or booleans"

    def scores_in(self, output: Tensor) -> Tensor:
        if output.dim() not in (3, 4):
            raise self.wrong_output(output, "(batch, classes, height, width)")
        return pixel_scores(output)

    def own_answers(self, outputs: Tensors) -> list[Tensor]:
        return list(self.classes(outputs))

    def as_answer(self, returned: object) -> Tensor:
        return torch.from_numpy(as_mask(returned))

    def match(self, first: Tensor, second: Tensor) -> Match:
        """Per class: its pixels in both masks, in either, and in the first."""
        known = second != IGNORED
        first, second = resized(first, second)[known], second[known]
        both = class_areas(first[first == second])
        in_first = class_areas(first)
        either = in_first + class_areas(second) - both
        return torch.stack([both, either, in_first]).numpy()

    def pool(self, matches: Iterable[Match]) -> float:
        both, either, _ = np.sum(list(matches), axis=0)
        occurs = counted(either)
        return float((both[occurs] / either[occurs]).mean()) if occurs.any() else 1.0

    def chance(self, items: Sequence[Item]) -> float | None:
        """The IoU of masks with the same areas, at unrelated places."""
        both, either, answered = np.sum([item.rights[FLOAT] for item in items], axis=0)
        occurs = counted(either)
        if not occurs.any():
            return None
        labelled = either + both - answered
        shared = answered / answered.sum() * labelled
        return float((shared[occurs] / (answered + labelled - shared)[occurs]).mean())

    def outcomes(self, answers: Sequence[Tensor], label: Tensor | None) -> list[Outcome]:
        """Each class of the float mask, and whether the port keeps half of its pixels."""
        both, _, areas = self.match(*answers)
        numbers = np.flatnonzero(areas >= min(FEWEST_PIXELS, answers[0].numel() / 16))
        is_kept = 2 * both >= areas
        return [Outcome(int(n), in_float=True, in_port=bool(is_kept[n])) for n in numbers]

    def summary(self, answer: Tensor) -> list[float]:
        return sketch(torch.sin(answer.float() * 2))  # Class 100 is no further from 0 than 1 is.

    def read_labels(self, recipe: Recipe, names: list[str], images: Mapping[str, Path]) -> Labels:
        return read_masks(recipe, names)

    def draw(self, panels: Sequence["Axes"], image: Tensor, outputs: Sequence[Tensors]) -> Shown:
        masks = [self.answers(returned)[0] for returned in outputs]
        last_class = max(1, *(int(mask.max()) for mask in masks))
        for index, (axes, mask) in enumerate(zip(panels, masks, strict=True)):
            shown = axes.imshow(mask.numpy(), vmin=0, vmax=last_class, interpolation="nearest")
            axes.set(xticks=[], yticks=[])
            if index == 0:
                largest = draw_legend(axes, mask, shown.to_rgba)
            else:
                rows, columns = (mask != resized(masks[0], mask)).nonzero(as_tuple=True)
                axes.plot(columns, rows, "s", color="red", markersize=2, scalex=False, scaley=False)
                axes.set_xlabel(f"pixels that differ, in red: {len(rows):,}")
        return largest


def draw_legend(axes: "Axes", mask: Tensor, colour_of: Callable[..., object]) -> list[int]:
    """Of the four classes with the largest areas, which it returns."""
    numbers, areas = mask.unique(return_counts=True)
    largest = numbers[areas.argsort(descending=True)][:4].tolist()
    for number in largest:
        axes.plot([], [], "s", color=colour_of(number), label=f"class {number}")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, handletextpad=0)
    return largest

"""What a model answers for one item (a class, boxes or a mask), and how far two answers agree."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from . import boxes
from .findings import InputError
from .tensors import shape_text

IGNORED = -1  # In a mask of labels.


def predict(task: str, outputs: Sequence[Tensor]) -> list[Any]:
    """For each item of a batch: its class, its boxes or its mask."""
    first = outputs[0]
    if task == "detection":
        return boxes.detect(outputs)
    if task == "classification":
        if first.dim() < 2 or math.prod(first.shape[1:]) != max(first.shape[1:]):
            raise wrong_output(task, first, "(batch, classes)")
        scores = first.flatten(1)
        return (scores.argmax(1) if scores.shape[1] > 1 else is_on(scores[:, 0]).long()).tolist()
    if first.dim() not in (3, 4):
        raise wrong_output(task, first, "(batch, classes, height, width)")
    if first.dim() == 4 and first.shape[1] > 1:
        return list(first.argmax(1))
    first = first.flatten(0, -3)
    return list((is_on(first) if first.is_floating_point() else first).long())


def is_on(score: Tensor) -> Tensor:
    """One score per item or pixel is a probability if it stays within 0..1, and else a logit."""
    return score > (0.5 if score.min() >= 0 and score.max() <= 1 else 0)


def wrong_output(task: str, output: Tensor, wanted: str) -> InputError:
    message = f"task is {task}, but the first output has shape {shape_text([output.shape])}, not {wanted}."
    return InputError(message, "Choose another task; `tensor` fits every model.")


def overlap(first: Tensor, second: Tensor) -> np.ndarray:
    """Per class, the pixels that both masks give it and that either does."""
    if first.shape != second.shape:
        first = functional.interpolate(first[None, None].float(), second.shape)[0, 0].long()
    first, second = first[second != IGNORED], second[second != IGNORED]
    both, one, other = (x.bincount(minlength=1024)[:1024] for x in (first[first == second], first, second))
    return torch.stack([both, one + other - both]).numpy()


def mean_iou(overlaps: Iterable[np.ndarray]) -> float:
    """The mean over classes; with only background and one class, that class alone."""
    both, either = np.sum(list(overlaps), axis=0)
    counted = either > 0
    counted[0] &= bool(counted[2:].any())
    return float((both[counted] / either[counted]).mean()) if counted.any() else 1.0


def match(task: str, first: Any, second: Any) -> Any:
    """What `pooled` needs to know about two predictions for one item."""
    if task == "detection":
        return boxes.matched(first, second)
    return overlap(first, second) if task == "segmentation" else (int(first == second), 1)


def pooled(task: str, matches: Sequence[Any]) -> float:
    if task == "segmentation":
        return mean_iou(matches)
    hits, total = np.sum(matches, axis=0)
    return float(hits / total) if total else 1.0

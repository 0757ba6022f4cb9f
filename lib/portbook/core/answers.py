"""What a model answers for one item (a class, boxes or a mask), and how far two answers agree."""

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


def predict(task: str, outputs: Sequence[Tensor], threshold: float = 0.5) -> list[Any]:
    """For each item of a batch: its class, its boxes or its mask.

    `threshold` is for a model with one score.
    """
    if task == "detection":
        return boxes.detect(outputs)
    scores = class_scores(task, outputs[0])
    if scores.shape[1] > 1:
        answers = scores.argmax(1)
    else:  # Integers are class numbers already.
        answers = (scores[:, 0] > threshold if scores.is_floating_point() else scores[:, 0]).long()
    return answers.tolist() if task == "classification" else list(answers)


def class_scores(task: str, output: Tensor) -> Tensor:
    """(batch, classes) or (batch, classes, height, width), also where an axis is squeezed away."""
    if task == "classification":
        if sum(size > 1 for size in output.shape[1:]) > 1:
            raise wrong_output(task, output, "(batch, classes)")
        return output.reshape(len(output) if output.dim() else 1, -1)
    if output.dim() not in (3, 4):
        raise wrong_output(task, output, "(batch, classes, height, width)")
    return output if output.dim() == 4 else output[:, None]


def threshold_for(task: str, outputs: Iterable[Sequence[Tensor]]) -> float:
    """Where a single score starts to mean yes: 0.5 for a probability, and 0 for a logit.

    One logit may lie in 0..1 by chance, so this looks at the float model's outputs for many
    samples.
    """
    count = 0
    for first, *_ in outputs if task in ("classification", "segmentation") else ():
        if class_scores(task, first).shape[1] > 1 or first.min() < 0 or first.max() > 1:
            return 0.0
        if (count := count + first.numel()) >= 256:
            break
    return 0.5


def wrong_output(task: str, output: Tensor, wanted: str) -> InputError:
    message = (
        f"task is {task}, but the first output has shape {shape_text([output.shape])}, not"
        f" {wanted}."
    )
    return InputError(message, "Choose another task; `tensor` fits every model.")


def overlap(first: Tensor, second: Tensor) -> np.ndarray:
    """Per class, the pixels that both masks give it and that either does."""
    if first.shape != second.shape:
        first = functional.interpolate(first[None, None].float(), second.shape)[0, 0].long()
    first, second = first[second != IGNORED], second[second != IGNORED]
    both, one, other = (
        x.bincount(minlength=1024)[:1024] for x in (first[first == second], first, second)
    )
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

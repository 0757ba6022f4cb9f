"""Outputs and labels that have the right shape for the task, and another meaning.

The metric would then lie.
"""

import torch
from torch import Tensor, nn

from ..core.answers import class_scores
from ..core.boxes import candidates
from ..core.findings import Finding
from ..core.samples import Samples
from ..core.tensors import run_copy


def check_conventions(model: nn.Module, samples: Samples, task: str) -> list[Finding]:
    if task == "detection":
        corners, scores = candidates(run_copy(model, samples[0]))
        return [
            Finding("odd-detections", "warning", *words)
            for words in oddities(corners, scores, samples[0][0])
        ]
    if task == "tensor" or not samples.labels:
        return []
    scores = class_scores(task, run_copy(model, samples[0])[0])
    if not scores.is_floating_point():  # Class numbers do not say how many classes there are.
        return []
    classes = max(2, scores.shape[1])  # One score tells two classes apart.
    largest, name = max(
        (int(torch.as_tensor(samples.labels(name)).max()), name) for name in samples.names
    )
    if largest < classes:
        return []
    message = (
        f"The label of {name} has class {largest}, but the model's classes are 0 to {classes - 1}."
    )
    fix = (
        "Number the classes from 0. In a mask, a pixel's value is its class number, not a shade of"
        " grey."
    )
    return [Finding("label-range", "warning", message, fix)]


def oddities(corners: Tensor, scores: Tensor, image: Tensor) -> list[tuple[str, str]]:
    found: list[tuple[str, str]] = []
    if not scores.numel():
        return found
    if scores.min() < 0 or scores.max() > 1.001:
        message = (
            f"The detector's scores span {scores.min():.3g} to {scores.max():.3g}, so they seem to"
            " be logits."
        )
        found.append((message, "Return probabilities: end forward with a sigmoid or a softmax."))
    elif scores.shape[2] > 1 and (scores.sum(2) - 1).abs().max() < 1e-3:
        winner, share = max(
            enumerate((scores > 0.5).float().mean((0, 1)).tolist()), key=lambda pair: pair[1]
        )
        if share > 0.7:
            message = (
                f"Class {winner} wins nearly every box, so it seems to be the background; it counts"
                " as an object."
            )
            found.append((message, "Leave that column out of the scores, after the softmax."))
    if corners.abs().max() < 4 and max(image.shape[2:], default=0) >= 32:
        message = (
            f"No box reaches past {corners.max():.2g}, so the boxes seem to be shares of the image."
        )
        found.append((message, "Return them in the input's pixels."))
    return found

"""Samples that raise no error, and ruin the port."""

from typing import Any

import torch
from torch import Tensor, nn

from ...core.findings import Finding, Findings, Severity, some
from ...core.samples import Samples
from ...core.stamps import Stamp
from ...core.tensors import run_copy
from ...tasks import Task

FEWEST = 8


def check_calibration(
    model: nn.Module, calibration: Samples, evaluation: Samples, task: Task, is_integer: bool
) -> Findings:
    """Whether the samples are enough to calibrate with, are alike, and suit the task."""
    findings, some_samples = Findings(), list(calibration.spread(16))
    both = spans(some_samples), spans(list(evaluation.spread(16)))
    for name, ours, theirs in zip(calibration.input_names, *both, strict=True):
        if not ours or not theirs:
            continue
        ratio = (ours[1] - ours[0]) / (theirs[1] - theirs[0])
        if not 1 / 3 < ratio < 3:
            message = (
                f"{name} spans {ours[0]:.3g} to {ours[1]:.3g} in calibration, "
                f"and {theirs[0]:.3g} to {theirs[1]:.3g} in evaluation."
            )
            severity: Severity = "warning" if 1 / 20 < ratio < 20 or not is_integer else "error"
            fix = "Preprocess both in the same way."
            findings.append(Finding("range-mismatch", severity, message, fix))
    findings += task.check(run_copy(model, evaluation[0]), evaluation)
    if not is_integer:  # Nothing is calibrated.
        return findings
    looked_at = calibration.spread(64)
    distinct = len({str(Stamp(sample)) for sample in looked_at})
    fix = "Calibrate on 32 or more real, varied samples."
    if constant := constant_inputs(calibration):
        message = (
            f"{some(constant)} is the same in every calibration sample, so calibration cannot see"
            " its real range."
        )
        if distinct > 1:
            fix = (
                "For a model with state, run it over real sequences, and give each frame with the"
                " state that it had. If that input never changes, make it a buffer."
            )
        findings.append(Finding("identical-samples", "error", message, fix))
    elif distinct <= len(looked_at) / 2:
        message = (
            f"Of {len(looked_at)} calibration samples, only {distinct} differ; the rest are"
            " identical copies."
        )
        findings.append(Finding("identical-samples", "warning", message, fix))
    elif calibration.items < FEWEST and not calibration.is_noise:
        message = (
            f"{calibration.items} calibration samples are too few: other inputs will exceed their"
            " ranges."
        )
        findings.append(Finding("few-samples", "warning", message, fix))
    if calibration.is_noise or all(is_noise(sample[0]) for sample in some_samples):
        message = (
            "The calibration samples are random noise, so the layers get other ranges than"
            " with real inputs."
        )
        findings.append(Finding("noise-samples", "warning", message, fix))
    return findings


def constant_inputs(samples: Samples) -> list[str]:
    """The float inputs that are the same in every sample. Ids and masks need no scale."""
    first, names = samples[0], samples.input_names
    same = [at for at, x in enumerate(first) if x.is_floating_point() and "mask" not in names[at]]
    for sample in samples:
        same = [at for at in same if is_same(first[at], sample[at])]
        if not same:
            break
    return [names[at] for at in same if len(samples) > 1]


def is_same(first: Tensor, second: Tensor) -> bool:
    """Zeros of another length are no other values."""
    return first.equal(second) or not (first.any() or second.any())


def no_samples() -> Findings:
    """What stops an integer port from being saved, if its samples are made up."""
    message = "The recipe has no calibration samples, so the scales are fitted to random noise."
    fix = "Add calibration: a folder of photos, an .npz or FILE.py:callable."
    return Findings([Finding("noise-samples", "error", message, fix)])


def spans(samples: list[Any]) -> list[tuple[float, float] | None]:
    """The lowest and highest value of each float input that varies."""
    found = []
    for column in zip(*samples, strict=True):
        filled = [x for x in column if x.numel()] or [torch.zeros(1)]  # A cache may be empty.
        ends = torch.stack([torch.stack(x.float().aminmax()) for x in filled])
        low, high = float(ends.min()), float(ends.max())
        found.append((low, high) if column[0].is_floating_point() and low < high else None)
    return found


def is_noise(x: Tensor) -> bool:
    """Whether these samples are random numbers.

    In a picture, neighbouring pixels are alike. In noise they differ as much as any two.
    """
    if x.dim() != 4 or x.shape[3] < 8 or not x.is_floating_point():
        return False
    return bool(x.diff(dim=3).square().mean() > 1.9 * x.var(dim=(2, 3)).mean())

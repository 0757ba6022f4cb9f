"""Samples and preprocessing that raise no error, and ruin the port."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from ..core.findings import Finding, Findings, Severity
from ..core.keys import Recipe
from ..core.samples import Samples
from ..core.tensors import fresh_copy, run_copy, run_model
from ..tasks import Task, task_of

FEWEST = 8
PREPROCESSING = (
    "Set mean, std and channel_order as in training. They apply after pixels are scaled to 0..1."
)


def check_samples(
    model: nn.Module,
    calibration: Samples,
    evaluation: Samples,
    recipe: Recipe,
    task: Task | None = None,
) -> Findings:
    """Whether the samples are like training's, are enough to calibrate with, and suit the task."""
    some_samples = list(calibration.spread(16))
    findings = Findings(
        batchnorm_witness(model, some_samples[::2]) or declared_witness(model, some_samples, recipe)
    )
    both = spans(some_samples), spans(list(evaluation.spread(16)))
    for name, ours, theirs in zip(calibration.input_names, *both, strict=True):
        if (
            ours
            and theirs
            and not 1 / 3 < (ratio := (ours[1] - ours[0]) / (theirs[1] - theirs[0])) < 3
        ):
            message = (
                f"{name} spans {ours[0]:.3g} to {ours[1]:.3g} in calibration, "
                f"and {theirs[0]:.3g} to {theirs[1]:.3g} in evaluation."
            )
            severity: Severity = (
                "warning" if 1 / 20 < ratio < 20 or not recipe.chip.integer else "error"
            )
            findings.append(
                Finding("range-mismatch", severity, message, "Preprocess both in the same way.")
            )
    task = (task or task_of(recipe)).fitted(run_copy(model, own) for own in evaluation.spread(64))
    findings += task.check(run_copy(model, evaluation[0]), evaluation)
    if not recipe.chip.integer:  # Nothing is calibrated.
        return findings
    looked_at = calibration.spread(64)
    distinct = len(
        {
            hashlib.sha256(b"".join(x.numpy().tobytes() for x in sample)).digest()
            for sample in looked_at
        }
    )
    fix = "Calibrate on 32 or more real, varied samples."
    if distinct <= len(looked_at) / 2:
        message = (
            f"Of {len(looked_at)} calibration samples, only {distinct} differ; the rest are"
            " identical copies."
        )
        findings.append(Finding("identical-samples", "warning", message, fix))
    elif calibration.items < FEWEST:
        message = (
            f"{calibration.items} calibration samples are too few: other inputs will exceed their"
            " ranges."
        )
        findings.append(Finding("few-samples", "warning", message, fix))
    if calibration.is_noise or all(is_noise(sample[0]) for sample in some_samples):
        message = (
            "The calibration samples are random noise, which excites the layers unlike real"
            " inputs do."
        )
        findings.append(Finding("noise-samples", "warning", message, fix))
    return findings


def spans(samples: list[Any]) -> list[tuple[float, float] | None]:
    """The lowest and highest value of each float input that varies."""
    ends = [
        torch.stack([torch.stack(x.float().aminmax()) for x in column])
        for column in zip(*samples, strict=True)
    ]
    return [
        (
            (float(end.min()), float(end.max()))
            if x.is_floating_point() and end.min() < end.max()
            else None
        )
        for x, end in zip(samples[0], ends, strict=True)
    ]


def is_noise(x: Tensor) -> bool:
    """In a picture, neighbouring pixels are alike. In noise they differ as much as any two."""
    if x.dim() != 4 or x.shape[3] < 8 or not x.is_floating_point():
        return False
    return bool(x.diff(dim=3).square().mean() > 1.9 * x.var(dim=(2, 3)).mean())


def batchnorm_witness(model: nn.Module, samples: list[Any]) -> list[Finding]:
    """The first BatchNorm remembers the mean and variance that it saw in training."""
    model, inputs = fresh_copy(model), list[tuple[str, Any, Tensor]]()

    def stop_here(norm: Any, args: Any) -> None:
        inputs.append((names[norm], norm, args[0].transpose(0, 1).flatten(1)[:, ::3].clone()))
        raise StopIteration

    names = {
        m: name
        for name, m in model.named_modules()
        if isinstance(m, nn.modules.batchnorm._BatchNorm)
    }
    for norm in names:
        norm.register_forward_pre_hook(stop_here)
    for sample in samples if names else ():
        with suppress(StopIteration):
            run_model(model, sample)
    if not inputs or not has_statistics(inputs[0][1]):
        return []
    name, norm, _ = inputs[0]
    values = torch.cat([x for _, own, x in inputs if own is norm], dim=1)
    alive = norm.running_var > 10 * norm.eps
    if values.shape[1] < 32 or not alive.any():
        return []
    spread = float((values.var(1) / norm.running_var)[alive].median().sqrt())
    shift = float(
        ((values.mean(1) - norm.running_mean).abs() / norm.running_var.sqrt())[alive].quantile(0.8)
    )
    if 0.35 < spread < 2.8 and shift < 1.5:
        return []
    message = (
        f"The samples contradict the model: at its first BatchNorm, they spread {spread:.3g} times"
        f" as much as in training, and lie {shift:.1f} standard deviations off."
    )
    return [wrong_range(spread, message, PREPROCESSING, name)]


def has_statistics(norm: Any) -> bool:
    """Whether training has run long enough for them to forget their starting values of 0 and 1."""
    if norm.running_var is None or (norm.running_var == 1).all():
        return False
    steps = int(norm.num_batches_tracked)  # Old checkpoints do not count, and leave this at 0.
    return steps == 0 or (1 - (norm.momentum or 1)) ** steps < 0.1


def wrong_range(ratio: float, message: str, fix: str, module: str | None = None) -> Finding:
    """`ratio` is the samples' spread over training's. Past 15, it can only be a factor of 255."""
    cause = "The normalisation (mean and std) seems to differ from training's."
    if ratio > 15:
        cause = "Pixels seem to be in the range 0..255, where the model expects about 0..1."
    elif ratio < 1 / 15:
        cause = "Pixels seem to be divided by 255 once too often."
    severity: Severity = "warning" if 1 / 15 < ratio < 15 else "error"
    return Finding("pixel-range", severity, f"{message} {cause}", fix, module=module)


def declared_witness(model: nn.Module, samples: list[Any], recipe: Recipe) -> list[Finding]:
    """timm's models and YOLOv5 say what they expect, which serves where there is no BatchNorm."""
    declared, span = getattr(model, "pretrained_cfg", None), spans(samples)[0]
    # Other weights than the hub's may have been trained on another range; YOLOv5's never are.
    own_weights = recipe.checkpoint or "pretrained" in recipe.model_args
    if not (span and isinstance(declared, Mapping) and "std" in declared) or (
        own_weights and recipe.model != "yolov5"
    ):
        return []
    mean, std = torch.tensor(declared["mean"]), torch.tensor(declared["std"])
    low, high = float((-mean / std).min()), float(((1 - mean) / std).max())
    ratio, slack = (span[1] - span[0]) / (high - low), 0.2 * (high - low)
    if ratio > 0.55 and span[0] > low - slack and span[1] < high + slack:
        return []
    message = (
        f"The samples span {span[0]:.3g} to {span[1]:.3g}, "
        f"but the model was trained on the pixel range {low:z.3g} to {high:.3g}."
    )
    fix = (
        f"Set mean: {list(declared['mean'])} and std: {list(declared['std'])}; they apply after"
        " scaling to 0..1."
    )
    return [wrong_range(ratio, message, fix)]

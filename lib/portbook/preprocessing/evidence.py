"""Compare the samples with what a model has stored about its training samples."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..core.findings import Finding, Severity
from ..core.keys import Recipe
from ..core.samples import Samples
from ..core.tensors import Tensors, fresh_copy, run_model
from ..core.torch_private import BatchNorm
from .pixels import Change, Scaling, changes, no_change, span_of

PREPROCESSING = "Check that the samples are preprocessed as in training."
# Misfits. With the right preprocessing, real photos stay below the first, even the bluest or the
# reddest of a set. Pixels in -1..1 where ImageNet's mean and std are due pass the second.
ODD, FAR = 0.5, 0.7
DECLARE = ("timm:", "yolov5")  # The models whose declared range is that of their weights.


class Fit(NamedTuple):
    """Samples against training, at the first BatchNorm."""

    spread: float  # The ratio of their standard deviations.
    shift: float  # Between their means, in standard deviations.

    @property
    def misfit(self) -> float:
        return math.hypot(math.log(max(self.spread, 1e-9)), self.shift)

    @property
    def contradicts(self) -> bool:
        """Whether it is wrong, even if nothing else fits."""
        return not (0.35 < self.spread < 2.8 and self.shift < 1.5)

    def __str__(self) -> str:
        return (
            f"spread {self.spread:.3g} times as much as in training, and lie {self.shift:.2f}"
            " standard deviations off"
        )


class Moments(NamedTuple):
    """Of the values that reach the first BatchNorm, by channel."""

    total: Tensor
    squares: Tensor
    number: int


class FirstNorm:
    """The first BatchNorm remembers the mean and variance that it saw in training."""

    def __init__(self, model: nn.Module) -> None:
        self.model = fresh_copy(model)
        self.name = ""
        self.norm: Any = None
        self.moments: list[Moments] = []
        modules = self.model.named_modules()
        self.names = {module: name for name, module in modules if isinstance(module, BatchNorm)}
        for norm in self.names:
            norm.register_forward_pre_hook(self.stop_here)

    def stop_here(self, norm: Any, args: tuple[Tensor, ...]) -> None:
        """A hook on every BatchNorm. It ends the run at whichever comes first."""
        if self.norm is None:
            self.norm = norm
            self.name = self.names[norm]
        if norm is self.norm:
            by_channel = args[0].transpose(0, 1).flatten(1)
            values = by_channel[:, ::3].double()  # A third of them is plenty.
            self.moments.append(Moments(values.sum(1), values.square().sum(1), values.shape[1]))
        raise StopIteration

    def fit(self, samples: Iterable[Tensors]) -> Fit | None:
        """None if the model remembers nothing, or refuses these samples."""
        if not self.names:
            return None
        self.moments = []
        for sample in samples:
            with suppress(Exception):  # The hook ends the run, unless the model refuses first.
                run_model(self.model, sample)
        norm = self.norm
        if not self.moments or not has_statistics(norm):
            return None
        total, squares, count = (sum(column) for column in zip(*self.moments, strict=True))
        # Small weights can leave every variance far below eps.
        alive = norm.running_var > min(10 * norm.eps, 1e-3 * float(norm.running_var.max()))
        if count < 32 or not alive.any():
            return None
        mean = total / count
        variance = (squares / count - mean.square()).clamp(min=0)
        variance_ratios = variance / norm.running_var
        squared_shifts = (mean - norm.running_mean).square() / norm.running_var
        spread = variance_ratios[alive].median().sqrt()
        shift = squared_shifts[alive].mean().sqrt()
        return Fit(float(spread), float(shift))


def has_statistics(norm: Any) -> bool:
    """Whether training has run long enough for them to forget their starting values of 0 and 1."""
    if norm.running_var is None or (norm.running_var == 1).all():
        return False
    kept_by_a_step = 1 - (norm.momentum or 1)
    left = kept_by_a_step ** int(norm.num_batches_tracked)  # Of the starting variance.
    # Old checkpoints and averaged ones do not count their steps, and then less than that is left.
    return left < 0.1 or left == 1 or bool(norm.running_var.median() < left / 2)


@dataclass
class Evidence:
    """What the model says about the samples' preprocessing."""

    finding: Finding | None = None
    change: Change | None = None  # The one that the finding names.
    plausible: list[Change] = field(default_factory=list)  # Not ruled out; the likeliest first.


def ask_model(model: nn.Module, calibration: Samples, recipe: Recipe) -> Evidence:
    """Whether the samples are like training's and, if not, which change would make them so."""
    samples = list(calibration.spread(16))
    start = no_change(samples, recipe)
    others = []
    if start:
        others = changes(start, channels=samples[0][start.position].shape[1])
    first = FirstNorm(model)
    if ours := first.fit(samples):
        evidence = ask_batchnorm(first, ours, samples, others)
    else:
        # One mistake at a time, since each costs runs of the whole model.
        single = [change for change in others if change.only_swaps or not change.swaps]
        evidence = Evidence(plausible=single)
    if start and (not evidence.finding or evidence.finding.severity == "note"):
        return ask_declaration(model, samples, start, recipe) or evidence
    return evidence


def ask_batchnorm(
    first: FirstNorm, ours: Fit, samples: list[Tensors], others: list[Change]
) -> Evidence:
    tried = [change for change in others if change.only_swaps or ours.misfit > ODD]
    fits = {}
    for change in tried:
        if fit := first.fit(map(change, samples)):
            fits[change] = fit
    good = [change for change in fits if fits[change].misfit < min(0.45 * ours.misfit, 1)]
    # Where two fit about as well, the smaller change is the likelier.
    good.sort(key=lambda change: fits[change].misfit + 0.015 * others.index(change))
    message = f"The samples are unlike those of training: at its first BatchNorm, they {ours}."
    if good and ours.misfit > FAR:
        best = good[0]
        message += f" With the change below, they {fits[best]}."
        finding = replace(wrong_preprocessing(message, best), module=first.name)
        # A BatchNorm is often blind to the order of the channels.
        swapped = [change for change in others if change.new == best.new.swapped()]
        return Evidence(finding, best, plausible=[best, *swapped])
    better = {change for change in fits if fits[change].misfit < ours.misfit}
    plausible = [change for change in fits if change.only_swaps or change in better]
    if ours.contradicts:
        finding = wrong_preprocessing(message, ratio=ours.spread)
        return Evidence(replace(finding, module=first.name), plausible=plausible)
    for change, fit in fits.items():
        if change.only_swaps and ours.shift > max(0.1, 2 * fit.shift):
            message = (
                "The samples fit the first BatchNorm a little better with red and blue swapped."
                " This is a false alarm if they are mostly blue."
            )
            fix = f"If they are not: {change.fix[0].lower()}{change.fix[1:]}"
            finding = Finding("channel-order", "note", message, fix, module=first.name)
            return Evidence(finding, change, plausible)
    return Evidence(plausible=plausible)


def ask_declaration(
    model: nn.Module, samples: list[Tensors], start: Change, recipe: Recipe
) -> Evidence | None:
    """timm's models and YOLOv5 say what they expect, which serves where there is no BatchNorm."""
    declared = getattr(model, "pretrained_cfg", None)
    # Other weights than the hub's may have been trained on another range; YOLOv5's never are.
    has_own_weights = recipe.checkpoint or "pretrained" in recipe.model_args
    if has_own_weights and recipe.model != "yolov5":
        return None
    if not isinstance(declared, Mapping) or "std" not in declared:
        return None
    scaling = Scaling(tuple(declared["mean"]), tuple(declared["std"]))
    pictures = [sample[start.position] for sample in samples]
    black, white = scaling.span()
    low, high = span_of(pictures)
    # Dark or foggy photos fill little of the range, though the recipe has the declared keys.
    is_declared = start.by_keys and start.old.span() == scaling.span()
    if low == high or is_declared or scaling.is_filled_by(pictures, slack=0.2):
        return None
    message = (
        f"The samples span {low:.3g} to {high:.3g}, "
        f"but the model was trained on the pixel range {black:z.3g} to {white:.3g}."
    )
    channels = pictures[0].shape[1]
    candidates = changes(start, channels)
    if channels == 3:
        candidates.insert(0, replace(start, new=scaling))
    for change in candidates:
        changed = [change(sample)[start.position] for sample in samples]
        if scaling.is_filled_by(changed, slack=0.2):
            # A model that the user has built may have been trained anew, on another range.
            finding = wrong_preprocessing(message, change, recipe.model.startswith(DECLARE))
            return Evidence(finding, change, plausible=[change])
    return Evidence(wrong_preprocessing(message, ratio=(high - low) / (white - black)))


def wrong_preprocessing(
    evidence: str, change: Change | None = None, is_proved: bool = True, ratio: float = 1
) -> Finding:
    """The finding for preprocessing that differs from training's.

    It is known to be wrong if a `change` `is_proved` to fit. `ratio` is the samples' spread over
    training's. Past 15, it can only be a factor of 255.
    """
    fix = PREPROCESSING
    if change:
        fix = change.fix
        gain, _ = change.gain_and_offset()
        ratio = float(1 / gain.mean())
    if change and change.only_swaps:
        cause = "The channels seem swapped: OpenCV reads BGR, and most else RGB."
        return Finding("channel-order", "error", f"{evidence} {cause}", fix)
    cause = "The normalisation (mean and std) seems to differ from training's."
    if ratio > 15:
        cause = "Pixels seem to be in the range 0..255, where the model expects about 0..1."
    elif ratio < 1 / 15:
        cause = "Pixels seem to be divided by 255 once too often."
    severity: Severity = "error" if (change and is_proved) or not 1 / 15 < ratio < 15 else "warning"
    return Finding("pixel-range", severity, f"{evidence} {cause}", fix)

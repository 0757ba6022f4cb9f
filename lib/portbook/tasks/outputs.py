"""Compare one output of a port with the float model's, over many samples, in bounded memory."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.tensors import decibels, in_pieces
from .score import OutputScore

MOST_WATCHED = 2**18  # How many of an output's values are followed from sample to sample.


class Powers(NamedTuple):
    signal: float
    noise: float


def powers(want: Tensor, got: Tensor) -> Powers:
    """Sums of squares. Equal infinities agree, as in a mask; NaN agrees with nothing."""
    if want.shape != got.shape:  # A list of boxes can change its length.
        signal = powers(want, want).signal + powers(got, got).signal
        return Powers(signal, noise=signal)
    signal = noise = 0.0
    for ours, theirs in in_pieces(want, got):
        signal += float(ours.nan_to_num(0, 0, 0).square().sum())
        gap = (ours - theirs).masked_fill_(ours == theirs, 0)
        noise += float(gap.nan_to_num(math.inf, math.inf, math.inf).square().sum())
    return Powers(signal, noise)


def distance(want: Tensor, got: Tensor) -> float:
    """The length of the difference, as a share of the length of `want`."""
    signal, noise = powers(want, got)
    return math.sqrt(noise / max(signal, 1e-24))


def count_values(x: Tensor) -> dict[int, int]:
    distinct, times = x.long().unique(return_counts=True)
    return dict(zip(distinct.tolist(), times.tolist(), strict=True))


def spread_within(x: Tensor) -> float:
    """The power that is left after taking the mean over the batch, or else the longest axis."""
    if x.numel() < 2:
        return 0.0
    axis = 0 if len(x) > 1 else int(np.argmax(x.shape))
    variances = x.float().var(axis, correction=0).nan_to_num(0, 0, 0)
    return float(variances.double().sum()) * x.shape[axis]


class Spread:
    """The sum of squares of each value around its mean over the samples, by Welford's method."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Tensor | None = None
        self.squares = 0.0

    def add(self, values: Tensor) -> None:
        self.count += 1
        mean = values if self.mean is None else self.mean
        offset = values - mean
        self.mean = mean + offset / self.count
        self.squares += float(offset.square().sum()) * (self.count - 1) / self.count


class Tally:
    """Signal is what changes from sample to sample: a port that gave a constant would have none."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.plain: list[float] = []  # By sample, as are the next two.
        self.noise: list[float] = []
        self.within: list[float] = []
        self.sizes: list[int] = []
        self.low, self.high = math.inf, -math.inf  # Of the float model's values.
        self.shapes: set[torch.Size] = set()
        self.step = 1  # From one watched value to the next.
        self.across = Spread()
        self.not_finite: str | None = None
        self.values: Counter[int] = Counter()  # Of an integer output, in the float model.
        self.changed: Counter[int] = Counter()

    def add(self, sample: str, want: Tensor, got: Tensor) -> None:
        signal, noise = powers(want, got)
        self.plain.append(signal)
        self.noise.append(noise)
        self.sizes.append(want.numel())
        if want.numel():
            self.low, self.high = (
                min(self.low, float(want.min())),
                max(self.high, float(want.max())),
            )
        if math.isinf(noise) and not self.not_finite:
            self.not_finite = sample
        self.shapes.add(want.shape)
        self.within.append(spread_within(want))
        if len(self.shapes) == 1:
            self.step = (want.numel() // MOST_WATCHED) | 1  # Odd, to meet every column of an image.
            self.across.add(want.flatten()[:: self.step].double().nan_to_num(0, 0, 0))
        if not want.is_floating_point():
            differs = want != got if want.shape == got.shape else torch.ones_like(want).bool()
            self.values.update(count_values(want))
            self.changed.update(count_values(want[differs]))

    def signals(self) -> np.ndarray:
        count = len(self.plain)
        shape = next(iter(self.shapes))
        if self.across.count == count > 1:
            varying = np.full(count, self.across.squares * self.step / (count - 1))
        elif count > 1 or shape[:1].numel() > 1:
            varying = np.array(self.within)
        else:  # One item says nothing of what varies.
            varying = np.array(self.plain)
        # An output that never varies, such as a table of anchors, has only its size to go by.
        return varying if varying.sum() > 1e-12 * sum(self.plain) else np.array(self.plain)

    def sample_db(self, index: int) -> float:
        return decibels(self.plain[index], self.noise[index])

    def sqnr(self, subset: list[int] | slice = slice(None)) -> float:
        return decibels(self.signals()[subset].sum(), np.array(self.noise)[subset].sum())

    def psnr(self, subset: list[int]) -> float:
        """The peak is the range of the float model's values over all the samples."""
        peaks = (self.high - self.low) ** 2 * np.array(self.sizes)[subset].sum()
        return decibels(peaks, np.array(self.noise)[subset].sum())

    def range_db(self) -> float:
        """With the differences between the values of one sample as signal too."""
        return decibels(self.signals().sum() + sum(self.within), sum(self.noise))

    def changed_share(self) -> float | None:
        """Of an integer output's values. A mask that is nearly all 0 must not hide behind that."""
        if not self.values:
            return None
        usual, times = self.values.most_common(1)[0]
        unusual = self.values.total() - times + self.changed[usual]
        return self.changed.total() / max(1, min(self.values.total(), 2 * unusual))

    def score(self, in_metric: bool) -> OutputScore:
        return OutputScore(
            name=self.name,
            sqnr_db=self.sqnr(),
            range_db=self.range_db(),
            plain_db=decibels(sum(self.plain), sum(self.noise)),
            changed=self.changed_share(),
            not_finite=self.not_finite,
            in_metric=in_metric,
        )


def deciding(tallies: list[Tally]) -> list[Tally]:
    """Those whose SQNR is the headline: integer outputs only if there is no other kind."""
    return [tally for tally in tallies if not tally.values] or tallies

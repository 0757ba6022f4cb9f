"""Smoothing: scale a small channel up before rounding, and lower the weights that read it.

The channel then gets more of the input's grid, and its weights less of theirs (SmoothQuant, Xiao et
al., 2022). Each gain is chosen so that the two errors change the model's output least.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...core.arithmetic import Arithmetic
from ...graph import Graph
from ...graph.plan import per_column
from ..observe import RangesAt
from ..rounding import leftover_power
from .headroom import Headroom, best_headroom
from .inlets import inlets
from .sensitivity import Sensitivity

MOST_GAIN = 32
CAUTION = 3  # A weight's error repeats at every position, and other samples correlate less.
LARGEST, NEARLY_LARGEST, SUM = 8, 4, 1  # Norms. A high one is a smooth maximum.
ROUNDS = 40
TINY = 1e-300


class Noise(NamedTuple):
    """Rounding noise at the model's output, as a function of the squared gains.

    A channel's gain lowers its entry in `falls`, and raises that in `rises`.
    """

    falls: np.ndarray  # On such short vectors, NumPy is several times quicker than torch.
    falls_norm: int
    rises: np.ndarray
    rises_norm: int

    def at(self, squares: np.ndarray) -> float:
        falling = norm(self.falls / squares, self.falls_norm)
        return falling * norm(self.rises * squares, self.rises_norm)


def norm(x: np.ndarray, order: int) -> float:
    top = max(float(x.max()), TINY)
    return top if order == LARGEST else top * float(((x / top) ** order).sum()) ** (1 / order)


def shares(x: np.ndarray, order: int) -> np.ndarray:
    """Each value's share of the norm."""
    powers = (x / max(x.max(), TINY)) ** order
    return powers / max(powers.sum(), TINY)


class Smoothed(NamedTuple):
    gain: Tensor
    noise: float


@np.errstate(all="ignore")  # Where a value overflows, the plain gain wins.
def best_gain(noises: list[Noise]) -> Smoothed:
    """Move each gain towards where what it saves and what it costs balance."""
    squares = np.ones_like(noises[0].falls)
    plain = Smoothed(torch.ones(len(squares)), noise_at(noises, None))
    if not 0 < plain.noise < np.inf:
        return plain
    for _ in range(ROUNDS):
        saves = np.full_like(squares, 1e-6 * plain.noise / len(squares))
        costs = saves.copy()
        for noise in noises:
            size = noise.at(squares)
            saves += size * shares(noise.falls / squares, noise.falls_norm)
            costs += size * shares(noise.rises * squares, noise.rises_norm)
        squares *= (saves / costs) ** (1 / (LARGEST + 1))
        squares = (squares / squares.min()).clip(max=MOST_GAIN**2)
    # The steps followed smooth maxima, and the true ones may prefer milder gains.
    gains = [torch.tensor(squares ** (strength / 2)) for strength in (1, 0.8, 0.6, 0.4)]
    candidates = [Smoothed(gain.float(), noise_at(noises, gain)) for gain in gains]
    found = min(candidates, key=lambda candidate: candidate.noise)
    return found if found.noise < 0.9 * plain.noise else plain


def noise_at(noises: list[Noise], gain: Tensor | None) -> float:
    squares = np.ones(()) if gain is None else on_cpu(gain).square().numpy()
    return sum(noise.at(squares) for noise in noises)


@dataclass
class NoiseModel:
    """What rounding should cost, from calibration's ranges and the output's sensitivity."""

    graph: Graph
    arithmetic: Arithmetic
    ranges: RangesAt
    sensitivity: Sensitivity
    has_enough: bool = True  # Samples, to tell one channel's range from another's.

    @cached_property
    def headrooms(self) -> dict[str, Headroom]:
        """By point. The points of one inlet share an adapter, so they must share its grid."""
        found = self.sensitivity
        if not self.has_enough:
            return dict.fromkeys(self.ranges, Headroom(blend=1))
        headrooms: dict[str, Headroom] = {}
        for inlet in inlets(self.graph):
            points = [self.graph.point_of[name] for name in inlet.layers]
            if studied := [point for point in points if point in found.points]:
                headrooms |= dict.fromkeys(points, self.headroom_for(studied))
        alone = [point for point in found.points if point not in headrooms]
        return headrooms | {point: self.headroom_for([point]) for point in alone}

    def headroom_for(self, points: list[str]) -> Headroom:
        found = self.sensitivity
        sensitivity = torch.stack([found.points[point] for point in points]).sum(0)
        clipping = torch.stack([found.clipping[point] for point in points]).sum(0)
        return best_headroom(self.ranges[points[0]], sensitivity, clipping, found.items)

    @property
    def device(self) -> torch.device:
        return self.graph.modules[self.graph.layers[0]].weight.device

    def of_point(self, point: str, centred: bool) -> list[Noise]:
        """The largest channel sets the step, and an error is a twelfth of its square."""
        if point not in self.sensitivity.points:
            return []
        ranges = self.headrooms[point].around(self.ranges[point])
        step = (ranges.high - ranges.low) / 255 if centred else ranges.largest / 127
        sensitivity = on_cpu(self.sensitivity.points[point])
        return [Noise(sensitivity.numpy(), SUM, on_cpu(step).numpy() ** 2 / 12, LARGEST)]

    def of_columns(self, name: str, stretched: bool) -> list[Noise]:
        """The layer's weights, by the gain of its input channels. Their largest sets the step."""
        if name not in self.sensitivity.outputs:
            return []
        sensitivity, sizes = on_cpu(self.sensitivity.outputs[name]), self.sizes(name).square()
        by_group = getattr(self.graph.modules[name], "groups", 1), -1
        powers = self.input_powers[name].numpy()
        if not stretched:
            columns = sizes.unflatten(0, by_group).amax(1).flatten()
            return [Noise((sensitivity.sum() * columns).numpy(), LARGEST, powers, SUM)]
        # Each row has its own largest weight. One smooth maximum stands in for them all.
        columns = (sensitivity[:, None] * sizes).unflatten(0, by_group).sum(1).flatten()
        smooth_maximum = max(norm(columns.numpy(), NEARLY_LARGEST), TINY)
        columns *= (sensitivity * sizes.amax(1)).sum() / smooth_maximum
        return [Noise(columns.numpy(), NEARLY_LARGEST, powers, SUM)]

    def of_rows(self, name: str) -> list[Noise]:
        """The weights of a layer with one scale, by the gain of its output channels."""
        if name not in self.sensitivity.outputs:
            return []
        sensitivity = on_cpu(self.sensitivity.outputs[name]) * self.input_powers[name].sum()
        return [Noise(sensitivity.numpy(), SUM, self.sizes(name).amax(1).numpy() ** 2, LARGEST)]

    def saved_by_stretching(self, name: str, columns: Tensor | None, rows: Tensor | None) -> float:
        """If each row had a scale of its own.

        Its input and its output channels have these gains.
        """
        if name not in self.sensitivity.outputs:
            return 0.0
        sizes, powers = self.sizes(name), self.input_powers[name]
        if columns is not None:
            sizes = sizes / per_column(self.graph.modules[name], on_cpu(columns)).flatten(1)
            powers = powers * on_cpu(columns).square()
        largest = sizes.amax(1)
        gain = torch.ones_like(largest) if rows is None else on_cpu(rows)
        shared = (largest * gain).max() / gain
        sensitivity = on_cpu(self.sensitivity.outputs[name])
        return float((sensitivity * (shared.square() - largest.square())).sum() * powers.sum())

    def sizes(self, name: str) -> Tensor:
        """The largest weight between each output channel and each input channel."""
        weight = self.graph.modules[name].weight
        return on_cpu(weight.abs().reshape(*weight.shape[:2], -1).amax(2))

    @cached_property
    def input_powers(self) -> dict[str, Tensor]:
        """By layer and input channel: the noise from weights whose largest is 1."""
        powers = {}
        for name, correlations in self.sensitivity.correlations.items():
            layer = self.graph.modules[name]
            groups, taps = getattr(layer, "groups", 1), layer.weight[0, 0].numel()
            leftover = leftover_power(correlations, groups, layer.weight[0].numel())
            by_channel = on_cpu(leftover).view(-1, taps).sum(1) / groups
            powers[name] = CAUTION * by_channel / self.arithmetic.weight_levels**2 / 12
        return powers


def on_cpu(x: Tensor) -> Tensor:
    return x.detach().cpu().double()

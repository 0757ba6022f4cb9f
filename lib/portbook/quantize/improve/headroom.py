"""Headroom: a channel that was small on the calibration samples can be large on the next one.

Under one scale that does no harm, but a gain takes the channel to the edge of the grid. Near the
input, channels are steady. Deep in a model, each is large for only a few kinds of photo. So each
point gets its own headroom. To choose it, we leave out each channel's largest sample, and measure
the error from clipping that sample.
"""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from ..observe import Ranges

BLENDS = (0, 0.15, 0.3, 0.45, 0.6, 0.8, 1)
MARGINS = (1, 1.1, 1.25, 1.5, 2)
# Gains seldom take a channel to the very edge, and clipping harms only a few of the samples.
CLIPPING_WEIGHT = 0.1
PLENTY = 24  # With fewer samples, clipping harms more of the unseen ones.
UNSEEN = 2  # Over the root of the values seen: the share of its span that a range gains at least.
CHUNK = 2**16  # Values at a time, each with an error for every headroom.


class Headroom(NamedTuple):
    blend: float = 0  # 0: each channel reaches as far as it did. 1: as far as the largest.
    margin: float = 1

    def for_reach(self, reach: Tensor) -> Tensor:
        reach = reach.clamp(min=0).maximum(reach.median())
        return self.margin * reach ** (1 - self.blend) * reach.max() ** self.blend

    def around(self, ranges: Ranges) -> Ranges:
        low, high = -self.for_reach(-ranges.low), self.for_reach(ranges.high)
        # After a global pool a sample gives a channel one value, and so few show little of a range.
        unseen = (ranges.high - ranges.low) * UNSEEN / math.sqrt(max(ranges.count, 1))
        if ranges.low.min() < 0:
            low = low.minimum(ranges.low - unseen)
        return replace(ranges, low=low, high=high.maximum(ranges.high + unseen))


HEADROOMS = [Headroom(blend, margin) for blend, margin in product(BLENDS, MARGINS)]


def reaches(largest: Tensor) -> Tensor:
    """(headrooms, channels)"""
    return torch.stack([headroom.for_reach(largest) for headroom in HEADROOMS])


def clipping_by_headroom(
    values: Tensor, gradient: Tensor, runner_up: Tensor, limits: Tensor
) -> Tensor:
    """The output's noise if these items had been unseen. `limits` are the runner-up's reaches.

    An item's errors are summed before they are squared: a new kind of object is clipped in many
    places at once, and all in one direction. Values and gradient are (items, channels, positions).
    """
    moves = values.new_zeros(len(HEADROOMS), len(values))
    records = (values.abs() > runner_up[:, None]).nonzero()
    for chunk in records.split(CHUNK):
        item, channel, position = chunk.T
        large = values[item, channel, position]
        errors = (large.abs() - limits[:, channel]).clamp_(min=0) * large.sign()
        moves.index_add_(1, item, errors * gradient[item, channel, position])
    return moves.square().sum(1)


def best_headroom(ranges: Ranges, sensitivity: Tensor, clipping: Tensor, items: int) -> Headroom:
    """The headroom with the least noise.

    `sensitivity` is by channel, and `clipping` is the noise for each headroom.
    """
    steps = reaches(ranges.largest) / 255
    rounding = (sensitivity * steps.square()).sum(1) / 12
    weight = CLIPPING_WEIGHT * max(1, PLENTY / items) ** 2
    return HEADROOMS[int((rounding + weight * clipping).argmin())]

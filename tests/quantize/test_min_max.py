"""The ladder never makes an output clearly worse than plain min-max does."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional

import portbook
from portbook.quantize.improve.headroom import Headroom
from portbook.quantize.observe import ranges_of
from portbook.tasks import as_task
from tests.helpers import Net, with_statistics

WORSE_DB = 1.5


def several_heads(seed):
    """A random trunk, with heads that see many values of a sample, a few, or only its largest."""
    dice = random.Random(seed)
    torch.manual_seed(seed)
    layers, width = [], 3
    for _ in range(dice.randint(1, 3)):
        kernel, outputs = dice.choice([1, 3, 5]), dice.choice([8, 16])
        layers.append(nn.Conv2d(width, outputs, kernel, dice.choice([1, 2]), kernel // 2))
        layers.append(dice.choice([nn.BatchNorm2d, nn.Identity])(outputs))
        layers.append(dice.choice([nn.ReLU, nn.SiLU, nn.LeakyReLU, nn.Identity])())
        width = outputs

    def forward(m, x):
        x = m.trunk(x)
        largest = functional.adaptive_max_pool2d(x, 1).flatten(1)
        return m.pooled(x), m.dense(x), m.largest(largest)

    pooled = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 16), nn.BatchNorm1d(16)]
    return Net(
        forward,
        trunk=nn.Sequential(*layers),
        pooled=nn.Sequential(*pooled, nn.ReLU(), nn.Linear(16, 5)),
        dense=nn.Conv2d(width, 3, 1),
        largest=nn.Linear(width, 6),
    )


def pictures(count):
    """Smooth, and each with its own colour and contrast."""
    coarse = torch.rand(count, 3, 4, 4) * torch.rand(count, 1, 1, 1) + torch.rand(count, 3, 1, 1)
    return functional.interpolate(coarse / 2, size=16, mode="bicubic").clamp(0, 1)


@pytest.mark.parametrize("seed", range(12))
def test_no_output_is_clearly_worse_where_min_max_would_do(seed):
    model = several_heads(seed)
    calibration, evaluation = pictures(32), pictures(16)
    model = with_statistics(model, [(pictures(64),)])
    plain = portbook.port(model, calibration, evaluation, optimize=False)
    # A limit that min-max just meets, so that adapters are bought too.
    job = plain.replace(optimize=True, min_sqnr_db=plain.score.ported - 1)
    for theirs, ours in zip(plain.score.outputs, job.score.outputs, strict=True):
        assert ours.sqnr_db >= theirs.sqnr_db - WORSE_DB


def test_a_range_from_few_values_gets_room_on_both_sides():
    """This was the cause: after a global pool, 24 samples show 24 values of each channel."""

    def room(positions):
        values = torch.linspace(0.1, 1, 24).view(24, 1, 1).repeat(1, 3, positions)
        values[0, 0] = -0.01
        around = Headroom().around(ranges_of(values))
        return float(around.low[1]), float(around.high[1])

    low, high = room(positions=1)
    assert low < -0.2 and high > 1.3
    assert room(positions=10_000) == pytest.approx((0, 1), abs=0.01)


def test_probabilities_are_judged_as_logits():
    """This was the other cause: a classifier that is sure of its samples showed no error."""
    logits = torch.tensor([[15.0, -15.0], [-0.5, 0.5]])
    (counted,) = as_task("classification").what_counts([logits.softmax(1)], [logits.softmax(1)])
    assert torch.allclose(counted, logits, atol=1e-4)

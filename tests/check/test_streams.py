"""What a saved model cannot do: remember earlier calls, or follow values into Python."""

import logging
from collections import deque

import pytest
import torch
from torch import nn

import portbook
from tests.helpers import Net, codes

X = torch.rand(16, 6, generator=torch.Generator().manual_seed(0))
logger = logging.getLogger(__name__)


def port(forward, samples=X, **parts):
    torch.manual_seed(0)
    return portbook.port(Net(forward, a=nn.Linear(6, 4), **parts), samples, target="cuda")


def first_frame(m, x):
    if m.kept is None:
        m.kept = x.clone()
    return m.a(x - m.kept)


def every_30th(m, x):
    m.calls += 1
    return m.a(x) * (m.calls % 30 > 0)


def in_a_list(m, x):
    m.levels.append(len(m.levels))
    return m.a(x) * len(m.levels)


def after_100(m, x):
    m.calls += 1
    return m.a(x) * (2 if m.calls > 100 else 1)


def running_maximum(m, x):
    m.kept = x.max().clamp(min=3 if m.kept is None else m.kept)
    return m.a(x / m.kept)


def full_window(m, x):
    m.window.append(x)
    return m.a(m.window[0] if len(m.window) == 32 else x)


def table_by_length(m, x):
    if m.kept is None or len(m.kept) != x.shape[1]:
        m.kept = torch.arange(x.shape[1]).type_as(x)[:, None]
    return m.a(x + m.kept)


def only_counts(m, x):
    m.calls += 1
    m.kept = m.a(x)
    return m.kept


@pytest.mark.parametrize(
    ("forward", "is_wrong"),
    [
        (first_frame, True),
        (every_30th, True),
        (in_a_list, True),
        (after_100, True),
        (running_maximum, True),
        (full_window, True),
        (table_by_length, False),
        (only_counts, False),
    ],
)
def test_a_stream_against_fresh_copies(forward, is_wrong):
    lengths = (3, 3, 3, 5) if forward is table_by_length else (1, 1, 1, 1)
    samples = [(X[None, at : at + length],) for at, length in enumerate(lengths)]
    state = {"kept": None, "calls": 0, "levels": [], "window": deque(maxlen=32)}
    findings = port(forward, samples, **state).findings(2)
    assert codes(findings) == codes(findings, "error") == (["cached-state"] if is_wrong else [])


def clipped(m, x):
    if x.max() > 1:
        x = x.clamp(max=1)
    return m.a(x)


def scaled(m, x):
    m.peak = max(1.0, x.max().item())
    return m.a(x / m.peak)


def repeated(m, x):
    while x.max() > 1:
        x = x / 2
    return m.a(x)


def by_count(m, x):
    return m.a(x) / max(1, len(x[x >= 0]))


def for_each_found(m, x):
    total = m.a(x)
    for value in x[x >= 0]:
        total = total + value
    return total


def as_a_list(m, x):
    return m.a(x) / max(10.0, max(x.flatten().tolist()))


def compared(m, x):
    return x if torch.equal(x, x * 0) else m.a(x)


def any_far_out(m, x):
    return x if len(x[x > 50]) else m.a(x)


def checked(m, x):
    assert (
        x.min() >= 0  # On a line of its own.
    ), "negative"
    if x.isnan().any():
        raise ValueError(f"{x.max().item()}")
    if x.max() > 9:
        logger.warning("loud")
    logger.debug("mean %s", x.mean().item())
    m.last_norm = float(x.norm())
    return m.a(x)


def masked(m, x):
    out = m.a(x)
    out[out < 0] = out[out < 0] * 2
    return out if out.shape[1] == 4 else -out


@pytest.mark.parametrize(
    ("forward", "found"),
    [
        (clipped, ["value-branch"]),
        (scaled, ["frozen-value"]),
        (repeated, ["value-branch"]),
        (by_count, ["frozen-shape"]),
        (for_each_found, ["frozen-loop"]),
        (as_a_list, ["frozen-value"]),
        (compared, ["value-branch"]),
        (any_far_out, ["frozen-value"]),
        (checked, []),
        (masked, []),
    ],
)
def test_what_is_frozen_from_values_fails_though_every_sample_is_right(forward, found):
    findings = port(forward).findings(4)
    assert codes(findings, "error") == found
    lines = {line for *_, line in forward.__code__.co_lines()}
    assert all(error.file == __file__ and error.line in lines for error in findings.errors)

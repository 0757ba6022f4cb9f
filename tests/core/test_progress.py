"""A terminal shows the running step with a bar. A log gets one line for each step."""

import io
import re
import sys

import pytest
from torch import nn

import portbook
from tests.helpers import smooth_samples


@pytest.mark.parametrize("is_terminal", [True, False])
def test_each_step_is_named(tmp_path, monkeypatch, no_reload, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    portbook.port(nn.Linear(6, 3), smooth_samples(1, 6, count=16), target="cuda").save(tmp_path)
    steps = set(re.findall(r"Step (\d) of 5: [\w ]+ \|", screen.getvalue()))
    if is_terminal:
        assert steps == set("12345") and f"Saved in {tmp_path}.\nNext: " in screen.getvalue()
    else:
        assert [line[:6] for line in screen.getvalue().splitlines()] == [
            f"Step {n}" for n in "12345"
        ]

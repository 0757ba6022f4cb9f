"""What the generated constants say. None of this needs a compiler."""

import pytest
import torch
from torch import nn

from portbook.targets.cambricon.board.vectors import limit_for
from tests.board.rig import photo_job, saved
from tests.helpers import Net


@pytest.mark.parametrize(
    ("finish", "keys", "words"),
    [
        (lambda x: (x, x.sort(1).values), {}, "AnswerKind::Classes"),
        (lambda x: (x.sort(1).values, x), {}, "the model ends with host.py"),
        (lambda x: x, {"decode": lambda x: int(x.argmin())}, "decode is your own Python"),
        (lambda x: x, {"pixel_max": 4095}, 'why_not = "its white is 4095'),
    ],
    ids=["tail beside the scores", "tail before the scores", "own decode", "deep pixels"],
)
def test_only_what_is_known_is_done_in_cpp(tmp_path, finish, keys, words):
    model = Net(lambda m, x: finish(m.a(x).flatten(1)), a=nn.Conv2d(3, 4, 4))
    job = photo_job(model, tmp_path / "photos", (3, 4, 4), task="classification", **keys)
    folder = saved(job, tmp_path / "offline").folder
    assert words in (folder / "board/src/model_config.cpp").read_text()


@pytest.mark.parametrize(
    ("second", "rounding", "limit"),
    [
        (-1, 0, 0.1),  # The usual one.
        (1.06, 0, 0.02),  # Or one constant would pass for both samples.
        (1, 0.01, 0.022),  # What quantizing costs, twice.
        (-1, 5, 0.5),  # Zeros never pass.
        (-1, torch.nan, 0.5),
    ],
)
def test_the_limit_of_check(second, rounding, limit):
    simulated = [torch.ones(9), torch.ones(9) * second]
    in_float = [x * (1 + rounding) for x in simulated]
    assert limit_for(simulated, in_float) == pytest.approx(limit, rel=1e-3)

"""offline/README.md, for a reader who has never seen portbook."""

import pytest
import torch
from torch import nn

from portbook import port
from portbook.save.folder import changed_files
from portbook.save.manifest import withdraw_verdict
from tests.helpers import Net, ported, smooth_samples

AWKWARD = "boxes`\n# <b>猫</b>"


@pytest.mark.parametrize(
    ("target", "commands"),
    [
        ("mlu220", ["compile.py --mode offline", "cmake ..", "run_model check", "measure RUN OUT"]),
        ("cpu", ["InferenceSession", "compile_pt2.py", "build/run_model"]),
        ("cuda", ["compile_pt2.py cuda", "cmake -S cpp", "build/run_model cuda"]),
    ],
)
def test_the_tensors_and_the_commands_in_order(tmp_path, target, commands):
    model = Net(lambda m, x: {AWKWARD: m.a(x)}, a=nn.Conv2d(3, 5, 3))
    ported(model, smooth_samples(1, 3, 6, 8), tmp_path, target=target, optimize=False)
    text = (tmp_path / "README.md").read_text()
    assert "Verdict: none" in text and "[1, 3, 6, 8]" in text and "[1, 5, 4, 6]" in text
    assert (
        all(line.startswith("    ") for line in text.splitlines() if "猫" in line) and "猫" in text
    )
    places = [text.index(command) for command in commands]
    assert places == sorted(places)


def test_it_follows_the_verdict(tmp_path):
    job = port(nn.Linear(4, 3), list(torch.randn(16, 1, 4)), optimize=False, min_sqnr_db=99)
    with pytest.warns(UserWarning, match="fail"):
        job.save(tmp_path)
    text = (tmp_path / "README.md").read_text()
    assert all(words in text for words in ("Verdict: fail", "Cost: ", "[tolerance-missed]"))
    withdraw_verdict(tmp_path)
    assert "Verdict: out of date" in (tmp_path / "README.md").read_text()
    assert changed_files(tmp_path) == []

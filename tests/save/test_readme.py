"""offline/README.md, for a reader who has never seen portbook."""

import pytest
import torch
from torch import nn

from portbook import port
from portbook.save.folder import changed_files
from tests.helpers import Net, job_for, smooth_samples

AWKWARD = "boxes`\n# <b>猫</b>"


@pytest.mark.parametrize(
    ("target", "commands"),
    [
        ("mlu220", ["compile.py --mode offline", "cmake ..", "run_model check", "measure RUN OUT"]),
        ("cpu", ["model.onnx", "InferenceSession"]),
        ("cuda", ["compile_pt2.py cuda", "cmake -S cpp", "build/run_model cuda"]),
    ],
)
def test_the_tensors_and_the_commands_in_order(tmp_path, no_reload, target, commands):
    model = Net(lambda m, x: {AWKWARD: m.a(x)}, a=nn.Conv2d(3, 5, 3))
    job_for(model, smooth_samples(1, 3, 6, 8), target=target, optimize=False).save(tmp_path)
    text = (tmp_path / "README.md").read_text()
    assert "Verdict: pass" in text
    assert "[1, 3, 6, 8]" in text and "[1, 5, 4, 6]" in text
    assert (
        all(line.startswith("    ") for line in text.splitlines() if "猫" in line) and "猫" in text
    )
    places = [text.index(command) for command in commands]
    assert places == sorted(places)


def test_it_has_the_verdict_with_its_reasons(tmp_path, no_reload):
    port(nn.Linear(4, 3), list(torch.randn(4, 1, 4)), optimize=False).save(tmp_path)
    text = (tmp_path / "README.md").read_text()
    assert all(words in text for words in ("Verdict: warn", "Cost: ", "[few-samples]"))
    assert changed_files(tmp_path) == []

"""offline/README.md, for a reader who has never seen portbook."""

import re

import pytest
import torch
from torch import nn

from portbook import Findings, port
from portbook.core.findings import Finding
from portbook.save.folder import changed_files
from portbook.targets.advice import what_next
from portbook.workbook import open_run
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


@pytest.mark.full
def test_cuda_says_what_has_run_and_gives_no_figure_for_half_precision(tmp_path):
    run = open_run(tmp_path, 5, target="cuda")
    verdicts = [repr(run.finish()), str(run.job)]
    files = [(tmp_path / name).read_text() for name in ("report.html", "offline/README.md")]
    for text in verdicts + files:
        ran, not_run = re.search(r"Has run correctly: (.*)\. Has not: (.*)\.", text).groups()
        assert "saved files in Python" in ran and "C++" in not_run and "C++" not in ran
        assert ("GPU" in ran) == torch.cuda.is_available()
        assert "(simulated," not in text


def test_a_warning_that_compiling_decides_leads_straight_to_the_command():
    warning = Finding("stored-operand", "warning", "It may.", "Compile the bundle.")
    assert what_next(Findings([warning]), "Compile.") == "Compile."

"""Every target, and a new MLU, through the same steps."""

import json
from dataclasses import replace

import pytest
import torch
from torch import nn

import portbook
from portbook.core.targets import TARGETS
from portbook.save.offline import RUNTIMES
from tests.helpers import codes, smooth_samples

NEW = {"mlu290": replace(TARGETS["mlu270"], name="mlu290", core_counts=(1, 64))}
FILES = {
    "cambricon": {"model.py", "weights.pth", "compile.py"},
    "onnxruntime": {"model.onnx"},
    "libtorch": {"model.onnx", "cpp/main.cpp"},
}


@pytest.mark.parametrize("name", [*TARGETS, *NEW])
def test_a_target_is_one_entry(tmp_path, monkeypatch, name):
    target = (TARGETS | NEW)[name]
    monkeypatch.setitem(TARGETS, name, target)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.SiLU(), nn.Flatten(), nn.Linear(96, 5))
    job = portbook.port(model, smooth_samples(1, 3, 6, 8, count=16), target=name)
    job.save(folder := tmp_path / "o")
    manifest = json.loads((folder / "manifest.json").read_text())
    assert codes(job.findings()) == [] and "reloaded" in codes(job.findings(), "note")
    assert FILES[target.runtime] <= manifest["checksums"].keys()
    assert (manifest["verdict"], manifest["target"]) == ("pass", name)
    assert manifest["metrics"]["quantized"] > (25 if target.integer else 55)
    assert RUNTIMES[target.runtime].next_command(job.findings(), "offline")

"""Every target, another MLU and a fourth target, through the same five steps."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import portbook
from portbook.core.findings import InputError, ModelFault
from portbook.core.folders import files_in
from portbook.targets import TARGETS
from portbook.targets.cambricon import Cambricon
from tests.helpers import ROOT, Net, codes, smooth_samples
from tests.targets import tiny_chip

SAMPLES = smooth_samples(1, 3, 6, 8, count=16)
NEW = {"mlu290": Cambricon("MLU290", core_counts=(1, 64)), "tiny": tiny_chip.TinyChip()}
COMMON = {"README.md", "manifest.json", "samples.pt"}
MODEL_FILES = {"cpu": {"model.onnx"}, "tiny": {"model.npz"}}
MODEL_FILES["cuda"] = {"model.onnx", "model.pt2", "model.torchscript.pt"}


def small_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.SiLU(), nn.Flatten(), nn.Linear(96, 5)).eval()


@pytest.fixture(autouse=True)
def new_targets(monkeypatch):
    for name, target in NEW.items():
        monkeypatch.setitem(TARGETS, name, target)


@pytest.mark.parametrize("name", [*TARGETS, *NEW])
def test_a_target_saves_only_what_it_runs(tmp_path, name):
    job = portbook.port(small_model(), SAMPLES, target=name).save(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert codes(job.findings()) == []
    assert (manifest["verdict"], manifest["target"]) == ("pass", name)
    assert manifest["metrics"]["quantized"] > (25 if job.target.arithmetic.integer else 55)
    files = set(files_in(tmp_path))
    models = {file for file in files - COMMON if file.endswith((".pt", ".pt2", ".onnx", ".npz"))}
    assert files >= COMMON and models == MODEL_FILES.get(name, set())
    assert ("weights.pth" in files, "cpp/main.cpp" in files) == ("mlu" in name, name == "cuda")
    assert f"Next: {job.target.next_command(str(tmp_path), manifest)}" in str(job)
    assert job.has("trace") == (name == "cuda")


def test_the_fourth_targets_file_is_the_model_that_was_judged(tmp_path):
    job = portbook.port(model := small_model(), SAMPLES, target="tiny").save(tmp_path)
    arrays = np.load(tmp_path / "model.npz")
    scales = json.loads((tmp_path / "manifest.json").read_text())["input_scales"]
    assert np.abs(arrays["0.weight"]).max() == 63
    x = SAMPLES[0][0]
    expected = job.quantized(x)
    for name, layer in model.named_children():
        if name in scales:
            layer.weight.data = torch.tensor(arrays[f"{name}.weight"] / arrays[f"{name}.scale"])
            x = (x * scales[name]).round().clamp(-128, 127) / scales[name]
        x = layer(x)
    assert torch.allclose(x, expected, atol=1e-5)


def test_the_fourth_target_fails_a_port_that_loses_too_much(tmp_path):
    job = portbook.port(small_model(), SAMPLES, target="tiny", min_sqnr_db=45)
    with pytest.raises(ModelFault, match="tolerance-missed"):
        job.save(tmp_path)
    assert not files_in(tmp_path)


def test_the_docs_show_the_fourth_target():
    assert Path(tiny_chip.__file__).read_text() in (ROOT / "CONTRIBUTING.md").read_text()


@pytest.mark.parametrize(("name", "counted"), [("cpu", False), ("mlu220", False), ("cuda", True)])
def test_a_finding_about_the_trace_counts_only_where_it_is_saved(name, counted):
    model = Net(lambda m, x: m.a(x) + torch.arange(6, device=x.device), a=nn.Conv2d(3, 4, 3))
    job = portbook.port(model, SAMPLES, target=name)
    assert "baked-device" in codes(job.trace.findings, "note", "warning")
    assert ("baked-device" in [found.code for found in job.findings()]) == counted


def test_an_unknown_target_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match=r"one of mlu220, .*tiny, not 'tpu'"):
        portbook.port(small_model(), SAMPLES, target="tpu")


@pytest.mark.parametrize("name", ["mlu220", "cpu"])
@pytest.mark.parametrize("number", [torch.Tensor.item, float, int])
def test_a_value_that_passes_through_python_fails_without_the_trace(name, number):
    model = Net(lambda m, x: m.a(x) * number(x.max() + 2), a=nn.Conv2d(3, 4, 3))
    (error,) = portbook.port(model, SAMPLES, target=name).findings().errors
    assert error.code in ("unsupported-operator", "capture-failed") and error.file == __file__


def test_a_model_that_no_tracer_follows_is_saved_from_its_graph(tmp_path):
    def forward(m, x):
        y = m.a(x)
        y.data.mul_(2)
        return y

    job = portbook.port(Net(forward, a=small_model()), SAMPLES, target="cpu").save(tmp_path)
    assert codes(job.findings()) == [] and job.outcome.score.ported > 25
    assert codes(job.trace.findings, "error") == ["data-attribute"]

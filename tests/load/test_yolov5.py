import numpy as np
import pytest
import torch
from torch import nn

import portbook
from portbook import load
from portbook.core.findings import ModelFault
from portbook.core.recipe import make_recipe
from portbook.core.tensors import relative_error, run_model
from portbook.models import yolov5
from scripts.yolov5_layout import narrow_yolov5, save_as_yolov5
from tests.cases.models import edited_yolov5
from tests.helpers import codes, smooth_samples, with_statistics, yolov5n_keys
from tests.load.detectors import Anchored

SAMPLES = smooth_samples(1, 3, 64, 64, count=4)


def trained(release, seed=0):
    torch.manual_seed(seed)
    return with_statistics(
        narrow_yolov5(["cat", "狗"], torch.rand(3, 3, 2) * 50 + 5, release, width=4), SAMPLES
    )


def opened(path):
    return load.load_model(make_recipe({"model": "yolov5", "checkpoint": str(path)}))


@pytest.mark.parametrize(
    ("release", "fused"), [(3, False), (4, True), (5, False), (7, True), (7, False)]
)
def test_each_release_opens_from_its_checkpoint_alone(tmp_path, release, fused):
    original = trained(release)
    expected = run_model(original, SAMPLES[0])
    for block in [
        block for block in original.modules() if fused and isinstance(block, yolov5.Conv)
    ]:
        block.conv = nn.utils.fuse_conv_bn_eval(block.conv, block.bn)
        del block.bn
    saved = (
        {"model": trained(release, seed=1), "ema": original}
        if release > 4
        else {"model": original, "ema": None}
    )
    save_as_yolov5(saved, tmp_path / "best.pt", _use_new_zipfile_serialization=release > 3)
    model, findings = opened(tmp_path / "best.pt")
    assert relative_error(expected, run_model(model, SAMPLES[0])) < 1e-3
    assert model.names == ["cat", "狗"] and "trained-anchors" in codes(findings, "note")


def test_a_vendor_checkpoint_goes_on_top_of_the_architecture(tmp_path):
    save_as_yolov5({"model": trained(7)}, tmp_path / "best.pt")
    scales = {
        "model.0.conv.scale": torch.ones(2),
        "model.0.conv.quantized_mode": torch.ones(1).int(),
    }
    torch.save((other := trained(7, seed=1)).state_dict() | scales, tmp_path / "int8.pth")
    keys = {
        "checkpoint": str(tmp_path / "best.pt"),
        "vendor_checkpoint": str(tmp_path / "int8.pth"),
    }
    model, _ = load.load_model(make_recipe({"model": "yolov5"} | keys))
    assert relative_error(run_model(other, SAMPLES[0]), run_model(model, SAMPLES[0])) == 0
    assert list(load.read_vendor_scales(model, tmp_path / "int8.pth")) == ["model.0.conv"]


def test_an_unknown_block_is_named(tmp_path):
    model = trained(7)
    model.model[2] = type("C3Ghost", (yolov5.Block,), {})()
    save_as_yolov5({"model": model}, tmp_path / "best.pt")
    with pytest.raises(ModelFault, match="(?s)model.2.*C3Ghost"):
        opened(tmp_path / "best.pt")


EDITS = {
    "fc1": lambda m: m.model[2].m[0].add_module("fc1", nn.Conv2d(4, 4, 1)),
    "shuffle": lambda m: m.model[1].add_module("shuffle", nn.ChannelShuffle(2)),
    "mix": lambda m: m.model[12].register_parameter("mix", nn.Parameter(torch.ones(2))),
    "gain": lambda m: m.model[1].conv.register_buffer("gain", torch.ones(1)),
    "lanes": lambda m: m.add_module("lanes", nn.Conv2d(4, 1, 1)),
    "cv3": lambda m: delattr(m.model[2], "cv3"),
    "model.21": lambda m: setattr(m.model[-1], "f", [17, 20, 20]),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edited_block_is_never_taken_for_a_stock_one(tmp_path, name):
    EDITS[name](model := narrow_yolov5(["cat"], torch.ones(3, 3, 2), width=4))
    save_as_yolov5({"model": model}, tmp_path / "best.pt")
    with pytest.raises(ModelFault, match=f"(?s)edited-block.*{name}.*checkpoint:model.yaml"):
        opened(tmp_path / "best.pt")


def test_a_setting_that_stock_code_never_reads(tmp_path):
    (model := narrow_yolov5(["cat"], torch.ones(3, 3, 2), width=4)).model[2].m[0].scale = 0.2
    save_as_yolov5({"model": model}, tmp_path / "best.pt")
    with pytest.raises(ModelFault, match=r"settings scale(.|\n)*accept: \[edited-block\]$"):
        opened(tmp_path / "best.pt")
    keys = {"model": "yolov5", "checkpoint": tmp_path / "best.pt", "input_shape": "1x3x64x64"}
    job = portbook.Job.from_recipe(keys, accept="edited-block")
    assert job.findings(1).summary == "warn, because of edited-block (accepted)"


def test_landmarks_are_no_classes_unless_decode_reads_them(tmp_path):
    torch.save({"model": edited_yolov5.Model(landmarks=10)}, tmp_path / "best.pt")
    (tmp_path / "d.py").write_text(
        "import torch\ndef rows(x): return torch.cat([x[0, :, :5], 0 * x[0, :, :1]], 1)"
    )
    keys = {"model": "yolov5", "checkpoint": tmp_path / "best.pt", "input_shape": "1x3x64x64"}
    job = portbook.Job.from_recipe(keys)
    assert codes(job.findings(1)) == codes(job.replace(task="tensor").findings(1)) == ["head-width"]
    job = job.replace(decode=f"{tmp_path}/d.py:rows")
    assert not job.findings(1).errors and job.model.names == ["face"]


@pytest.mark.parametrize("named", [True, False])
def test_mask_coefficients_are_no_classes(named):
    model = Anchored(extra=4)
    model.names = model.names if named else None
    job = portbook.port(model, list(smooth_samples(1, 3, 32, 32)), task="detection")
    assert codes(job.findings(1)) == ["head-width"]


def test_the_official_checkpoint_decodes_as_yolov5_does(data):
    expected = np.load(data / "yolov5/yolov5n_expected.npz")
    model, findings = opened(yolov5n_keys(data)["checkpoint"])
    decoded = run_model(model, [torch.from_numpy(expected["input"])])
    assert np.allclose(decoded[0], expected["decoded"], rtol=1e-3, atol=1e-5)
    assert [finding.code for finding in findings] == ["checkpoint-loaded", "stock-forward"]

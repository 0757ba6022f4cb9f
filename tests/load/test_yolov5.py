import numpy as np
import pytest
import torch
from torch import nn

from portbook import load
from portbook.core.findings import ModelFault
from portbook.core.recipe import make_recipe
from portbook.core.tensors import relative_error, run_model
from portbook.models import yolov5
from scripts.yolov5_layout import narrow_yolov5, save_as_yolov5
from tests.helpers import codes, smooth_samples, with_statistics, yolov5n_keys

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


def test_the_official_checkpoint_decodes_as_yolov5_does(data):
    expected = np.load(data / "yolov5/yolov5n_expected.npz")
    model, findings = opened(yolov5n_keys(data)["checkpoint"])
    decoded = run_model(model, [torch.from_numpy(expected["input"])])
    assert np.allclose(decoded[0], expected["decoded"], rtol=1e-3, atol=1e-5)
    assert [finding.code for finding in findings] == ["checkpoint-loaded"]

"""What the manifest says of a YOLO head."""

import json

import pytest
import torch

from tests.helpers import bundled_model, job_for, smooth_samples, write_offline
from tests.load.detectors import ANCHORS, Anchored, Distributed

SAMPLES = smooth_samples(1, 3, 32, 32, count=4)


@pytest.fixture(autouse=True)
def same_weights():
    torch.manual_seed(0)


def manifest_of(model, folder, **keys):
    job = job_for(model.eval(), SAMPLES, task="detection", optimize=False, **keys)
    write_offline(job, folder)
    return json.loads((folder / "manifest.json").read_text())


def test_an_anchored_head_is_known_by_what_it_computes(tmp_path):
    model = Anchored()
    model.names = ["cat", "狗"]
    decoding = manifest_of(model, tmp_path / "o")["decoding"]
    assert (decoding["head"], decoding["names"]) == ("yolov5", ["cat", "狗"])
    assert (decoding["strides"], decoding["anchors"]) == ([4, 8, 16], ANCHORS.tolist())
    chip = bundled_model(tmp_path / "o")(*SAMPLES[0])
    for index, raw in zip(decoding["head_outputs"], model(*SAMPLES[0])[1], strict=True):
        assert torch.allclose(chip[index], raw, atol=1e-5)
    assert json.dumps(decoding["vendor_operator"]["anchors"][:4]) == "[6, 7, 9, 4]"


def test_the_vendors_operator_needs_three_heads(tmp_path):
    decoding = manifest_of(Anchored(levels=2), tmp_path / "o", target="cuda")["decoding"]
    assert decoding["anchors"] == ANCHORS[:2].tolist()
    assert not {"vendor_operator", "head"} & decoding.keys()


def test_a_formula_that_differs_only_beyond_the_samples_is_not_stock(tmp_path):
    model = Anchored(levels=1, size=lambda raw: (2 * raw.clamp(max=3).sigmoid()) ** 2)
    assert "head" not in manifest_of(model, tmp_path / "o")["decoding"]


def test_dfl_is_decoded_on_the_host(tmp_path):
    model = Distributed()
    decoding = manifest_of(model, tmp_path / "o")["decoding"]
    assert (decoding["head"], decoding["reg_max"], decoding["strides"]) == ("yolov8", 4, [4, 8])
    chip, features = bundled_model(tmp_path / "o")(*SAMPLES[0]), model.body(*SAMPLES[0])
    for key, layers in (("box_outputs", model.sides), ("class_outputs", model.classes)):
        for index, layer, x in zip(decoding[key], layers, features, strict=True):
            assert chip[index].detach() == pytest.approx(layer(x).detach(), abs=1e-5)

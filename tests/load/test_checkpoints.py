import argparse
import io
import os
import pickle
import random

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from portbook.core.findings import InputError, ModelFault
from portbook.core.recipe import make_recipe
from portbook.load import load_model, load_weights
from tests.helpers import codes, jit


def small(seed=0, classes=4, bias=False):
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Conv2d(3, 6, 1, bias=bias), nn.BatchNorm2d(6), nn.Flatten(), nn.Linear(6, classes)
    )


def prefixed(prefix, seed=0):
    return {prefix + name: tensor for name, tensor in small(seed).state_dict().items()}


def load(tmp_path, saved, key=None, **options):
    torch.save(saved, tmp_path / "w.pth", **options)
    model = small(seed=9)
    findings = load_weights(model, tmp_path / "w.pth", key)
    for ours, theirs in zip(model.parameters(), small().parameters(), strict=True):
        assert torch.allclose(ours, theirs, atol=1e-3)
    return findings


@pytest.mark.parametrize("seed", range(20))
def test_any_nesting_and_any_stack_of_prefixes_gives_the_right_weights(tmp_path, seed):
    draw = random.Random(seed)
    saved = prefixed(
        "".join(draw.choices(["module.", "_orig_mod.", "model.", "net."], k=draw.randrange(4)))
    )
    saved["criterion.weight"] = torch.ones(4)
    for _ in range(draw.randrange(3)):
        saved = {
            draw.choice(["state_dict", "model", "权重", 3]): saved,
            "best": np.float64(0.5),
            "epoch": 3,
        }
    findings = load(tmp_path, saved, _use_new_zipfile_serialization=bool(seed % 2))
    assert findings.verdict == "pass" and "criterion.weight" in findings[0].message


def test_averaged_weights_win_unless_another_set_is_named(tmp_path):
    assert (
        "EMA"
        in load(tmp_path, {"model": prefixed("", 1), "model_ema": prefixed("module.")})[1].message
    )
    load(tmp_path, {"model": prefixed(""), "ema": prefixed("", 1)}, key="model")


def test_half_precision_and_safetensors(tmp_path):
    assert "half precision" in load(tmp_path, small().half().state_dict())[0].message
    save_file(prefixed(""), tmp_path / "no-suffix")
    load_weights(model := small(9), tmp_path / "no-suffix")
    assert torch.equal(model[0].weight, small()[0].weight)


def test_tensors_saved_on_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    load(tmp_path, prefixed(""))
    assert b"cuda:3" in (tmp_path / "w.pth").read_bytes()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickled_model_loads_without_running_its_code(tmp_path, zipped):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    load(tmp_path, {"model": small(), "extra": Trap()}, _use_new_zipfile_serialization=zipped)
    assert not (tmp_path / "ran").exists()


def saved_bytes(value, **options):
    torch.save(value, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (
            lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
            "lfs-pointer",
        ),
        (lambda: b"\n<!DOCTYPE html><html>Sign in</html>", "web-page"),
        (lambda: b"", "cut-off-file"),
        (lambda: saved_bytes(prefixed(""))[:900], "cut-off-file"),
        (
            lambda: saved_bytes(prefixed(""), _use_new_zipfile_serialization=False)[:-30],
            "cut-off-file",
        ),
        (lambda: jit.trace(nn.ReLU(), torch.ones(1)).save_to_buffer(), "torchscript-file"),
        (lambda: pickle.dumps({"a": 1}), "bad-checkpoint"),
    ],
)
def test_files_that_are_no_checkpoint_get_their_cause(tmp_path, content, code):
    (tmp_path / "w.pth").write_bytes(content())
    with pytest.raises(InputError) as error:
        load_weights(small(), tmp_path / "w.pth")
    assert error.value.finding.code == code


@pytest.mark.parametrize(
    ("saved", "code", "words"),
    [
        (small(classes=7).state_dict(), "class-count", "7 classes (outputs) and the model has 4"),
        (prefixed("") | {"3.bias": torch.full((4,), torch.nan)}, "nan-weights", "3.bias"),
        ({k: v for k, v in prefixed("").items() if k[0] != "3"}, "missing-weights", "3.weight"),
        (
            {k: v for k, v in small(bias=True).state_dict().items() if k[0] != "1"},
            "fused-batchnorm",
            "checkpoint has",
        ),
        (
            prefixed("") | {"0.scale": torch.ones(2), "0.quantized_mode": torch.ones(1)},
            "vendor-quantized",
            "vendor",
        ),
        (prefixed("") | {"4.weight": torch.ones(2, 4)}, "unused-weights", "4.weight"),
        (prefixed("") | {"0.weight": torch.ones(6, 1, 1, 1)}, "weight-shapes", "6x1x1x1"),
    ],
)
def test_a_partial_load_is_never_silent(tmp_path, saved, code, words):
    with pytest.raises(ModelFault) as fault:
        load(tmp_path, saved)
    assert codes(fault.value.findings) == [code] and words in fault.value.findings[0].message


def test_a_model_file_imports_its_neighbours_and_is_left_untouched(tmp_path):
    (tmp_path / "parts.py").write_text("from torch import nn\nLayer = nn.Linear")
    (tmp_path / "my model.py").write_text(
        "from parts import Layer\ndef build(n): return Layer(n, 2)"
    )
    model, _ = load_model(
        make_recipe({"model": f"{tmp_path}/my model.py:build", "model_args": "{n: 5}"})
    )
    assert model.in_features == 5 and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("\nimport not_installed", "m.py:2"),
        ("def bild(): pass", "It defines: bild"),
        ("def build(:", "SyntaxError"),
        ("def build(): return 3", "not a model"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_broken_model_file_gets_its_cause(tmp_path, source, words):
    (tmp_path / "m.py").write_text(source)
    with pytest.raises(InputError, match=words):
        load_model(make_recipe({"model": f"{tmp_path}/m.py:build"}))


def test_objects_that_point_at_one_another_are_searched_once(tmp_path):
    callbacks = [argparse.Namespace(best=torch.ones(1)) for _ in range(25)]
    for callback in callbacks:
        callback.others = list(callbacks)
    assert load(tmp_path, {"callbacks": callbacks, "state_dict": prefixed("")}).verdict == "pass"


def test_a_pickled_model_that_uses_one_block_twice(tmp_path):
    torch.save(nn.Sequential(block := nn.Linear(2, 2), block), tmp_path / "w.pth")
    load_weights(model := nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), tmp_path / "w.pth")
    assert torch.equal(model[1].weight, block.weight)


def test_the_class_count_of_a_model_that_is_one_layer(tmp_path):
    torch.save(nn.Linear(3, 2).state_dict(), tmp_path / "w.pth")
    with pytest.raises(ModelFault, match="class-count"):
        load_weights(nn.Linear(3, 5), tmp_path / "w.pth")


def test_a_buffer_that_was_added_after_training(tmp_path):
    torch.save((model := small()).state_dict(), tmp_path / "w.pth")
    model.register_buffer("mean", torch.ones(3))
    with pytest.raises(ModelFault, match="persistent=False"):
        load_weights(model, tmp_path / "w.pth")

"""A model that fails to build or run gets its true cause, and a fix that works."""

import runpy
import sys

import pytest
import torch
from torch import nn

import portbook
from portbook.core.findings import InputError, ModelFault
from portbook.core.recipe import make_recipe, read_recipe
from portbook.load import load_model, load_weights
from tests.helpers import ROOT, Net, jit
from tests.load.detectors import Anchored, Distributed
from tests.load.test_calling import ROWS, suggested


def pip_target(folder, version, source):
    """What `pip install --target` leaves."""
    (folder / "zoo").mkdir(parents=True)
    (folder / "zoo/__init__.py").write_text(source)
    (about := folder / f"model_zoo-{version}.dist-info").mkdir()
    (about / "METADATA").write_text(f"Name: model-zoo\nVersion: {version}\n")
    (about / "RECORD").write_text("zoo/__init__.py,,\n")


@pytest.mark.parametrize(
    "source", ["from zoo import Layer", "import zoo\nLayer = zoo.Layer", "import zoo.old"]
)
def test_code_for_another_version_of_a_package(tmp_path, monkeypatch, source):
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "site-packages")])
    pip_target(tmp_path / "site-packages", "2.0", "")
    (tmp_path / "m.py").write_text(f"{source}\nfrom zoo import Layer")
    keys = {"model": f"{tmp_path}/m.py:Layer"}
    with pytest.raises(InputError, match=r"model-zoo 2.0 is installed.*old-packages model-zoo=="):
        load_model(make_recipe(keys))
    del sys.modules["zoo"]  # As in the user's next run.
    pip_target(tmp_path / "old-packages", "1.0", "from torch.nn import ReLU as Layer")
    (tmp_path / "old-packages/zoo/old.py").touch()
    model, _ = load_model(make_recipe(keys | {"import_paths": [str(tmp_path / "old-packages")]}))
    assert isinstance(model, nn.ReLU)
    del sys.modules["zoo"]
    sys.modules.pop("zoo.old", None)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import not_installed", "Install that package"),
        ("from torch._six import inf", "another version than torch"),
        ("import numpy\nnumpy.float", "another version than numpy"),
        ("from collections import Mapping", "another version than collections"),
    ],
)
def test_only_a_missing_package_is_to_be_installed(tmp_path, source, words):
    (tmp_path / "m.py").write_text(source)
    with pytest.raises(InputError, match=words):
        load_model(make_recipe({"model": f"{tmp_path}/m.py:build"}))


def fix_for(model, samples):
    with pytest.raises(InputError) as error:
        portbook.port(model, samples).findings(1)
    return error.value.finding.fix


def test_the_samples_are_blamed_only_for_their_own_faults():
    assert "shape" not in fix_for(Net(lambda m, x: m.mispelt(x)), ROWS)
    assert "shape" not in fix_for(Net(lambda m, x: {}["key"]), ROWS)
    assert "their shapes" in fix_for(nn.Linear(5, 2), ROWS)
    assert "the types" in fix_for(nn.Linear(4, 2), ROWS.long())
    assert not portbook.port(nn.Linear(4, 2), ROWS).findings(1).errors


@pytest.mark.parametrize("position", [0, 5])
def test_an_id_past_its_table(position):
    ids, model = torch.ones(8, 3).long(), nn.Embedding(10, 4)
    ids[position, 1] = 12
    assert "id 12 in an embedding table with ids 0 to 9" in fix_for(model, ids)
    assert not portbook.port(model, ids.clamp(max=9)).findings(1).errors


def test_a_forward_that_takes_a_gradient():
    case = runpy.run_path(str(ROOT / "tests/cases/models/force_by_gradient.py"))
    fix = fix_for(case["build"](), case["samples"]())
    assert "no_grad" in fix and "shape" not in fix

    def written_out(model, offsets):
        first, _, last = model.energy
        return model.energy(offsets).sum(), -(first(offsets).sigmoid() * last.weight) @ first.weight

    model, sample = Net(written_out, energy=case["build"]().energy), case["samples"]()[0]
    job = portbook.port(model, case["samples"](), target="cuda")
    assert not job.findings().errors
    assert torch.allclose(job.trace.module(*sample)[1], case["build"]()(*sample)[1], atol=1e-6)


@pytest.mark.parametrize("kind", [Distributed, Anchored])
def test_a_yolo_with_another_class_count(tmp_path, kind):
    torch.save(kind(nc=7).state_dict(), tmp_path / "best.pt")
    with pytest.raises(ModelFault, match="has 7 classes .* has 2") as fault:
        load_weights(kind(nc=2), tmp_path / "best.pt")
    arguments = suggested(fault.value, "model_args")["model_args"]
    assert load_weights(kind(**arguments), tmp_path / "best.pt").verdict == "pass"


def test_another_width_is_no_class_count(tmp_path):
    def net(width):
        return nn.Sequential(nn.Linear(3, 4), nn.Linear(4, width), nn.Linear(width, 2))

    torch.save(net(5).state_dict(), tmp_path / "w.pth")
    with pytest.raises(ModelFault, match="weight-shapes"):
        load_weights(net(6), tmp_path / "w.pth")


def test_files_with_no_source_say_what_they_can_do(tmp_path):
    (tmp_path / "m.py").write_text(
        "import torch\ndef build(): return torch.jit._trace.trace(torch.nn.ReLU(), torch.ones(1))"
    )
    with pytest.raises(InputError, match=r"(?s)returned a TorchScript.*portbook repair"):
        load_model(make_recipe({"model": f"{tmp_path}/m.py:build"}))
    with pytest.raises(InputError, match="model's 1 is a TorchScript module"):
        portbook.port(nn.Sequential(nn.ReLU(), jit.trace(nn.ReLU(), ROWS)), ROWS)
    (onnx := tmp_path / "m.ONNX").write_bytes(b"\x08\x09\x12\x07pytorch")
    with pytest.raises(InputError, match="not a recipe. It is an ONNX file"):
        read_recipe(onnx)
    with pytest.raises(InputError, match="It is an ONNX file"):
        make_recipe({"model": onnx})
    with pytest.raises(InputError, match="not a checkpoint. It is an ONNX file"):
        load_weights(nn.ReLU(), onnx)

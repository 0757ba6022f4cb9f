"""model_args: entries of the checkpoint, and paths."""

import argparse
import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from portbook.core.findings import InputError, ModelFault
from portbook.core.recipe import make_recipe, read_recipe, recipe_text
from portbook.load import load_model, load_weights
from portbook.load.configs import model_arguments
from tests.helpers import codes
from tests.load.detectors import Distributed


class Config(dict):
    """Pickles as addict's Dict does."""

    def __getstate__(self):
        return self

    def __getnewargs__(self):
        return tuple(self.items())


def resolved(tmp_path, saved, path, **options):
    torch.save(saved, tmp_path / "w.pth", **options)
    keys = {"model": "a:b", "checkpoint": tmp_path / "w.pth", "model_args": [f"checkpoint:{path}"]}
    return model_arguments(make_recipe(keys))[0]


@pytest.mark.parametrize("zipped", [True, False])
def test_a_config_comes_back_in_plain_types(tmp_path, zipped):
    more = argparse.Namespace(rate=np.float32(0.5), root=Path("/a/b"), sizes=(1, [2]))
    model = Config(arguments=None, neck=Config(type="FPN"), empty=Config(), more=more)
    saved = {"cfg": Config(model=model)}
    config = resolved(tmp_path, saved, "cfg.model", _use_new_zipfile_serialization=zipped)
    more = {"rate": 0.5, "root": "/a/b", "sizes": (1, [2])}
    assert config == {"arguments": None, "neck": {"type": "FPN"}, "empty": {}, "more": more}
    assert config.more.rate == 0.5


def test_what_is_no_config_is_refused_and_never_run(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (loop := []).append(loop)
    saved = {"cfg": {"call": Call()}, "loop": loop, "model": nn.ReLU()}
    causes = {"cfg": "cfg.call is a pickled mkdir", "loop": "deeper", "model": "not a config"}
    for path, words in (causes | {"cfg.modle": "no 'modle' there"}).items():
        with pytest.raises(InputError, match=words):
            resolved(tmp_path, saved, path)
    assert not (tmp_path / "ran").exists()


def test_the_suggested_entry_builds_the_trained_model_with_its_names(tmp_path):
    trained = Distributed({"nc": 2, "bins": 6})
    trained.names = {0: "cat", 1: "狗"}
    torch.save({"model": None, "ema": trained}, tmp_path / "best.pt")
    keys = {"model": "tests.load.detectors:Distributed", "checkpoint": tmp_path / "best.pt"}
    with pytest.raises(ModelFault) as fault:
        load_model(make_recipe(keys))
    entry = re.search(r"checkpoint:\S+", str(fault.value))[0]
    model, _ = load_model(make_recipe(keys | {"model_args": {"cfg": entry}}))
    assert (model.bins, model.names) == (6, trained.names)


def test_a_pickled_model_with_another_activation(tmp_path):
    torch.save(nn.Sequential(nn.Linear(2, 2), nn.Hardswish()), tmp_path / "w.pth")
    with pytest.raises(ModelFault, match="has Hardswish here, and yours has SiLU") as fault:
        load_weights(nn.Sequential(nn.Linear(2, 2), nn.SiLU()), tmp_path / "w.pth")
    assert codes(fault.value.findings) == ["other-activation"]


def test_paths_count_from_the_recipes_folder_or_the_current_one(tmp_path, monkeypatch):
    (folder := tmp_path / "port/resnet").mkdir(parents=True)
    (folder / "a.yaml").write_text("a")
    (tmp_path / "b.yaml").write_text("b")
    (file := folder.parent / "r.yaml").write_text(
        "model: a:b\nmodel_args: {a: [resnet/a.yaml], b: b.yaml, kind: resnet, folder: ./resnet}"
    )
    monkeypatch.chdir(tmp_path)
    recipe = read_recipe(file)
    expected = {"a": [f"{folder}/a.yaml"], "b": "b.yaml", "kind": "resnet", "folder": str(folder)}
    assert recipe.model_args == expected
    file.write_text(text := recipe_text(recipe, file.parent))
    assert str(tmp_path) not in text and read_recipe(file) == recipe
    (file.parent / "b.yaml").write_text("another")
    with pytest.raises(InputError, match="b.yaml, which may be"):
        read_recipe(file)

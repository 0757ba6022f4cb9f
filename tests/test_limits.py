"""Input past a limit is refused by name. tests/benchmarks/test_growth.py holds time and memory."""

import itertools

import pytest
import torch
from PIL import Image
from torch import nn

import portbook
from portbook.core.findings import InputError
from portbook.core.recipe import read_recipe
from portbook.load import tensors
from portbook.tasks.labels.classes import read_classes
from tests.helpers import recipe_with


def test_a_huge_input_shape():
    with pytest.raises(InputError, match="input_shape has more than"):
        recipe_with(input_shape=[1, 3, 30000, 30000])


def test_an_image_that_is_one_line(tmp_path):
    Image.new("L", (60000, 1)).save(tmp_path / "line.png")
    with pytest.raises(InputError, match="line.png is 60000x1"):
        portbook.port(nn.Identity(), tmp_path, input_shape=[1, 3, 224, 224]).findings()


def test_too_many_samples(monkeypatch):
    with pytest.raises(InputError, match="more than 100,000 samples"):
        portbook.port(nn.Identity(), [torch.ones(1, 1)] * 100_001)
    monkeypatch.setattr(tensors, "MAX_SAMPLES", 50)
    with pytest.raises(InputError, match="more than 50 samples"):
        portbook.port(nn.Identity(), itertools.repeat(torch.ones(1, 1)))


def test_a_huge_vector_of_labels(tmp_path):
    with (tmp_path / "y.npy").open("wb") as file:
        file.truncate(72 * 2**20)
    with pytest.raises(InputError, match="larger than 64 MB"):
        read_classes(tmp_path / "y.npy")


def test_a_recipe_of_many_keys(tmp_path):
    (tmp_path / "r.yaml").write_text("".join(f"key{index}: 1\n" for index in range(45_000)))
    with pytest.raises(InputError, match="over 2,000 keys"):
        read_recipe(tmp_path / "r.yaml")

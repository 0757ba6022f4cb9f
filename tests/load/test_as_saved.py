"""Recipes, labels and photos as people and their tools really save them."""

import json
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps
from torch import nn

import portbook
from portbook.core.findings import InputError
from portbook.core.recipe import read_recipe
from portbook.preprocessing.images import open_image
from tests.helpers import recipe_with

SHAPE = {"input_shape": [1, 3, 16, 16]}
PIXELS = np.random.default_rng(0).integers(256, size=(16, 24, 3), dtype=np.uint8)


def read(folder, text):
    (folder / "r.yaml").write_text(text)
    return read_recipe(folder / "r.yaml")


@pytest.mark.parametrize("line", ["target cuda", "Target cuda", "traget cuda", "input shape 1x3"])
def test_a_first_key_with_no_colon_is_no_title(tmp_path, line):
    with pytest.raises(InputError, match=r"(?s)a key or a title.*`(target|input_shape): VALUE`"):
        read(tmp_path, f"{line}\nmodel: demo:shapes\n")


def test_a_title_is_passed_over(tmp_path):
    assert read(tmp_path, "Plates, second try\n\ntarget: cpu\nmodel: demo:shapes\n").target == "cpu"


def test_a_name_keeps_its_text(tmp_path):
    (tmp_path / "2024.10").mkdir()
    lines = (
        "cut: 1.10\noutputs: [010, on]\nlayer_bits: {2.10: 16}\nevaluation: 2024.10\nlabels: ~\n"
    )
    recipe = read(tmp_path, f"model: demo:shapes\n{lines}")
    assert (recipe.cut, recipe.outputs, recipe.layer_bits) == (
        ["1.10"],
        ["010", "on"],
        {"2.10": 16},
    )
    assert recipe.evaluation == str(tmp_path / "2024.10") and recipe.labels is None
    typed = recipe_with(cut="[1.10]", layer_bits="{2.10: 16}")  # As after -p.
    assert (typed.cut, typed.layer_bits) == (recipe.cut, recipe.layer_bits)


@pytest.mark.parametrize(("no", "yes"), [(0, 1), ("0", "1"), ("false", "True"), (None, True)])
def test_cocos_numbers_as_text(tmp_path, no, yes):
    Image.fromarray(PIXELS[:, :16]).save(tmp_path / "a.png")
    box = {"image_id": "1", "category_id": "10", "bbox": ["1", "2", "8", "9"]}
    coco = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": "10", "name": "cat"}, {"id": "2", "name": "dog"}],
        "annotations": [box | {"id": 1, "iscrowd": no}, box | {"id": 2, "iscrowd": yes}],
    }
    (tmp_path / "c.json").write_text(json.dumps(coco))
    job = portbook.port(nn.ReLU(), tmp_path, labels=tmp_path / "c.json", task="detection", **SHAPE)
    assert job.evaluation.labels("a.png").tolist() == [[1, 2, 9, 11, 1, 1], [1, 2, 9, 11, 0, 1]]


@pytest.mark.parametrize("mask", ["{}_mask.png", "{}_MASK.PNG", "{}.png", "gt_{}.png"])
def test_masks_beside_their_photos(tmp_path, mask):
    for number in range(3):
        Image.fromarray(PIXELS).save(tmp_path / f"yard{number}.jpg")
        classes = np.full((16, 24), number, np.uint8)
        Image.fromarray(classes).save(tmp_path / mask.format(f"yard{number}"), "PNG")
    job = portbook.port(nn.ReLU(), tmp_path, labels=tmp_path, task="segmentation", **SHAPE)
    assert job.calibration.names == ["yard0.jpg", "yard1.jpg", "yard2.jpg"]
    assert [job.evaluation.labels(name).unique().item() for name in job.evaluation.names] == [
        0,
        1,
        2,
    ]
    assert portbook.port(nn.ReLU(), tmp_path, **SHAPE).calibration.names == job.calibration.names


@pytest.mark.parametrize("task", ["tensor", "classification"])
def test_a_photo_of_a_face_mask_is_a_photo(tmp_path, task):
    for name in ("ann.jpg", "ann_mask.jpg"):
        Image.fromarray(PIXELS).save(tmp_path / name)
    assert len(portbook.port(nn.ReLU(), tmp_path, task=task, **SHAPE).calibration) == 2


def test_the_letter_case_of_a_files_name_does_not_count(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "A.JPG", "JPEG")
    (tmp_path / "CLASSES.TXT").write_text("cat\ndog\n")
    (tmp_path / "LABELS.CSV").write_text("a.jpg,dog\n")
    keys = {"labels": tmp_path / "LABELS.CSV", "task": "classification"} | SHAPE
    assert portbook.port(nn.ReLU(), tmp_path, **keys).evaluation.labels("A.JPG") == 1


def exif(orientation, *more):
    tags = [(0x112, 3, 1, struct.pack("<HH", orientation, 0)), *more]
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("orientation", range(10))
def test_a_mistyped_tag_does_not_stop_a_photo_from_being_turned(tmp_path, orientation):
    Image.fromarray(PIXELS).save(tmp_path / "clean.jpg", exif=exif(orientation))
    resolution_as_text = (0x11A, 2, 3, b"72\0\0")
    Image.fromarray(PIXELS).save(tmp_path / "odd.jpg", exif=exif(orientation, resolution_as_text))
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "clean.jpg"))
    assert np.array_equal(open_image(tmp_path / "odd.jpg"), upright)

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from portbook.core.findings import InputError
from portbook.core.samples import Samples
from portbook.load import load_samples, try_model
from tests.helpers import codes, recipe_with


def images(folder, model=None, **keys):
    recipe = recipe_with(**{"calibration": str(folder), "input_shape": [1, 3, 4, 4]} | keys)
    return load_samples(recipe, model or nn.Identity())


def test_images_as_people_keep_them(tmp_path):
    grey = Image.new("L", (8, 8), 51)
    (tmp_path / "子 文件夹").mkdir()
    for name, image in {
        "a.PNG": grey,
        "子 文件夹/猫.png": grey.convert("RGBA"),
        "p.gif": grey.convert("P"),
    }.items():
        image.save(tmp_path / name)
    Image.fromarray(np.full((8, 8), 51 * 257, np.uint16)).save(tmp_path / "deep.png")
    for stray in ("Thumbs.db", "._a.png", "notes.txt"):
        (tmp_path / stray).write_text("x")
    calibration, _, findings = images(tmp_path)
    assert len(calibration) == 4 and "only 4 samples" in findings[0].message
    assert all(torch.allclose(x, torch.full((1, 3, 4, 4), 0.2)) for (x,) in calibration)


def test_exif_rotation_is_applied(tmp_path):
    upright = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.save(tmp_path / "a.png")
    upright.rotate(90).save(tmp_path / "b.png", exif=exif)
    first, second = images(tmp_path)[0]
    assert torch.equal(first[0], second[0])


@pytest.mark.parametrize(
    ("resize", "column"), [("crop", [1, 1, 1, 1]), ("letterbox", [114 / 255, 1, 1, 114 / 255])]
)
def test_resizing_and_normalising(tmp_path, resize, column):
    Image.new("RGB", (8, 4), (255, 0, 0)).save(tmp_path / "a.png")
    (x,) = images(tmp_path, resize=resize, channel_order="bgr", mean=0.5, std="1/2")[0][0]
    assert x[0, 2, :, 0].tolist() == pytest.approx([2 * value - 1 for value in column], abs=1e-6)


def test_bad_samples_get_their_cause(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        images(tmp_path)
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="fails on an input of shape 1x3x4x4"):
        try_model(nn.Conv2d(1, 1, 1), images(tmp_path)[0])
    (tmp_path / "b.jpg").write_text("not a photo")
    with pytest.raises(InputError, match="Cannot read the image .*b.jpg"):
        try_model(nn.Identity(), images(tmp_path)[0])


class Three(nn.Module):
    def forward(self, image, ids=None, mask=None):
        return {"sum": image.sum(1) + mask.sum(1), "more": [image]}


def test_an_npz_goes_by_argument_names_and_a_quarter_is_held_out(tmp_path):
    np.savez(
        tmp_path / "s.npz", mask=np.ones((12, 5), np.int64), image=np.arange(24.0).reshape(12, 2)
    )
    calibration, evaluation, _ = load_samples(
        recipe_with(calibration=str(tmp_path / "s.npz")), model := Three()
    )
    assert (len(calibration), evaluation.names, calibration.input_names) == (
        9,
        ["3", "7", "11"],
        ["image", "mask"],
    )
    outputs = try_model(model, calibration)
    assert list(outputs) == ["sum", "more.0"] and outputs["sum"].item() == 6
    np.savez(tmp_path / "s.npz", picture=np.ones((2, 2)), mask=np.ones((2, 2)))
    with pytest.raises(InputError, match="picture, which forward does not take"):
        load_samples(recipe_with(calibration=str(tmp_path / "s.npz")), Three())


def test_labels_match_in_any_letter_case_and_missing_ones_are_reported(tmp_path):
    for name in ("A.PNG", "b.png"):
        Image.new("RGB", (4, 4)).save(tmp_path / name)
    (tmp_path / "labels.csv").write_text("file,label\nphotos\\a.png,2\n")
    _, evaluation, findings = images(
        tmp_path, labels=str(tmp_path / "labels.csv"), task="classification"
    )
    assert (evaluation.names, evaluation.labels("A.PNG"), codes(findings)) == (
        ["A.PNG"],
        2,
        ["unlabelled-samples"],
    )


def test_yolo_labels_follow_the_letterbox(tmp_path):
    Image.new("RGB", (8, 4)).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("\ufeff7 0.5 0.5 0.5 1\r\n\r\n")
    evaluation = images(tmp_path, labels=str(tmp_path), task="detection", resize="letterbox")[1]
    assert evaluation.labels("a.png").tolist() == [[1, 1, 3, 3, 1, 7]]


def test_one_subfolder_per_class_is_numbered_as_imagefolder_does(tmp_path):
    for name in ("dog/1.png", "cat/1.png", "Zebra/deep/2.png", ".ipynb_checkpoints/3.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(tmp_path / name)
    (tmp_path / "cow").mkdir()
    evaluation = images(tmp_path, labels=str(tmp_path), task="classification")[1]
    labels = {name: evaluation.labels(name) for name in evaluation.names}
    assert labels == {"Zebra/deep/2.png": 0, "cat/1.png": 1, "dog/1.png": 3}
    with pytest.raises(InputError, match="holds no labels"):
        images(tmp_path, labels=str(tmp_path / "dog"), task="classification")


def test_samples_and_labels_in_npy_files(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((3, 2)))
    keys = {
        "calibration": str(tmp_path / "x.npy"),
        "labels": str(tmp_path / "y.npy"),
        "task": "classification",
    }
    np.save(tmp_path / "y.npy", [[1.0], [0], [4]])
    evaluation = load_samples(recipe_with(**keys), nn.Identity())[1]
    assert list(map(evaluation.labels, evaluation.names)) == [1, 0, 4]
    for wrong in (np.eye(3), [0.5, 1, 2], ["cat", "dog", "cat"]):
        np.save(tmp_path / "y.npy", wrong)
        with pytest.raises(InputError, match="not a vector of class numbers"):
            load_samples(recipe_with(**keys), nn.Identity())


@pytest.mark.parametrize("name", ["a.png", "a_mask.png", "GT_a.png"])
def test_masks_hold_class_numbers_and_not_colours(tmp_path, name):
    (tmp_path / "photos").mkdir()
    (tmp_path / "masks").mkdir()
    Image.new("RGB", (4, 4)).save(tmp_path / "photos/a.jpg")
    Image.new("RGB", (4, 4), (2, 2, 2)).save(tmp_path / "masks" / name)
    evaluation = images(tmp_path / "photos", labels=str(tmp_path / "masks"), task="segmentation")[1]
    assert evaluation.labels("a.jpg").unique().tolist() == [2]
    Image.new("RGB", (4, 4), (128, 0, 0)).save(tmp_path / "masks" / name)
    with pytest.raises(InputError, match="in colours"):
        try_model(nn.Identity(), evaluation, task="segmentation")


def test_what_a_data_loader_yields_gets_its_cause():
    with pytest.raises(InputError, match="Leave labels out"):
        try_model(nn.Linear(2, 3), Samples.of([(torch.ones(4, 2), torch.ones(4))]))
    batches = replace(Samples.of([(torch.ones(4, 2),)]), labels=int)
    with pytest.raises(InputError, match="gives 4 answers"):
        try_model(nn.Linear(2, 3), batches, task="classification")


def test_a_resized_black_and_white_mask_is_still_two_classes(tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "masks").mkdir()
    Image.new("RGB", (32, 32)).save(tmp_path / "photos/a.png")
    mask = tmp_path / "masks/a.png"
    half = Image.fromarray(np.repeat([[0] * 8 + [255] * 8], 16, axis=0).astype(np.uint8))
    half.resize((32, 32), Image.Resampling.BILINEAR).point(
        lambda x: min(x, 150) if x < 255 else x
    ).save(mask)
    keys = {
        "labels": str(tmp_path / "masks"),
        "task": "segmentation",
        "input_shape": [1, 3, 32, 32],
    }
    assert images(tmp_path / "photos", **keys)[1].labels("a.png")[0].tolist() == [0] * 16 + [1] * 16
    Image.fromarray(
        np.repeat([[0] * 8 + [200] * 4 + [255] * 20], 32, axis=0).astype(np.uint8)
    ).save(mask)
    assert images(tmp_path / "photos", **keys)[1].labels("a.png").unique().tolist() == [-1, 0, 200]

"""Labels and pixels are read right, or the question is asked."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from portbook.core.findings import InputError
from portbook.load import load_samples
from portbook.tasks.boxes import map50
from portbook.tasks.labels.classes import read_classes
from portbook.tasks.labels.pairing import pair_up
from portbook.tasks.labels.tables import read_texts
from tests.helpers import ROOT, codes, recipe_with

FILES = ROOT / "tests/cases/files"
BOX = [16, 16, 32, 32, 1, 0]


@pytest.fixture
def load(tmp_path):
    """Makes photos with these names, and returns the evaluation samples and the findings."""
    (tmp_path / "photos").mkdir()
    (tmp_path / "labels").mkdir()

    def load(*names, size=(64, 64), labels="labels", **keys):
        for name in names:
            Image.new("RGB", size).save(tmp_path / "photos" / name)
        keys = {"input_shape": [1, 3, *size[::-1]], "evaluation": tmp_path / "photos"} | keys
        keys |= {"calibration": tmp_path / "photos", "labels": labels and tmp_path / labels}
        return load_samples(recipe_with(**keys), nn.Identity())[1:]

    return load


@pytest.mark.parametrize(
    ("name", "columns", "column"),
    [
        ("one_hot.csv", "1 'cat' .*2 'dog' .*3 'fox'", None),
        ("no_header_and_width.csv", r"0 \(a.jpg.*1 \(0, 1\); 2 \(640, 480\)", "1"),
    ],
)
def test_a_table_with_two_readings_lists_its_columns(name, columns, column):
    with pytest.raises(InputError, match=f"(?s){columns}.*label_column"):
        read_classes(FILES / name)
    if column:
        assert [label for _, label in read_classes(FILES / name, column)] == [0, 1, 2]


def test_the_label_is_not_the_fold_unless_the_recipe_says_so():
    file = FILES / "label_then_fold.csv"
    assert read_classes(file) == [("a.jpg", 0), ("b.jpg", 1), ("c.jpg", 2)]
    assert [label for _, label in read_classes(file, "Fold")] == [1, 0, 1]
    for wrong, words in (("flod", "names no one column"), ("id", "holds the files")):
        with pytest.raises(InputError, match=words):
            read_classes(file, wrong)


@pytest.mark.parametrize(
    "text",
    [
        "file,class_a,class_b\na.jpg,1,0\nb.jpg,0,1",
        "file,label,class\na.jpg,1,0\nb.jpg,0,1",
        "file,grade,class_weight\na.jpg,1,3\nb.jpg,0,1",
        "a.jpg,dog,1\nb.jpg,cat,0",
        "0,a.jpg,640\n1,b.jpg,480",
    ],
)
def test_more_tables_with_two_readings(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match="label_column"):
        read_classes(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "text",
    [
        'file,text\na.jpg,007\nb.jpg,"Hi, 世界"\n',
        "a.jpg,007\nb.jpg,Hi, 世界\n",
        "a.jpg\t007\r\nb.jpg\tHi, 世界\r\n",
        "a.jpg 007\nb.jpg Hi, 世界",
        "id;image;text;score\n1;a.jpg;007;0.9\n2;b.jpg;Hi, 世界;1\n",
    ],
)
def test_texts_stay_as_they_are_written(tmp_path, text):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    assert read_texts(tmp_path / "t.csv", None) == [("a.jpg", "007"), ("b.jpg", "Hi, 世界")]


@pytest.mark.parametrize(
    "name", ["polygon_and_confidence", "confidence_and_track", "box_and_keypoints"]
)
def test_a_yolo_row_with_two_readings_is_named(load, tmp_path, name):
    shutil.copy(FILES / f"{name}.txt", tmp_path / "labels/a.txt")
    with pytest.raises(InputError, match=r"a\.txt, line 1: .* may be"):
        load("a.png", task="detection")


@pytest.mark.parametrize(
    "row",
    [
        "0 .375 .375 .25 .25 .9",
        "0 .25 .25 .5 .25 .5 .5 .25 .5",
        "0 .375 .375 .25 .25 .3 .3 2 0 0 0",
        "0 .375 .375 .25 .25 .3 .3 1",
    ],
    ids=["confidence", "outline", "keypoints", "one keypoint"],
)
def test_yolo_rows_with_one_reading(load, tmp_path, row):
    (tmp_path / "labels/a.txt").write_text(row)
    assert load("a.png", task="detection")[0].labels("a.png").tolist() == [BOX]


def test_icdar_with_a_region_to_ignore(load, tmp_path):
    shutil.copy(FILES / "gt_img_1.txt", tmp_path / "labels")
    truth = load("img_1.jpg", size=(100, 60), task="detection")[0].labels("img_1.jpg")
    assert truth.tolist() == [[10, 12, 90, 30, 1, 0], [14, 40, 60, 58, 0, 0]]
    both = torch.tensor([[14, 40, 60, 58, 0.9, 0], [10, 12, 90, 30, 0.8, 0]])
    assert map50([both], [truth], [[0]]) == map50([both[1:]], [truth], [[0]]) == [pytest.approx(1)]


def test_coco_by_the_order_of_its_ids_or_by_name(load, tmp_path):
    coco = {
        "images": [{"id": 7, "file_name": "val/a.png", "width": 128, "height": 128}],
        "categories": [{"id": 13, "name": "sign"}, {"id": 1, "name": "person"}],
        "annotations": [{"id": 1, "image_id": 7, "category_id": 13, "bbox": [32, 32, 32, 32]}],
    }
    (tmp_path / "labels/c.json").write_text(json.dumps(coco))
    samples, findings = load("a.png", "b.png", task="detection", labels="labels/c.json")
    assert samples.labels("a.png").tolist() == [[*BOX[:5], 1]] and "1 is sign" in repr(findings)
    assert codes(findings) == ["unlabelled-samples"]
    (tmp_path / "labels/classes.txt").write_text("sign\nperson")
    assert load(task="detection", labels="labels/c.json")[0].labels("a.png").tolist() == [BOX]
    (tmp_path / "labels/c.json").write_text("[1]")
    with pytest.raises(InputError, match="not COCO's JSON"):
        load(task="detection", labels="labels/c.json")


def test_voc_needs_the_order_of_its_names(load, tmp_path):
    box = "<bndbox><xmin>16</xmin><ymin>16</ymin><xmax>32</xmax><ymax>32.0</ymax></bndbox>"
    (tmp_path / "labels/a.xml").write_text(
        f'<?xml version="1.0"?><annotation><object><name>dog</name>{box}</object>'
        f"<object><name>cat</name><difficult>1</difficult>{box}</object></annotation>"
    )
    with pytest.raises(InputError, match="cat, dog.*\n.*classes.txt"):
        load("a.png", task="detection")
    (tmp_path / "labels/classes.txt").write_text("dog\ncat")
    assert load(task="detection")[0].labels("a.png").tolist() == [BOX, [*BOX[:4], 0, 1]]


@pytest.mark.parametrize(
    ("files", "judged", "found"), [(1, 1, ["unlabelled-samples"]), (18, 20, [])]
)
def test_images_with_no_file_are_background_only_if_they_are_few(
    load, tmp_path, files, judged, found
):
    for index in range(files):
        (tmp_path / f"labels/{index}.txt").write_text("0 .375 .375 .25 .25")
    samples, findings = load(*(f"{index}.png" for index in range(20)), task="detection")
    assert (len(samples), codes(findings)) == (judged, found)


def save_mask(path, left, right):
    Image.fromarray(np.repeat([[left] * 27 + [right] * 37], 64, 0).astype(np.uint8)).save(path)


def test_black_and_white_is_decided_for_the_set(load, tmp_path):
    save_mask(tmp_path / "labels/a.png", 0, 255)
    assert load("a.png", task="segmentation")[0].labels("a.png").unique().tolist() == [0, 1]
    save_mask(tmp_path / "labels/b.png", 3, 7)
    assert load("b.png", task="segmentation")[0].labels("a.png").unique().tolist() == [-1, 0]


@pytest.mark.parametrize("values", [(0, 1), (1, 2), (0, 128), (3, 255), (0, 255)])
def test_a_jpeg_mask_holds_only_black_and_white(load, tmp_path, values):
    save_mask(tmp_path / "labels/a.jpg", *values)
    if values == (3, 255):  # One dark level beside white is black and white; two are classes.
        pixels = np.array(Image.open(tmp_path / "labels/a.jpg"))
        pixels[:32, :27] = 0
        Image.fromarray(pixels).save(tmp_path / "labels/a.jpg", quality=95)
    if values == (0, 255):
        assert load("a.png", task="segmentation")[0].labels("a.png")[0].sum() == 37
    else:
        with pytest.raises(InputError, match="JPEG"):
            load("a.png", task="segmentation")


@pytest.mark.parametrize(
    ("name", "kind", "white"),
    [("a.png", np.uint16, 4095), ("a.tif", np.float32, 1), ("a.tif", np.int32, 100_000)],
)
def test_deep_pixels_keep_their_levels_once_white_is_known(load, tmp_path, name, kind, white):
    ramp = np.linspace(0, 1, 4096).reshape(64, 64)
    Image.fromarray((ramp * white).astype(kind)).save(tmp_path / "photos" / name)
    with pytest.raises(InputError, match="pixel_max"):
        load(labels=None)
    (pixels,) = load(labels=None, pixel_max=white)[0][0]
    assert np.allclose(pixels[0, 1], ramp, atol=1 / 4000) and len(pixels.unique()) > 3000


def test_16_bits_that_fill_their_range_need_no_key(load, tmp_path):
    Image.fromarray(np.full((64, 64), 900, np.uint16)).save(tmp_path / "photos/dark.png")
    Image.fromarray(np.full((64, 64), 65535, np.uint16)).save(tmp_path / "photos/white.png")
    assert [float(x.mean()) for (x,) in load(labels=None)[0]] == pytest.approx([900 / 65535, 1])


def test_pad_scales_to_the_height(load):
    keys = {"labels": None, "resize": "pad", "input_shape": [1, 1, 8, 32]}
    samples = load("short.png", size=(32, 16), **keys)[0]
    assert (samples[0][0][0, 0, 0] * 255).round().tolist() == [0] * 16 + [114] * 16
    assert load("long.png", size=(200, 16), **keys)[0].read("long.png")[0].max() == 0


def test_one_name_in_many_folders_is_paired_by_its_whole_ending(tmp_path):
    samples = [f"{index}/frame.png" for index in range(10_000)]
    entries = [(f"data/{index}/frame.jpg", index) for index in range(10_000)]
    assert list(pair_up(samples, entries, tmp_path).values()) == list(range(10_000))


def test_coco_with_numbers_as_text_or_no_numbers(load, tmp_path):
    def labels(bbox):
        coco = {
            "images": [{"id": 7, "file_name": "a.png", "width": "128", "height": "128"}],
            "categories": [{"id": 1, "name": "涧斯侯串"}],
            "annotations": [{"id": 1, "image_id": 7, "category_id": 1, "bbox": bbox}],
        }
        (tmp_path / "labels/c.json").write_text(json.dumps(coco, ensure_ascii=False), "utf-8")
        samples, _ = load("a.png", task="detection", labels="labels/c.json")
        return samples.labels("a.png").tolist()

    (tmp_path / "labels/classes.txt").write_text("涧斯侯串", "utf-8-sig")
    assert labels(["32"] * 4) == [BOX]
    with pytest.raises(InputError, match="nan is no number of pixels"):
        labels([float("nan"), 32, 32, 32])


def test_icdar_as_a_spreadsheet_saves_it(load, tmp_path):
    file = tmp_path / "labels/gt_a.txt"
    file.write_text("14,40,60,40,60,58,14,58,###,\n")
    truth = load("a.png", size=(100, 60), task="detection")[0].labels("a.png")
    assert truth.tolist() == [[14, 40, 60, 58, 0, 0]]
    file.write_text("14;40;60;40;60;58;14;58;Hello\n")
    with pytest.raises(InputError, match="For ICDAR, write"):
        load(task="detection")

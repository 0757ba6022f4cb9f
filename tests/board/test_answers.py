"""run_model gives Python's answers. Its CNRT is the test double, and it runs under sanitizers."""

import re

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from portbook import port
from portbook.preprocessing.images import place, preprocess
from tests.board.rig import boxes_in, photo_job, write_photos, yolov5n_job
from tests.helpers import Net, as_rows, recipe_with, saved_model
from tests.load.detectors import Anchored, Distributed

pytestmark = pytest.mark.full

SIZES = [(97, 41), (30, 66), (32, 32), (11, 9), (120, 90)]
AWKWARD_NAMES = ['"}; exit(1); //', "猫 100%s%n", "a\\", "why??/", "{{ 7 * 7 }}\t*/", "\u202e1"]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "new", SIZES)


def simulated(board, job, photo):
    """The chip's outputs in Python, from portbook's own preprocessing."""
    raw = {"pixel_max": 1, "mean": [0], "std": [1]} if job.recipe.firstconv else {}
    return board.chip.simulate([preprocess(Image.open(photo), job.recipe.model_copy(update=raw))])


def classifier(classes, channels=3):
    layers = nn.Conv2d(channels, 6, 3), nn.ReLU(), nn.Flatten(), nn.Linear(6 * 10 * 14, classes)
    return nn.Sequential(*layers)


@pytest.mark.parametrize(
    "keys",
    [
        {"batch_size": 3, "half_input": True, "target": "mlu270", "core_number": 4},
        {"batch_size": 2, "firstconv": True, "resize": "letterbox"},
    ],
    ids=["half", "firstconv"],
)
def test_top_classes_with_their_names(on_board, tmp_path, photos, keys):
    model = classifier(len(AWKWARD_NAMES))
    model.names = AWKWARD_NAMES
    keys |= {"channel_order": "bgr", "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.25]}
    job = photo_job(model, tmp_path / "samples", (3, 12, 16), task="classification", **keys)
    board = on_board(job)
    assert board.chip.inputs[0].dtype == ("float16" if "half_input" in keys else "uint8")
    assert "PASS" in board.run("check")

    rows = re.findall(r"(?m)^ +(\S+)  class (\d) \((.*)\)$", board.run(*photos))
    tops = [simulated(board, job, photo)[0][0].float().topk(5) for photo in photos]
    numbers = torch.cat([top.indices for top in tops]).tolist()
    assert [(int(n), name) for _, n, name in rows] == [(n, AWKWARD_NAMES[n]) for n in numbers]
    assert set(numbers) == set(range(len(AWKWARD_NAMES)))
    scores = torch.cat([top.values for top in tops]).tolist()
    assert [float(score) for score, _, _ in rows] == pytest.approx(scores, abs=2e-3)


def test_a_single_logit_is_held_against_the_threshold(on_board, tmp_path, photos):
    model = Net(lambda m, x: m.body(x)[:, 0] * 100, body=classifier(1, channels=1))
    keys = {"task": "classification", "mean": 0.5, "threshold": 0.3}
    recipe = recipe_with(input_shape=[1, 1, 12, 16], **keys)
    logits = model(torch.cat([preprocess(Image.open(photo), recipe) for photo in photos]))
    model.body[3].bias.data -= (logits.median().data + 0.4) / 100  # Between the threshold and 0.
    board = on_board(job := photo_job(model, tmp_path / "samples", (1, 12, 16), **keys))
    expected = [job.task.answers(simulated(board, job, photo))[0] for photo in photos]
    assert list(map(int, re.findall(r"class (\d)", board.run(*photos)))) == expected
    assert set(expected) == {0, 1}


@pytest.mark.parametrize(
    ("resize", "classes", "finish"),
    [("letterbox", 300, lambda x: x), ("crop", 1, lambda x: x[:, 0] * 9)],
    ids=["many classes", "one squeezed channel"],
)
def test_a_mask_lies_on_the_photo(on_board, tmp_path, photos, resize, classes, finish):
    model = Net(lambda m, x: finish(m.a(x)), a=nn.Conv2d(3, classes, 2, 2, bias=False))
    keys = {"task": "segmentation", "resize": resize, "mean": 0.5, "batch_size": 2}
    board = on_board(job := photo_job(model, tmp_path / "samples", (3, 12, 16), **keys))
    assert ("cropped away" in board.run("--out", tmp_path, *photos)) == (resize == "crop")
    for photo, size in zip(photos, SIZES, strict=True):
        cells, spot = (
            job.task.answers(simulated(board, job, photo))[0].numpy(),
            place(size, job.recipe),
        )
        columns = np.floor((spot.left + (np.arange(size[0]) + 0.5) * spot.width / size[0]) / 2)
        rows = np.floor((spot.top + (np.arange(size[1]) + 0.5) * spot.height / size[1]) / 2)
        framed = np.pad(cells, 1, constant_values=255)
        expected = framed[
            np.ix_(rows.clip(-1, 6).astype(int) + 1, columns.clip(-1, 8).astype(int) + 1)
        ]
        assert np.array_equal(Image.open(tmp_path / f"{photo.name}.mask.pgm"), expected)
        assert len(np.unique(cells)) > 1


@pytest.mark.parametrize(
    ("layout", "characters", "batch"),
    [((0, 2, 1), '猫"?\\', 2), ((0, 1, 2), "abcd", 1), ((2, 0, 1), "", 1)],
    ids=["classes last", "classes first", "steps first and no characters"],
)
def test_text(on_board, tmp_path, photos, layout, characters, batch):
    conv = nn.Conv2d(3, 5, (8, 2), 2, bias=False)
    model = Net(lambda m, x: m.a(x)[:, :, 0].permute(layout), a=conv)
    model.names = list(characters)
    keys = {"task": "text", "resize": "pad", "mean": 0.5, "batch_size": batch}
    board = on_board(job := photo_job(model, tmp_path / "samples", (3, 8, 40), **keys))
    expected = [job.task.answers(simulated(board, job, photo))[0] for photo in photos]
    if not characters:
        expected = [" ".join(str(job.task.characters.index(c)) for c in line) for line in expected]
    assert re.findall(r'(?m)^[^"]*"(.*)"$', board.run(*photos)) == expected
    assert len(set(expected)) > 2


def assert_pythons_boxes(board, job, photos, *options, **thresholds):
    """Returns how many there are."""
    found = boxes_in(board.run(*options, *photos))
    model = saved_model(board.folder, **thresholds)
    for ours, photo in zip(found, photos, strict=True):
        theirs = as_rows(model(photo))
        assert ours.shape == theirs.shape, photo
        if len(ours):  # Boxes of equal score come in any order.
            scaled = [rows * torch.tensor([1, 1, 1, 1, 100, 1]) for rows in (ours, theirs)]
            gaps = torch.cdist(*scaled, p=torch.inf)
            assert max(gaps.amin(0).max(), gaps.amin(1).max()) < 0.1, photo  # Of a pixel.
    return sum(map(len, found))


@pytest.mark.parametrize(
    ("build", "keys"),
    [
        (Distributed, {"resize": "letterbox", "batch_size": 2, "threshold": 0.55}),
        (lambda: Anchored(nc=1), {"resize": "crop", "batch_size": 3, "threshold": 0.3}),
    ],
    ids=["yolov8", "yolov5"],
)
def test_boxes_of_small_heads(on_board, tmp_path, photos, build, keys):
    keys |= {"task": "detection", "mean": 0.5, "std": 0.02}
    board = on_board(job := photo_job(build(), tmp_path / "samples", (3, 32, 48), **keys))
    # Not the padded ones, whose cells tie, so that suppression may keep either.
    photos = write_photos(tmp_path / "wide", [(96, 64), (30, 20), (48, 32), (75, 50)])
    many = assert_pythons_boxes(board, job, photos)
    assert many > assert_pythons_boxes(board, job, photos, "--threshold", 0.7, threshold=0.7) > 0


def test_yolov5n_on_real_photos(on_board, data, tmp_path):
    job = yolov5n_job(data, input_shape=[1, 3, 320, 416])
    board, photos = on_board(job), []
    for path in sorted((data / "coco/evaluation").iterdir())[:6]:
        photos.append(tmp_path / f"{path.stem}.ppm")
        Image.open(path).convert("RGB").save(photos[-1])
    assert assert_pythons_boxes(board, job, photos) >= 10
    assert "(stop sign)" in board.run(photos[3])
    assert "PASS" in board.run("check")

    def blind(x):  # Most of a raw map is its bias, which must not carry the check.
        return np.broadcast_to(x.mean((1, 2), keepdims=True), x.shape)

    assert "FAIL" in board.run("check", spoil=blind, status=1)


def test_another_head_is_not_decoded_as_a_stock_one(on_board, tmp_path, photos):
    keys = {"task": "detection", "batch_size": 2}
    job = photo_job(Anchored(size=torch.exp), tmp_path / "samples", (3, 32, 32), **keys)
    board = on_board(job)
    printed = board.run("--out", tmp_path, *photos[:2])
    assert "not decoded, since the model ends with host.py" in printed and "1x14x8x8" in printed
    for index, expected in enumerate(simulated(board, job, photos[1])):
        written = np.fromfile(tmp_path / f"1.ppm.output{index}.f32", np.float32)
        assert written == pytest.approx(expected.flatten().numpy(), abs=1e-5)
    assert "only makes NCHW floats" in board.run("bench", "--runs", 1)


def test_a_model_of_tensors_is_checked_and_timed(on_board, photos):
    def forward(m, x, tokens):
        return m.a(m.words(tokens) + x), m.a(x).sum((1, 2))

    model = Net(forward, words=nn.Embedding(9, 4), a=nn.Linear(4, 3))
    samples = [(torch.randn(1, 5, 4), torch.randint(9, (1, 5))) for _ in range(8)]
    board = on_board(port(model, samples, samples, optimize=False, batch_size=2))
    assert "PASS" in board.run("check")
    printed = board.run("bench", "--runs", 2)
    assert "chip" in printed and "preprocessing" not in printed
    assert "[board-no-photos]" in board.run(photos[0], status=1)

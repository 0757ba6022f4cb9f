"""The board's preprocessing and decoding, beside the bundle's predict.py, on one core of this CPU.

CNRT is the test double, so the chip's and the copies' times mean nothing, and are left out.
"""

import re
import statistics

import pytest
import torch
from PIL import Image

from portbook.targets.cambricon import build_board
from tests.board.rig import neuware_double, saved, yolov5n_job
from tests.helpers import saved_model


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def board_milliseconds(board, path):
    printed = board.run("bench", path, "--runs", 21)
    return sum(map(float, re.findall(r"(?:preprocessing|decoding) +([\d.]+) ms", printed)))


def python_milliseconds(model, photo, maps, timed):
    def both():
        inputs = model.prepare(photo)
        model.runtime.to_board(inputs)
        model.answers(model.runtime.from_board(maps, inputs), photo.size)

    return 1000 * statistics.median(timed(both)[1] for _ in range(7))


@pytest.mark.parametrize("half", [False, True], ids=["float", "half"])
def test_yolov5n_at_640(data, tmp_path, monkeypatch, timed, one_thread, half):
    monkeypatch.setenv("NEUWARE_HOME", str(neuware_double(tmp_path / "neuware")))
    board = saved(yolov5n_job(data, half_input=half), tmp_path / "offline")
    assert build_board(board.folder).program
    paths = sorted((data / "coco/evaluation").iterdir())[:16]
    photos = [Image.open(path).convert("RGB") for path in paths]
    groups = {
        "COCO photos": photos,
        "1920x1080": [photo.resize((1920, 1080)) for photo in photos[:4]],
    }

    shares = {}
    model = saved_model(board.folder)
    for title, group in groups.items():
        ours, theirs = [], []
        for photo in group:
            photo.save(tmp_path / "photo.ppm")
            ours.append(board_milliseconds(board, tmp_path / "photo.ppm"))
            maps = board.chip.outputs
            theirs.append(python_milliseconds(model, photo, maps, timed))
        shares[title] = sum(ours) / sum(theirs)
        print(
            f"\n{title}, {'half' if half else 'float'}: {statistics.mean(ours):.1f} ms in C++,"
            f" {statistics.mean(theirs):.1f} ms in predict.py; a share of {shares[title]:.2f}"
        )
    # The large frames have no target: there both sides mostly resize, and Pillow does so in C.
    assert shares["COCO photos"] <= 1 / 5

"""board/src/own_decode.cpp is the user's: it is kept, and checked against Python's answers."""

import re

import pytest
import torch
from PIL import Image
from torch import nn

from portbook import port
from portbook.preprocessing.images import preprocess
from portbook.save.folder import changed_files
from portbook.targets.cambricon.board.write import OWN_DECODE
from portbook.targets.cambricon.bundle.border import output_names
from tests.board.rig import boxes_in, on_double, photo_job, saved, write_photos
from tests.helpers import ROOT, with_samples, zoo_job

EXAMPLE = re.search(r"(?s)```cpp\n(.*?)```", (ROOT / "docs/board.md").read_text())[1]


def small_job():
    torch.manual_seed(0)
    samples = list(torch.randn(8, 1, 4))
    return port(nn.Linear(4, 3), samples, samples, optimize=False, decode=lambda x: 2 * x)


def test_an_edit_survives_saving_and_an_unedited_file_does_not(tmp_path):
    job, file = small_job(), tmp_path / OWN_DECODE
    saved(job, tmp_path)
    saved_for_cpu = job.replace(target="cpu")
    saved_for_cpu.save(tmp_path)
    assert not file.exists()
    saved(job, tmp_path)
    file.write_text("// mine")
    for _ in range(2):
        assert changed_files(tmp_path) == []
        saved(job, tmp_path)
        assert file.read_text() == "// mine"


@pytest.mark.full
def test_a_decode_does_not_move_the_border(data):
    job = zoo_job(data, "ultraface")
    borders = [output_names(variant.graph) for variant in (job, job.replace(decode=None))]
    heads = ("0.2", "1.2", "2.2", "3")
    names = [f"{kind}_headers.{n}" for n in heads for kind in ("classification", "regression")]
    assert borders == [names, names]


@pytest.fixture
def built(sanitized):
    def built(folder, source):
        (folder / OWN_DECODE).write_text(source)
        board = on_double(folder)
        (folder / "model.cambricon").write_text(board.chip.model_file())
        sanitized.link(board.command[0], folder / "board/src/model_config.cpp")
        return board

    return built


@pytest.mark.full
def test_the_example_for_ultraface(data, built, tmp_path):
    job = zoo_job(data, "ultraface", optimize=False, batch_size=2)
    job = with_samples(job, job.calibration.spread(8), job.evaluation.spread(24))
    folder = job.save(tmp_path / "offline").outcome.path
    stub = (folder / OWN_DECODE).read_text()
    assert 'outputs.at("regression_headers.3")  1x12x4x5' in stub
    assert "No decoding is checked" in built(folder, stub).run("check")

    board = built(folder, EXAMPLE)
    assert "own_decode gives Python's answers" in board.run("check")
    name = max(
        job.evaluation.names,
        key=lambda name: len(job.task.answers(job.graph(job.evaluation.read(name)))[0]),
    )
    (photo,) = (data / "coco/evaluation").glob(f"{name.partition('.')[0]}.*")
    Image.open(photo).convert("RGB").resize((640, 480)).save(tmp_path / "photo.ppm")
    expected = job.task.answers(
        job.port([preprocess(Image.open(tmp_path / "photo.ppm"), job.recipe)])
    )[0]
    (found,) = boxes_in(board.run(tmp_path / "photo.ppm"))
    assert len(found) and torch.allclose(found[:, :4], 2 * expected[:, :4].clamp(min=0), atol=1)

    for right, wrong, words in [
        ("0.2f * offset(3)", "0.1f * offset(3)", "lacks the box"),
        ("suppress(boxes, 0.3f)", "boxes", "the extra box"),
        ('"3"}', '"3.2"}', "classification_headers.3.2, which is no output"),
    ]:
        assert words in built(folder, EXAMPLE.replace(right, wrong)).run("check", status=1)


BODY = """#include "answer.h"
bool board::own_decode(const NamedOutputs& outputs, Answer& answer) {
  const std::vector<float>& x = outputs.at("output").values;
  const bool is_up = (x[0] > x[1]) != WRONG;
  %s
  return true;
}
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("task", "decode", "statement"),
    [
        ("classification", lambda x: int(x[0, 0] > x[0, 1]), "answer.classes = {{is_up, 1}};"),
        (
            "text",
            lambda x: "上" if x[0, 0] > x[0, 1] else "下",
            'answer.text = is_up ? "上" : "下";',
        ),
        (
            "segmentation",
            lambda x: (x[0, 0] > x[0, 1]).long().expand(1, 2),
            "answer.mask.width = 2, answer.mask.height = 1, answer.mask.classes = {is_up, is_up};",
        ),
        (
            "tensor",
            lambda x: x[:, 0] + (x[0, 0] > x[0, 1]),
            "answer.floats = {{{1}, {x[0] + is_up}}};",
        ),
    ],
)
def test_the_other_tasks(built, tmp_path, task, decode, statement):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 2))
    job = photo_job(model, tmp_path / "photos", (3, 4, 4), task=task, decode=decode)
    folder = saved(job, tmp_path / "offline").folder
    board = built(folder, (BODY % statement).replace("WRONG", "false"))
    assert "own_decode gives Python's answers" in board.run("check")
    assert "not decoded" not in board.run(*write_photos(tmp_path, [(9, 5)]), "--out", tmp_path)
    board = built(folder, (BODY % statement).replace("WRONG", "true"))
    assert "[board-own-decode] FAIL" in board.run("check", status=1)

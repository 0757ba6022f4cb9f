"""predict.py, as the receiver of a folder uses it."""

import importlib
import json
import random
import runpy
import shutil
import sys
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from portbook import Findings, Job, port
from portbook.core.tensors import flatten
from portbook.preprocessing.images import open_image, place, preprocess
from portbook.save.folder import changed_files, read_manifest
from portbook.save.manifest import write_verdict
from portbook.save.own_decode import form_of
from portbook.save.predicting import try_predict
from portbook.standalone import decoding, pictures
from portbook.standalone.returns import rebuilt
from portbook.targets.cambricon.bundle.border import input_bytes
from portbook.targets.cambricon.bundle.write import README_TEMPLATE as README
from portbook.tasks.boxes import above
from tests.board.rig import photo_job, write_photos
from tests.helpers import (
    Net,
    as_rows,
    codes,
    job_for,
    predicted,
    run_predict,
    saved_model,
    smooth_samples,
    with_samples,
    write_offline,
    zoo_job,
)

TARGETS = ["mlu220", "cpu", "cuda"]
SIZES = [(37, 21), (16, 50)]


@pytest.fixture(autouse=True)
def seeded_and_in_int8(every_layer_gains):
    torch.manual_seed(0)


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "new", SIZES)


def written(job, folder):
    write_offline(job, folder)
    return folder


def jobs_outputs(job, folder, inputs):
    """On an MLU, from step 3's simulation, which shares no code with the bundle's."""
    is_mlu = "chip" in read_manifest(folder)
    return job.port(inputs) if is_mlu else job.target.saved_model(folder, job.parts)(inputs)


def jobs_answer(job, folder, photo):
    inputs = (preprocess(open_image(photo), job.recipe),)
    return job.task.answers(jobs_outputs(job, folder, inputs))[0]


def jobs_boxes(job, folder, photo):
    """In the photo's pixels, the best first."""
    rows = above(jobs_answer(job, folder, photo), job.task.confident)[:, :6].clone()
    width, height = open_image(photo).size
    spot = place((width, height), job.recipe)
    rows[:, 0:4:2] = ((rows[:, 0:4:2] - spot.left) * width / spot.width).clamp(0, width)
    rows[:, 1:4:2] = ((rows[:, 1:4:2] - spot.top) * height / spot.height).clamp(0, height)
    return rows[rows[:, 4].argsort(descending=True, stable=True)]


def classifier():
    model = nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.Flatten(), nn.Linear(6 * 6 * 10, 7))
    model.names = ["猫", "dog", "c", "d", "e", "f", "g"]
    return model


def detector():
    def forward(m, x):
        rows = m.a(x).flatten(2).transpose(1, 2).sigmoid()
        return rows * x.new_tensor([32, 32, 20, 20, 1, 1, 1])

    model = Net(forward, a=nn.Conv2d(3, 7, 8, 8))
    model.a.weight.data *= 6
    model.names = ["停车标志", "car"]
    return model


@pytest.mark.parametrize("target", TARGETS)
def test_boxes_on_a_new_photo_without_portbook(tmp_path, photos, target):
    keys = {"task": "detection", "mean": 0.5, "channel_order": "bgr", "tolerance": 1}
    job = photo_job(detector(), tmp_path / "samples", (3, 32, 32), target=target, **keys)
    job.save(folder := tmp_path / "offline")
    assert "predicted" in codes(job.findings(), "note")
    done = run_predict(folder, *photos, "--json", "--draw")
    assert ("Simulated" in done.stderr) == (target == "mlu220")
    for line, photo in zip(map(json.loads, done.stdout.splitlines()), photos, strict=True):
        assert line["file"] == str(photo) and len(line["answer"]) > 1
        assert as_rows(line["answer"]).allclose(jobs_boxes(job, folder, photo), atol=0.02)
        assert all(box["name"] == job.model.names[box["class"]] for box in line["answer"])
        assert (np.array(Image.open(tmp_path / line["picture"])) == 0).all(2).any()  # A number.
    assert changed_files(folder) == [] and not list(folder.rglob("__pycache__"))


def test_saving_leaves_no_module_of_the_folder_behind(tmp_path, monkeypatch):
    """host.py imports the folder's standalone/, and saving runs host.py in this process."""
    for name in [name for name in sys.modules if name.startswith("standalone")]:
        monkeypatch.delitem(sys.modules, name)
    from torchvision.ops import nms

    def forward(m, x):
        rows = m.a(x).flatten(2)[0].T
        return rows[nms(rows[:, :4], rows[:, 0], 2.0)].sum(0, keepdim=True)

    model = Net(forward, a=nn.Conv2d(3, 4, 1))
    port(model, smooth_samples(1, 3, 8, 8), task="tensor", cut="a").save(tmp_path)
    assert "from standalone" in (tmp_path / "host.py").read_text()
    assert not [name for name in sys.modules if name.startswith("standalone")]


def test_two_folders_in_one_program_each_use_their_own_files(tmp_path):
    job = port(nn.Conv2d(3, 4, 1), smooth_samples(1, 3, 8, 8), target="cpu")
    folders = [written(job, tmp_path / name) for name in "ab"]
    scripts = [runpy.run_path(str(folder / "predict.py")) for folder in folders]
    for folder, script in zip(folders, scripts, strict=True):
        assert Path(script["command"].__file__).is_relative_to(folder)
        assert script["load"]().runtime.__call__.__globals__["Refusal"] is script["Refusal"]


def test_a_folder_for_cpu_needs_no_torch(tmp_path, photos):
    job = photo_job(classifier(), tmp_path / "s", (3, 8, 12), task="classification", target="cpu")
    folder = written(job, tmp_path / "offline")
    (folder / "runtime.py").write_text(
        "import sys; assert 'torch' not in sys.modules; sys.modules['torch'] = None\n"
        + (folder / "runtime.py").read_text()
    )
    for answer, photo in zip(predicted(folder, *photos), photos, strict=True):
        assert len(answer) == 5 and answer[0]["class"] == jobs_answer(job, folder, photo)
        assert [x["score"] for x in answer] == sorted((x["score"] for x in answer), reverse=True)
        assert all(x["name"] == job.model.names[x["class"]] for x in answer)
    done = run_predict(folder, "missing.jpg", folder / "README.md", photos[0])
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert done.stderr.count("cannot be read") == 2 and "1. " in done.stdout


def test_a_mask_lies_on_the_photo_and_replaces_no_file(tmp_path, photos):
    model = nn.Conv2d(3, 3, 2, 2, bias=False)
    keys = {"task": "segmentation", "mean": 0.5, "resize": "crop", "target": "cpu"}
    job = photo_job(model, tmp_path / "samples", (3, 12, 12), **keys)
    folder = written(job, tmp_path / "offline")
    Image.open(photos[0]).resize((6, 6)).save(tmp_path / photos[0].name)  # Of the same name.
    wide, square = predicted(folder, photos[0], tmp_path / photos[0].name, "--draw")
    mask = np.array(Image.open(tmp_path / wide))
    assert mask.shape == (21, 37) and (mask[:, :7] == 255).all() and (mask[:, 9:28] < 3).all()
    expected = jobs_answer(job, folder, tmp_path / photos[0].name)
    assert np.array_equal(Image.open(tmp_path / square), expected) and expected.any()


@pytest.mark.parametrize(
    ("layout", "characters"), [((0, 2, 1), "猫abc"), ((0, 1, 2), "abcd"), ((2, 0, 1), "")]
)
def test_text(tmp_path, photos, layout, characters):
    conv = nn.Conv2d(3, 5, (8, 2), 2, bias=False)
    model = Net(lambda m, x: m.a(x)[:, :, 0].permute(layout), a=conv)
    model.names = list(characters)
    job = photo_job(model, tmp_path / "samples", (3, 8, 40), task="text", mean=0.5)
    folder = written(job, tmp_path / "offline")
    expected = [job.task.readable(jobs_answer(job, folder, photo)) for photo in photos]
    assert list(map(saved_model(folder), photos)) == expected and all(expected)


def random_photo(draw, path):
    mode = draw.choice(["RGB", "RGBA", "L", "P", "LA", "I;16"])
    size = draw.randint(5, 40), draw.randint(5, 40)
    values = np.random.default_rng(size).integers(0, 65536, (*size, 4))
    photo = Image.fromarray(values.astype(np.uint8)).convert(mode.replace("I;16", "L"))
    if mode == "I;16":
        photo = Image.fromarray(values[..., 0].astype(np.uint16))
    exif = Image.Exif()
    exif[0x0112] = draw.randint(1, 8)  # Its orientation.
    photo.save(path, exif=exif)


@pytest.mark.parametrize(
    "keys", [{"firstconv": True}, {"half_input": True, "antialias": False, "resize": "pad"}]
)
def test_any_photo_is_prepared_as_in_calibration_and_goes_to_a_board_and_back(tmp_path, keys):
    keys |= {"mean": [0.5, 0.4, 0.3], "std": 0.25, "channel_order": "bgr"}
    job = photo_job(nn.Conv2d(3, 4, 3), tmp_path / "samples", (3, 8, 12), **keys)
    model, draw = saved_model(written(job, tmp_path / "offline")), random.Random(0)
    for _ in range(40):
        random_photo(draw, path := tmp_path / "photo.png")
        expected = preprocess(open_image(path), job.recipe)
        with Image.open(path) as photo:
            assert np.array_equal(model.prepare(photo)[0], expected)
        result = model.result(path)
        assert np.array_equal(result.inputs[0], expected)
    pixels = job.port.plan.pixels
    fed = input_bytes((expected,), job.recipe.half_input, pixels)
    assert [x.tobytes() for x in model.runtime.to_board(result.inputs)] == fed
    from_chip = result.outputs["output"].transpose(0, 2, 3, 1).flatten()
    (output,) = model.runtime.from_board([from_chip], result.inputs)
    assert np.array_equal(output, result.outputs["output"])


@pytest.mark.parametrize(
    ("white", "keys", "divisor"), [(65535, {}, "65535"), (4095, {"pixel_max": 4095}, "4095")]
)
def test_deep_photos(tmp_path, no_reload, white, keys, divisor):
    (tmp_path / "deep").mkdir()
    for index in range(8):
        values = np.random.default_rng(index).integers(0, white, (8, 8))
        Image.fromarray(values.astype(np.uint16)).save(tmp_path / f"deep/{index}.png")
    job = port(nn.Conv2d(1, 4, 3), tmp_path / "deep", input_shape=[1, 1, 8, 8], **keys)
    job.save(folder := tmp_path / "offline")
    assert f"Divide the pixels by {divisor}," in (folder / "README.md").read_text()
    Image.new("L", (8, 8), 255).save(tmp_path / "white.png")
    if not keys:
        assert (saved_model(folder).result(tmp_path / "white.png").inputs[0] == 1).all()
    else:  # It would be nearly black.
        for photo in (tmp_path / "white.png", Image.new("L", (8, 8))):
            with pytest.raises(Exception, match="holds 8 bits, and the model's samples held 16"):
                saved_model(folder)(photo)


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(50, 8), nn.Linear(8, 3)

    def forward(self, ids, weights):
        return {"file": self.head((self.table(ids) * weights[..., None]).mean(1))}


@pytest.mark.parametrize("target", TARGETS)
def test_arrays_by_name_and_what_is_refused(tmp_path, target):
    samples = [(torch.randint(50, (1, 6)), torch.rand(1, 6)) for _ in range(8)]
    job = port(Tokens(), samples, target=target, optimize=False)
    model = saved_model(folder := written(job, tmp_path / "offline"))
    ids, weights = torch.randint(50, (3, 6)), torch.rand(3, 6)
    arrays = {"weights": weights.double().numpy(), "ids": ids.int().numpy()}
    expected = jobs_outputs(job, folder, (ids, weights))[0]
    assert np.allclose(model(arrays)["file"], expected, atol=1e-4)
    refused = {
        "the model takes ['ids', 'weights']": {"tokens": ids, "weights": weights},
        "weights is int64": arrays | {"weights": ids},
        "with the batch axis": {"ids": ids[0], "weights": weights[0]},
        "hold [3, 2] items": arrays | {"weights": weights[:2]},
        "cannot prepare a photo": "photo.jpg",
        "weights holds NaN": arrays | {"weights": weights * torch.nan},
        "The model refuses these inputs": arrays | {"ids": ids + 50},
    }
    for words, source in refused.items():
        with pytest.raises(Exception) as refusal:
            model(source)
        assert refusal.typename == "Refusal" and words in str(refusal.value)
    if target == "cpu":
        np.savez(tmp_path / "new.npz", **arrays)
        (path,) = predicted(folder, tmp_path / "new.npz")
        assert np.allclose(np.load(tmp_path / path)["file"], expected, atol=1e-4)


NET = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Linear(4, 3)

    def forward(self, x):
        return {"scores": self.a(x), "loss": None}

LAST = 2
"""
DECODE = """
def decode(returned):
    assert returned["loss"] is None
    return LAST - int(returned["scores"].argmax())
"""


@pytest.mark.parametrize(
    ("file", "start", "is_copied"),
    [
        ("post.py", "import torch\nLAST = 2", True),
        ("model.py", NET, False),
        ("post.py", "from model import LAST", False),
        ("post.py", "LAST = int(open(__file__[:-7] + 'last.txt').read())", False),
        ("post.py", "LAST = 2  # Trained in /data/customer/run7", False),
    ],
    ids=["its own file", "the model's", "imports the model's", "reads a file", "names a folder"],
)
def test_decode_is_copied_only_if_it_stands_alone(tmp_path, file, start, is_copied):
    (project := tmp_path / "project").mkdir()
    (project / "model.py").write_text(NET)
    (project / "last.txt").write_text("2")
    (project / file).write_text(start + DECODE)
    np.save(tmp_path / "x.npy", torch.randn(8, 4).numpy())
    keys = {"model": f"{project}/model.py:Net", "decode": f"{project}/{file}:decode"}
    keys |= {"calibration": tmp_path / "x.npy", "task": "classification", "optimize": False}
    job = Job.from_recipe(keys, accept=["no-checkpoint"], tolerance=1)
    write_verdict(
        folder := written(job, tmp_path / "offline"), folder, Findings(), job.score, README
    )
    readme = (folder / "README.md").read_text()
    assert (f"decode/{file}:decode" in readme) == (folder / "decode" / file).exists() == is_copied
    assert (f"--decode {file}:decode" in readme) != is_copied
    rows = torch.from_numpy(np.load(tmp_path / "x.npy")).split(1)
    expected = [job.task.answers(job.port((row,)))[0] for row in rows]
    if is_copied:
        shutil.rmtree(project)
    else:
        assert saved_model(folder)(tmp_path / "x.npy")["scores"].shape == (8, 3)
    if is_copied or "import LAST" in start:  # The bundle has a model.py too.
        options = [] if is_copied else ["--decode", keys["decode"]]
        (answers,) = predicted(folder, tmp_path / "x.npy", *options)
        assert [answer[0]["class"] for answer in answers] == expected


def test_a_function_in_memory_is_not_copied_with_the_samples_beside_it(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for module, more in (("alone", ""), ("shared", "def rows(): return [31337]")):
        (tmp_path / f"{module}.py").write_text(f"def decode(x): return 2 * x\n{more}")
        decode = importlib.import_module(module).decode
        job = port(nn.Linear(4, 3), [torch.randn(8, 4)], decode=decode, optimize=False)
        assert (written(job, tmp_path / f"{module}_offline") / "decode").exists() == (not more)
        del sys.modules[module]


def test_a_decode_that_fails_there_is_a_warning_without_its_source(tmp_path):
    (tmp_path / "post.py").write_text("def decode(found): return found.best()  # SECRET")

    class Found(dict):
        def best(self):
            return self["x"]

    model = Net(lambda m, x: Found(x=m.a(x)), a=nn.Linear(4, 3))
    job = port(
        model,
        [torch.randn(64, 4)],
        decode=f"{tmp_path}/post.py:decode",
        target="cpu",
        min_sqnr_db=-99,
    )
    job.save(tmp_path / "offline")
    assert codes(job.findings()) == ["predict-differs"]
    readme = (tmp_path / "offline/README.md").read_text()
    assert "no attribute 'best'" in readme and "SECRET" not in readme


def test_a_batch_axis_that_is_squeezed_away_is_not_read_as_three_items(tmp_path):
    model = Net(lambda m, x: m.a(x).squeeze(), a=nn.Linear(4, 3))
    job = job_for(model, smooth_samples(2, 4), task="classification", target="cuda")
    with pytest.raises(Exception, match="drops or adds an axis"):
        saved_model(written(job, tmp_path / "offline"))(np.ones((1, 4)))


def test_an_input_with_no_axes_is_saved_for_cpu(tmp_path):
    model = Net(lambda m, x, t: m.a(x) * t, a=nn.Linear(4, 3))
    samples = [(torch.randn(1, 4), torch.tensor(1.0 + n)) for n in range(8)]
    job = port(model, samples, target="cpu").save(tmp_path)
    assert "predicted" in codes(job.findings(), "note")


def test_decode_gets_the_containers_that_forward_returns():
    @dataclass
    class Found:
        boxes: torch.Tensor
        values: int

    x = list(torch.arange(4.0).split(1))
    returned = namedtuple("Pair", "first second")([x[0], (x[1],)], {8: Found(x[2], 3), "b": x[3]})
    form = json.loads(json.dumps(form_of(returned)))
    (first, (second,)), parts = again = rebuilt(form, iter(flatten(returned)))
    assert [first, second, parts[8].boxes, again.second["b"], parts[1]] == [*x, x[3]]
    assert parts[8].values == 3 and isinstance(again.first, list)


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("standalone/photos.py", '== "bgr"', '== "rgb"', "gives outputs that are"),
        ("standalone/answers.py", "argsort(-", "argsort(", "another answer"),
        ("runtime.py", "import onnxruntime", "import missing", "fails in a fresh process"),
    ],
)
def test_a_wrong_predict_fails_the_save(tmp_path, file, old, new, words):
    job = photo_job(classifier(), tmp_path / "s", (3, 8, 12), task="classification", target="cpu")
    folder = written(job, tmp_path / "offline")
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    (error,) = try_predict(folder, job.parts, job.target.saved_model(folder, job.parts)).errors
    assert error.code == "predict-differs" and words in error.message


def test_suppression_equals_torchvisions():
    from torchvision.ops import batched_nms

    for count in (0, 1, 30, 400):
        corners = torch.rand(1, count, 4) * torch.tensor([60, 60, 30, 30])
        corners[..., 2:] += corners[..., :2] - 8  # So some are inside out.
        scores = torch.rand(1, count, 3)
        (rows,) = decoding.detect([corners.numpy(), scores.numpy()], "corners, scores", 0)
        kept = batched_nms(corners[0], *scores[0].max(1), 0.45)
        assert np.array_equal(rows[:, :4], corners[0, kept])


def test_the_numbers_of_boxes_stay_inside_the_picture_and_apart():
    taken = []
    for corner in [(0, 0), (99, 59), (99, 59), (50, 30), (52, 31), (50, 30)]:
        taken.append(pictures.free_spot(corner, (16, 12), (100, 60), taken))
    covered = np.zeros((60, 100))
    for left, top, right, bottom in taken:
        covered[top:bottom, left:right] += 1
    assert covered.max() == 1 and covered.sum() == 6 * 16 * 12


@pytest.mark.full
@pytest.mark.parametrize("task", ["classification", "detection", "segmentation", "text", "image"])
def test_on_the_sdks_python(tmp_path, photos, legacy_python, task):
    line = Net(lambda m, x: m.a(x)[:, :, 0].transpose(1, 2), a=nn.Conv2d(3, 5, (32, 2), 2))
    model = {"detection": detector(), "text": line}.get(task) or nn.Conv2d(3, 3, 2, 2, bias=False)
    if task == "classification":
        model = nn.Sequential(model, nn.Flatten(), nn.Linear(768, 6))
    job = photo_job(model, tmp_path / "s", (3, 32, 32), task=task, mean=0.5, antialias=False)
    folder = written(job, tmp_path / "offline")
    (theirs,) = predicted(folder, photos[0], "--draw", python=legacy_python)
    ours = saved_model(folder)(photos[0])
    if task == "segmentation":
        assert np.array_equal(Image.open(tmp_path / theirs), ours)
    elif task == "image":
        assert np.allclose(np.load(tmp_path / theirs)["output"], ours["output"], atol=1e-4)
    elif task == "text":
        assert theirs == ours
    else:
        assert ours and [x["class"] for x in theirs] == [x["class"] for x in ours]
    assert run_predict(folder, photos[0], python=legacy_python).returncode == 0


@pytest.mark.full
@pytest.mark.parametrize("target", TARGETS)
def test_a_trained_detector_with_its_decode_on_a_new_photo(data, tmp_path, target):
    job = zoo_job(
        data, "fastestdet", target=target, **{} if target == "cuda" else {"optimize": False}
    )
    job = with_samples(job, job.calibration.spread(4), job.calibration.spread(4))
    folder = written(job, tmp_path / "offline")
    photos = sorted((data / "coco/evaluation").iterdir())[:4]
    found = list(map(as_rows, predicted(folder, *photos, "--decode", job.recipe.decode)))
    for ours, photo in zip(found, photos, strict=True):
        assert ours.allclose(jobs_boxes(job, folder, photo), atol=0.05)
    assert sum(map(len, found)) > 1

"""A saved folder holds none of the user's samples, folders or source."""

import io
import os
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from portbook import Job, port
from portbook.core.findings import ModelFault
from portbook.core.samples import Samples
from portbook.core.tensors import run_copy, shapes_of
from portbook.graph.traced import examples_of
from portbook.save.made_up import shipped_inputs
from portbook.save.parts import Parts
from portbook.standalone.paths import without_folders
from portbook.targets.cambricon.board.vectors import limits_for
from portbook.targets.cambricon.bundle.write import chosen_tests
from portbook.tasks.outputs import distance
from portbook.workbook import open_run
from tests.helpers import (
    ROOT,
    Net,
    compile_py,
    hub_keys,
    job_for,
    with_samples,
    zoo_job,
)

SOURCE = '''
import torch
from torch import nn

class Net(nn.Module):
    """PATENT PENDING"""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Conv2d(1, 4, 1), nn.Conv2d(4, 2, 1)
        self.table = nn.Parameter(torch.randn(4, 16, 16))

    def forward(self, x):
        x = self.a(x) + self.table + torch.ones(16, device="cpu").to(x.device)  # PATENT PENDING
        with torch.no_grad():
            return self.b(x.tanh())  # PATENT PENDING
'''
WORDS = ["alice", "secret_project", "patient_7", "PATENT", "self.b(x.tanh())"]


def blobs(name, data):
    """A file, and all that is inside it at any depth."""
    yield name, data
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.namelist():
                yield from blobs(f"{name}/{member}", archive.read(member))


def holders(folder, secrets):
    files = [file for file in folder.rglob("*") if file.is_file()]
    found = [blob for file in files for blob in blobs(file.name, file.read_bytes())]
    return sorted({name for name, data in found if any(secret in data for secret in secrets)})


@pytest.fixture
def planted(tmp_path):
    """A recipe's keys, and a row of each photo in each form that a file could have."""
    home = tmp_path / "alice smith"
    (home / "secret_project").mkdir(parents=True)
    (home / "secret_project/__init__.py").touch()
    (home / "secret_project/net.py").write_text(SOURCE)
    (home / "photos/patient_7").mkdir(parents=True)
    rows = []
    for index, photo in enumerate(np.random.default_rng(0).integers(0, 256, (12, 16, 16), "uint8")):
        Image.fromarray(photo).save(home / f"photos/patient_7/{index}.png")
        floats = photo[8].astype(np.float32) / 255
        rows += [photo[8].tobytes(), floats.tobytes(), floats.astype(np.float16).tobytes()]
    keys = {"model": "secret_project.net:Net", "import_paths": [str(home)]}
    keys |= {"calibration": home / "photos", "input_shape": [1, 1, 16, 16]}
    yield keys | {"accept": ["no-checkpoint"], "min_sqnr_db": 0}, rows
    for name in ("secret_project", "secret_project.net"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("target", ["mlu220", "cpu", "cuda"])
def test_no_file_holds_a_planted_photo_path_or_comment(tmp_path, planted, monkeypatch, target):
    keys, rows = planted
    run = open_run(tmp_path / "run", 5, target=target, **keys)
    run.save()
    if target == "mlu220":
        monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/doubles"))
        monkeypatch.setenv("DOUBLE_MOOD", "crash")
        monkeypatch.setenv("DOUBLE_LOG", str(tmp_path / "calls"))
        compile_py(sys.executable, run.offline, "offline", os.environ)
        assert "Traceback" in (run.offline / "failure.txt").read_text()
        assert "warning [stored-operand] net.py:14" in (run.offline / "README.md").read_text()
    paths = [str(tmp_path), sys.prefix, str(ROOT)]
    assert holders(run.offline, [word.encode() for word in WORDS + paths] + rows) == []
    assert not any(path in (run.folder / "report.json").read_text() for path in paths)
    assert "shows some of your samples" in (run.folder / "report.html").read_text().split("<h2")[0]


def test_keep_samples_ships_real_ones(tmp_path, planted, no_reload):
    keys, rows = planted
    Job.from_recipe(keys, keep_samples=True, optimize=False).save(tmp_path / "offline")
    assert {"samples.pt", "samples.pth", "sample0.input0.bin"} <= set(
        holders(tmp_path / "offline", rows)
    )
    assert "are real samples" in (tmp_path / "offline/README.md").read_text()


def test_paths_are_cut_down_to_their_last_name(tmp_path):
    (folder := tmp_path / "my 项目").mkdir()
    text = f'File "{folder}/a b.py", line 3 ({tmp_path}/gone/x.pt and {folder}/y.pt)'
    assert without_folders({"a": [text]}) == {"a": ['File "a b.py", line 3 (x.pt and y.pt)']}
    for plain in ("std: 1/255", "(a + b)/2/3", "cpp/model.h", "/head/Conv", "https://x.org/tmp/a"):
        assert without_folders(plain) == plain


def packed(m, x, lengths):
    steps = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True)
    return m.a(steps.data).sum(0)


def causal(m, ids, mask):
    x = m.a(ids)
    allowed = mask[:, None].bool() & torch.ones(12, 12).tril().bool()
    return (x @ x.mT).masked_fill(~allowed, -torch.inf).softmax(-1) @ x


MODELS = {
    "ids and a mask": (
        Net(causal, a=nn.Embedding(999, 4)),
        lambda n: (torch.randint(999, (1, 12)), (torch.arange(12) <= n % 5).long()[None]),
    ),
    "sorted lengths": (
        Net(packed, a=nn.Linear(3, 2)),
        lambda n: (torch.randn(6, 9, 3), torch.randint(1, 10, (6,)).sort(descending=True).values),
    ),
    "columns of categories": (
        Net(
            lambda m, x: m.a(x[:, :3]).sum(1) + m.b(x[:, 3:]).sum(1),
            a=nn.Embedding(3, 2),
            b=nn.Embedding(900, 2),
        ),
        lambda n: (torch.cat([torch.randint(3, (1, 3)), torch.randint(900, (1, 30))], 1),),
    ),
    "a logarithm, flags and a number": (
        Net(lambda m, x, flags, t: m.a(x.log() * flags) * t, a=nn.Linear(5, 2)),
        lambda n: (
            torch.rand(1, 5) * 10 ** torch.arange(5.0),
            torch.rand(1, 5) > 0.5,
            torch.rand(()),
        ),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_made_up_inputs_are_valid_and_new(name):
    model, make = MODELS[name]
    torch.manual_seed(0)
    samples = Samples.of(map(make, range(16)))
    job = job_for(model, samples)
    parts = Parts(job.recipe, model, examples_of(model, samples), None, None, job.task, samples)
    first, second = shipped_inputs(parts)
    assert not first[0].equal(second[0])
    for test in first, second:
        assert shapes_of(test) == shapes_of(samples[0])
        assert all(output.isfinite().all() for output in run_copy(model, test))
        for x, *real in zip(test, *samples, strict=True):
            real = torch.stack(real)
            assert x.dtype == real.dtype and real.min() <= x.min() and x.max() <= real.max()
        assert not any(test[0].equal(sample[0]) for sample in samples)


def test_a_model_that_takes_no_made_up_input_asks_for_keep_samples(tmp_path, no_reload):
    model = Net(
        lambda m, x: m.a((1 - x.sum(1, keepdim=True).sub(1).abs() * 1e4).log() + x),
        a=nn.Linear(40, 2),
    )
    job = port(model, [torch.randn(16, 40).softmax(1)], target="cuda")
    with pytest.raises(ModelFault, match="private-samples.*\n.*\n.*keep_samples: true"):
        job.save(tmp_path / "offline")
    job.replace(keep_samples=True).save(tmp_path / "offline")


@pytest.mark.full
@pytest.mark.parametrize("name", ["resnet18", "text_direction", "ultraface"])
def test_a_board_that_ignores_a_made_up_input_fails(data, name):
    if name == "resnet18":
        job = Job.from_recipe(hub_keys(data, name), optimize=False)
    else:
        job = zoo_job(data, name, optimize=False)
    parts = with_samples(job, job.calibration.spread(8), job.evaluation.spread(8)).parts
    first, second = tests = chosen_tests(replace(parts, tests=shipped_inputs(parts)))
    apart = map(distance, first["simulated"], second["simulated"])
    assert any(gap > 2 * limit for gap, limit in zip(apart, limits_for(tests), strict=True))

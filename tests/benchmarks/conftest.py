"""`make bench`. Each benchmark prints its figures, and asserts the level that has been reached."""

import io
import subprocess
import tarfile
import time
from functools import cache
from types import SimpleNamespace

import pytest

from portbook.core.tensors import run_model
from portbook.tasks.compare import compare
from tests.helpers import ROOT, hub_keys, opened, yolov5n_keys

SUBJECTS = "The film|This hotel|Our new printer|Her latest novel|The train service|My old laptop"
OPINIONS = (
    "was a real delight from start to end|turned out to be a waste of money|is far better than the"
    " reviews say|felt warm, clever and well made|is slow, noisy and badly organised|left everyone"
    " smiling|was dull and much too long|broke within minutes"
)


def vit():
    from transformers import ViTForImageClassification

    return ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")


@pytest.fixture(scope="session")
def subject(data):
    """A model with its samples.

    Its float outputs are computed once, however many ports are judged.
    """

    @cache
    def subject(name):
        keys = yolov5n_keys(data) if name == "yolov5n" else hub_keys(data, name)
        if name == "vit":
            keys |= {"model": "tests.benchmarks.conftest:vit", "mean": 0.5, "std": 0.5}
        recipe, model, calibration, evaluation = opened(**keys)
        if name == "vit":  # It takes four times as long as ResNet-50.
            calibration, evaluation = calibration.spread(32), evaluation.spread(100)
        known = {}

        def original(batch):
            key = hash(batch[0].numpy().tobytes())
            return known[key] if key in known else known.setdefault(key, run_model(model, batch))

        def score(ported):
            return compare(original, ported, evaluation, recipe.task, join=True)

        return SimpleNamespace(
            keys=keys, model=model, calibration=calibration, evaluation=evaluation, score=score
        )

    return subject


@pytest.fixture
def texts():
    return [
        f"{start}{subject} {opinion}."
        for start in ("", "My neighbour told me yesterday: ")
        for opinion in OPINIONS.split("|")
        for subject in SUBJECTS.split("|")
    ]


@pytest.fixture
def release(tmp_path):
    """Unpacks a commit of this project, and gives its folder."""

    def release(commit):
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip("needs the project's git history")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(tmp_path / commit, filter="data")
        return tmp_path / commit

    return release


@pytest.fixture
def timed():
    def timed(call):
        started = time.perf_counter()
        return call(), time.perf_counter() - started

    return timed

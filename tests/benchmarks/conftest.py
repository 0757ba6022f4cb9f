"""`make bench`. Each benchmark prints its figures, and asserts the level that has been reached."""

import time
from functools import cache
from types import SimpleNamespace

import pytest

from portbook.core.tensors import run_model
from portbook.tasks.compare import compare
from tests.helpers import hub_keys, opened, yolov5n_keys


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
def timed():
    def timed(call):
        started = time.perf_counter()
        return call(), time.perf_counter() - started

    return timed

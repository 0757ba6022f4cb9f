"""Every task through the same steps, and the user's own `decode` and `threshold`."""

import json
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from torch import nn

import portbook
from portbook import Job, views
from portbook.core.findings import InputError
from portbook.core.keys import TaskName
from portbook.core.samples import Samples
from portbook.models.drawings import write_samples
from portbook.tasks import TASKS
from portbook.tasks.compare import compare
from portbook.workbook import NOTEBOOKS
from tests.helpers import Net, codes, smooth_samples

BOXES = torch.tensor([[[20.0, 20, 10, 10, 0.9, 1, 0], [50, 50, 20, 20, 0.8, 0, 1]] * 5])
OUTPUTS = {
    "classification": torch.tensor([[0.1, 2, 0.3]]),
    "detection": BOXES,
    "segmentation": torch.eye(4).expand(1, 1, 4, 4),
    "text": torch.eye(4)[None, [0, 1, 1, 0, 1, 2, 0]],
    "tensor": torch.tensor([[1.0, 2, 4]]),
    "embedding": torch.tensor([[1.0, -2, 4]]),
    "image": torch.arange(16.0).view(1, 1, 4, 4) % 5,
}
DRAWN = {
    "words": {
        "model": "portbook.models.dbnet:build",
        "checkpoint": NOTEBOOKS / "cases/dbnet.pth",
        "input_shape": [1, 3, 128, 128],
        "task": "detection",
        "decode": "portbook.models.dbnet:text_boxes",
    },
    "lines": {
        "model": "portbook.models.recogniser:build",
        "checkpoint": NOTEBOOKS / "cases/recogniser.safetensors",
        "input_shape": [1, 3, 32, 160],
        "task": "text",
        "resize": "pad",
    },
}


def test_the_recipe_knows_every_task():
    assert set(get_args(TaskName)) == set(TASKS) == set(OUTPUTS)


@pytest.mark.parametrize("name", TASKS)
def test_each_task_scores_draws_and_describes(name):
    output, samples = OUTPUTS[name], smooth_samples(1, 3, 64, 64, count=3)
    task = TASKS[name]().fitted([(output,)])
    same = compare(lambda x: (output,), lambda x: (output,), samples, task)
    assert same.passes(None, 20)
    assert name == "embedding" or (same.uncertainty > 0 and "± 0.0" not in str(same))
    other = output * 0.2 if name == "detection" else output.roll(1, -1)
    worse = compare(lambda x: (output,), lambda x: (other,), samples, task)
    assert not worse.passes(None, 20)
    assert json.dumps([worse.as_json(), task.decoding()], allow_nan=False)
    summaries = [
        task.summary(task.answers((variant,))[0]) for variant in (output, output.clone(), other)
    ]
    assert summaries[0] == summaries[1] != summaries[2]
    nan = (output * torch.nan,)
    neither = compare(lambda x: nan, lambda x: nan, samples, task)
    assert not neither.passes(1, -100) and neither.outputs[0].not_finite == "0"
    assert name in ("tensor", "image", "detection", "segmentation") or neither.agreement == 0
    pictures = {
        views.predictions(
            {"a": lambda x: (output,), "b": lambda x, y=y: (y,)}, samples, ["0"], task
        ).png
        for y in (output, other)
    }
    assert len(pictures) == 2


def faces(scores):
    """One box for each sample, with the score at its index."""

    def model(inputs):
        rows = torch.zeros(1, 8, 6)
        rows[0, 0] = torch.tensor([20, 20, 10, 10, scores[int(inputs[0])], 1])
        return (rows,)

    return model


def test_boxes_that_fall_below_the_users_threshold_are_lost():
    samples = Samples.of((torch.tensor([index]),) for index in range(49))
    models = faces([0.52] * 5 + [0.9] * 44), faces([0.48] * 5 + [0.9] * 44)
    usual = compare(*models, samples, "detection")
    assert usual.agreement == 1 and usual.uncertainty == 0.02
    assert (0.5, 49, 44, 44) in usual.tables()[1].rows
    strict = compare(*models, samples, TASKS["detection"](threshold=0.5))
    assert strict.agreement == 88 / 93 and strict.boxes == (49, 44)


@pytest.mark.parametrize("ending", [torch.clone, torch.logit])
def test_a_masks_threshold_is_a_probability(ending):
    output = (ending(torch.tensor([[[[0.1, 0.35, 0.6, 0.9]]]])),)
    for threshold, expected in ((None, [0, 0, 1, 1]), (0.3, [0, 1, 1, 1]), (0.7, [0, 0, 0, 1])):
        task = TASKS["segmentation"](threshold=threshold).fitted([output])
        assert task.answers(output)[0].tolist() == [expected]


@pytest.mark.parametrize("layout", ["batch first", "steps first", "classes second", "ids"])
@pytest.mark.parametrize("blank_last", [False, True])
def test_ctc_in_each_layout(layout, blank_last):
    best = torch.tensor([0, 1, 1, 0, 1, 3, 0, 0, 2, 0])
    best = (best - 1) % 4 if blank_last else best
    scores = torch.eye(4)[None, best]
    output = {"steps first": scores.transpose(0, 1), "classes second": scores.mT, "ids": best[None]}
    outputs = (output.get(layout, scores),)
    assert TASKS["text"](class_names="ab ").fitted([outputs]).answers(outputs) == ["aa b"]


def test_exact_strings_and_edit_distance():
    best = {"0": [1, 2, 0, 2], "1": [2, 0, 0, 1]}
    samples = Samples.of((torch.eye(3)[None, classes],) for classes in best.values())
    samples = replace(samples, labels={"0": "abb", "1": "ba"}.get)
    without_last = torch.tensor([1, 1, 1, 0]).view(1, 4, 1)
    task = TASKS["text"](class_names="ab")
    score = compare(lambda x: x, lambda x: (x[0] * without_last,), samples, task)
    assert (score.name, score.original, score.ported) == ("exact", 1, 0)
    assert score.details["edit_distance"] == {"float": 0, "ported": 2 / 5}


@pytest.mark.parametrize("kind", DRAWN)
@pytest.mark.full
def test_the_ocr_models_are_judged_by_boxes_and_by_text(tmp_path, no_reload, kind):
    job = Job.from_recipe(DRAWN[kind] | write_samples(kind, tmp_path, 16, 24), tolerance=0.05)
    job.save(tmp_path / "o")
    assert job.findings().verdict == "pass" and job.score.original > 0.85 and job.score.labelled
    decoding = json.loads((tmp_path / "o/manifest.json").read_text())["decoding"]
    assert decoding["kind"] == {"words": "own", "lines": "ctc"}[kind]


def test_decode_takes_what_the_model_returns_and_covers_the_outputs_that_it_reads():
    torch.manual_seed(0)
    model = Net(lambda m, x: {"a": [m.a(x)], "b": m.b(x)}, a=nn.Linear(6, 3), b=nn.Linear(6, 2))
    samples = smooth_samples(1, 6, count=40)

    def least(returned):
        return np.argmin(returned["a"][0].mul_(2).numpy())

    job = portbook.port(model, samples, task="classification", decode=least)
    assert job.task.answers(job.graph(samples[0])) == [int(model.a(*samples[0]).argmin())]
    assert [(output.name, output.in_metric) for output in job.score.outputs] == [
        ("a.0", True),
        ("b", False),
    ]
    tensors = portbook.port(model, samples, decode=lambda y: (y["b"] * 1000).sin())
    assert codes(tensors.findings(3)) == ["tolerance-missed"] and "decoded_0" in str(tensors)


@pytest.mark.parametrize(
    ("task", "decode", "words"),
    [
        ("detection", lambda y: y, "shape 1x3, which is no answer for detection"),
        ("classification", lambda y: y.max(), "Return one class number"),
        ("segmentation", lambda y: y, "mask of class numbers"),
        ("text", lambda y: ["a"], "Return a string"),
        ("text", lambda y: y.missing, r"decode raised .*test_tasks\.py:\d+"),
    ],
)
def test_a_wrong_decode_gets_its_cause(task, decode, words):
    job = portbook.port(nn.Linear(6, 3), smooth_samples(1, 6), task=task, decode=decode)
    with pytest.raises(InputError, match=words):
        job.findings()


@pytest.mark.parametrize("extra", ["landmarks", "masks"])
def test_what_comes_with_a_box_is_judged_too(extra):
    def decode(outputs):
        box, at = torch.tensor([[10, 10, 40, 40, 0.9, 0]]), int(outputs[0])
        if extra == "landmarks":
            return torch.cat([box, torch.full((1, 10), at)], 1)
        mask = torch.zeros(1, 64, 64)
        mask[0, at : at + 12, 10:40] = 1
        return box, mask

    task, samples = TASKS["detection"](decode=decode), smooth_samples(1, 3, 64, 64, count=2)
    for moved, agreement in ((13, 1), (25, 0)):
        models = {"a": lambda x: (torch.tensor(12),), "b": lambda x, at=moved: (torch.tensor(at),)}
        assert compare(*models.values(), samples, task).agreement == agreement
        assert views.predictions(models, samples, ["0"], task).png

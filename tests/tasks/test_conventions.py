from dataclasses import replace

import pytest
import torch
from torch import nn

from portbook.core.tensors import run_copy
from portbook.tasks import as_task
from tests.helpers import Net, codes, smooth_samples

CORNERS = torch.tensor([4.0, 4, 20, 30]).expand(1, 50, 4)
LOGITS = torch.tensor([[5.0, 0, 0]] * 48 + [[0, 4, 0], [0, 0, 4]])[None]


def check_conventions(model, samples, task):
    outputs = run_copy(model, samples[0])
    return as_task(task).fitted([outputs]).check(outputs, samples)


@pytest.mark.parametrize(
    ("corners", "scores", "words"),
    [
        (CORNERS, LOGITS.softmax(2)[..., 1:], []),
        (CORNERS, LOGITS.softmax(2), ["background"]),
        (CORNERS, LOGITS, ["logits"]),
        (CORNERS / 32, LOGITS.sigmoid(), ["shares of the image"]),
    ],
)
def test_a_detectors_conventions(corners, scores, words):
    found = check_conventions(
        Net(lambda m, x: (corners, scores)), smooth_samples(1, 3, 32, 32), "detection"
    )
    assert all(word in finding.message for word, finding in zip(words, found, strict=True))


@pytest.mark.parametrize(
    ("classes", "label", "fits"), [(3, 2, True), (3, 3, False), (1, 1, True), (1, 128, False)]
)
def test_labels_beyond_the_models_classes(classes, label, fits):
    samples, layer = smooth_samples(1, 3, 4, 4), nn.Conv2d(3, classes, 4)
    for task, value in (("classification", label), ("segmentation", torch.full((1, 1), label))):
        found = check_conventions(
            layer, replace(samples, labels=lambda name, value=value: value), task
        )
        assert codes(found) == ([] if fits else ["label-range"])

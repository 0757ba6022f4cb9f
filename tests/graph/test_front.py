"""A cut before code that cannot be captured."""

import json

import pytest
import torch
from torch import nn

import portbook
from portbook.core.findings import InputError
from portbook.core.tensors import relative_error
from tests.helpers import Net, bundled_model, codes, smooth_samples
from tests.load.test_calling import suggested

IMAGES = list(smooth_samples(1, 3, 16, 16, count=8))


class Finished(nn.Module):
    """Filters its boxes in Python, and returns them as torchvision's detectors do."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU())
        self.places, self.scores = nn.Conv2d(8, 2, 1), nn.Conv2d(8, 2, 1)

    def forward(self, images):
        features, found = self.body(images), []
        for places, scores in zip(self.places(features), self.scores(features), strict=True):
            corners = places.flatten(1).t().sigmoid() * images.shape[3]
            score, label = scores.flatten(1).softmax(0).max(0)
            keep = [index for index, value in enumerate(score.tolist()) if value > 0.52]
            boxes = torch.cat([corners, corners + 6], 1)
            found.append({"boxes": boxes[keep], "scores": score[keep], "labels": label[keep]})
        return found


@torch.no_grad()
def test_the_suggested_cut_gives_a_bundle_that_the_users_forward_finishes(tmp_path):
    job = portbook.port(model := Finished(), IMAGES, IMAGES, task="detection", optimize=False)
    (failure,) = job.findings(2).errors
    job = job.replace(**suggested(failure.fix, "cut"))
    assert job.recipe.cut == ["places", "scores"]
    findings = job.save(tmp_path / "o").findings()
    assert not findings.errors and "own-host-code" in codes(findings, "note")
    assert job.score.boxes[0] > 20 and job.score.agreement > 0.9
    manifest = json.loads((tmp_path / "o/manifest.json").read_text())
    assert [output["name"] for output in manifest["chip_outputs"]] == job.recipe.cut
    assert manifest["decoding"]["cut"] == job.recipe.cut and not manifest["host_code"]
    features = model.body(*IMAGES[0])
    chip = bundled_model(tmp_path / "o")(*IMAGES[0])
    assert relative_error([model.places(features), model.scores(features)], chip) < 1e-5
    assert job.quantized(*IMAGES[0])[0].keys() == {"boxes", "scores", "labels"}


def test_a_cut_that_leaves_out_what_the_rest_reads_is_refused():
    with pytest.raises(InputError, match="those modules do not return"):
        portbook.port(Finished(), IMAGES, task="detection", cut=["scores"]).findings(2)
    with pytest.raises(InputError, match="nearest: scores"):
        portbook.port(Finished(), IMAGES, task="detection", cut=["score"]).findings(2)


def test_the_verdict_is_on_the_finished_answers():
    def forward(model, x):  # The answer lies in digits that int8 does not keep.
        return torch.from_numpy(model.a(x).flatten(1).numpy() * 1000 % 1)

    torch.manual_seed(0)
    model = Net(forward, a=nn.Conv2d(3, 5, 16))
    job = portbook.port(model, IMAGES, IMAGES, task="classification", cut=["a"], optimize=False)
    assert job.score.sqnr_db > 25 and "tolerance-missed" in codes(job.findings(3), "error")


def test_no_cut_is_suggested_before_the_last_layer():
    def forward(model, x):
        x = model.a(x)
        return model.b(x if x.sum() > 0 else -x)

    model = Net(forward, a=nn.Conv2d(3, 2, 1), b=nn.Conv2d(2, 2, 1))
    (failure,) = portbook.port(model, IMAGES).findings(2).errors
    assert "cut" not in failure.fix

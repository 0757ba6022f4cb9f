"""The verdict judges the model's job, and says when the samples cannot."""

import json
import re

import pytest
import torch
from torch import nn

import portbook
from portbook import quantize
from portbook.core.findings import InputError, ModelFault
from portbook.core.samples import Samples
from portbook.tasks.compare import compare
from portbook.tasks.score import Score
from tests.helpers import Net, codes, recipe_with, smooth_samples


def readings(count, level, seed=0):
    """A level that 16 sensors share, and a small pattern that holds the class."""
    generator = torch.Generator().manual_seed(seed)
    shared = level * torch.rand(count, 1, generator=generator)
    return shared + torch.randn(count, 16, generator=generator)


def classifier(follows_level=0.0):
    torch.manual_seed(0)
    model = nn.Linear(16, 10, bias=False)
    model.weight.data += follows_level - model.weight.mean(1, keepdim=True)
    return model


def same_answers(job, x):
    return (job.quantized(x).argmax(1) == job.model(x).argmax(1)).float().mean()


def test_a_classifier_with_no_labels_is_widened_until_few_answers_change():
    job = portbook.port(
        classifier(), readings(256, 46), readings(400, 46, 1), task="classification"
    )
    assert job.findings().verdict == "pass" and same_answers(job, readings(2000, 46, 2)) > 0.95
    narrow = job.replace(int16_share=0)
    assert 0.9 < narrow.score.agreement < 0.95 and "tolerance-missed" in codes(narrow.findings())


@pytest.mark.parametrize(("metric", "tolerance"), [("top1", 0.05), ("exact", 0.05), ("map50", 0.1)])
def test_the_default_tolerance_without_labels(metric, tolerance):
    assert Score(metric, 1, 1, 1, 0, 30, 99, labelled=False).tolerance(None) == tolerance


def test_classes_that_decibels_hide_are_asked_about():
    job = portbook.port(classifier(follows_level=1 / 256), readings(256, 300), int16_share=0)
    (error,) = job.findings().errors
    assert error.code == "task-needed" and job.score.ported > 20
    assert codes(job.replace(task="classification").findings(), "error") == ["tolerance-missed"]
    plain = job.replace(task="tensor")
    assert plain.findings().verdict == "pass"
    assert re.search(r"needs 20 dB \(min_sqnr_db\).*\n.*task or metric", str(plain))


def test_boxes_that_decibels_hide_are_asked_about():
    def rows(m, x):
        centres = 300 + 100 * m.boxes(x[:, :8]).view(-1, 6, 2)
        scores = (9 * m.scores(x * m.gains).view(-1, 6, 1)).sigmoid()
        return torch.cat([centres, torch.full_like(centres, 40), scores], 2)

    torch.manual_seed(0)
    model = Net(rows, boxes=nn.Linear(8, 12), scores=nn.Linear(16, 6))
    model.register_buffer("gains", torch.tensor([999.0] + [1] * 15))
    model.scores.weight.data[:, 0] = 0
    job = portbook.port(model, torch.randn(128, 16), optimize=False)
    (error,) = job.findings().errors
    assert error.code == "task-needed" and "task: detection" in error.fix


@pytest.mark.parametrize(("labelled", "count", "enough"), [(False, 6, 20), (True, 48, 100)])
def test_too_few_samples_are_no_pass_and_the_number_that_it_asks_for_is(labelled, count, enough):
    def job(count):
        x = torch.eye(4).repeat(count, 1)[:count] + torch.rand(count, 4) / 9
        evaluation = (x, x.argmax(1)) if labelled else x
        model = nn.Linear(4, 4, bias=False)
        model.weight.data = torch.eye(4)
        return portbook.port(model, torch.rand(16, 4) * 1.2, [evaluation], task="classification")

    (warning,) = [found for found in job(count).findings() if found.severity != "note"]
    assert warning.code == "few-samples" and f"About {enough} evaluation samples" in warning.fix
    assert job(enough).findings().verdict == "pass"


@pytest.mark.parametrize("task", ["tensor", "embedding"])
@pytest.mark.parametrize("target", ["mlu220", "cpu"])
def test_a_figure_on_one_sample_is_no_figure(tmp_path, no_reload, task, target):
    job = portbook.port(classifier(), readings(32, 0), readings(1, 0), task=task, target=target)
    assert codes(job.save(tmp_path).findings()) == ["few-samples"]


@pytest.mark.parametrize("target", ["mlu220", "cpu"])
def test_a_clear_miss_on_the_calibration_samples_fails(tmp_path, no_reload, target):
    model, x = classifier(), readings(128, 300)
    x[3::4] = 300 * model.weight.detach()[0] * torch.linspace(0.5, 1, 32)[:, None]  # Easy ones.
    job = portbook.port(model, x, task="classification", optimize=False, target=target)
    with pytest.raises(ModelFault, match="fails even on its calibration samples"):
        job.save(tmp_path)
    assert job.score.agreement == 1


def test_a_distance_as_the_metric_fails_however_small_its_unit():
    def mse(outputs, float_outputs, names):
        return (torch.cat(outputs) - torch.cat(float_outputs)).square().mean() / 1e6

    job = portbook.port(classifier(), readings(64, 600), metric=mse, optimize=False)
    assert codes(job.findings(), "error") == ["metric-reversed"]


def test_a_metric_that_is_nan_only_for_a_discarded_level():
    def pearson(outputs, float_outputs, names):
        return torch.cat([torch.cat(outputs), torch.cat(float_outputs)], 1).T.corrcoef()[0, 1]

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1, bias=False))
    model[0].bias.data[0], model[2].weight.data[0, 0] = 5000, 0  # Min-max gives a constant.
    job = portbook.port(
        model, torch.randn(64, 8), torch.randn(32, 8), metric=pearson, tolerance=0.1
    )
    assert not job.findings().errors and job.score.ported > 0.98
    assert codes(job.replace(optimize=False).findings()) == ["not-finite"]


def test_what_decode_returns_must_be_copyable():
    job = portbook.port(classifier(), readings(8, 0), decode=lambda y: {}.values(), metric=min)
    with pytest.raises(InputError, match="What decode returns cannot be copied"):
        job.findings()


def vectors_score(vectors, ported):
    pairs = Samples.of(zip(vectors.split(1), ported.split(1), strict=True))
    return compare(lambda pair: pair[:1], lambda pair: pair[1:], pairs, "embedding")


class TestEmbedding:
    VECTORS, NOISE = torch.randn(2, 60, 32, generator=torch.Generator().manual_seed(0))

    def test_its_figures(self):
        ported = 5 * (self.VECTORS + 0.1 * self.NOISE)  # The length does not count.
        score = vectors_score(self.VECTORS, ported)
        assert score.ported == pytest.approx(torch.cosine_similarity(self.VECTORS, ported).mean())
        nearest = [
            torch.cdist(x, x).topk(2, largest=False)[1][:, 1]
            for x in map(unit, (self.VECTORS, ported))
        ]
        kept = (nearest[0] == nearest[1]).float().mean()
        assert 0.5 < score.details["neighbours_kept"] == pytest.approx(kept) and kept < 1
        assert f"{kept:.0%} of the items keep their nearest neighbour" in str(score)

    @pytest.mark.parametrize(
        ("offset", "noise", "found"),
        [(0, 0.15, []), (0, 0.3, ["tolerance-missed"]), (30, 2, ["faint-output"])],
    )
    def test_its_verdict(self, offset, noise, found):
        score = vectors_score(self.VECTORS + offset, self.VECTORS + offset + noise * self.NOISE)
        assert codes(quantize.judge(score, None, recipe_with(task="embedding"))) == found

    def test_one_vector_for_each_token_is_refused(self):
        with pytest.raises(InputError, match=r"not \(batch, features\)"):
            portbook.port(nn.Linear(4, 4), torch.randn(8, 5, 4), task="embedding").findings(1)


def unit(vectors):
    return nn.functional.normalize(vectors)


class TestImage:
    def job(self, **keys):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.PixelShuffle(2))
        return portbook.port(
            model, list(smooth_samples(1, 3, 8, 8, count=32)), task="image", **keys
        )

    def test_its_figure_and_its_limit(self):
        job = self.job(optimize=False)
        x = torch.cat([sample[0] for sample in job.evaluation])
        want = job.model(x).detach()
        error = (job.quantized(x) - want).square().mean()
        assert job.score.ported == pytest.approx(
            10 * ((want.max() - want.min()) ** 2 / error).log10()
        )
        assert job.recipe.min_sqnr_db == 45 < job.score.ported and job.findings().verdict == "pass"
        (missed,) = job.replace(min_sqnr_db=70).findings().errors
        assert "PSNR" in missed.message and "70 dB" in missed.message

    def test_what_passes_as_a_tensor_can_fail_as_a_picture(self):
        samples = smooth_samples(1, 3, 8, 8)
        verdicts = []
        for task in ("tensor", "image"):
            score = compare(lambda x: x, lambda x: (x[0] * 1.05,), samples, task)
            verdicts.append(quantize.judge(score, None, recipe_with(task=task)).verdict)
        assert verdicts == ["pass", "fail"]

    @pytest.mark.parametrize("target", ["mlu220", "cpu", "cuda"])
    def test_it_is_saved(self, tmp_path, no_reload, target):
        assert self.job(target=target).save(tmp_path).findings().verdict == "pass"
        assert json.loads((tmp_path / "manifest.json").read_text())["metrics"]["name"] == "psnr"


def test_the_default_resize_follows_the_task():
    tasks = "classification detection segmentation text image embedding tensor".split()
    found = [recipe_with(task=task).resize for task in tasks]
    assert found == ["crop", "letterbox", "stretch", "pad", "stretch", "crop", "crop"]
    job = portbook.port(nn.Linear(4, 4), torch.randn(8, 4), task="detection")
    assert job.replace(task="tensor").recipe.resize == "crop"
    assert job.replace(resize="crop").recipe.resize == "crop"

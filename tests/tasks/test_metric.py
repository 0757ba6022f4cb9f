"""The user's own metric decides, and the examples of docs/metric.md work as they are written."""

import json
import re

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import portbook
from portbook.core.findings import InputError
from portbook.workbook.baseline import against_baseline
from portbook.workbook.report import Report
from tests.helpers import ROOT, Net, codes, zoo_job

X = torch.randn(64, 8, generator=torch.Generator().manual_seed(0))


def example(name):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/metric.md").read_text())
    exec(next(block for block in blocks if f"def {name}(" in block), space := {})
    return space[name]


def linear():
    torch.manual_seed(0)
    return Net(lambda m, x: m.a(x), a=nn.Linear(8, 4))


def closeness(outputs, float_outputs, names):
    return -(torch.cat(outputs) - torch.cat(float_outputs)).abs().mean()


def test_it_decides_in_place_of_the_sqnr(tmp_path):
    job = portbook.port(linear(), X[:32], X[32:], metric=closeness, min_sqnr_db=90)
    assert job.findings().verdict == "pass"
    assert "closeness 0 in float, -0.00" in str(job)
    job.save(tmp_path / "out")
    metrics = json.loads((tmp_path / "out/manifest.json").read_text())["metrics"]
    assert (metrics["name"], metrics["float"]) == ("closeness", 0)
    strict = job.replace(tolerance=1e-4, min_sqnr_db=0, int16_share=0)
    assert codes(strict.findings()) == ["tolerance-missed"]
    assert "The tolerance is a loss of 0.0001." in str(strict)


def test_its_uncertainty_is_the_standard_error_of_a_mean():
    job = portbook.port(linear(), X[:34], X[34:], metric=closeness)
    errors = (job.quantized(X[34:]) - job.model(X[34:])).detach().abs().mean(1)
    assert job.score.loss == pytest.approx(float(errors.mean()), rel=1e-3)
    assert job.score.uncertainty == pytest.approx(float(errors.std()) / 30**0.5, rel=0.3)


def test_it_always_gets_every_sample_and_may_write_into_them():
    def greedy(outputs, float_outputs, names):
        assert names == [str(index) for index in range(32)] and len(outputs) == 32
        for output, true in zip(outputs, float_outputs, strict=True):
            output["y"] -= true["y"]
        return -torch.cat([output["y"] for output in outputs]).abs().mean()

    model = Net(lambda m, x: {"y": m.a(x)}, a=linear().a)
    job = portbook.port(model, X[:32], X[32:], metric=greedy)
    assert job.score.loss == pytest.approx(
        portbook.port(linear(), X[:32], X[32:], metric=closeness).score.loss
    )


def test_decode_may_return_anything():
    def same_word(outputs, float_outputs, names):
        return np.mean([a == b for a, b in zip(outputs, float_outputs, strict=True)])

    keys = {"decode": lambda y: "abcd"[int(y.argmax())], "metric": same_word, "tolerance": 0.1}
    job = portbook.port(linear(), X, **keys)
    assert job.findings().verdict == "pass" and job.score.original == 1


def test_nan_in_an_output_that_it_does_not_read_still_fails():
    def forward(m, x):
        y = m.a(x)
        return y, (1e-6 - (y - x).abs()).sqrt()  # Rounding makes that negative.

    model = Net(forward, a=nn.Linear(8, 8, bias=False))
    model.a.weight.data = torch.eye(8)
    job = portbook.port(model, X, metric=lambda *lists: 1.0)
    assert "not-finite" in codes(job.findings(), "error") and job.score.name == "lambda"


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        (lambda outputs: 1, "metric raised TypeError"),
        (lambda *lists: [1, 2], "metric returned a list"),
        (lambda a, b, _: -(a[0] - b[0]).norm().log(), "metric returned inf for the float model"),
    ],
)
def test_a_fault_in_it_shows_before_quantizing(metric, words):
    job = portbook.port(linear(), X, metric=metric)
    with pytest.raises(InputError, match=words):
        job.findings()
    assert not job.has("quantization")


def test_no_figure_for_the_port_is_no_pass():
    def none_found(outputs, float_outputs, names):
        return 1 if closeness(outputs, float_outputs, names) == 0 else float("nan")

    assert codes(portbook.port(linear(), X, metric=none_found).findings()) == ["not-finite"]


def test_an_error_as_the_metric_is_no_pass():
    job = portbook.port(linear(), X, metric=lambda *lists: -100 * closeness(*lists))
    assert codes(job.findings()) == ["metric-reversed"]


def test_an_edit_of_its_file_is_refused_and_then_judged(tmp_path):
    source = "import torch\nGAIN = {}\ndef near(a, b, _):\n    return {}\n"
    body = "-GAIN * (torch.cat(a) - torch.cat(b)).abs().mean()"
    (file := tmp_path / "own.py").write_text(source.format(1, body))
    job = portbook.port(linear(), X, metric=f"{file}:near")
    assert job.findings().verdict == "pass"
    file.write_text(source.format(1000, body))
    with pytest.raises(InputError, match="changed since they were loaded: .*own.py"):
        job.save(tmp_path / "out")
    assert codes(portbook.port(linear(), X, metric=f"{file}:near").findings()) == [
        "tolerance-missed"
    ]


def test_it_decides_against_a_baseline():
    def report(gain):
        def near(*lists):
            return gain * closeness(*lists)

        score = portbook.port(linear(), X, metric=near, tolerance=9).score
        return Report(metrics=score.as_json(), answers=score.record)

    assert codes(against_baseline(report(100), report(100), 9)) == []
    assert codes(against_baseline(report(300), report(100), 9)) == ["metric-dropped"]


def test_the_example_for_retrieval(tmp_path):
    random = np.random.default_rng(0)
    for person in range(6):
        face = random.integers(30, 220, (4, 4, 3))
        (tmp_path / f"p{person}").mkdir()
        for photo in range(4):
            pixels = (face + random.integers(-20, 20, face.shape)).astype(np.uint8)
            Image.fromarray(pixels).resize((16, 16)).save(tmp_path / f"p{person}/{photo}.png")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(128, 32))
    keys = {"input_shape": [1, 3, 16, 16], "metric": example("recall_at_1")}
    job = portbook.port(model.eval(), tmp_path, tmp_path, **keys)
    assert job.findings().verdict == "pass" and job.score.original == job.score.ported == 1


def test_the_example_for_psnr(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    clean = nn.functional.interpolate(torch.rand(32, 1, 3, 3), size=24, mode="bilinear")
    torch.save(clean, "clean.pt")
    blur = nn.Conv2d(1, 1, 3, padding=1, padding_mode="replicate", bias=False).eval()
    nn.init.constant_(blur.weight, 1 / 9)
    noisy = clean + 0.05 * torch.randn_like(clean)
    job = portbook.port(blur, noisy, metric=example("psnr"), tolerance=0.2)
    assert job.findings().verdict == "pass" and 30 < job.score.original < 36
    assert codes(job.replace(tolerance=0).findings()) == ["tolerance-missed"]
    assert job.replace(tolerance=2).recipe.tolerance == 2


@pytest.mark.full
def test_the_example_for_keypoints(data, tmp_path):
    (file := tmp_path / "own.py").write_text(
        re.search(r"(?s)def matched.*?(?=```)", (ROOT / "docs/metric.md").read_text())[0]
    )
    decode = f"{data.parent}/zoo/alike/model.py:keypoints"
    keys = {"evaluation": data / "coco/calibration", "decode": decode, "tolerance": 0.05}
    job = zoo_job(data, "alike", metric=f"{file}:matched", **keys)
    assert job.findings().verdict == "pass" and job.score.name == "matched"
    assert job.quantization.bill.extra_traffic == job.quantization.bill.int16_work == 0

"""`--baseline` fails a changed model and a real drop, and passes what another CPU does."""

import json

import pytest
import torch

from portbook.core.samples import Samples
from portbook.tasks.compare import compare
from portbook.workbook.baseline import against_baseline
from portbook.workbook.report import Report, read_report, report_from
from tests.helpers import ROOT, codes

SHAPES = {
    "classification": (1, 10),
    "segmentation": (1, 3, 8, 8),
    "text": (1, 6, 5),
    "tensor": (1, 10),
    "detection": (1, 12, 7),
}


def noise(shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def report(task, weights=0, error=0.01, cpu=0, second=0, count=300):
    """Another `cpu` moves float results in their last digits, and rounds other values wrongly."""

    def outputs(inputs, error):
        index, shape = int(inputs[0]), SHAPES[task]
        first = noise(shape, 10_000 * weights + index) * (1 + 1e-6 * cpu)
        first += error * noise(shape, 10**6 * (1 + cpu) + index)
        if task == "detection":
            first = torch.cat([first[..., :4].abs() * 50 + 20, first[..., 4:].sigmoid()], 2)
        return first, noise((1, 4), 10_000 * second + index + 5000)

    samples = Samples.of((torch.tensor([index]),) for index in range(count))
    score = compare(lambda x: outputs(x, 0), lambda x: outputs(x, error), samples, task)
    made = Report(metrics=score.as_json(), answers=score.record, title="A port")
    return report_from(json.loads(json.dumps(made.as_json())))


@pytest.mark.parametrize("task", SHAPES)
def test_each_task(task):
    baseline = report(task, count=100)

    def found(**changes):
        return codes(against_baseline(report(task, count=100, **changes), baseline, None))

    assert found() == found(cpu=1) == found(cpu=2) == found(error=0.001) == []
    assert found(weights=1) == found(second=1) == ["answers-changed"]
    assert found(error=0.3) == ["metric-dropped"]


def test_a_drop_within_the_porting_tolerance_fails():
    old, new = report("classification", error=0.005), report("classification", error=0.07)
    assert old.metrics["quantized"] > 0.99 and 0.9 < new.metrics["quantized"] < 0.94
    assert codes(against_baseline(new, old, None)) == ["metric-dropped"]
    assert len(json.dumps(old.answers)) < 100 * 300
    old.answers = {}  # As in a report of the first release.
    assert codes(against_baseline(new, old, None)) == ["metric-dropped"]
    assert "holds no answers" in against_baseline(new, old, None)[-1].message


def test_an_old_reports_sqnr_is_compared_with_its_like():
    new = report("tensor")
    new.metrics["quantized"] -= 20  # Without the constant offset.
    old = read_report(ROOT / "tests/workbook/format_1/report.json")
    old.findings, old.layers = {}, []
    old.metrics = {key: new.metrics[key] for key in old.metrics} | {
        "quantized": new.metrics["sqnr_db"]
    }
    assert codes(against_baseline(new, old, None)) == []

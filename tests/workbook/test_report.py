import json
import shutil
from unittest.mock import ANY

import pytest

from portbook.core.findings import Finding, Findings, InputError
from portbook.targets import TARGETS
from portbook.workbook import open_run
from portbook.workbook.baseline import against_baseline
from portbook.workbook.page import write_report
from portbook.workbook.report import Report, read_report
from tests.helpers import ROOT, codes

WARNING = Finding("host-read", "warning", "<script>alert(1)</script>", file="/a/model.py", line=3)


def test_users_text_stays_text_in_the_page(tmp_path):
    write_report(tmp_path, TARGETS["cpu"], Report({2: Findings([WARNING])}))
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page


def report(metric, *findings):
    return Report(
        {1: Findings(findings)}, metrics={"name": "top1", "quantized": metric, "labelled": True}
    )


def test_the_baseline():
    moved = Finding(**vars(WARNING) | {"file": "/b/model.py", "line": 9})
    assert against_baseline(report(0.795, moved), report(0.8, WARNING), None).verdict == "pass"
    dropped = against_baseline(report(0.78), report(0.8, WARNING), None)
    assert (
        codes(dropped) == ["metric-dropped"]
        and "0.8000 to 0.7800; host-read is gone" in dropped[-1].message
    )
    assert codes(against_baseline(report(0.78, WARNING), report(0.8), 0.05)) == ["new-finding"]
    old, new = report(0.8), report(0.9)
    for run, samples, layer in ((old, 60, "a"), (new, 200, "b")):
        run.metrics["samples"], run.layers = samples, [{"name": layer, "bits": 8}]
    assert (
        "on 200 samples instead of 60; 1 of 1 layers are new"
        in against_baseline(new, old, None)[0].message
    )
    assert codes(against_baseline(Report(), report(0.8), None)) == ["metric-dropped"]


@pytest.mark.parametrize("name", ["format_1", "format_1_with_keys"])
def test_a_stored_run_folder_still_opens(tmp_path, name):
    stored = shutil.copytree(ROOT / "tests/workbook" / name, tmp_path / "run")
    written = json.loads((stored / "report.json").read_text())
    assert read_report(stored / "report.json").as_json() == written | {"steps": ANY}
    run = open_run(stored, 5)
    assert (
        run.recipe.model == "demo:shapes"
        and json.loads((stored / "report.json").read_text()) == written
    )


@pytest.mark.parametrize(
    ("text", "words"), [("[]", "not a portbook report"), ('{"format": 2}', "newer portbook")]
)
def test_other_files_are_no_report(tmp_path, text, words):
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(InputError, match=words):
        read_report(tmp_path / "report.json")

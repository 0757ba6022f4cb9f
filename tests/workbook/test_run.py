import json
import shutil
from unittest.mock import ANY

import pytest
import torch

from portbook.core.findings import Finding, Findings, InputError
from portbook.quantize import make_port
from portbook.workbook import open_run
from portbook.workbook.baseline import against_baseline
from portbook.workbook.cache import read_cache, write_cache
from portbook.workbook.report import Report, read_report
from tests.helpers import ROOT, codes, ported, smooth_samples

WARNING = Finding("host-read", "warning", "<script>alert(1)</script>", file="/a/model.py", line=3)


def test_a_step_replaces_its_own_findings_and_a_changed_recipe_drops_the_stale_ones(tmp_path):
    def record(step, findings, **keys):
        run = open_run(tmp_path, step, **keys)
        run.add(findings)
        run.record()
        return json.loads((tmp_path / "report.json").read_text())

    assert record(2, [WARNING])["verdict"] == record(3, [], optimize=False)["verdict"] == "warn"
    assert (
        "&lt;script&gt;" in (page := (tmp_path / "report.html").read_text())
        and "<script" not in page
    )
    assert open_run(tmp_path, 5).recipe.optimize is False
    assert record(2, [])["verdict"] == "pass"
    record(1, [])
    assert list(record(5, [], vendor_python="python3")["steps"]) == ["1", "2", "3", "5"]
    assert (
        "Run 04_trace, 05_save_offline: the verdict does not cover them"
        in (tmp_path / "report.html").read_text()
    )
    assert list(record(2, [], target="cpu")["steps"]) == ["1", "2"]
    assert "optimize = False" in repr(open_run(tmp_path, 3))


def test_a_whole_quantization_survives_the_cache(tmp_path):
    done = ported(torch.nn.Linear(6, 3), samples := smooth_samples(1, 6))
    write_cache(tmp_path / "x.pt", "stamp", done.result)
    result = read_cache(tmp_path / "x.pt", "stamp")
    assert read_cache(tmp_path / "x.pt", "another") is None
    assert torch.equal(make_port(done.graph, result)(samples[0])[0], done.port(samples[0])[0])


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
    assert run.recipe.model == "demo:shapes" and list(run.report().findings) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("text", "words"), [("[]", "not a portbook report"), ('{"format": 2}', "newer portbook")]
)
def test_other_files_are_no_report(tmp_path, text, words):
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(InputError, match=words):
        read_report(tmp_path / "report.json")

"""What each release stored opens whole."""

import json
import shutil

import pytest

from portbook import save
from portbook.core.findings import InputError
from portbook.core.folders import files_in
from portbook.save.folder import changed_files, read_manifest
from portbook.workbook import open_run
from portbook.workbook.opening import open_saved
from portbook.workbook.report import read_report
from tests.board.rig import by_the_double
from tests.helpers import ROOT, codes, compile_py, contents, portbook

RELEASED = ROOT / "tests/released"
RELEASES = ["33bc8fe", "c04e1df", "88e3ddc"]


def read_json(path):
    return json.loads(path.read_text())


def keys_of(value):
    """Every key of nested JSON, as a path."""
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item)}
    if isinstance(value, dict):
        return {(key, *rest) for key, item in value.items() for rest in keys_of(item) | {()}}
    return set()


def copy_of(name, tmp_path):
    return shutil.copytree(RELEASED / name, tmp_path / "stored")


@pytest.mark.parametrize("name", [*(f"{own}/run" for own in RELEASES), "88e3ddc/measured/run"])
def test_a_run_folder_opens_whole_and_unchanged(tmp_path, name):
    release, _, run = name.partition("/")
    stored = copy_of(release, tmp_path) / run
    before, written = contents(stored), read_json(stored / "report.json")
    read = json.loads(json.dumps(read_report(stored / "report.json").as_json()))
    assert all(read[key] == written[key] for key in written.keys() - {"steps"})
    for step, entry in written["steps"].items():
        assert read["steps"][step].items() >= entry.items()
    assert open_run(stored, 5).job.findings(1).verdict == "pass"
    assert not changed_files(stored / "offline") and contents(stored) == before


@pytest.mark.full
@pytest.mark.parametrize("release", RELEASES)
def test_its_recipe_runs_again_into_it_with_its_report_as_the_baseline(tmp_path, release):
    stored, frozen = copy_of(f"{release}/run", tmp_path), RELEASED / release / "run"
    options = ["-o", "stored", "--baseline", frozen / "report.json"]
    done = portbook("run", stored / "recipe.yaml", *options, cwd=tmp_path)
    assert done.returncode == 0 and "Verdict: pass" in done.stdout, done.text
    for name in ("report.json", "offline/manifest.json"):
        lost = keys_of(read_json(frozen / name)) - keys_of(read_json(stored / name))
        assert {key[-1] for key in lost} <= {"model.torchscript.pt", "4-trace_errors.png"}
    # Nothing records that the earlier report is unedited. The manifest does, for offline/.
    assert read_json(stored / "replaced/1/report.json") == read_json(frozen / "report.json")
    assert not (stored / "offline/replaced").exists()


@pytest.mark.full
def test_a_bundle_with_host_code_still_runs(tmp_path, legacy_python):
    bundle = copy_of("c04e1df/bundle", tmp_path)
    assert [found.code for found in save.verify_offline(bundle)] == ["reloaded"]
    assert "The host's outputs are within" in compile_py(legacy_python, bundle).stdout


def test_the_demo_of_88e3ddc_is_measured_and_keeps_its_figures_and_its_failed_baseline(tmp_path):
    stored = copy_of("88e3ddc/run", tmp_path)
    report = read_json(stored / "report.json")
    report["steps"]["6"] = {"findings": [len(report["findings"])]}
    report["findings"].append({"code": "answers-changed", "severity": "error", "message": ""})
    (stored / "report.json").write_text(json.dumps(report))
    before = contents(stored)
    inputs = open_saved(stored).board_inputs()
    assert contents(stored) == before | contents(inputs)
    verdict = open_saved(stored).measure(
        by_the_double(stored / "offline", inputs, tmp_path / "out")
    )
    after = read_json(stored / "report.json")
    assert codes(verdict.findings) == ["answers-changed"] and after["verdict"] == "fail"
    assert (after["metrics"]["basis"], after["layers"]) == ("measured", report["layers"])
    assert after["metrics"]["quantized"] == pytest.approx(report["metrics"]["quantized"], abs=0.005)
    assert (
        (stored / "report.html").read_text().count("<img") == len(files_in(stored / "figures")) == 6
    )
    assert read_manifest(stored / "offline")["metrics"] == after["metrics"]


def test_outputs_for_inputs_that_88e3ddc_wrote_get_the_same_verdict(tmp_path):
    project = copy_of("88e3ddc/measured", tmp_path)
    before = read_manifest(project / "run/offline")["metrics"]
    assert open_saved(project / "run").measure(project / "outputs").findings.verdict == "pass"
    after = read_manifest(project / "run/offline")["metrics"]
    for key in ("quantized", "simulated", "samples"):
        assert after[key] == pytest.approx(before[key], abs=0.1)


@pytest.mark.parametrize("release", RELEASES[:2])
def test_a_bundle_without_run_model_run_is_refused_and_stays(tmp_path, release):
    before = contents(stored := copy_of(f"{release}/run", tmp_path))
    with pytest.raises(InputError, match="has no `run_model run`"):
        open_saved(stored).board_inputs()
    assert contents(stored) == before

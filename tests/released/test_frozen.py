"""The notebooks, the example and the stored files of each release, against today's library."""

import json
import re
import runpy
import shutil

import papermill
import pytest

from portbook import save
from portbook.save.folder import other_files
from portbook.workbook import open_run
from portbook.workbook.driver import KERNEL, own_kernel
from portbook.workbook.report import read_report
from tests.helpers import ROOT, compile_py, contents, portbook

pytestmark = pytest.mark.full
ALL_PASSED = re.compile("Steps (1, 2, 3, 4, 5 together|1 to 5): pass")


def printed_by(notebook, folder, **parameters):
    with own_kernel():
        options = {"kernel_name": KERNEL, "execution_timeout": 900, "progress_bar": False}
        done = papermill.execute_notebook(notebook, None, parameters, cwd=folder, **options)
    outputs = [output for cell in done.cells for output in cell.get("outputs", [])]
    return "".join(own.get("text") or own.get("data", {}).get("text/plain", "") for own in outputs)


def read_json(path):
    return json.loads(path.read_text())


def keys_of(value):
    """Every key of nested JSON, as a path."""
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item)}
    if isinstance(value, dict):
        return {(key, *rest) for key, item in value.items() for rest in keys_of(item) | {()}}
    return set()


@pytest.fixture(params=["33bc8fe", "c04e1df"])
def frozen(request):
    return ROOT / "tests/released" / request.param


@pytest.fixture
def stored(frozen, tmp_path):
    return shutil.copytree(frozen / "run", tmp_path / "stored")


class TestSteps:
    def test_the_five_notebooks_port_the_demo(self, frozen, tmp_path):
        for step, notebook in enumerate(sorted(frozen.glob("notebooks/*.ipynb")), start=1):
            printed = printed_by(notebook, tmp_path)
            assert f"Step {step}: pass" in printed or step == 5
        assert ALL_PASSED.search(printed)
        for name in ("report.json", "offline/manifest.json"):
            now, then = read_json(tmp_path / "runs/demo" / name), read_json(frozen / "run" / name)
            assert now["verdict"] == "pass" and keys_of(then) <= keys_of(now)

    def test_notebook_5_alone_on_the_stored_folder_for_a_cpu(self, frozen, stored):
        open_run(stored, 2, target="cpu")
        notebook = frozen / "notebooks/05_save_offline.ipynb"
        assert ALL_PASSED.search(printed_by(notebook, stored.parent, out="stored"))
        assert read_json(stored / "report.json")["metrics"]["basis"] == "measured"


class TestCases:
    @pytest.mark.parametrize(
        ("name", "parameters", "expected"),
        [
            ("ocr_dbnet", {}, "The port: pass"),
            ("yolov5", {}, "The port: pass"),
            ("albef", {"build_cpp": False}, "It runs on the stand-in"),
        ],
    )
    def test_each_case(self, frozen, tmp_path, name, parameters, expected):
        assert expected in printed_by(
            frozen / f"notebooks/cases/{name}.ipynb", tmp_path, **parameters
        )

    def test_the_api_example(self, frozen, tmp_path, monkeypatch, capsys):
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(frozen / "api_example.py"))
        assert "[reloaded]" in capsys.readouterr().out

    def test_the_lesson(self, tmp_path):
        lesson = ROOT / "tests/released/c04e1df/notebooks/lessons/rungs.ipynb"
        assert "error-aware rounding: " in printed_by(lesson, tmp_path)


class TestStoredFolder:
    def test_a_bundle_with_host_code_still_runs(self, tmp_path, legacy_python):
        bundle = shutil.copytree(ROOT / "tests/released/c04e1df/bundle", tmp_path / "bundle")
        assert [found.code for found in save.verify_offline(bundle)] == ["reloaded"]
        assert "The host's outputs are within" in compile_py(legacy_python, bundle).stdout
        assert not other_files(bundle)  # So saving again may replace it.

    def test_it_opens_whole_and_unchanged(self, stored):
        before, written = contents(stored), read_json(stored / "report.json")
        read = json.loads(json.dumps(read_report(stored / "report.json").as_json()))
        for key in ("verdict", "findings", "metrics", "layers", "ladder", "seconds"):
            assert read[key] == written[key]
        run = open_run(stored, 5)
        assert run.recipe.model == "demo:shapes" and list(run.report().findings) == [1, 2, 3, 4, 5]
        assert not save.verify_offline(stored / "offline").errors
        assert contents(stored) == before

    def test_its_recipe_runs_again_into_it_with_its_report_as_the_baseline(self, frozen, stored):
        options = ["-o", "stored", "--baseline", frozen / "run/report.json"]
        done = portbook("run", stored / "recipe.yaml", *options, cwd=stored.parent)
        assert done.returncode == 0 and "Verdict: pass" in done.stdout, done.text

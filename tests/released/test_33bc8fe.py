"""The notebooks, the example and a run folder of release 33bc8fe, against today's library."""

import json
import runpy
import shutil

import papermill
import pytest

from portbook import save
from portbook.workbook import open_run
from portbook.workbook.driver import KERNEL, own_kernel
from portbook.workbook.report import read_report
from tests.helpers import ROOT, contents, portbook

pytestmark = pytest.mark.full
FROZEN = ROOT / "tests/released/33bc8fe"
STEPS = sorted(FROZEN.glob("notebooks/*.ipynb"))


def printed_by(notebook, folder, **parameters):
    with own_kernel():
        options = {"kernel_name": KERNEL, "execution_timeout": 900, "progress_bar": False}
        done = papermill.execute_notebook(notebook, None, parameters, cwd=folder, **options)
    return "".join(
        output.get("text", "") for cell in done.cells for output in cell.get("outputs", [])
    )


def read_json(path):
    return json.loads(path.read_text())


def keys_of(value):
    """Every key of nested JSON, as a path."""
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item)}
    if isinstance(value, dict):
        return {(key, *rest) for key, item in value.items() for rest in keys_of(item) | {()}}
    return set()


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FROZEN / "run", tmp_path / "stored")


class TestSteps:
    def test_the_five_notebooks_port_the_demo(self, tmp_path):
        for step, notebook in enumerate(STEPS, start=1):
            printed = printed_by(notebook, tmp_path)
            assert f"Step {step}: pass" in printed
        assert "Steps 1, 2, 3, 4, 5 together: pass" in printed
        for name in ("report.json", "offline/manifest.json"):
            now, then = read_json(tmp_path / "runs/demo" / name), read_json(FROZEN / "run" / name)
            assert now["verdict"] == "pass" and keys_of(then) <= keys_of(now)

    def test_notebook_5_alone_on_the_stored_folder_for_a_cpu(self, stored):
        open_run(stored, 2, target="cpu")
        assert "Step 5: pass" in printed_by(STEPS[4], stored.parent, out="stored")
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
    def test_each_case(self, tmp_path, name, parameters, expected):
        assert expected in printed_by(
            FROZEN / f"notebooks/cases/{name}.ipynb", tmp_path, **parameters
        )

    def test_the_api_example(self, tmp_path, monkeypatch, capsys):
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(FROZEN / "api_example.py"))
        assert "[reloaded]" in capsys.readouterr().out


class TestStoredFolder:
    def test_it_opens_whole_and_unchanged(self, stored):
        before, written = contents(stored), read_json(stored / "report.json")
        read = json.loads(json.dumps(read_report(stored / "report.json").as_json()))
        for key in ("verdict", "findings", "metrics", "layers", "ladder", "seconds"):
            assert read[key] == written[key]
        run = open_run(stored, 5)
        assert run.recipe.model == "demo:shapes" and list(run.report().findings) == [1, 2, 3, 4, 5]
        assert not save.verify_offline(stored / "offline").errors
        assert contents(stored) == before

    def test_its_recipe_runs_again_into_it_with_its_report_as_the_baseline(self, stored):
        options = ["-o", "stored", "--baseline", FROZEN / "run/report.json"]
        done = portbook("run", stored / "recipe.yaml", *options, cwd=stored.parent)
        assert done.returncode == 0 and "Verdict: pass" in done.stdout, done.text

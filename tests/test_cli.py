"""The commands as a user types them. `run` goes through papermill."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from portbook.cli import LOCALE_VARIABLES
from portbook.core.files import write_text
from portbook.core.findings import InputError
from portbook.core.folders import files_in
from portbook.core.recipe import make_recipe, read_recipe
from portbook.workbook import open_run, run_workbook
from portbook.workbook.driver import copy_notebooks, default_folder
from portbook.workbook.stored import text_for
from tests.board.rig import by_the_double
from tests.helpers import ROOT, contents, portbook

DEMO = ROOT / "notebooks/recipes/demo.yaml"


@pytest.fixture
def earlier(tmp_path):
    """A folder with the results of an earlier run."""
    return shutil.copytree(ROOT / "tests/released/88e3ddc/run", tmp_path / "out")


@pytest.mark.full
def test_a_run_that_misses_its_tolerance_fails_and_saves_nothing(tmp_path):
    baseline = shutil.copy(ROOT / "tests/workbook/format_1/report.json", tmp_path)
    options = [
        "-p",
        "optimize",
        "false",
        "-p",
        "target",
        "mlu270",
        "-p",
        "layer_bits",
        "{head: 16}",
    ]
    done = portbook("run", DEMO, *options, "--baseline", baseline, cwd=tmp_path)
    assert done.returncode == 1 and "[5/5]" in done.text, done.text
    report = json.loads((tmp_path / "runs/demo/report.json").read_text())
    errors = [finding["code"] for finding in report["findings"] if finding["severity"] == "error"]
    assert errors == ["tolerance-missed", "metric-dropped", "new-finding"]
    assert (
        report["metrics"]["float"] - report["metrics"]["quantized"] > 0.05
        and report["metrics"]["samples"] == 600
    )
    assert [layer["name"] for layer in report["layers"] if layer["bits"] == 16] == ["head"]
    assert "MLU270" in report["title"] and not (tmp_path / "runs/demo/offline").exists()
    assert len(list((tmp_path / "runs/demo/notebooks").iterdir())) == 5
    assert f"# From {DEMO}," in (tmp_path / "runs/demo/recipe.yaml").read_text()
    assert (
        " of 5: " not in done.text + (tmp_path / "runs/demo/notebooks/04_trace.ipynb").read_text()
    )


def test_a_fault_replaces_the_report_and_leaves_the_offline_files(earlier):
    (earlier / "offline/model.cambricon").write_text("compiled")
    before = contents(earlier / "offline")
    case = ROOT / "tests/cases/device_plain_attribute.py"
    options = [
        "-p",
        "model",
        f"{case}:build",
        "-p",
        "calibration",
        f"{case}:samples",
        "-p",
        "target",
        "cuda",
    ]
    done = portbook("run", "-o", "out", *options, cwd=earlier.parent)
    assert done.returncode == 1 and f"[plain-attribute] {case}:" in done.stdout
    assert json.loads((earlier / "report.json").read_text())["verdict"] == "fail"
    assert contents(earlier / "offline") == before
    for text in (done.stdout, (earlier / "report.html").read_text()):
        assert "offline/ is from an earlier run" in text


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("", ["missing.yaml"], "Cannot read missing.yaml"),
        ("", ["-p", "optimise", "false"], "Did you mean 'optimize'"),
        ("", ["-p", "tolerance"], "takes a name and a value"),
        ("", ["-p", "checkpoint", "m.py"], "[cut-off-file]"),
        ("1 / 0", ["-p", "model", "m.py:build"], "ZeroDivisionError"),
        ("import os; os._exit(1)", ["-p", "model", "m.py:build"], "kernel died"),
        (
            "import time; time.sleep(600)",
            ["-p", "model", "m.py:build", "--timeout", "2"],
            "timed out",
        ),
    ],
)
@pytest.mark.full
def test_unusable_input_leaves_the_earlier_run(earlier, source, options, words):
    (earlier.parent / "m.py").write_text(source)
    before = contents(earlier)
    done = portbook("run", "-o", "out", *options, cwd=earlier.parent)
    assert done.returncode == 2 and words in done.text, done.text
    assert contents(earlier) == before and not (earlier / ".staging").exists()


def test_check_prints_only_json_even_if_the_model_prints(tmp_path):
    (tmp_path / "m.py").write_text(
        "print('hello')\n" + (ROOT / "tests/cases/trace_dict_output.py").read_text()
    )
    (tmp_path / "r.yaml").write_text("model: m.py:build\ncalibration: m.py:samples")
    done = portbook("check", "r.yaml", "--json", "-p", "target", "cuda", cwd=tmp_path)
    report = json.loads(done.stdout)
    assert (done.returncode, report["format"], report["verdict"]) == (0, 1, "pass")
    assert list(report["findings"][-1]) == [
        "code",
        "severity",
        "message",
        "fix",
        "file",
        "line",
        "module",
    ]


def test_a_default_folder_never_holds_another_recipes_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def folder_for(name, noted=True):
        (file := tmp_path / name / "recipe.yaml").parent.mkdir(exist_ok=True)
        file.write_text("model: demo:shapes")
        out = default_folder(recipe := read_recipe(file), file)
        write_text(out / "recipe.yaml", text_for(recipe, file if noted else None))
        return out.name

    names = [folder_for("a", noted=False), *map(folder_for, "bacb")]
    assert names == ["recipe", "recipe-2", "recipe", "recipe-3", "recipe-2"]
    assert "so this run goes to runs/recipe-2" in capsys.readouterr().err
    stored = tmp_path / "runs/recipe/recipe.yaml"
    assert default_folder(read_recipe(stored), stored).name == "recipe"


def test_explain_reads_standard_input_in_any_encoding(tmp_path):
    log = "载入模型\r\n" * 100_000 + "RuntimeError: To do for CPU\r\n"
    done = portbook("explain", "-", cwd=tmp_path, stdin=log.encode("utf-16"))
    assert "第 100001 行" in done.stdout


@pytest.mark.parametrize(
    ("variables", "arguments", "said"),
    [
        ({"LANG": "zh_CN.UTF-8"}, ["To do for CPU"], "解决办法：先量化"),
        ({"LANG": "zh_CN.UTF-8"}, ["All went well."], "没有能识别的报错"),
        ({"LANG": "zh_CN.UTF-8", "LC_ALL": "C"}, ["632020"], "Fix: Set the recipe's target"),
        ({"LANG": "zh_CN.UTF-8"}, ["detects nothing", "--language", "en"], "1. Weights."),
        ({"LANG": "C"}, ["检测不到目标"], "1. 权重"),
    ],
)
def test_explain_takes_a_message_and_picks_the_language(
    variables, arguments, said, tmp_path, monkeypatch
):
    for name in LOCALE_VARIABLES:
        monkeypatch.setenv(name, variables.get(name, ""))
    assert said in portbook("explain", *arguments, cwd=tmp_path).stdout


@pytest.mark.parametrize("name", ["error", "no detections.log", "日志/输出"])
def test_explain_does_not_take_a_missing_file_for_a_message(name, tmp_path):
    done = portbook("explain", name, cwd=tmp_path)
    assert done.returncode == 2 and "Cannot read" in done.text


@pytest.mark.full
def test_ctrl_c_says_so_and_leaves_the_earlier_run(earlier):
    before, command = contents(earlier), [sys.executable, "-m", "portbook", "run", "-o", earlier]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as run:
        assert run.stderr.read(5) == b"[1/5]"
        time.sleep(2)
        # Handled as Ctrl-C is, which a test runner may have told its children to ignore.
        run.terminate()
        assert b"Interrupted" in run.stderr.read()
    assert run.returncode and contents(earlier) == before


@pytest.mark.full
def test_an_exit_in_forward_names_the_sample_and_leaves_the_earlier_run(earlier):
    case, before = ROOT / "tests/cases/verdict/exit_later.py", contents(earlier)
    options = ["-p", "model", f"{case}:build", "-p", "target", "cuda"]
    for key in ("calibration", "evaluation"):
        options += ["-p", key, f"{case}:{key}"]
    done = portbook("run", "-o", "out", *options, cwd=earlier.parent)
    assert done.returncode == 2 and "evaluation sample 17" in done.text and "sys.exit" in done.text
    assert contents(earlier) == before


@pytest.mark.parametrize("name", ["recipe.yaml", "offline/app.cpp", "notebooks/mine.ipynb"])
def test_a_folder_of_the_users_own_is_refused(tmp_path, name):
    write_text(tmp_path / name, "mine")
    with pytest.raises(InputError, match="not a run folder"):
        run_workbook(make_recipe({"model": "demo:shapes"}), tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


@pytest.mark.full
def test_a_run_loses_nothing_of_the_users(project, monkeypatch):
    """One folder through four runs, since each takes a kernel."""
    monkeypatch.setenv("PYTHONPATH", str(project.library), prepend=os.pathsep)
    out, disk = project.out, project.folder / "disk"

    def run(*options):
        return portbook("run", project.recipe, "-o", out, *options, cwd=project.folder)

    assert run().returncode == 0
    accepted = shutil.copy(out / "report.json", project.folder)
    (out / "offline").rename(disk)
    (out / "offline").symlink_to(disk)
    by_the_double(disk, open_run(out, 5).board_inputs(), project.folder / "board")
    open_run(out, 5).measure(project.folder / "board")
    open_run(out, 3).keep_widths({"first": 16})
    in_offline = ["model.cambricon", "board/app/main.cpp", "board/src/own_decode.cpp"]
    names = ["notebooks/03_quantize_layers.ipynb", "notebooks/mine.ipynb", "figures/mine.png"]
    for name in [*names, *(f"offline/{name}" for name in in_offline)]:
        write_text(out / name, "mine")

    done = run()  # The same bundle as in the first run.
    assert done.returncode == 0 and "(measured" in done.stdout and "Moved to" in done.text
    assert files_in(out / "replaced/1") == [names[0], "recipe.yaml"]
    assert read_recipe(out / "replaced/1/recipe.yaml").layer_bits == {"first": 16}
    assert all((out / name).read_text() == "mine" for name in names[1:])
    assert all((disk / name).read_text() == "mine" for name in in_offline)
    assert project.manifest()["metrics"]["basis"] == "measured"

    project.edit("checkpoint", 1)
    before = contents(disk)
    assert run("--baseline", accepted).returncode == 1 and contents(disk) == before
    assert set(project.codes()) - {"metric-dropped"} == {"answers-changed", "not-saved"}

    assert run().returncode == 0 and (out / "offline").is_symlink()
    assert files_in(disk / "replaced/1") == ["board/app/main.cpp", "manifest.json", in_offline[0]]
    assert (disk / in_offline[2]).read_text() == "mine" and not (out / "replaced/2").exists()


def test_init_replaces_old_copies_and_keeps_them(tmp_path):
    for name in ("01_load_model.ipynb", "mine.ipynb"):
        (tmp_path / name).write_text("mine")
    for _ in range(2):
        copy_notebooks(tmp_path)
    assert files_in(tmp_path / "replaced") == ["1/01_load_model.ipynb"]
    assert (tmp_path / "mine.ipynb").exists() and (tmp_path / "cases/best.pt").exists()
    assert "open_run" in (tmp_path / "01_load_model.ipynb").read_text()


@pytest.mark.full
def test_repair_replaces_a_file_only_with_force(tmp_path):
    shutil.copy(ROOT / "tests/released/88e3ddc/run/offline/model.torchscript.pt", tmp_path / "a.pt")
    (best := tmp_path / "best.pt").write_text("mine")
    done = portbook("repair", "a.pt", "-o", "best.pt", cwd=tmp_path)
    assert done.returncode == 2 and "--force" in done.text and best.read_text() == "mine"
    assert portbook("repair", "a.pt", "-o", "best.pt", "--force", cwd=tmp_path).returncode == 0
    assert best.read_bytes().startswith(b"PK")

"""The report describes the job and the files beside it, or says that it does not."""

import random

import pytest
import torch

from portbook import Job
from portbook.core.findings import InputError, ModelFault
from portbook.core.folders import files_in
from portbook.core.recipe import read_recipe
from portbook.core.tensors import run_model
from portbook.save.folder import changed_files
from portbook.tasks.compare import compare
from portbook.workbook import open_run
from tests.helpers import codes, contents
from tests.projects import Project, simulated_bundle

pytestmark = pytest.mark.usefixtures("no_reload")


def notebook(project, step, **keys):
    """What a notebook does, from the top."""
    run = open_run(project.out, step, project.recipe if step == 1 else None, **keys)
    run.finish()
    return run


def add_to_recipe(project, line):
    project.recipe.write_text(f"{project.recipe.read_text()}{line}\n")


def assert_true(project):
    """Whatever the folder claims is true of the project as it is now."""
    report, offline = project.report(), project.out / "offline"
    job = Job.from_recipe(project.out / "recipe.yaml")
    assert job.recipe.min_sqnr_db == Job.from_recipe(project.recipe).recipe.min_sqnr_db
    assert ("hard-coded-device" in project.codes()) == bool(codes(job.findings(1)))
    if report["metrics"]:
        assert report["metrics"]["quantized"] == pytest.approx(job.score.ported, abs=0.01)
    if "5" not in report["steps"]:
        assert "not-saved" in project.codes()
        return
    manifest, bundle = project.manifest(), simulated_bundle(offline)
    assert not changed_files(offline)
    assert (manifest["verdict"], manifest["metrics"]) == (report["verdict"], report["metrics"])
    assert manifest["layer_bits"] == {layer["name"]: layer["bits"] for layer in report["layers"]}
    true = compare(
        lambda x: run_model(job.model, x), lambda x: run_model(bundle, x), job.evaluation, "tensor"
    )
    assert manifest["metrics"]["quantized"] == pytest.approx(true.ported, abs=0.1)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(3))
def test_after_any_order_of_edits_and_steps(project, seed):
    dice = random.Random(seed)
    notebook(project, 1)
    notebook(project, 5)
    for version in range(1, 9):
        step, keys = dice.choice([1, 2, 3, 4, 5, 5]), {}
        edit = dice.choice([*Project.EDITS, "widths", "recipe", "mode", "nothing", "nothing"])
        if edit == "widths":
            step, keys = 3, {"layer_bits": {dice.choice(["first", "last"]): 16}}
        elif edit == "recipe":
            text = project.recipe.read_text().partition("min_sqnr_db")[0]
            project.recipe.write_text(f"{text}min_sqnr_db: {version}\n")
        elif edit == "mode":
            project.build_on_gpu(".cuda()" not in (project.folder / "model.py").read_text())
        elif edit != "nothing":
            project.edit(edit, version)
        notebook(project, step, **keys)
        assert_true(project)


@pytest.mark.full
def test_an_earlier_notebook_with_nothing_changed_loses_nothing(project):
    notebook(project, 1)
    notebook(project, 3, tolerance=0.05).keep_widths({"first": 16})
    notebook(project, 5, core_number=4)
    report, files = project.report(), contents(project.out)
    for step in (1, 2, 3, 4):
        notebook(project, step)
        assert project.report() | {"seconds": 0} == report | {"seconds": 0}
    rewritten = {path.name for path, data in contents(project.out).items() if data != files[path]}
    assert rewritten <= {"report.json", ".record.json"} and list(report["steps"]) == [*"12345"]


def test_the_keys_of_later_steps_stay_for_the_same_model_and_target(project):
    keys = {"model": f"{project.folder}/model.py:build", "calibration": project.folder / "x.npz"}
    open_run(project.out, 1, **keys)
    open_run(project.out, 3, layer_bits={"first": 16})
    assert open_run(project.out, 1, **keys).recipe.layer_bits == {"first": 16}
    assert open_run(project.out, 1, **keys, target="cpu").recipe.layer_bits == {}
    assert read_recipe(project.out / "replaced/1/recipe.yaml").layer_bits == {"first": 16}


def test_a_report_of_a_changed_model_says_so_and_is_whole_again_once_that_is_undone(project):
    notebook(project, 1)
    notebook(project, 5)
    before = project.report()
    project.edit("config", 1)
    open_run(project.out, 2)  # And a cell stops it.
    assert project.codes() == ["out-of-date"]
    assert "Out of date" in (project.out / "report.html").read_text()
    project.edit("config", 0)
    open_run(project.out, 2)
    assert project.report() == before


@pytest.mark.parametrize("checkpoint", ["missing.pth", "empty.pth", "other.pth"])
def test_after_a_failed_switch_nothing_shows_a_bare_pass(project, checkpoint):
    (project.folder / "empty.pth").touch()
    torch.save(torch.nn.Linear(3, 3).state_dict(), project.folder / "other.pth")
    first = notebook(project, 1)
    notebook(project, 5)
    before = project.report(), contents(project.out / "offline")
    with pytest.raises((InputError, ModelFault)):
        open_run(project.out, 1, project.recipe, checkpoint=project.folder / checkpoint).job.loaded  # noqa: B018
    assert project.report()["verdict"] != "pass"
    for go_on in (first.finish, lambda: open_run(project.out, 2).job.rehearsal):
        with pytest.raises((InputError, ModelFault)):
            go_on()
    notebook(project, 1)
    assert project.report()["steps"] == before[0]["steps"] and project.codes() == []
    assert contents(project.out / "offline") == before[1]


def test_a_first_recipe_that_fails_is_not_followed_by_the_demo(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        open_run(tmp_path, 1, model="missing.py:build")
    with pytest.raises(InputError, match="could not be opened: model: .*missing.py"):
        open_run(tmp_path, 2)
    assert "this is the demo" in repr(open_run(tmp_path, 1))


def test_a_port_that_loses_too_much_leaves_the_files_and_the_report_says_so(project):
    notebook(project, 1)
    notebook(project, 5)
    before = contents(project.out / "offline")
    with pytest.raises(ModelFault, match="tolerance-missed"):
        open_run(project.out, 5, min_sqnr_db=200).save()
    assert project.codes() == ["tolerance-missed", "not-saved"]
    assert "offline/ is from an earlier run" in (project.out / "report.html").read_text()
    assert contents(project.out / "offline") == before


def test_a_second_models_report_has_none_of_the_firsts_figures(project):
    notebook(project, 1)
    notebook(project, 3)
    (project.out / "figures/3-mine.png").touch()
    (project.out / "figures/3-ladder.png").write_text("I drew on it")
    project.edit("checkpoint", 1)
    notebook(project, 1)
    assert files_in(project.out / "figures") == ["1-samples.png", "3-mine.png"]
    assert files_in(project.out / "replaced") == ["1/figures/3-ladder.png"]
    assert (project.out / "report.html").read_text().count("<img") == 1


@pytest.mark.parametrize("change", ["another notebook", "the recipe file"])
def test_a_step_refuses_keys_that_have_changed_since_it_was_opened(project, change):
    second, fifth = notebook(project, 1) and open_run(project.out, 2), open_run(project.out, 5)
    if change == "another notebook":
        open_run(project.out, 3, optimize=False)
    else:
        add_to_recipe(project, "optimize: false")
    with pytest.raises(InputError, match="was opened: optimize.\nFix: Run again from the cell"):
        fifth.finish()
    assert second.finish().findings.verdict == "pass" and not (project.out / "offline").exists()
    assert open_run(project.out, 5).recipe.optimize is False


def test_one_line_names_what_the_parameters_override(project, capsys):
    add_to_recipe(project, "tolerance: 5%\nmin_sqnr_db: 10")
    notebook(project, 1)
    open_run(project.out, 3, tolerance=0.05, optimize=False).keep_widths({"first": 16})
    assert capsys.readouterr().out == ""
    open_run(project.out, 3, min_sqnr_db=12, layer_bits={})
    assert capsys.readouterr().out == (
        "This notebook's parameters override layer_bits in the run folder's recipe,"
        " min_sqnr_db in recipe.yaml.\n"
    )
    assert read_recipe(project.out / "replaced/1/recipe.yaml").layer_bits == {"first": 16}
    open_run(project.out, 3, min_sqnr_db=12)
    assert capsys.readouterr().out.endswith("override min_sqnr_db in recipe.yaml.\n")


def test_comments_in_the_folders_recipe_stay_or_move_aside(project):
    notebook(project, 1)
    (stored := project.out / "recipe.yaml").write_text(text := stored.read_text() + "# Mine\n")
    notebook(project, 1)
    assert stored.read_text() == text
    open_run(project.out, 2, target="cpu")
    assert (project.out / "replaced/1/recipe.yaml").read_text() == text


def test_a_failed_switch_in_the_recipe_file_shows_in_the_report(project):
    notebook(project, 1), notebook(project, 5)
    project.recipe.write_text("model: other.py:build\ncalibration: x.npz\n")
    with pytest.raises(InputError, match=rf"(?s)other\.py.*come from {project.recipe}"):
        open_run(project.out, 5)
    assert project.report()["verdict"] == "fail"

"""The report and the manifest describe the files beside them, or say that they are out of date."""

import json
import random
import shutil
from functools import partial

import numpy as np
import pytest
from PIL import Image

from portbook import Job, quantize, save, trace, views
from portbook.core.files import checksum
from portbook.core.findings import InputError
from portbook.core.metrics import compare
from portbook.core.tensors import run_model
from portbook.graph import capture
from portbook.state import KEYS_OF
from portbook.workbook import open_run
from tests.helpers import ROOT, codes, contents
from tests.projects import Project, simulated_bundle

pytestmark = pytest.mark.usefixtures("no_reload")


def notebook(project, step, **keys):
    """What today's notebooks do."""
    run = open_run(project.out, step, project.recipe if step == 1 else None, **keys)
    run.finish()
    return run


def released_notebook(project, step, **keys):
    """What users' copies of the notebooks of 33bc8fe do."""
    run = open_run(project.out, step, project.recipe if step == 1 else None, **keys)
    recipe = run.recipe
    if step == 1:
        run.record()
        return run
    net, calibration, evaluation = run.load()
    score = result = None
    if step == 3:
        graph = capture(net, calibration, evaluation, target=recipe.chip)
        result = run.cached("quantization", lambda: quantize.quantize(graph, calibration, recipe))
        port = quantize.make_port(graph, result)
        score = run.cached("score", lambda: quantize.evaluate(graph, port, evaluation, "tensor"))
        run.add(quantize.judge(score, result, recipe), stop=False)
    if step == 5:
        port, _ = run.quantized(net, calibration, evaluation)
        traced = trace.trace_model(net, calibration, evaluation)
        run.add(save.save_offline(run.offline, recipe, net, traced, port))
    run.record(score, result)
    return run


def assert_true(project):
    """Right after a step, whatever the folder claims is true of the project as it is now."""
    report, offline = project.report(), project.out / "offline"
    job = Job.from_recipe(project.out / "recipe.yaml")
    for step, entry in report["steps"].items():
        assert entry["stamp"] == job.stamp(int(step))
    assert job.recipe.min_sqnr_db == Job.from_recipe(project.recipe).recipe.min_sqnr_db
    if "1" in report["steps"] and "hard-coded-device" in project.codes():
        assert "hard-coded-device" in codes(job.findings(1))
    if report["metrics"]:
        assert report["metrics"]["quantized"] == pytest.approx(job.score.ported, abs=0.01)
    if not offline.exists():
        assert "5" not in report["steps"]
        return
    manifest = project.manifest()
    if "5" not in report["steps"]:
        assert manifest["verdict"] == "out of date" and 5 in report["out_of_date"]
        assert (
            report["verdict"] != "pass" and "Pass" not in (project.out / "report.html").read_text()
        )
        return
    assert all(checksum(offline / name) == digest for name, digest in manifest["checksums"].items())
    assert (manifest["verdict"], manifest["metrics"]) == (report["verdict"], report["metrics"])
    assert manifest["layer_bits"] == {layer["name"]: layer["bits"] for layer in report["layers"]}
    bundle = simulated_bundle(offline)
    true = compare(
        lambda x: run_model(job.model, x), lambda x: run_model(bundle, x), job.evaluation, "tensor"
    )
    assert manifest["metrics"]["quantized"] == pytest.approx(true.ported, abs=0.1)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.full) for n in (2, 3))])
def test_after_any_order_of_edits_and_steps(project, seed):
    dice = random.Random(seed)
    notebook(project, 1)
    notebook(project, 5)
    for version in range(1, 11):
        open_step = open_run(project.out, dice.choice([1, 3, 5]))  # In another tab, all the while.
        open_step.add([])
        step, keys = dice.choice([1, 2, 3, 4, 5, 5]), {}
        edit = dice.choice([*Project.EDITS, "widths", "files", "recipe", "mode", "nothing"])
        if edit == "widths":
            step, keys = 3, {"layer_bits": {dice.choice(["first", "last"]): 16}}
        elif edit == "files":
            with (project.out / "offline/model.py").open("a") as file:
                file.write("Model.forward = lambda self, x: x[:, :3]\n")
        elif edit == "recipe":
            text = project.recipe.read_text().partition("min_sqnr_db")[0]
            project.recipe.write_text(f"{text}min_sqnr_db: {version}\n")
        elif edit == "mode":
            project.build_on_gpu("hard-coded-device" not in project.codes())
        elif edit != "nothing":
            project.edit(edit, version)
        dice.choice([notebook, released_notebook])(project, step, **keys)
        assert_true(project)
        if dice.random() < 0.3:
            open_step.job.model  # noqa: B018  As today's notebooks do.
            open_step.finish()
            assert_true(project)


@pytest.mark.parametrize("edit", Project.EDITS)
def test_every_kind_of_edit_changes_the_stamp_and_undoing_it_restores_that(project, edit):
    before = Job.from_recipe(project.recipe).stamp(3)
    project.edit(edit, 1)
    assert Job.from_recipe(project.recipe).stamp(3) != before
    project.edit(edit, 0)
    assert Job.from_recipe(project.recipe).stamp(3) == before


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = x.clamp(max=1000)", "x = x.clamp(max=2000)"),
        ("x = x.cuda()", "x = x.cpu()"),
        ("x.to(x.device)", "x = x.to(x.device)"),
        ("x = x * 2 if len(x) > 3 else x", "x = x * 3 if len(x) > 3 else x"),
    ],
)
def test_an_edit_counts_even_if_no_output_shows_it(project, before, after):
    stamps = set()
    for line in (before, after):
        project.write_line(line)
        stamps.add(Job.from_recipe(project.recipe).source_stamp)
    assert len(stamps) == 2


def test_a_branch_that_only_one_sample_takes(project):
    rows = np.ones((32, 6), np.float32)
    rows[13] *= 1000
    np.savez(project.folder / "x.npz", x=rows)
    project.write_line("x = x * os.path.getsize(__file__ + '.txt') if x.max() > 50 else x")
    stamps = set()
    for text in ("1", "22"):
        (project.folder / "model.py.txt").write_text(text)
        stamps.add(Job.from_recipe(project.recipe).source_stamp)
    assert len(stamps) == 2


def test_masks_behind_a_link(tmp_path):
    for folder in ("photos/a", "labels", "masks"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "labels/a").symlink_to(tmp_path / "masks")
    Image.new("RGB", (4, 4)).save(tmp_path / "photos/a/1.png")
    keys = {"model": "torch.nn:Conv2d", "model_args": [3, 2, 1], "input_shape": [1, 3, 4, 4]}
    keys |= {"calibration": tmp_path / "photos", "labels": tmp_path / "labels"}
    stamps = set()
    for value in (0, 1):
        Image.new("L", (4, 4), value).save(tmp_path / "masks/1.png")
        stamps.add(Job.from_recipe(keys, task="segmentation").source_stamp)
    assert len(stamps) == 2


def test_the_cache_serves_only_the_same_port(project):
    def is_reused(**keys):
        notebook(project, 3, **keys)
        return "reused" in [finding["code"] for finding in project.report()["findings"]]

    notebook(project, 1)
    assert not is_reused() and is_reused() and is_reused(core_number=4)
    assert not is_reused(min_sqnr_db=30)
    project.edit("config", 1)
    assert not is_reused() and is_reused()
    (project.out / ".cache/quantization.pt").write_text("damaged")
    assert not is_reused()


def test_cached_tells_one_port_from_another(project):
    run = open_run(project.out, 3, project.recipe)
    run.load()
    assert [run.cached("score", partial(int, digit)) for digit in "12"] == [1, 2]


def test_a_second_models_report_has_none_of_the_firsts_figures(project):
    run = open_run(project.out, 1, project.recipe)
    run.keep(views.show_samples(run.job.calibration))
    run.finish()
    unfinished = open_run(project.out, 3)
    unfinished.keep(views.ladder(unfinished.job.quantization))
    notebook(project, 5)
    assert (project.out / "report.html").read_text().count("<img") == 1
    project.edit("checkpoint", 1)
    (mine := project.out / "figures/3-mine.png").touch()
    notebook(project, 5)
    assert "<img" not in (project.out / "report.html").read_text()
    assert list((project.out / "figures").iterdir()) == [mine]


def test_recording_step_5_gives_no_verdict_to_older_files(project):
    notebook(project, 1)
    notebook(project, 5)
    project.edit("checkpoint", 1)
    run = open_run(project.out, 5)
    run.quantized(*run.load())
    assert run.record() == "warn"
    assert project.codes() == ["not-saved"] and project.manifest()["verdict"] == "out of date"


def test_a_step_takes_up_the_keys_that_another_has_changed(project):
    notebook(project, 1)
    fifth, released = open_run(project.out, 5), open_run(project.out, 5)
    assert fifth.job.score and released.load()
    notebook(project, 3, layer_bits={"first": 16})
    with pytest.raises(InputError, match="from the top"):
        released.record()
    fifth.finish()
    assert project.manifest()["layer_bits"]["first"] == 16
    assert_true(project)


def test_a_result_uses_no_result_that_reads_later_keys(project, monkeypatch):
    """Or a change of those keys would keep it."""
    running, used = [], set()
    results = {name: getattr(Job, name).fget for name in KEYS_OF}
    for name in KEYS_OF:

        def watched(job, name=name):
            used.update((user, name) for user in running[-1:])
            running.append(name)
            try:
                return results[name](job)
            finally:
                running.pop()

        monkeypatch.setattr(Job, name, property(watched))
    Job.from_recipe(project.recipe).findings()
    assert ("preprocessing", "task") in used
    assert [pair for pair in used if KEYS_OF[pair[1]] > KEYS_OF[pair[0]]] == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("x = x.view(5, 5)", "is invalid for input"),
        ("raise SystemExit", "sys.exit()"),
        ("x = (", ""),
    ],
)
@pytest.mark.parametrize("step", [1, 2, 3, 4, 5])
def test_a_model_that_raises_fails_the_report_with_its_line(project, line, words, step):
    notebook(project, 1)
    project.write_line(line)
    with pytest.raises(InputError, match=r"model\.py:\d+") as error:
        notebook(project, step)
    assert words in str(error.value) and project.report()["verdict"] == "fail"


def test_results_from_before_stamps_count_until_the_model_is_loaded(tmp_path):
    folder = shutil.copytree(ROOT / "tests/released/33bc8fe/run", tmp_path / "run")
    run = open_run(folder, 1)
    assert list(run.report().findings) == [1, 2, 3, 4, 5]
    before = contents(folder / "offline")
    run.finish()
    assert run.report().out_of_date == [2, 3, 4, 5]
    manifest = folder / "offline/manifest.json"
    assert json.loads(manifest.read_text())["verdict"] == "out of date"
    assert contents(folder / "offline") | {manifest: b""} == before | {manifest: b""}

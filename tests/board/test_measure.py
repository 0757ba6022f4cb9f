"""From the evaluation samples to the board and back. The board is the test double of CNRT."""

import json
import shlex
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from portbook import port
from portbook.core.findings import InputError, ModelFault
from portbook.core.folders import files_in
from portbook.core.samples import Samples
from portbook.save.folder import read_manifest
from portbook.workbook import open_run
from portbook.workbook.opening import open_saved
from tests.board.rig import by_the_double, on_double, photo_job, saved
from tests.helpers import ROOT, Net, codes, contents, portbook, with_samples

MODEL = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3)).eval()
"""


def small_job(count=11, seed=0, **keys):
    """Its last operators are on the host, and its samples are batches of two."""
    torch.manual_seed(0)
    model = Net(
        lambda m, x: (m.b(m.a(x).relu()).cumsum(1), m.a(x).argmax(1)),
        a=nn.Conv2d(3, 8, 3),
        b=nn.Conv2d(8, 2, 1),
    )
    calibration = list(torch.randn(8, 2, 3, 6, 7))
    torch.manual_seed(seed + 1)
    job = port(model, calibration, optimize=False, **keys)
    evaluation = Samples.of((x,) for x in torch.randn(count, 2, 3, 6, 7))
    return with_samples(job, job.calibration, evaluation)


@pytest.fixture(scope="module")
def trip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trip")
    job = small_job(batch_size=4).save(folder / "offline")
    by_the_double(folder / "offline", job.board_inputs(folder / "in"), folder / "out")
    return job, folder


@pytest.fixture
def outputs(trip, tmp_path):
    return shutil.copytree(trip[1] / "out", tmp_path / "out")


def test_a_right_board_gets_the_simulated_figure(trip):
    job, folder = trip
    assert files_in(folder / "in") == [f"{number}.0.bin" for number in range(6)] + ["stamp"]
    assert job.measure(folder / "out").findings().verdict == "pass"
    manifest = json.loads((folder / "offline/manifest.json").read_bytes())
    metrics = manifest["metrics"]
    assert manifest["host_code"] and (metrics["basis"], metrics["samples"]) == ("measured", 11)
    assert metrics["quantized"] == pytest.approx(metrics["simulated"], abs=0.01)
    assert "(measured, 11 samples)" in str(job) and "ready-to-compile" not in repr(job.findings())


@pytest.mark.parametrize(
    ("spoil", "found"),
    [
        (lambda _, x: x.astype(np.float16) * 1.002, set()),
        (lambda _, x: x * 1.05, {"board-differs"}),
        (lambda _, x: x[::-1], {"board-differs", "tolerance-missed"}),
        (lambda _, x: x.transpose(0, 3, 1, 2), {"board-differs", "tolerance-missed"}),
        (lambda number, x: x * (np.nan if number == 2 else 1), {"board-differs", "not-finite"}),
    ],
    ids=["rounds otherwise", "5% too large", "items swapped", "NCHW", "one batch of NaN"],
)
def test_a_wrong_board(trip, tmp_path, spoil, found):
    job, folder = trip
    job.measure(by_the_double(folder / "offline", folder / "in", tmp_path, spoil))
    assert read_manifest(folder / "offline")["verdict"] == ("fail" if found else "pass")
    assert set(codes(job.findings())) >= found and bool(codes(job.findings())) == bool(found)
    assert all("layerwise" in finding.fix for finding in job.findings() if finding.code in found)
    assert job.measure(folder / "out").findings().verdict == "pass"


def test_the_samples_that_differ_most_are_named(trip, tmp_path):
    job, folder = trip
    by_the_double(folder / "offline", folder / "in", tmp_path, lambda n, x: x * (1 + (n == 3)))
    furthest = job.measure(tmp_path).outcome.score.details["board"]["furthest"]
    assert {entry["sample"] for entry in furthest[:2]} == set(job.evaluation.names[6:8])
    assert furthest[1]["distance"] > 0.9 and furthest[2]["distance"] < 0.01


@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        ("5.1.bin", lambda file: file.unlink(), "5.1.bin is missing"),
        ("2.0.bin", lambda file: file.write_bytes(file.read_bytes()[:-4]), "bytes, and this"),
        ("2.0.bin", lambda file: file.write_bytes(file.read_bytes() * 2), "bytes, and this"),
        ("stamp", lambda file: file.unlink(), "no file called stamp"),
        ("stamp", lambda file: file.write_bytes(b"\xff"), "another bundle"),
        ("timings.txt", lambda file: file.write_text("1.5\nnan"), "not a list of milliseconds"),
    ],
)
def test_damaged_outputs_are_refused(trip, outputs, name, spoil, words):
    spoil(outputs / name)
    before = contents(trip[1])
    with pytest.raises(InputError, match=words):
        trip[0].measure(outputs)
    assert contents(trip[1]) == before


def test_outputs_of_another_port_are_refused(trip):
    job, folder = trip
    with pytest.raises(InputError, match="is an input of the board"):
        job.measure(folder / "in")
    with pytest.raises(InputError, match="another bundle"):
        job.replace(layer_bits={"a": 16}).measure(folder / "out")
    with pytest.raises(InputError, match="other evaluation samples"):
        small_job(batch_size=4, seed=1).measure(folder / "out")
    with pytest.raises(InputError, match="for an MLU's board"):
        small_job(target="cpu").board_inputs(folder / "none")
    with pytest.raises(InputError, match="holds other files"):
        job.board_inputs(folder / "offline")


def test_a_new_job_needs_no_save(trip):
    job = small_job(batch_size=4).measure(trip[1] / "out")
    assert "(measured" in str(job) and "Nothing is saved" in str(job)


def test_a_new_job_measures_a_saved_bundle_without_quantizing(trip, tmp_path):
    offline = shutil.copytree(trip[1] / "offline", tmp_path / "offline")
    job = small_job(batch_size=4)
    assert contents(job.board_inputs(trip[1] / "in", offline)) == contents(trip[1] / "in")
    assert "Verdict: pass" in str(job.measure(trip[1] / "out", offline)) and "(measured" in str(job)
    assert not job.has("graph") and not job.has("quantization")
    assert read_manifest(offline)["metrics"]["basis"] == "measured"


def linear_trip(folder, scale=1.0, **keys):
    """A saved job, and a function that writes a board's outputs from any model of the inputs."""
    torch.manual_seed(0)
    model, rows = nn.Linear(16, 4).eval(), torch.randn(64, 16)
    job = port(model, rows * scale, rows, **keys).save(folder / "offline")

    def outputs_of(board):
        shutil.copytree(job.board_inputs(folder / "in"), folder / "out", dirs_exist_ok=True)
        for number, row in enumerate(rows):
            board(row[None]).detach().numpy().tofile(folder / f"out/{number}.0.bin")
        return folder / "out"

    return job, outputs_of


def test_outputs_far_from_the_simulation_never_pass_even_if_they_are_better(tmp_path, no_reload):
    job, outputs_of = linear_trip(tmp_path, scale=0.5, min_sqnr_db=1)
    assert not job.measure(outputs_of(job.quantized)).findings().errors
    older = port(job.model, job.evaluation, optimize=False)
    noise = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    for board in (older.quantized, job.model, lambda x: job.quantized(x) + 0.3 * noise(1, 4)):
        assert codes(job.measure(outputs_of(board)).findings(), "error") == ["board-differs"]
        assert read_manifest(tmp_path / "offline")["verdict"] == "fail"


def test_the_verdict_reaches_the_manifest_and_the_readme_whatever_was_edited(tmp_path, no_reload):
    job, outputs_of = linear_trip(tmp_path)
    offline = tmp_path / "offline"
    for name in ("board/CMakeLists.txt", "README.md", "model.py"):
        (offline / name).write_text((offline / name).read_text() + "# My flag\n")
    job.measure(outputs_of(lambda x: torch.zeros(4)))
    assert read_manifest(offline)["verdict"] == "fail"
    assert "## Verdict: fail" in (readme := (offline / "README.md").read_text())
    assert "[board-differs]" in readme and files_in(offline / "replaced") == ["1/README.md"]
    with pytest.raises(ModelFault, match="board-differs"):
        job.save(offline)
    assert read_manifest(offline)["verdict"] == "fail"


def test_saving_the_same_bundle_keeps_its_measurement_and_judges_it_again(tmp_path, no_reload):
    job, outputs_of = linear_trip(tmp_path)
    offline = tmp_path / "offline"
    measured = job.measure(outputs_of(lambda x: job.quantized(x) * 1.015)).outcome.score.ported
    assert 30 < measured < job.score.ported - 4
    again = job.replace(min_sqnr_db=30).save(offline)
    assert read_manifest(offline)["metrics"]["quantized"] == measured and "(measured" in str(again)
    with pytest.raises(ModelFault, match=r"(?s)tolerance-missed.*\(measured"):
        job.replace(min_sqnr_db=measured + 4).save(offline)
    assert not (offline / "replaced").exists()
    job.replace(core_number=4).save(offline)
    assert read_manifest(offline)["metrics"]["basis"] == "simulated"
    assert read_manifest(offline / "replaced/1")["metrics"]["quantized"] == measured


def test_the_users_metric_judges_the_board(tmp_path):
    def closeness(outputs, in_float, names):
        return -max(
            float((a[0] - b[0]).abs().max()) for a, b in zip(outputs, in_float, strict=True)
        )

    job = small_job(metric=closeness, tolerance=0.5)
    saved(job, tmp_path / "offline")
    job.board_inputs(tmp_path / "in")
    by_the_double(tmp_path / "offline", tmp_path / "in", tmp_path / "out", lambda _, x: x + 1)
    assert job.findings().verdict == "pass"
    assert "closeness" in job.measure(tmp_path / "out").findings().errors[-1].message


@pytest.fixture
def run(tmp_path, no_reload):
    """A project with a saved run, and the outputs of a right board."""
    (project := tmp_path / "project").mkdir()
    (project / "net.py").write_text(MODEL)
    np.save(project / "x.npy", np.random.default_rng(0).normal(size=(40, 6)).clip(-1, 1))
    keys = {"model": f"{project}/net.py:build", "calibration": str(project / "x.npy")}
    (opened := open_run(project / "my run", 5, **keys, optimize=False)).finish()
    by_the_double(opened.offline, opened.board_inputs(), tmp_path / "out")
    return opened.folder


def stored(run):
    report, manifest = (
        json.loads((run / "report.json").read_bytes()),
        read_manifest(run / "offline"),
    )
    return [(own["verdict"], (own["metrics"] or {}).get("basis")) for own in (report, manifest)]


def test_a_run_is_measured_after_it_has_moved_and_keeps_the_rest_of_its_report(run, tmp_path):
    before = json.loads((run / "report.json").read_bytes())
    run = run.parent.rename(tmp_path / "another machine") / run.name
    shutil.rmtree(run / ".cache")
    saved = open_saved(run)
    assert saved.measure(tmp_path / "out").findings.verdict == "pass"
    assert stored(run) == [("pass", "measured")] * 2 and not saved.job.has("quantization")
    after = json.loads((run / "report.json").read_bytes())
    assert all(after[key] == before[key] for key in ("layers", "ladder", "cost"))
    assert (run / "report.html").read_text().count("<img") == len(files_in(run / "figures")) > 3


def test_the_notebooks_keep_a_measurement_while_nothing_changes(run, tmp_path):
    open_run(run, 5).measure(tmp_path / "out")
    for step in (1, 3, 5):
        open_run(run, step).finish()
        assert stored(run) == [("pass", "measured")] * 2
    assert not list(run.rglob("replaced"))


def test_the_last_good_bundle_is_measured_after_a_run_that_failed(run, tmp_path):
    torch.save(nn.Linear(3, 3).state_dict(), tmp_path / "other.pth")
    assert open_run(run, 5, checkpoint=tmp_path / "other.pth").finish().findings.errors
    assert "The port in " in open_saved(run).measure(tmp_path / "out").lines[0]
    assert stored(run) == [("fail", None), ("pass", "measured")]


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("../net.py", "ReLU", "Tanh", "another model or other weights"),
        ("offline/model.py", "def build", "def", "cannot be loaded: SyntaxError"),
        ("offline/manifest.json", '"stamp"', '"older"', "has no `run_model run`"),
    ],
)
def test_a_refusal_changes_nothing(run, tmp_path, name, old, new, words):
    (run / name).write_text((run / name).read_text().replace(old, new))
    before = contents(tmp_path)
    with pytest.raises(InputError, match=words):
        open_saved(run).board_inputs()
    with pytest.raises(InputError, match=words):
        open_saved(run).measure(tmp_path / "out")
    assert contents(tmp_path) == before


@pytest.mark.full
def test_the_command_works_on_other_threads_and_prints_what_can_be_pasted(
    run, tmp_path, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads() + 1))
    before = contents(run)
    printed = portbook("measure", run.name, cwd=run.parent).stdout
    assert contents(run) == before
    _, *command, _ = shlex.split(printed.partition("and: ")[2])
    assert portbook(*command, tmp_path / "out", cwd=run.parent).stdout.endswith("Verdict: pass\n")
    assert stored(run) == [("pass", "measured")] * 2


def token_job(_):
    model = Net(
        lambda m, ids: m.a(m.words(ids)).topk(1), words=nn.Embedding(9, 4), a=nn.Linear(4, 3)
    )
    samples = list(torch.randint(9, (9, 1, 5)))
    return port(model, samples, samples, optimize=False, batch_size=2)


def grey_job(folder):
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Conv2d(4, 2, 1))
    return photo_job(model, folder / "photos", (1, 8, 9), firstconv=True, batch_size=3)


@pytest.mark.full
@pytest.mark.parametrize(
    ("build", "otherwise"),
    [(token_job, {"float_type": torch.half}), (grey_job, {"pixel_bytes": 1})],
    ids=["token ids, and another float type", "grey firstconv, with one byte a pixel"],
)
def test_run_model_takes_types_and_padding_from_the_model(on_board, tmp_path, build, otherwise):
    torch.manual_seed(0)
    job = build(tmp_path)
    folder = on_board(job).folder
    job.board_inputs(tmp_path / "in")
    for board in (on_double(folder), on_double(folder, **otherwise)):
        squeezed = [x.squeeze() for x in board.chip.outputs]
        (folder / "model.cambricon").write_text(board.chip.model_file(outputs=squeezed))
        assert "PASS" in board.run("check")
        board.run("run", tmp_path / "in", tmp_path / "out")
        score = job.measure(tmp_path / "out").outcome.score
        assert score.details["board"]["furthest"][0]["distance"] < 0.002
        assert score.details["board"]["milliseconds"] > 0


@pytest.mark.full
def test_run_model_refuses_wrong_inputs(on_board, tmp_path):
    job = small_job()
    board, inputs, outputs = on_board(job), job.board_inputs(tmp_path / "in"), tmp_path / "out"
    board.run("run", inputs, outputs, spoil=lambda x: x * 1.05)
    assert codes(job.measure(outputs).findings()) == ["board-differs"]
    assert "holds inputs" in board.run("run", inputs, inputs, status=1)
    assert "holds outputs" in board.run("run", outputs, tmp_path / "more", status=1)
    (inputs / "21.0.bin").write_bytes(b"1")
    assert "does not have 504 bytes" in board.run("run", inputs, outputs, status=1)
    assert not (outputs / "stamp").exists()
    (inputs / "21.0.bin").unlink()
    assert "21.0.bin is missing" in board.run("run", inputs, outputs, status=1)
    job.replace(layer_bits={"a": 16}).board_inputs(inputs)
    assert "for another bundle" in board.run("run", inputs, outputs, status=1)


def test_a_failed_measurement_lets_notebook_5_run_on_to_its_measuring_cell(run, tmp_path):
    zeros = shutil.copytree(tmp_path / "out", tmp_path / "zeros")
    for file in zeros.glob("*.bin"):
        file.write_bytes(bytes(file.stat().st_size))
    assert open_run(run, 5).measure(zeros).findings.errors
    opened = open_run(run, 5)
    assert "portbook measure RUN OUT" in opened.save().findings.errors[0].fix
    assert stored(run) == [("fail", "measured")] * 2
    opened.measure(tmp_path / "out")
    assert stored(run) == [("pass", "measured")] * 2


def test_a_measurement_is_not_kept_for_other_samples(tmp_path, no_reload):
    job, outputs_of = linear_trip(tmp_path)
    job.measure(outputs_of(job.quantized))
    others = Samples.of((x[None],) for x in torch.randn(64, 16))
    with_samples(job, job.calibration, others).save(tmp_path / "offline")
    assert read_manifest(tmp_path / "offline")["metrics"]["basis"] == "simulated"


def test_a_later_runs_keys_do_not_judge_the_saved_bundle(run, tmp_path):
    assert open_run(run, 5, min_sqnr_db=80).finish().findings.errors
    open_saved(run).measure(tmp_path / "out")
    assert stored(run)[1] == ("pass", "measured")


def test_a_moved_project_is_not_out_of_date(run, tmp_path):
    open_run(run, 5).measure(tmp_path / "out")
    run = run.parent.rename(tmp_path / "moved") / run.name
    for step in (1, 2):
        open_run(run, step).finish()
        assert stored(run) == [("pass", "measured")] * 2


def test_inputs_do_not_replace_a_boards_outputs(trip, outputs):
    (outputs / "timings.txt").unlink(missing_ok=True)
    before = (outputs / "0.0.bin").read_bytes()
    trip[0].board_inputs(outputs)
    assert (outputs / "replaced/1/0.0.bin").read_bytes() == before


def test_a_bundle_of_88e3ddc_has_the_head_of_a_new_one(trip):
    """The stamp covers model.py's text. With another head, a compiled model would be moved."""
    old = ROOT / "tests/released/88e3ddc/run/offline/model.py"
    heads = [
        file.read_text().partition("class ")[0] for file in (old, trip[1] / "offline/model.py")
    ]
    assert heads[0] == heads[1]

"""From the evaluation samples to the board and back. The board is the test double of CNRT."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn

from portbook import port
from portbook.core.files import files_in
from portbook.core.findings import InputError
from portbook.core.samples import Samples
from portbook.workbook import open_run
from tests.board.rig import on_double, photo_job, saved
from tests.doubles.cnrt.chip import Chip
from tests.helpers import Net, codes

MODEL = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3)).eval()
"""


def by_the_double(offline, inputs, outputs, spoil=lambda number, x: x):
    """What `run_model run` does, without the seconds that building it takes."""
    chip = Chip(offline)
    outputs.mkdir(exist_ok=True)
    for number in range(len(list(inputs.glob("*.0.bin")))):
        arrays = [
            np.fromfile(inputs / f"{number}.{index}.bin", x.dtype).reshape(x.shape)
            for index, x in enumerate(chip.inputs)
        ]
        for index, x in enumerate(chip.compute(arrays)):
            spoil(number, x).astype(x.dtype).tofile(outputs / f"{number}.{index}.bin")
    shutil.copy(inputs / "stamp", outputs)
    return outputs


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
    job.take(job.model, job.calibration, Samples.of((x,) for x in torch.randn(count, 2, 3, 6, 7)))
    return job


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
    assert "(measured, 11 samples)" in repr(job) and "ready-to-compile" not in repr(job.findings())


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
    with pytest.raises(InputError, match=words):
        trip[0].measure(outputs)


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


def test_a_new_job_needs_no_save_and_an_edit_withdraws_its_measurement(trip):
    job = small_job(batch_size=4).measure(trip[1] / "out")
    assert "(measured" in repr(job) and "Nothing is saved" in repr(job)
    job.model.b.weight.data *= 2
    assert "(simulated" in repr(job)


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
    assert "closeness" in job.measure(tmp_path / "out").findings().errors[0].message


@pytest.mark.full
def test_a_run_folder_keeps_a_measurement_until_something_changes(tmp_path):
    def stored():
        report = json.loads((tmp_path / "run/report.json").read_bytes())
        manifest = json.loads((tmp_path / "run/offline/manifest.json").read_bytes())
        return report["verdict"], manifest["verdict"], (report["metrics"] or {}).get("basis")

    (tmp_path / "net.py").write_text(MODEL)
    torch.manual_seed(0)
    np.save(tmp_path / "x.npy", torch.randn(40, 6).numpy())
    keys = {"model": f"{tmp_path}/net.py:build", "calibration": str(tmp_path / "x.npy")}
    run = open_run(tmp_path / "run", 5, **keys, optimize=False, min_sqnr_db=90)
    run.finish()
    assert stored() == ("fail", "fail", "simulated")

    # A board that does not round at all. The simulation's miss then no longer counts.
    inputs, outputs = open_run(tmp_path / "run", 5).board_inputs(), tmp_path / "out"
    shutil.copytree(inputs, outputs)
    for file in outputs.glob("*.bin"):
        run.job.model(torch.from_file(str(file), size=6)).detach().numpy().tofile(file)
    open_run(tmp_path / "run", 5).measure(outputs)
    assert "fail" not in stored() and stored()[2] == "measured"

    open_run(tmp_path / "run", 5).save()
    assert stored() == ("fail", "fail", "simulated")
    open_run(tmp_path / "run", 5).measure(outputs)
    (tmp_path / "run/offline/model.py").write_text("")
    with pytest.raises(InputError, match="holds no saved port"):
        open_run(tmp_path / "run", 5).measure(outputs)
    assert stored() == ("fail", "out of date", "simulated")

    open_run(tmp_path / "run", 5).finish()
    open_run(tmp_path / "run", 5).measure(outputs)
    (tmp_path / "net.py").write_text(MODEL.replace("ReLU", "Tanh"))
    with pytest.raises(InputError, match="holds no saved port"):
        open_run(tmp_path / "run", 5).measure(outputs)
    assert stored()[1:] == ("out of date", None)
    assert "out of date" in (tmp_path / "run/offline/README.md").read_text()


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

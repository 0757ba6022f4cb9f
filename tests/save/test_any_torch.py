"""Ports on a torch that lacks TorchScript or an exporter, and of models that a recorder misses."""

import json
import runpy
import shutil
import sys

import pytest
import torch
from torch import nn

import portbook
from portbook import save
from portbook.check.host import untested_torch
from portbook.core.findings import InputError
from portbook.core.running.programs import run_program
from portbook.core.tensors import relative_error, run_model
from portbook.save.onnx import export
from tests import helpers
from tests.helpers import ROOT, Net, codes, compile_py, ported, smooth_samples

pytestmark = pytest.mark.usefixtures("every_layer_gains")

SAMPLES = smooth_samples(1, 3, 6, 8, count=16)
FLOAT_FILES = {"model.torchscript.pt", "model.pt2"}


def small():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(96, 5)).eval()


def float_files(folder):
    return FLOAT_FILES & json.loads((folder / "manifest.json").read_text())["checksums"].keys()


def notes(job, code):
    return [
        finding.message
        for finding in job.findings()
        if (finding.code, finding.severity) == (code, "note")
    ]


def fails(*args, **kwargs):
    raise AttributeError("module 'onnx_ir' has no attribute 'schemas'")


@pytest.mark.parametrize("target", ["mlu220", "cpu", "cuda"])
def test_every_target_passes_without_torchscript(tmp_path, no_torchscript, target):
    job = portbook.port(small(), SAMPLES, target=target).save(tmp_path / "o")
    assert codes(job.findings()) == [] and bool(notes(job, "reloaded")) == (target != "cpu")
    (note,) = [found.message for found in job.trace.findings if found.code == "file-left-out"]
    assert "model.torchscript.pt" in note and note.count("whatever the model") == 1
    assert float_files(tmp_path / "o") == ({"model.pt2"} if target == "cuda" else set())
    assert (tmp_path / "o/model.onnx").exists() == (target != "mlu220")


def test_an_mlu_needs_no_trace_of_the_shapes_that_it_leaves_out(no_torchscript):
    model = Net(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(3, 2, batch_first=True))
    samples = [torch.rand(1, length, 3) for length in (4, 4, 4, 6)]
    assert not portbook.port(model, samples).findings(4).errors
    assert codes(portbook.port(model, samples, target="cuda").findings(4)) == ["frozen-shape"]


@pytest.mark.full
def test_so_does_the_demo_through_the_notebooks(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/doubles/no_torchscript"))
    done = helpers.portbook("run", "-p", "target", "cuda", "-p", "build_cpp", "true", cwd=tmp_path)
    assert "model.torchscript.pt is left out" in done.text and "Verdict: pass" in done.text
    assert "match (model.pt2)" in (tmp_path / "runs/demo/report.json").read_text()
    script = ROOT / "tests/released/c04e1df/bundle/model.torchscript.pt"
    done = helpers.portbook("check", script, cwd=tmp_path)
    assert done.returncode == 2 and "TorchScript does not work in this installation" in done.text


def test_model_pt2_takes_any_batch_and_a_changed_one_fails_the_reload(tmp_path):
    folder = ported(model := small(), SAMPLES, tmp_path / "o", target="cuda").folder
    assert float_files(folder) == FLOAT_FILES
    program = torch.export.load(folder / "model.pt2")
    for batch in (SAMPLES[0], next(SAMPLES.batches())):
        assert relative_error(run_model(model, batch), run_model(program.module(), batch)) < 1e-6
    program.state_dict["model.3.bias"].data += 1
    torch.export.save(program, folder / "model.pt2")
    (folder / "manifest.json").unlink()  # Or its checksums would tell first.
    (error,) = save.verify_offline(folder).errors
    assert "model.pt2 gives other outputs" in error.message


def test_a_model_that_only_torchscript_records_ports_to_cuda_with_a_note(tmp_path):
    def forward(m, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True)
        return m.rnn(packed)[1]

    samples = [(torch.rand(2, 5, 3), torch.tensor([5, 1 + number % 4])) for number in range(8)]
    job = portbook.port(Net(forward, rnn=nn.GRU(3, 2)), samples, target="cuda")
    assert not job.save(tmp_path / "o").findings().errors
    assert notes(job, "file-left-out")[0].startswith("model.pt2 is left out")
    assert float_files(tmp_path / "o") == {"model.torchscript.pt"}
    assert not (tmp_path / "o/cpp/compile_pt2.py").exists()


@pytest.mark.parametrize(("target", "verdict"), [("mlu220", "pass"), ("cuda", "warn")])
def test_a_wrong_torchscript_trace_is_left_out_and_fails_no_port(tmp_path, target, verdict):
    model = Net(lambda m, x: m.a(x) * (2 if torch.jit.is_tracing() else 1), a=small())
    job = portbook.port(model, SAMPLES, target=target).save(tmp_path / "o")
    assert job.findings().verdict == verdict
    assert "model.torchscript.pt" not in float_files(tmp_path / "o")


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("broken", ["export_by_tracing", "export_by_dynamo"])
def test_each_onnx_exporter_by_itself(tmp_path, monkeypatch, broken, target):
    monkeypatch.setattr(export, broken, fails)
    done = ported(model := small(), SAMPLES, tmp_path / "o", target=target)
    batch = next(SAMPLES.batches())
    outputs = export.Session(done.folder / "model.onnx")(batch)
    assert codes(done.findings) == []
    assert relative_error(run_model(model, batch), outputs) < (0.05 if target == "cpu" else 1e-5)


def test_the_older_exporter_needs_no_logging_hook(tmp_path, monkeypatch):
    monkeypatch.delattr(torch._C, "_jit_onnx_log")
    done = ported(small(), SAMPLES, tmp_path / "o", target="cuda", onnx_opset=11)
    assert codes(done.findings) == [] and (done.folder / "model.onnx").exists()


def test_a_broken_exporter_is_not_blamed_on_the_model(monkeypatch):
    monkeypatch.setattr(export, "export_by_dynamo", fails)
    model = Net(lambda m, x: torch.fft.rfft(m.a(x)).abs(), a=small())  # The older one lacks FFT.
    (found,) = [
        finding
        for finding in portbook.port(model, SAMPLES, target="cuda").findings(2)
        if finding.fix
    ]
    assert (found.code, found.severity, found.file) == ("installation", "warning", None)
    with pytest.raises(InputError, match="whatever the model.*onnx_ir"):
        portbook.port(model, SAMPLES, target="cpu").findings(2)


def test_nor_is_a_broken_torch_export(monkeypatch, request):
    monkeypatch.setattr(torch.export, "export", fails)
    with pytest.raises(InputError, match="torch.export does not work"):
        portbook.port(small(), SAMPLES).findings(2)
    assert portbook.port(small(), SAMPLES, target="cuda").findings(4).verdict == "pass"
    request.getfixturevalue("no_torchscript")
    with pytest.raises(InputError, match="torch.export does not work"):
        portbook.port(small(), SAMPLES, target="cuda").findings(4)


def test_only_a_newer_torch_than_the_tested_ones_draws_a_note():
    assert untested_torch("2.16.3+cu132") == untested_torch("2.10.0") == []
    for version in ("2.17.0.dev20270101+cpu", "2.100.0", "3.0.0a0+git1234"):
        assert codes(untested_torch(version), "note") == ["untested-torch"]


def test_a_bundle_with_host_code_is_read_by_this_torch_and_runs_no_pickled_code(tmp_path):
    folder = ported(
        nn.Sequential(*small(), nn.LayerNorm(5)), SAMPLES, tmp_path / "o", cut="3"
    ).folder
    assert "The host's outputs are within" in compile_py(sys.executable, folder).stdout
    state = {"hook": shutil.rmtree}
    torch.save(state, folder / "host.pth", _use_new_zipfile_serialization=False)
    with pytest.raises(Exception, match="holds shutil.rmtree, and may hold only tensors"):
        runpy.run_path(str(folder / "reading.py"))["read"]("host.pth")


@pytest.mark.parametrize("folder", ["33bc8fe/run/offline", "c04e1df/bundle", "88e3ddc/run/offline"])
def test_the_bundles_of_earlier_releases_reload_on_this_torch(folder):
    assert codes(save.verify_offline(ROOT / "tests/released" / folder), "note") == ["reloaded"]


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_a_model_that_writes_into_its_input_is_saved(tmp_path, target):
    model = Net(lambda m, x: m.a(x.mul_(2)), a=small())
    job = portbook.port(model, SAMPLES, target=target).save(tmp_path / "o")
    assert not job.findings().errors and (tmp_path / "o/model.onnx").exists()


@pytest.mark.full
@pytest.mark.newest
def test_the_cpp_runner_checks_both_forms_and_fails_for_either(tmp_path):
    def forward(m, x, ids):
        return m.a(x.mul_(2)) + torch.arange(5, device=x.device), m.words(ids).sum(1)

    model = Net(forward, a=small(), words=nn.Embedding(9, 4))
    samples = [(x, torch.randint(9, (1, 3 + index % 3))) for index, (x,) in enumerate(SAMPLES)]
    portbook.port(model, samples, target="cuda").save(folder := tmp_path / "my 模型")
    for step in (["-S", folder / "cpp", "-B", tmp_path / "build"], ["--build", tmp_path / "build"]):
        assert (done := run_program(["cmake", *step])).returncode == 0, done.stdout
    runner = tmp_path / "build/run_model"
    assert "model.pt2 is not checked" in run_program([runner]).stdout
    done = run_program([sys.executable, folder / "cpp/compile_pt2.py"])
    assert done.returncode == 0, done.stdout
    done = run_program([runner])
    assert done.returncode == 0 and "model.pt2, compiled" in done.stdout, done.stdout
    assert f"PASS on {'cuda' if torch.cuda.is_available() else 'cpu'}" in done.stdout

    # Other weights, with their own TorchScript file and samples, beside the package of the first.
    (package,) = folder.glob("model.c*.pt2")
    kept = shutil.copy(package, tmp_path)
    model.words.weight.data += 1
    portbook.port(model, samples, target="cuda").save(folder)
    assert not package.exists() and run_program([runner]).returncode == 0
    shutil.copy(kept, package)
    assert run_program([runner]).returncode == 1
    package.unlink()
    (saved := torch.load(folder / "samples.pt"))[1][1][0].add_(1)
    torch.save(saved, folder / "samples.pt")
    assert run_program([runner]).returncode == 1

""".pt2 files: checked and repaired by their JSON, and held against what torch itself does."""

import io
import json
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export.passes import move_to_device_pass

from portbook import trace
from portbook.core.findings import InputError
from portbook.core.tensors import relative_error, run_model
from portbook.models import albef
from portbook.trace.pt2 import device_text, objects_with
from tests.helpers import codes, portbook

X = (torch.rand(2, 4),)


class Frozen(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.plain = torch.ones(4)

    def forward(self, device):  # The input's name is one that the JSON uses too.
        x = self.layer(device) + torch.arange(4, device=device.device)  # baked-device
        x = x + torch.ones(4).to(x.device)  # baked-device
        x = x + torch.tensor([1.0, 2, 3, 4], device=x.device)  # baked-device
        with torch.no_grad():
            x = x + torch.full((4,), 2.0)  # baked-device
        x = x.double()  # baked-device
        return x + self.plain  # tensor-constant


class Portable(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("ramp", torch.arange(4.0), persistent=False)

    def forward(self, x):
        x = super().forward(x) + self.ramp + x.new_zeros(4) + torch.ones_like(x)
        return (
            x + torch.ones(4).type_as(x) + torch.tensor([1, 2, 3, 4]).type_as(x) * torch.tensor(2)
        )


def saved(model, path, inputs=X, **options):
    torch.export.save(torch.export.export(model, inputs), path, **options)
    return path


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    path = tmp_path_factory.mktemp("pt2") / "m.pt2"
    return saved(nn.Sequential(Frozen()), path, extra_files={"config.json": '{"device": "cpu"}'})


def edited(path, out, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return out


def devices_in(path):
    with zipfile.ZipFile(path) as archive:
        names = [
            name for name in archive.namelist() if name.endswith(".json") and "extra" not in name
        ]
        data = [json.loads(archive.read(name)) for name in names]
    return {device_text(entry) for entry in objects_with("index", data) if "type" in entry}


def test_each_marked_line_is_named_and_no_other(frozen):
    lines = Path(__file__).read_text().splitlines()
    marked = {
        (line.rpartition("# ")[2], number, "0")
        for number, line in enumerate(lines, start=1)
        if line.endswith(("# baked-device", "# tensor-constant"))
    }
    findings = trace.check_archive(frozen)
    assert {(finding.code, finding.line, finding.module) for finding in findings.errors} == marked
    assert len(findings) == len(marked)
    with pytest.raises(RuntimeError, match="device"):
        trace.rehearse_trace(torch.export.load(frozen), X)


def test_a_file_that_moves_draws_no_finding(tmp_path):
    path = saved(model := Portable(), tmp_path / "m.pt2")
    assert trace.check_archive(path) == []
    assert torch.equal(trace.rehearse_trace(torch.export.load(path), X)[0], model(*X))


def test_the_copy_runs_on_the_named_device_as_after_torchs_own_pass(frozen, tmp_path):
    before, fixed = frozen.read_bytes(), tmp_path / "f.pt2"
    findings = trace.repair_archive(frozen, fixed, "meta")
    assert len(codes(findings, "warning")) == 6 and codes(findings, "note") == ["not-verified"]
    program = torch.export.load(fixed, extra_files=(extra := {"config.json": ""}))
    expected = move_to_device_pass(torch.export.load(frozen), "meta")
    for loaded in (program, expected):
        assert loaded.module()(*loaded.example_inputs[0]).device.type == "meta"
    assert extra == {"config.json": '{"device": "cpu"}'} and frozen.read_bytes() == before


def test_to_cuda_by_default_and_back_with_identical_results(frozen, tmp_path):
    trace.repair_archive(frozen, on_gpu := tmp_path / "gpu.pt2")
    assert devices_in(on_gpu) == {"cuda:0"}
    findings = trace.check_archive(on_gpu)
    assert findings.verdict == "pass" and "made for cuda:0" in findings[0].message
    trace.repair_archive(on_gpu, back := tmp_path / "back.pt2", "cpu")
    program = torch.export.load(back)
    assert torch.equal(program.example_inputs[0][0], X[0])
    assert torch.equal(program.module()(*X), torch.export.load(frozen).module()(*X))


@pytest.mark.cuda
def test_the_repaired_file_runs_on_a_real_gpu(tmp_path):
    model, sample = albef.build(), albef.pair(1)
    on_gpu = [x.cuda() for x in sample]
    path = saved(model, tmp_path / "m.pt2", sample)
    with pytest.raises(RuntimeError, match="device"):
        torch.export.load(path).module().cuda()(*on_gpu)
    trace.repair_archive(path, tmp_path / "f.pt2")
    outputs = run_model(torch.export.load(tmp_path / "f.pt2").module(), on_gpu)
    assert relative_error(run_model(model, sample), outputs) < 1e-2


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_no_pickled_code_runs(frozen, tmp_path):
    torch.save(Touches(mark := tmp_path / "ran"), payload := io.BytesIO())

    def plant(name, data):
        if name.endswith(("weight_0", "sample_inputs/model.pt")):
            return payload.getvalue()
        return data.replace(b'"use_pickle": false', b'"use_pickle": true', 1)

    path = edited(frozen, tmp_path / "planted.pt2", plant)
    assert trace.check_archive(path).errors and trace.repair_archive(path, tmp_path / "f.pt2")
    assert not mark.exists()
    with pytest.raises(Exception):  # noqa: B017  Whatever it makes of the payload afterwards.
        torch.export.load(path).module()(*X)
    assert mark.exists()


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        (b"{", "damaged"),
        (b"[]", "damaged"),
        (b'{"graph_module": 1}', "damaged"),
        (b"[" * 10**5, "damaged"),
    ],
    ids=["cut", "list", "number", "deep"],
)
def test_a_damaged_graph_is_refused(frozen, tmp_path, graph, words):
    path = edited(
        frozen, tmp_path / "d.pt2", lambda name, data: graph if "models/" in name else data
    )
    for command in (
        trace.check_archive,
        lambda file: trace.repair_archive(file, tmp_path / "f.pt2"),
    ):
        with pytest.raises(InputError, match=words):
            command(path)
    assert [file.name for file in tmp_path.iterdir()] == ["d.pt2"]


def test_other_bad_input_is_refused(frozen, tmp_path):
    (cut := tmp_path / "cut.pt2").write_bytes(frozen.read_bytes()[:900])
    with zipfile.ZipFile(package := tmp_path / "package.pt2", "w") as archive:
        archive.writestr("package/archive_format", "pt2")
    mistyped = tmp_path / "cutt.pt2"
    for path, words in ((cut, "damaged"), (package, "AOTInductor"), (mistyped, "mean .*cut.pt2")):
        with pytest.raises(InputError, match=words):
            trace.check_archive(path)
    with pytest.raises(InputError, match="'gpu' is no device"):
        trace.repair_archive(frozen, tmp_path / "f.pt2", "gpu")
    with pytest.raises(InputError, match="the file to repair"):
        trace.repair_archive(frozen, frozen)


def test_the_commands_go_by_the_content(frozen, tmp_path):
    (tmp_path / "m.pt").write_bytes(frozen.read_bytes())
    assert portbook("check", "m.pt", cwd=tmp_path).returncode == 1
    done = portbook("repair", "m.pt", "-o", "f.pt2", "--device", "cuda:1", cwd=tmp_path)
    assert done.returncode == 0 and devices_in(tmp_path / "f.pt2") == {"cuda:1"}

import zipfile

import pytest
import torch
from torch import nn

from portbook import trace
from portbook.core.findings import InputError, ModelFault
from portbook.core.samples import Samples
from portbook.core.tensors import relative_error, run_model
from portbook.models import albef
from tests.helpers import Net, codes, jit, portbook, smooth_samples

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
X = (torch.rand(2, 4),)


def frozen_twice(m, x):
    ramp = torch.arange(4, device=x.device)
    return m.layer(x) + ramp + m.plain


@pytest.fixture
def archive(tmp_path):
    model = nn.Sequential(Net(frozen_twice, layer=nn.Linear(4, 4), plain=torch.ones(4)))
    jit.trace(model, X).save(str(tmp_path / "m.pt"), _extra_files={"config.txt": "kept"})
    return tmp_path / "m.pt"


def test_an_archive_is_blamed_by_line_and_repaired_with_identical_results(archive):
    first, fixed, before = (
        frozen_twice.__code__.co_firstlineno,
        archive.with_name("f.pt"),
        archive.read_bytes(),
    )
    found = [
        (f.code, f.file, f.line - first, f.module) for f in trace.check_archive(archive).errors
    ]
    assert found == [("baked-device", __file__, 1, "0"), ("tensor-constant", __file__, 2, "0")]
    with pytest.raises(RuntimeError, match="same device"):
        trace.rehearse_trace(trace.open_archive(archive), X)

    assert codes(trace.repair_archive(archive, fixed)) == ["baked-device", "tensor-constant"]
    repaired = jit.load(fixed, _extra_files=(extra := {"config.txt": ""}))
    assert torch.equal(trace.rehearse_trace(repaired, X)[0], jit.load(archive)(*X))
    assert (
        trace.check_archive(fixed) == []
        and extra == {"config.txt": b"kept"}
        and archive.read_bytes() == before
    )
    with pytest.raises(InputError, match="the file to repair"):
        trace.repair_archive(archive, archive)


def edited(archive, change):
    with (
        zipfile.ZipFile(archive) as old,
        zipfile.ZipFile(new := archive.with_name("edited.pt"), "w") as out,
    ):
        for name in old.namelist():
            out.writestr(name, change(name, old.read(name)))
    return new


def test_an_archive_from_a_gpu_runs_here_after_repair(archive):
    from_gpu = edited(
        archive, lambda name, data: data.replace(b'device("cpu")', b'device("cuda:0")')
    )
    assert (
        '"cuda:0"' in trace.repair_archive(from_gpu, fixed := archive.with_name("f.pt"))[0].message
    )
    assert torch.equal(jit.load(fixed)(*X), jit.load(archive)(*X))


def test_a_raised_format_version_is_reported(archive):
    old = edited(archive, lambda name, data: b"2\n" if name.endswith("version") else data)
    last = trace.repair_archive(old, archive.with_name("g.pt"))[-1]
    assert (last.code, last.severity) == (
        "format-version",
        "warning",
    ) and "version 2," in last.message


def test_a_missing_operator_is_named(archive):
    custom = edited(
        archive,
        lambda name, data: (
            data.replace(b"torch.add(", b"ops.acme.deform(") if name.endswith(".py") else data
        ),
    )
    line = frozen_twice.__code__.co_firstlineno + 2
    with pytest.raises(InputError, match=f"acme::deform.*test_trace.py:{line}"):
        trace.check_archive(custom)


def test_scripted_code_with_nested_inputs(tmp_path):
    class Scripted(nn.Module):
        def forward(self, pair: tuple[int, list[torch.Tensor]]):
            return pair[1][0] + torch.ones(4) if pair[0] else pair[1][0]

    jit.script(Scripted()).save(str(tmp_path / "s.pt"))
    assert codes(trace.repair_archive(tmp_path / "s.pt", tmp_path / "f.pt")) == ["baked-device"]
    assert jit.load(tmp_path / "f.pt")((1, [torch.ones(4, device="meta")])).device.type == "meta"


def test_the_commands(archive):
    assert portbook("check", "m.pt", "--json", cwd=archive.parent).returncode == 1
    assert portbook("repair", "m.pt", "-o", "out/f.pt", cwd=archive.parent).returncode == 0
    assert trace.check_archive(archive.parent / "out/f.pt") == []


@pytest.mark.usefixtures("either_torch")
def test_a_frozen_batch_is_a_fault_only_where_batches_vary():
    model = Net(lambda m, x: x.view(int(x.size(0)), -1).sum(1))
    assert "frozen-batch" in codes(trace.trace_model(model, smooth_samples(2, 4)).findings, "note")
    varied = Samples.of([(torch.rand(2, 4),), (torch.rand(3, 4),)])
    assert codes(trace.trace_model(model, varied).findings, "error") == ["frozen-batch"]


def test_arithmetic_on_an_integer_mask_stays_float32_after_saving():
    model = Net(lambda m, mask: m.a((mask - 1.0) * 0.5 + (1.0 - mask) / 2.5), a=nn.Linear(3, 2))
    traced = trace.trace_model(model, Samples.of([(torch.tensor([[1, 1, 0]]),)]))
    assert traced.findings == []


@pytest.mark.usefixtures("either_torch")
def test_a_rare_branch_is_hunted_down_among_the_samples():
    samples = Samples.of((torch.full((1, 2), 9.0 if index == 13 else 1.0),) for index in range(20))
    model = Net(lambda m, x: x * 0 if x.max() > 5 else x + 1)
    assert codes(trace.trace_model(model, samples).findings, "error") == ["value-branch"]


def test_a_model_that_torchscript_cannot_save_keeps_its_export():
    model = Net(lambda m, x: m.layers[0](x), layers=[nn.Linear(4, 4)])
    traced = trace.trace_model(model, smooth_samples(2, 4))
    assert codes(traced.findings) == ["trace-failed"]
    assert "tensor-constant" in codes(traced.findings, "note")
    assert "nn.ModuleList" in traced.findings[0].fix and not traced.findings.errors
    assert traced.program and not traced.has_torchscript


@pytest.mark.usefixtures("either_torch")
def test_a_model_that_nothing_can_record_gets_a_finding_on_its_line():
    def forward(m, x):
        if torch.jit.is_tracing() or torch.compiler.is_exporting():
            raise NotImplementedError("no tracing")
        return x + 1

    with pytest.raises(ModelFault, match="no tracing") as fault:
        trace.trace_model(Net(forward), smooth_samples(2, 4))
    (found,) = fault.value.findings
    assert (found.code, found.line) == ("trace-failed", forward.__code__.co_firstlineno + 2)


@pytest.mark.cuda
def test_the_repaired_trace_runs_on_a_real_gpu(tmp_path):
    model, sample = albef.build(), albef.pair(1)
    on_gpu = [x.cuda() for x in sample]
    jit.trace(model, sample).save(str(tmp_path / "m.pt"))
    with pytest.raises(RuntimeError, match="same device"):
        jit.load(tmp_path / "m.pt").cuda()(*on_gpu)
    trace.repair_archive(tmp_path / "m.pt", tmp_path / "f.pt")
    assert (
        relative_error(
            run_model(model, sample), run_model(jit.load(tmp_path / "f.pt").cuda(), on_gpu)
        )
        < 1e-2
    )


@pytest.mark.usefixtures("either_torch")
def test_a_device_that_pytorchs_own_layer_froze_has_no_advice():
    model = Net(lambda m, x: m.lstm(x)[0] + torch.ones(2, device=x.device), lstm=nn.LSTM(3, 2))
    found = trace.trace_model(model, smooth_samples(4, 1, 3)).findings
    assert [bool(f.fix) for f in found if f.code == "baked-device"] == [False, True]


@pytest.mark.parametrize("in_order", [True, False])
def test_packed_sequences_keep_their_lengths_on_the_cpu(in_order):
    def forward(m, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(
            x, lengths.cpu(), batch_first=True, enforce_sorted=in_order
        )
        outputs, lengths = nn.utils.rnn.pad_packed_sequence(m.rnn(packed)[0], batch_first=True)
        return outputs.sum(1) / lengths[:, None].type_as(x)

    model = Net(forward, rnn=nn.GRU(3, 2))
    samples = Samples.of(
        (torch.rand(2, 5, 3), torch.tensor([5, n] if in_order else [n, 5])) for n in (2, 3)
    )
    traced = trace.trace_model(model, samples)
    assert not traced.findings.errors and "baked-device" not in codes(traced.findings)
    assert (
        relative_error(
            run_model(model, samples[1]), trace.rehearse_trace(traced.module, samples[1])
        )
        < 1e-5
    )


def test_nms_by_class_is_no_frozen_branch():
    from torchvision.ops import batched_nms

    def forward(m, x):
        rows = x[x[:, 2] > 0.5]
        boxes = torch.cat([rows[:, :2], rows[:, :2] + 1], 1)
        return boxes[batched_nms(boxes, rows[:, 2], (rows[:, 3] > 0.5).long(), 0.5)]

    model = Net(forward)
    traced = trace.trace_model(model, Samples.of((torch.rand(40, 4),) for _ in range(3)))
    assert not traced.findings.errors
    for x in (torch.zeros(40, 4), torch.rand(40, 4)):
        assert torch.equal(traced.module(x), model(x))


def test_no_saved_conv_may_use_tf32():
    traced = trace.trace_model(nn.Conv2d(3, 2, 1), smooth_samples(1, 3, 4, 4)).module
    graph = traced.inlined_graph
    (conv,) = graph.findAllNodes("aten::_convolution")
    assert list(conv.inputs())[-1].toIValue() is False

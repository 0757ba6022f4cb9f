"""What the tracer cannot see or libtorch cannot load, in models and in archives."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

from portbook import save, trace
from portbook.core.samples import Samples
from portbook.targets.libtorch import build_and_run
from tests.helpers import ROOT, Net, codes, jit, job_for, smooth_samples, write_offline

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
SAMPLES = smooth_samples(2, 4, count=3)


def case(name):
    parts = runpy.run_path(f"{ROOT}/tests/cases/reports/{name}.py", run_name=name)
    return parts["build"](), Samples.of(parts["samples"]())


def source_of(finding):
    return Path(finding.file).read_text().splitlines()[finding.line - 1]


def reasons(findings):
    return [finding for finding in findings if finding.severity != "note"]


def archive_of(model, inputs, folder):
    jit.trace(model, inputs, check_trace=False).save(str(folder / "m.pt"))
    return folder / "m.pt"


def reads(m, x):
    raw = m.a(x).data  # data-attribute
    return raw.exp() + x


def assigns(m, x):
    y = m.a(x)
    y.data = y.relu()  # data-attribute
    return y + 1


def writes_in_place(m, x):
    y = m.a(x)
    y.data.mul_(2)  # data-attribute
    return y


def sets_items(m, x):
    y = m.a(x)
    y.data[:, 0] = 0  # data-attribute
    return y


def goes_on_to_python(m, x):
    return x * x.data.max().item()  # frozen-value


def asks_the_tracer(m, x):
    y = m.a(x)
    if torch.jit.is_tracing() or torch.compiler.is_exporting():
        y = y * 2  # trace-differs
    return y + 1


@pytest.mark.parametrize(
    "forward",
    [reads, assigns, writes_in_place, sets_items, goes_on_to_python, asks_the_tracer],
)
@pytest.mark.usefixtures("either_torch")
def test_one_error_on_the_marked_line(forward):
    model = nn.Sequential(nn.Tanh(), Net(forward, a=nn.Linear(4, 4)))
    (finding,) = reasons(trace.trace_model(model, SAMPLES).findings)
    assert finding.severity == "error" and source_of(finding).endswith(f"# {finding.code}")
    assert finding.code != "trace-differs" or finding.module == "1"


def copies(m, x):
    y = copy.deepcopy(m.a(x))  # Here.
    return y.relu() + x


def test_a_trace_that_misses_a_copy_is_never_kept():
    """Export follows the copy only since torch 2.16."""
    traced = trace.trace_model(Net(copies, a=nn.Linear(4, 4)), SAMPLES)
    (finding,) = reasons(traced.findings)
    assert finding.code == "trace-differs" and source_of(finding).endswith("# Here.")
    assert finding.severity == ("error" if traced.has_torchscript else "warning")


@pytest.mark.usefixtures("either_torch")
def test_data_that_gives_only_a_shape_is_no_fault():
    model = Net(lambda m, x: x.view(-1, x.data.size(1)))
    assert reasons(trace.trace_model(model, SAMPLES).findings) == []


def test_repair_does_not_pass_a_file_that_answers_for_its_example(tmp_path):
    model, samples = case("trace_data_read")
    archive = archive_of(model, samples[0], tmp_path)
    repaired = trace.repair_archive(archive, tmp_path / "f.pt")
    for findings in (
        trace.check_archive(archive),
        repaired,
        trace.check_archive(tmp_path / "f.pt"),
    ):
        (error,) = reasons(findings)
        assert (error.code, error.severity) == ("computed-constant", "error")
        assert "# FAULT" in source_of(error) and ".detach()" in error.fix
    assert "not-verified" in codes(repaired, "note")


def test_where_the_source_does_not_show_it_the_constant_is_a_warning(tmp_path):
    archive = archive_of(Net(reads, a=nn.Linear(4, 4)), SAMPLES[0], tmp_path)
    trace.repair_archive(archive, tmp_path / "f.pt")
    assert codes(trace.check_archive(tmp_path / "f.pt"), "warning") == ["computed-constant"]


@pytest.mark.parametrize(
    "constant",
    [torch.tensor([0.485, 0.456, 0.406, 0.5]), torch.arange(4) - 0.5, torch.ones(9, 1, 4) / 3],
)
def test_a_grid_or_a_mean_is_not_doubted(tmp_path, constant):
    archive = archive_of(Net(lambda m, x: x - m.plain, plain=constant), SAMPLES[0], tmp_path)
    assert codes(trace.check_archive(archive)) == ["tensor-constant"]


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x * x.sigmoid()

    @staticmethod
    def setup_context(context, inputs, output):
        pass


def test_an_autograd_function_is_inlined(either_torch):
    traced = trace.trace_model(*case("trace_autograd_function"))
    assert reasons(traced.findings) == [] and max(traced.errors) < 1e-6
    assert traced.program and traced.has_torchscript == either_torch


def test_so_is_one_whose_apply_the_model_holds():
    swish = Swish.apply
    traced = trace.trace_model(Net(lambda m, x: swish(x)), SAMPLES)
    assert not traced.findings.errors and traced.program
    assert traced.has_torchscript or torch.__version__ >= "2.15"  # Its `apply` is C++ there.
    assert swish(torch.ones(1, requires_grad=True)).grad_fn.name() == "SwishBackward"


def test_a_torchvision_operator_is_named_in_models_archives_and_saved_files(tmp_path, either_torch):
    model, samples = case("cpp_torchvision_operator")
    traced = trace.trace_model(model, samples)
    torch.export.save(traced.program, tmp_path / "m.pt2")
    files = [tmp_path / "m.pt2"]
    if either_torch:
        files.append(archive_of(model, samples[0], tmp_path))
    for findings in (traced.findings, *map(trace.check_archive, files)):
        (finding,) = reasons(findings)
        assert "torchvision::nms" in finding.message and "# FAULT" in source_of(finding)


@pytest.mark.full
@pytest.mark.newest
def test_the_reload_has_no_torchvision_and_the_cpp_project_links_it(tmp_path):
    model, samples = case("cpp_torchvision_operator")
    folder = tmp_path / "o"
    write_offline(job_for(model, samples, target="cuda"), folder)
    assert [finding.code for finding in save.verify_offline(folder)] == ["library-operator"]
    assert [finding.code for finding in build_and_run(folder)[0]] == ["cpp-ran"]


def unpacks(m, x):
    q, k, v = (part * 2 for part in x.repeat(1, 3).split(4, dim=1))
    return q + k + v


def unpacks_over_lines(m, x):
    q, k = [
        part * 2  # One for each of them.
        for part in x
    ]
    return q + k + int(x.size(1))  # It stands for the width.


def loops(m, x):
    return sum(part * 2 for part in x.split(1, dim=1))


@pytest.mark.parametrize("forward", [unpacks, unpacks_over_lines, loops])
@pytest.mark.usefixtures("either_torch")
def test_unpacking_is_no_frozen_loop(forward):
    notes = codes(trace.trace_model(Net(forward), SAMPLES).findings, "note")
    assert ("frozen-loop" in notes) == (forward is loops)

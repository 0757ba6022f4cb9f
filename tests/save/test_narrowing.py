"""compile.py finds the operator that the SDK fails on. The SDK is the test double."""

import inspect
import json
import os
import shutil
import sys
from unittest import mock

import pytest
import torch
from torch import nn

from portbook.core.samples import Samples
from portbook.targets.cambricon import compile_offline
from portbook.targets.cambricon.bundle.write import SHIPPED
from tests.helpers import (
    ROOT,
    Net,
    bundled_model,
    codes,
    compile_py,
    job_for,
    ported,
    smooth_samples,
    write_offline,
)

SAMPLES = smooth_samples(1, 3, 6, 8)


def forward(m, x):
    left, right = m.b(nn.functional.silu(m.a(x))).chunk(2, 1)
    y = left.tanh() + right
    return m.c(y.view(x.size(0), -1))


def model():
    torch.manual_seed(0)
    return Net(forward, a=nn.Conv2d(3, 4, 3), b=nn.Conv2d(4, 4, 1), c=nn.Linear(48, 5))


@pytest.fixture
def double(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/doubles"))
    monkeypatch.setenv("DOUBLE_LOG", str(tmp_path / "calls"))
    return lambda mood: monkeypatch.setenv("DOUBLE_MOOD", mood)


@pytest.mark.full
@pytest.mark.parametrize("mood", ["refuse", "split_at"])
def test_the_users_line_and_a_cut_that_works(tmp_path, double, legacy_python, mood):
    double(f"{mood}=tanh")
    keys = {"optimize": False, "batch_size": 2, "half_input": mood == "refuse"}
    folder = ported(model(), SAMPLES, tmp_path / "offline", **keys).folder
    found = compile_offline(folder, str(legacy_python))[0][0]
    assert found.message.startswith("tanh (from your own model) is the first")
    assert (found.file, found.line) == (
        os.path.basename(__file__),
        inspect.getsourcelines(forward)[1] + 2,
    )
    report = (folder / "failure.txt").read_text()
    assert f"at {found.file}:{found.line}" in report and "y = left.tanh() + right" not in report

    smallest = shutil.copytree(folder / "failing_model", tmp_path / "for the vendor")
    assert "Conv2d" not in (smallest / "model.py").read_text()
    assert compile_py(legacy_python, smallest, "offline", os.environ).returncode

    assert found.fix.startswith('Set cut: ["b"]')
    ported(model(), SAMPLES, folder, cut=["b"], **keys)
    assert not (folder / "failing_model").exists()
    assert codes(compile_offline(folder, str(legacy_python))[0], "note") == ["compiled"]
    assert (
        compile_py(legacy_python, smallest, "offline", os.environ | {"DOUBLE_MOOD": ""}).returncode
        == 0
    )


@pytest.mark.full
@pytest.mark.parametrize("position", [0, 2, 3])
def test_an_operator_on_the_cpu_fails_wherever_it_stands(tmp_path, double, legacy_python, position):
    """At either end it leaves one function, and so it does at the end of a front."""
    double("split_at=tanh")
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)]
    layers.insert(position, nn.Tanh())
    folder = ported(nn.Sequential(*layers).eval(), SAMPLES, tmp_path, optimize=False).folder
    done = compile_py(legacy_python, folder, "offline", os.environ)
    assert done.returncode and not (folder / "model.cambricon").exists()
    assert f"Operator {position + 1} of 4 is the first that fails: tanh" in done.stdout


@pytest.mark.full
def test_an_operator_that_portbook_wrote(tmp_path, double, legacy_python):
    double("refuse=sigmoid")
    folder = ported(model(), SAMPLES, tmp_path / "offline", optimize=False).folder
    printed = compile_py(legacy_python, folder, "offline", os.environ).stdout
    assert "sigmoid (written by portbook in place of your silu)" in printed


@pytest.mark.full
def test_an_adapter_and_the_key_that_removes_it(tmp_path, double, legacy_python):
    double("refuse=batch_norm")
    torch.manual_seed(0)
    spread = torch.logspace(-2, 2, 16)
    samples = Samples.of((torch.randn(1, 16) * spread,) for _ in range(32))
    net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
    net[0].weight.data /= spread
    folder = ported(net, samples, tmp_path / "offline", int16_share=0).folder
    found = compile_offline(folder, str(legacy_python))[0][0]
    assert "added by portbook" in found.message and found.fix.startswith("Set extra_traffic: 0.")
    ported(net, samples, folder, extra_traffic=0)
    assert codes(compile_offline(folder, str(legacy_python))[0], "note") == ["compiled"]


@pytest.mark.full
def test_a_broken_sdk_is_not_the_models_fault(tmp_path, double, legacy_python):
    double("abort")
    folder = ported(model(), SAMPLES, tmp_path / "offline", optimize=False).folder
    findings, log = compile_offline(folder, str(legacy_python))
    assert codes(findings) == ["compile-failed"] and "the cause is the SDK" in log
    assert not (folder / "failing_model").exists()


@pytest.mark.parametrize("failing", [0, 1, 499, 998, 999])
def test_at_most_12_compiles_for_1000_operators(failing, monkeypatch):
    operators = [{"title": f"op{n}", "place": [None] * 3, "fix": ""} for n in range(1000)]
    written = []
    with mock.patch.dict(sys.modules), mock.patch.object(sys, "dont_write_bytecode", True):
        monkeypatch.syspath_prepend(SHIPPED)
        for name in ("narrow", "checks", "reading"):
            sys.modules.pop(name, None)
        import narrow
    monkeypatch.setattr(narrow, "write_bundle", lambda _, some, *rest: written.append(some))
    listed = json.dumps({"operators": operators, "tensors": {}})
    monkeypatch.setattr(narrow, "read_text", lambda _: listed)
    compiles = mock.Mock(side_effect=lambda _: int(operators[failing] in written[-1]))
    assert narrow.narrow({}, compiles)[1].endswith(f": op{failing}")
    assert 1 + compiles.call_count <= 12 and written[-1] == [operators[failing]]


def test_the_listed_operators_are_the_whole_model(tmp_path):
    def with_a_table(m, x):
        return forward(m, x + m.table)

    net = model()
    net = Net(with_a_table, a=net.a, b=net.b, c=net.c, table=nn.Parameter(torch.randn(3, 6, 8)))
    job = job_for(net, SAMPLES)
    write_offline(job, tmp_path)
    operators = json.loads((tmp_path / "operators.json").read_bytes())["operators"]
    values = {
        "self": bundled_model(tmp_path),
        "torch": torch,
        "F": nn.functional,
        "x0": SAMPLES[0][0],
    }
    for operator in operators:
        exec("\n".join(operator["statements"]), values)
    assert torch.equal(values[operators[-1]["makes"][0]], values["self"](values["x0"]))

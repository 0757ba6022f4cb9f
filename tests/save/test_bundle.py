"""The Cambricon bundle. `torch_mlu` here is the test double in tests/doubles, never the SDK."""

import json
import os
import shutil
import sys
import zipfile

import pytest
import torch
from torch import nn

from portbook import Job, check, load, quantize, save
from portbook.core.files import checksum
from portbook.core.findings import InputError
from portbook.core.folders import files_in
from portbook.core.samples import Samples
from portbook.targets.cambricon import board_shape, compile_offline
from portbook.targets.cambricon.bundle.shipped.twins import parse as parse_twins
from tests.helpers import ROOT, Net, codes, compile_py, ported, recipe_with, smooth_samples

SAMPLES = smooth_samples(1, 3, 6, 8)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 1), nn.Flatten(), nn.Linear(96, 5)
    ).eval()
    keys = {
        "target": "mlu270",
        "core_number": 16,
        "batch_size": 4,
        "half_input": True,
        "layer_bits": {"4": 16},
    }
    return ported(model, SAMPLES, tmp_path_factory.mktemp("saved") / "offline", **keys).folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "offline")


@pytest.fixture(params=["ours", pytest.param("legacy", marks=pytest.mark.full)])
def python(request):
    return sys.executable if request.param == "ours" else request.getfixturevalue("legacy_python")


@pytest.fixture
def double(tmp_path, monkeypatch):
    """Puts the test double on child processes' path. Returns a function that sets its mood."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/doubles"))
    monkeypatch.setenv("DOUBLE_LOG", str(tmp_path / "calls"))
    return lambda mood: monkeypatch.setenv("DOUBLE_MOOD", mood)


def test_the_manifest(saved):
    manifest = json.loads((saved / "manifest.json").read_text())
    assert [(x["board_shape"], x["dtype"]) for x in manifest["chip_inputs"]] == [
        ([4, 6, 8, 3], "float16")
    ]
    assert manifest["chip_outputs"][0]["board_shape"] == [4, 1, 1, 5] and manifest[
        "layer_bits"
    ] == {
        "0": 8,
        "2": 8,
        "4": 16,
    }
    assert manifest["checksums"] == {
        name: checksum(saved / name) for name in files_in(saved) if name != "manifest.json"
    }
    assert torch.load(saved / "weights.pth", weights_only=False)["4.quantized_mode"].tolist() == [2]


def test_offline_mode_follows_the_vendors_steps(folder, double, python):
    findings, _ = compile_offline(folder, str(python))
    assert codes(findings, "note") == ["compiled"], findings
    assert (
        folder.parent / "calls"
    ).read_text().splitlines() == 2 * [  # The second time, between ReLUs.
        "set_core_version MLU270",
        "set_core_number 16",
        "quantize_dynamic_mlu 0",
        "load_state_dict",
        "set_device -1",
        "save_as_cambricon NAME",
        "trace batch 1 torch.float16 check False grad False",
        "call batch 4 torch.float16",
        "save_as_cambricon END",
    ]
    assert "model.cambricon" in json.loads((folder / "manifest.json").read_text())["checksums"]


@pytest.mark.parametrize(
    ("mode", "mood", "status", "words"),
    [
        ("layerwise", "", 1, "none was found"),
        ("fused", "card", 0, "ms for a batch of 4"),
        ("layerwise", "card broken=2", 1, "2 is the first layer that departs"),
    ],
)
def test_modes_that_need_a_card(folder, double, python, mode, mood, status, words):
    double(mood)
    done = compile_py(python, folder, mode, os.environ)
    assert done.returncode == status and words in done.stdout and "Traceback" not in done.stdout, (
        done.stdout
    )


@pytest.mark.full
def test_the_card_need_not_be_the_target(folder, double, legacy_python):
    double("card broken=2")
    compile_py(legacy_python, folder, "layerwise", os.environ, "--card", "mlu220")
    calls = (folder.parent / "calls").read_text().splitlines()
    assert calls[:2] == ["set_core_version MLU220", "set_core_number 4"]
    assert "== First departing layer ==\nFAIL: 2 is" in (folder / "failure.txt").read_text()


@pytest.mark.parametrize(
    ("mood", "words"),
    [("split", "2 functions"), ("silent", "wrote no"), ("abort", "written from C")],
)
@pytest.mark.full
def test_a_bad_result_is_no_pass_and_leaves_a_report(folder, double, legacy_python, mood, words):
    for suffix in ("", "_twins"):
        (folder / f"model.cambricon{suffix}").write_text("Function number: 1")
    double(mood)
    done = compile_py(legacy_python, folder, "offline", os.environ)
    assert done.returncode and "PASS" not in done.stdout
    assert not (folder / "model.cambricon").exists()
    report = (folder / "failure.txt").read_text()
    assert words in report and "torch " in report and "MLU270" in report


@pytest.mark.full
def test_half_precision_with_a_table_and_a_mask(tmp_path, double, legacy_python):
    def forward(m, x):
        x = m.a(x) + m.table
        return m.b(x * (x > 0).float())

    parts = {"a": nn.Conv2d(3, 4, 1), "b": nn.Conv2d(4, 2, 1)}
    model = Net(forward, table=nn.Parameter(torch.randn(4, 6, 8)), **parts)
    folder = ported(model, SAMPLES, tmp_path / "offline", half_input=True, optimize=False).folder
    assert torch.load(folder / "weights.pth", weights_only=False)["table"].dtype == torch.half
    (found,), _ = compile_offline(folder, str(legacy_python))
    assert found.code == "twins-differ" and "have become inputs: table" in found.message
    source = (folder / "model.py").read_text()
    (folder / "model.py").write_text(source.replace(", dtype=torch.float16", ""))
    assert (
        "float32 beside float16" in compile_py(legacy_python, folder, "offline", os.environ).stdout
    )


@pytest.mark.full
def test_firstconv_on_the_sdk(tmp_path, double, legacy_python):
    model = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 2, 1))
    samples = Samples.of((x.clamp(-2, 2),) for (x,) in SAMPLES)
    keys = {"firstconv": True, "mean": 0.5, "std": 0.25}
    folder = ported(model, samples, tmp_path / "offline", **keys).folder
    assert repr(compile_offline(folder, str(legacy_python))[0]).startswith("note [compiled]")
    double("card")
    assert "PASS" in compile_py(legacy_python, folder, "fused", os.environ).stdout
    assert "set_input_format 0" in (tmp_path / "calls").read_text()


@pytest.mark.full
def test_the_compilers_failures_are_explained(folder, double, legacy_python):
    double("crash")
    findings, log = compile_offline(folder, str(legacy_python))
    assert codes(check.explain(log) + findings) == ["cnml-parameter", "compile-failed"]
    double("split")
    assert codes(compile_offline(folder, str(legacy_python))[0]) == ["split-model"]


def test_the_sdk_is_probed_through_its_own_interpreter(double, monkeypatch, python):
    recipe = recipe_with(vendor_python=str(python))
    host = Job(recipe).host
    assert "torch_mlu: legacy" in repr(host.table()) and codes(host.findings, "note") == ["no-card"]
    monkeypatch.delenv("PYTHONPATH")
    assert codes(Job(recipe).host.findings) == ["no-sdk"]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda state: state.pop("2.scale"), "no scale or no weight for 2"),
        (lambda state: state["2.scale"][1:].mul_(2), "weight scale of 2"),
        (lambda state: state["2.bias"].add_(1), "2 is the first layer that departs"),
    ],
)
def test_spoiled_weights_fail_the_fresh_process(folder, spoil, words):
    spoil(state := torch.load(folder / "weights.pth", weights_only=False))
    torch.save(state, folder / "weights.pth")
    assert words in save.verify_offline(folder).errors[0].message


def test_a_model_with_a_fixed_batch_refuses_another(tmp_path):
    model = Net(lambda m, x: m.a(x.view(1, -1)), a=nn.Linear(144, 2))
    with pytest.raises(InputError, match="batch_size is 2"):
        ported(model, SAMPLES, tmp_path / "offline", batch_size=2)
    assert list(tmp_path.iterdir()) == []


def test_real_twins_files(data):
    twins = parse_twins((data / "cambricon/retinaface.cambricon_twins").read_text())
    assert (twins.functions, twins.inputs) == (1, [[1, 640, 640, 3]])
    assert twins.outputs == [board_shape([1, 16800, n], 1) for n in (4, 2, 10)]
    assert parse_twins((data / "cambricon/headpose.cambricon_twins").read_text()).outputs == [
        [1, 1, 1, 10],
        [1, 1, 1, 3],
    ]


def head_pose(state):
    """The network of the real pair of checkpoints, with its sizes read from the weights."""

    def forward(m, x):
        x = nn.functional.max_pool2d(m.prelu1(m.conv1(x)), 3, 2, ceil_mode=True)
        x = nn.functional.max_pool2d(m.prelu2(m.conv2(x)), 3, 2, ceil_mode=True)
        x = m.prelu4(m.conv4(nn.functional.max_pool2d(m.prelu3(m.conv3(x)), 2, 2, ceil_mode=True)))
        x = m.prelu5(m.conv5(x.flatten(1)))
        return m.ip2(x), m.ip3(x)

    shapes = {key[:-7]: value.shape for key, value in state.items() if key.endswith(".weight")}
    kinds = {
        1: lambda s: nn.PReLU(*s),
        2: lambda s: nn.Linear(s[1], s[0]),
        4: lambda s: nn.Conv2d(s[1], s[0], s[2:]),
    }
    return Net(forward, **{name: kinds[len(shape)](shape) for name, shape in shapes.items()})


def test_weights_have_the_form_of_a_real_vendor_checkpoint(data, tmp_path):
    real = torch.load(
        data / "cambricon/headpose_quantize.pth", map_location="cpu", weights_only=False
    )
    load.load_weights(model := head_pose(real), data / "cambricon/headpose.pth")
    done = ported(
        model, samples := smooth_samples(1, 3, 48, 48), tmp_path / "offline", optimize=False
    )
    ours = torch.load(done.folder / "weights.pth", weights_only=False)
    assert not zipfile.is_zipfile(done.folder / "weights.pth")
    assert {k: (v.dtype, v.shape) for k, v in ours.items()} == {
        k: (v.dtype, v.shape) for k, v in real.items()
    }
    for key, value in real.items():  # Only the input scales depend on the samples.
        assert ours[key][1] == value[1] if key.endswith(".scale") else torch.equal(ours[key], value)

    scales = load.read_vendor_scales(model, data / "cambricon/headpose_quantize.pth")
    port = quantize.make_port(
        done.graph, quantize.quantize(done.graph, samples, done.recipe, scales)
    )
    assert all(scales.of_input == real[f"{name}.scale"][0] for name, scales in port.scales.items())


def test_an_input_too_large_for_half_input(tmp_path):
    samples = Samples.of((x.abs() * 1e6,) for (x,) in smooth_samples(1, 6))
    model = Net(lambda m, x: m.a(x / 1e6), a=nn.Linear(6, 2))
    for half, found in ((False, []), (True, ["half-overflow"])):
        assert codes(ported(model, samples, tmp_path / "o", half_input=half).findings) == found

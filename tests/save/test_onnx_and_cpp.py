import json
from collections import Counter
from dataclasses import replace

import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

from portbook import save
from portbook.core.findings import ModelFault
from portbook.core.samples import Samples
from portbook.core.tensors import relative_error, run_model, sqnr
from portbook.save.onnx.export import Session
from portbook.targets.onnxruntime import check_onnx, measure_onnx
from portbook.workbook import NOTEBOOKS, check_recipe
from tests.helpers import Net, codes, evaluate, job_for, opened, ported, recipe_with, write_offline
from tests.quantize.test_quantize import SAMPLES, tangle

pytestmark = pytest.mark.usefixtures("every_layer_gains")

ALBEF = {
    "model": "portbook.models.albef:build",
    "checkpoint": str(NOTEBOOKS / "cases/albef.safetensors"),
}
ALBEF |= {"calibration": "portbook.models.albef:pairs"}


def test_the_int8_file_runs_on_integer_kernels_and_matches_the_simulation(tmp_path):
    recipe, model, calibration, evaluation = opened(model="demo:shapes", target="cpu")
    done = ported(model, calibration, tmp_path / "offline", recipe)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    onnxruntime.InferenceSession(done.folder / "model.onnx", options)
    kernels = Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert (kernels["QLinearConv"], kernels["QGemm"], kernels["Conv"]) == (7, 1, 0)
    stored = [
        onnx.numpy_helper.to_array(x)
        for x in onnx.load(done.folder / "model.onnx").graph.initializer
    ]
    # More would saturate without VNNI.
    assert max(abs(x).max() for x in stored if x.dtype == "int8") == 63

    evaluation = evaluation.spread(100)
    simulated = evaluate(done.graph, done.port, evaluation, recipe.task)
    measured = measure_onnx(done.folder, replace(done.parts, samples=evaluation), simulated)
    assert (
        measured.score.basis == "measured"
        and measured.score.agreement > 0.97
        and codes(measured.findings) == []
    )
    assert measured.score.sqnr_db == pytest.approx(simulated.sqnr_db, abs=1)
    assert measured.megabytes[1] < measured.megabytes[0] / 2


def test_shared_grouped_and_float_layers_in_the_int8_file(tmp_path):
    done = ported(tangle(0), SAMPLES, tmp_path / "offline", target="cpu", layer_bits={"first": 32})
    batch = next(SAMPLES.batches())
    assert sqnr(done.port(batch)[0], Session(done.folder / "model.onnx")(batch)[0]) > 45


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_the_files_hold_for_every_shape_among_the_samples(tmp_path, target):
    def forward(m, x, ids):
        return {
            "x": (
                m.a(x).relu().mean((2, 3))
                + m.b(m.words(ids) + torch.arange(ids.size(1), device=x.device)[:, None]).sum(1)
            )
        }

    torch.manual_seed(0)
    model = Net(forward, a=nn.Conv2d(3, 4, 3), b=nn.Linear(4, 4), words=nn.Embedding(9, 4))
    samples = Samples.of(
        (torch.rand(1, 3, 6, 4 + n), torch.randint(9, (1, n))) for n in (3, 3, 5, 8)
    )
    done = ported(model, samples, tmp_path / "offline", target=target)
    assert codes(done.findings) == [] and not save.verify_offline(done.folder).errors
    for sample in samples:
        error = relative_error(
            run_model(model, sample), Session(done.folder / "model.onnx")(sample)
        )
        assert error < (1e-5 if target == "cuda" else 0.05)
    inputs = json.loads((done.folder / "manifest.json").read_text())["inputs"]
    assert [x["varying_axes"] for x in inputs] == [[3], [1]]


def test_an_operator_that_onnx_lacks_costs_only_the_onnx_file(tmp_path):
    model, samples = (
        Net(lambda m, x: torch.linalg.eigvalsh(x @ x.mT)),
        Samples.of([(torch.rand(1, 3, 3),)]),
    )
    findings = write_offline(job_for(model, samples, target="cuda"), tmp_path / "o")
    assert (
        codes(findings, "warning") == ["onnx-failed"] and not (tmp_path / "o/model.onnx").exists()
    )


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_an_input_that_the_model_ignores_is_in_the_file_as_in_the_manifest(tmp_path, target):
    samples = Samples.of((x, torch.ones(1, 5, dtype=torch.long)) for (x,) in SAMPLES)
    done = ported(
        Net(lambda m, x, ids: m.a(x), a=nn.Conv2d(3, 2, 1)), samples, tmp_path / "o", target=target
    )
    names = [x["name"] for x in json.loads((done.folder / "manifest.json").read_text())["inputs"]]
    feed = {name: x.numpy() for name, x in zip(names, samples[0], strict=True)}
    session = onnxruntime.InferenceSession(done.folder / "model.onnx")
    assert [x.name for x in session.get_inputs()] == names
    other = feed | {names[1]: feed[names[1]] * 2}
    assert (session.run(None, feed)[0] == session.run(None, other)[0]).all()


def test_unpooling_is_saved_and_measured_for_a_cpu(tmp_path):
    def forward(m, x):
        return m.b(
            functional.max_unpool2d(*functional.max_pool2d(m.a(x), 2, return_indices=True), 2)
        )

    model = Net(forward, a=nn.Conv2d(3, 4, 1), b=nn.Conv2d(4, 2, 1))
    done = ported(model, SAMPLES, tmp_path / "o", target="cpu", optimize=False)
    simulated = evaluate(done.graph, done.port, SAMPLES, "tensor")
    measured = measure_onnx(done.folder, done.parts, simulated)
    assert (
        measured.score.ported == pytest.approx(simulated.ported, abs=3)
        and measured.table().rows[-1][0] == "saved"
    )


def test_an_operator_that_onnx_lacks_stops_a_cpu_port_at_its_line(tmp_path, capfd):
    def forward(m, x):
        x = m.a(x)
        return torch.linalg.eigvalsh(x @ x.mT)

    with pytest.raises(ModelFault) as fault:
        ported(Net(forward, a=nn.Conv2d(3, 2, 1)), SAMPLES, tmp_path / "o", target="cpu")
    assert [(f.code, f.line) for f in fault.value.findings] == [
        ("onnx-failed", forward.__code__.co_firstlineno + 2)
    ]
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("line", "lacking"),
    [("torch.linalg.eigvalsh(x @ x.mT)", True), ("x.cumsum(1).sigmoid()", False)],
    ids=["eigvalsh", "cumsum"],
)
def test_check_finds_an_operator_that_onnx_lacks_before_quantizing(tmp_path, line, lacking):
    source = (
        "import torch\nclass Net(torch.nn.Conv2d):\n def forward(self, x):\n  x ="
        " super().forward(x)\n  return "
    )
    (tmp_path / "m.py").write_text(source + line)
    keys = {"model": f"{tmp_path}/m.py:Net", "model_args": [3, 2, 1], "input_shape": [1, 3, 4, 4]}
    errors = check_recipe(recipe_with(target="cpu", **keys)).findings[2].errors
    assert [(f.code, f.line) for f in errors] == [("onnx-failed", 5)] * lacking
    found = check_recipe(recipe_with(target="cuda", **keys)).findings[2]
    assert [(f.code, f.line) for f in found if f.severity != "note"] == [
        ("onnx-failed", 5)
    ] * lacking
    assert not found.errors and all("eig" in f.message for f in found if f.line)


@pytest.mark.parametrize("lengths", [(7, 7, 7), (2, 2, 2), (6, 6, 6), (6, 6, 11, 4)])
@pytest.mark.parametrize(
    "pool",
    [nn.AdaptiveAvgPool2d(3), nn.AdaptiveAvgPool2d((None, 3)), nn.AdaptiveAvgPool1d(3)],
    ids=str,
)
def test_adaptive_pooling_of_any_size_reaches_a_cpu(tmp_path, pool, lengths):
    torch.manual_seed(0)
    flat = nn.Flatten(2) if isinstance(pool, nn.AdaptiveAvgPool1d) else nn.Identity()
    model = nn.Sequential(nn.Conv2d(3, 4, 1), flat, pool, nn.Linear(3, 2))
    samples = Samples.of((torch.rand(1, 3, length, length + 3),) for length in lengths)
    done = ported(model, samples, tmp_path / "o", target="cpu", optimize=False)
    assert not check_onnx(done.graph)
    for sample in samples:
        assert (
            relative_error(run_model(model, sample), Session(done.folder / "model.onnx")(sample))
            < 0.05
        )

"""Ports that must not pass, and healthy ones that must; some are in tests/cases/verdict."""

import json
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

import portbook
from portbook.core.findings import InputError, ModelFault
from portbook.core.tensors import sqnr
from portbook.workbook import check_recipe
from tests.helpers import ROOT, Net, codes, smooth_samples

pytestmark = pytest.mark.usefixtures("every_layer_gains")

CASES = ROOT / "tests/cases"
WRONG = {  # The verdict, the first finding, and words in it.
    "batch_branch": ("fail", "batch-differs", "batch of 4"),
    "constant_offset": ("fail", "tolerance-missed", "without its constant offset"),
    "half_input": ("fail", "tolerance-missed", "Agreement with the float model 6"),
    "integer_output": ("fail", "tolerance-missed", "of the integers in output_0 change"),
    "nan_later": ("fail", "nan-output", "evaluation sample 5 and 94 more"),
    "rare_class": ("warn", "class-unseen", "class 2 in 20"),
    "second_output": ("fail", "tolerance-missed", "output_1 has an SQNR of"),
}


def case(name, **keys):
    file = CASES / f"verdict/{name}.py"
    parts = {"model": "build", "calibration": "calibration", "evaluation": "evaluation"}
    keys = (
        {key: f"{file}:{part}" for key, part in parts.items()} | runpy.run_path(file)["KEYS"] | keys
    )
    return portbook.Job.from_recipe(keys)


def rows(count, width=8, seed=0):
    return torch.randn(count, width, generator=torch.Generator().manual_seed(seed))


def loud(x):
    """A few huge values, so that int8 rounds all the others to 0."""
    return torch.exp((4 * x).clamp(max=9))


def two_heads(forward, **keys):
    torch.manual_seed(0)
    model = Net(forward, a=nn.Linear(8, 4), b=nn.Linear(8, 2, bias=False))
    return portbook.port(model, rows(150), rows(100, seed=1), **{"optimize": False} | keys)


def test_every_case_has_a_test():
    names = {file.stem for file in CASES.glob("verdict/*.py")}
    assert names == {*WRONG, "clean_two_outputs", "exit_later"}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_port_does_not_pass_and_says_why(name):
    findings = case(name).findings()
    first = next(found for found in findings if found.severity != "note")
    assert (findings.verdict, first.code) == WRONG[name][:2] and WRONG[name][2] in first.message


@pytest.mark.parametrize("target", ["mlu220", "cpu", "cuda"])
def test_the_healthy_case_passes(tmp_path, target):
    assert (
        case("clean_two_outputs", target=target).save(tmp_path / "o").findings().verdict == "pass"
    )


def test_check_runs_every_sample():
    with pytest.raises(InputError, match=r"evaluation sample 17.*sys\.exit.*exit_later\.py:"):
        check_recipe(case("exit_later").recipe)
    assert codes(check_recipe(case("nan_later").recipe).all) == ["nan-output"]
    assert codes(check_recipe(case("batch_branch").recipe).all) == ["batch-differs"]


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("batch_branch", {"batch_size": 1}),
        ("half_input", {"half_input": False}),
        ("second_output", {"layer_bits": {"offsets": 16}}),
        ("second_output", {"min_sqnr_db": 8}),
        ("integer_output", {"tolerance": 0.3}),
    ],
)
def test_its_fix_works(name, cure):
    assert case(name, **cure).findings().verdict == "pass"


def test_no_limit_is_offered_that_would_pass_a_useless_port():
    for keys in ({"task": "classification"}, {}):
        (error,) = (
            two_heads(lambda m, x: m.b(loud(x - 2)).mul(99).tanh(), **keys).findings(3).errors
        )
        assert error.code == "tolerance-missed" and "accept the loss" not in error.fix


def test_the_saved_int8_file_is_judged_on_its_second_output_too(tmp_path, no_reload):
    job = case("second_output", target="cpu")
    assert codes(job.findings()) == ["not-measured"]  # Only the file's score can fail it.
    with pytest.raises(ModelFault, match="tolerance-missed"):
        job.save(tmp_path / "o")
    assert codes(job.findings()) == ["tolerance-missed"] and not (tmp_path / "o").exists()


@pytest.mark.parametrize(
    ("second", "code"),
    [
        (lambda m, x: m.b(loud(x)).tanh() * 5 + torch.tensor([293.0, 1013]), "tolerance-missed"),
        (lambda m, x: m.b(loud(x - 1)) > 0, "tolerance-missed"),
        (lambda m, x: functional.pad((m.b(loud(x - 1)) > 0).long(), [0, 500]), "tolerance-missed"),
        (lambda m, x: 1 / m.b(loud(x)), "not-finite"),
        (lambda m, x: (m.b(x) * 40 + 128).clamp(0, 255).long(), None),
        (lambda m, x: m.b(x).argmax(1), None),
        (lambda m, x: torch.cat([m.b(x), x[:, :1] * 0 - torch.inf], 1), None),
        (lambda m, x: torch.tensor([[0.1, 0.7]]).expand(len(x), 2), None),
    ],
    ids="offsets booleans sparse infinite pixels ids mask constant".split(),
)
def test_other_kinds_of_second_output(second, code):
    job = two_heads(lambda m, x: {"y": m.a(x), "z": second(m, x)}, task="classification")
    errors = job.findings(3).errors
    assert [error.code for error in errors] == ([code] if code else [])
    assert all(" z " in f" {error.message}" for error in errors)


def test_the_int16_search_looks_at_every_output():
    job = two_heads(
        lambda m, x: (m.a(x), m.b(loud(x)).tanh()),
        task="classification",
        optimize=True,
        int16_share=0.5,
    )
    assert job.quantization.bits == {"a": 8, "b": 16}


def test_an_infinite_float_output_is_no_answer():
    job = two_heads(lambda m, x: m.a(x) * torch.exp(40 * x[:, :1]))
    assert codes(job.findings()) == ["nan-output"]


def test_a_class_that_calibration_lacks_is_named_though_the_port_keeps_it():
    model = nn.Linear(4, 4, bias=False)
    model.weight.data, model.names = torch.eye(4), ["ant", "bee", "cat", "dog"]
    x = rows(400, 4)
    job = portbook.port(model, x[x.argmax(1) != 2][:64], x, task="classification")
    assert codes(job.findings()) == ["class-unseen"] and "2 (cat)" in repr(job.findings())


@pytest.mark.parametrize("classes", [2, 10, 20, 100, 1000])
@pytest.mark.parametrize("seed", [0, 1])
def test_healthy_classifiers_draw_no_warning(classes, seed):
    torch.manual_seed(seed)
    model, x = nn.Linear(32, classes, bias=False), rows(564, 32, seed)
    assert codes(portbook.port(model, x[:64], x[64:], task="classification").findings(3)) == []


@pytest.mark.parametrize(
    ("classes", "right", "severity"),
    [
        (2, 0.52, "error"),
        (2, 0.9, None),
        (10, 0.12, "error"),
        (10, 0.22, "warning"),
        (1000, 0.2, None),
    ],
)
def test_the_float_model_is_compared_with_guessing(classes, right, severity):
    torch.manual_seed(0)
    model, x = nn.Linear(32, classes, bias=False), rows(200, 32)
    labels = model(x).argmax(1)
    labels[int(200 * right) :] = (labels[int(200 * right) :] + 1) % classes
    job = portbook.port(model, (x, labels), (x, labels), task="classification", target="cuda")
    found = [finding.severity for finding in job.judgement if finding.code == "float-fails"]
    assert found == ([severity] if severity else [])


def test_a_fixed_batch_is_kept_or_refused(tmp_path, no_reload):
    four = Net(lambda m, x: m.a(x.view(4, 8)), a=nn.Linear(8, 2))
    portbook.port(four, iter(rows(64).split(4)), batch_size=4).save(tmp_path / "o")
    manifest = json.loads((tmp_path / "o/manifest.json").read_text())
    assert manifest["chip"]["batch_size"] == manifest["chip_inputs"][0]["board_shape"][0] == 4
    assert codes(portbook.port(four, iter(rows(64).split(4)), batch_size=1).findings()) == [
        "fixed-batch"
    ]
    one = Net(lambda m, x: m.a(x.view(1, -1)), a=nn.Linear(48, 2))
    with pytest.raises(InputError, match="input_shape asks for a batch of 4"):
        portbook.port(one, smooth_samples(1, 3, 4, 4), input_shape=[4, 3, 4, 4]).findings()
    with pytest.raises(ModelFault, match="batch-differs"):
        case("batch_branch").save(tmp_path / "o")


class TestHalfPrecision:
    FILE = CASES / "reports/half_norm_overflow.py"

    @pytest.mark.parametrize("keys", [{"target": "cuda"}, {"half_input": True}])
    def test_an_overflow_between_layers_is_named_by_its_line(self, keys):
        parts = runpy.run_path(self.FILE)
        job = portbook.port(parts["build"](), parts["samples"](), **keys)
        (found,) = [finding for finding in job.findings() if finding.code == "half-overflow"]
        assert "# FAULT" in Path(found.file).read_text().splitlines()[found.line - 1]
        assert job.score.sqnr_db == pytest.approx(0.9, abs=0.5)
        assert job.findings().verdict == ("warn" if "target" in keys else "fail")

    def test_the_models_own_float32_and_its_masks_are_no_overflow(self):
        def forward(m, x):
            wide = (m.a(x) * 1000).float()
            x = (wide * wide.square().mean(1, keepdim=True).rsqrt()).to(x.dtype)
            return m.b(x.masked_fill(x < -1, -1e9).softmax(1))

        model = Net(forward, a=nn.Linear(8, 8), b=nn.Linear(8, 2))
        job = portbook.port(model, rows(32), target="cuda")
        assert codes(job.findings(3)) == [] and job.score.ported > 45

    def test_subclasses_are_layers(self):
        class Scaled(nn.Linear):
            def forward(self, x):
                return super().forward(x) * 2

        class Same(nn.Conv2d):
            def forward(self, x):
                return functional.conv2d(functional.pad(x, [0, 1, 0, 1]), self.weight, stride=2)

        plain = type("Plain", (nn.Linear,), {})
        model = nn.Sequential(Same(3, 4, 3), nn.Flatten(), Scaled(16, 8), plain(8, 2))
        job = portbook.port(model, samples := smooth_samples(1, 3, 4, 4), target="cuda")
        assert [layer.name for layer in job.quantization.layers] == ["0", "2", "3"]
        assert all(50 < layer.alone_db < 100 for layer in job.quantization.layers)
        assert torch.allclose(job.graph(samples[0])[0], model(*samples[0]))
        wide = job.replace(layer_bits=dict.fromkeys("023", 32))
        assert job.score.ported < wide.score.ported < 100

    @pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
    def test_the_simulation_is_what_half_really_gives(self, device):
        torch.manual_seed(0)
        block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        model = nn.Sequential(nn.Conv1d(5, 5, 1), block, nn.Linear(16, 3)).eval()
        x = torch.randn(32, 5, 16)
        simulated = portbook.port(model, x, target="cuda").quantized(x)
        with torch.no_grad():
            exact, real = model(x), model.half().to(device)(x.half().to(device)).float().cpu()
        assert sqnr(exact, simulated) == pytest.approx(sqnr(exact, real), abs=2)

"""Checkpoints as training tools leave them give the trained model, or name the cause."""

import runpy

import pytest
import torch
from torch import nn
from torch.nn import utils
from torch.nn.utils import prune

from portbook import Job
from portbook.core.tensors import relative_error, run_model
from portbook.load import load_weights
from tests.helpers import ROOT, codes

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def loaded(tmp_path, name, build="build", checkpoint="checkpoint"):
    """The job, and how far its model is from the case's reference."""
    file = ROOT / f"tests/cases/ordinary/{name}.py"
    case = runpy.run_path(str(file))
    torch.save(case[checkpoint](), tmp_path / "w.pth")
    keys = {"model": f"{file}:{build}", "calibration": f"{file}:samples"}
    job = Job.from_recipe(keys, checkpoint=tmp_path / "w.pth")
    if job.findings(1).errors or "reference" not in case:
        return job, None
    x = job.calibration[0]
    return job, relative_error(run_model(case["reference"](), x), run_model(job.model, x))


@pytest.mark.parametrize("build", ["fresh", "build"])
def test_an_adapter_is_merged_after_loading_whether_or_not_the_builder_calls_eval(tmp_path, build):
    job, error = loaded(tmp_path, "load_adapter_merged_on_eval", build)
    assert error < 1e-6 and codes(job.findings(1)) == []


def test_an_adapter_that_takes_no_part_is_an_error(tmp_path):
    findings = loaded(tmp_path, "load_adapter_merged_on_eval", "plain")[0].findings(1)
    assert (findings.verdict, codes(findings)) == ("fail", ["unused-weights"])
    assert "lora_A" in repr(findings)


def test_constants_in_a_checkpoint_are_no_unused_weights(tmp_path):
    model = nn.Sequential(nn.Linear(4, 4))
    model[0].register_buffer("table", torch.rand(9), persistent=False)
    spare = {"0.table": torch.rand(9), "0.total_ops": torch.rand(1), "0.inv_freq": torch.rand(8)}
    torch.save(model.state_dict() | spare | {"0.ids": torch.arange(9)}, tmp_path / "w.pth")
    assert codes(load_weights(model, tmp_path / "w.pth")) == []


def test_mmengines_averaged_weights_are_its_state_dict(tmp_path):
    job, error = loaded(tmp_path, "load_swapped_ema")
    assert error == 0 and "Took 'state_dict', the averaged" in repr(job.findings(1))


@pytest.mark.parametrize("build", ["build", "plain"])
def test_spectral_norm_with_or_without_its_hook(tmp_path, build):
    job, error = loaded(tmp_path, "clean_spectral_norm", build)
    assert error < 1e-5 and codes(job.findings(1)) == []
    on_cuda = job.replace(target="cuda")  # Its hook has not run since the weights were loaded.
    x = job.calibration[0]
    assert relative_error(run_model(job.model, x), on_cuda.graph(x)) < 1e-5
    assert on_cuda.score.ported > 40


@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        utils.spectral_norm,
        utils.weight_norm,
        lambda layer: utils.weight_norm(layer, dim=None),
        utils.parametrizations.spectral_norm,
        utils.parametrizations.weight_norm,
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_each_wrapper_of_torch_loads_into_the_plain_model(tmp_path, wrap):
    def build():
        return nn.Sequential(nn.Conv2d(4, 4, 3, bias=False), nn.ConvTranspose2d(4, 4, 2))

    torch.manual_seed(0)
    trained, plain, x = build(), build(), (torch.randn(1, 4, 5, 5),)
    for layer in trained:
        wrap(layer)
    for parameter in trained.parameters():
        parameter.data *= 1 + torch.rand_like(parameter)
    for _ in range(5):
        run_model(trained, x)
    torch.save({"model": trained.eval().state_dict()}, tmp_path / "w.pth")
    assert codes(load_weights(plain, tmp_path / "w.pth")) == []
    assert relative_error(run_model(trained, x), run_model(plain, x)) < 1e-5


def test_a_checkpoint_from_quantization_aware_training(tmp_path):
    job, _ = loaded(tmp_path, "load_qat_checkpoint")
    saved = torch.load(tmp_path / "w.pth")
    assert codes(job.findings(1)) == [] and job.model.norm.running_var.equal(
        saved["conv.bn.running_var"]
    )
    for build, checkpoint in [("build", "converted"), ("prepared", "checkpoint")]:
        job, _ = loaded(tmp_path, "load_qat_checkpoint", build, checkpoint)
        assert codes(job.findings(1)) == ["torch-quantized"]


@pytest.mark.parametrize(
    ("arguments", "fix"), [("width=4, class_num=2", "{class_num: 5}."), ("", "for 5.")]
)
def test_the_fix_for_the_class_count_names_the_users_argument(tmp_path, arguments, fix):
    source = f"from torch import nn\ndef build({arguments}): return nn.Sequential(nn.Linear(4, 2))"
    (tmp_path / "m.py").write_text(source)
    torch.save(nn.Sequential(nn.Linear(4, 5)).state_dict(), tmp_path / "w.pth")
    job = Job.from_recipe({"model": f"{tmp_path}/m.py:build", "checkpoint": tmp_path / "w.pth"})
    assert job.findings(1).errors[0].fix.endswith(fix)

"""cuda's ONNX file: what is rewritten for it, at which opset, and what is named instead."""

import onnx
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional

import portbook
from portbook.core.findings import InputError
from portbook.core.samples import Samples
from portbook.core.tensors import relative_error, run_model
from portbook.save.onnx.export import Session
from portbook.workbook import NOTEBOOKS
from tests.helpers import Net, job_for, ported, smooth_samples, write_offline, yolov5n_keys

SAMPLES = smooth_samples(1, 4, 7, 8, count=2)
attend = functional.scaled_dot_product_attention
REWRITTEN = {
    "unpool2d": lambda m, x: functional.max_unpool2d(
        *functional.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape
    ),
    "unpool1d": lambda m, x: functional.max_unpool1d(
        *functional.max_pool1d(x.flatten(2), 2, return_indices=True), 2
    ),
    "adaptive": lambda m, x: functional.adaptive_avg_pool2d(x, (3, None)),
    "even": lambda m, x: functional.adaptive_avg_pool2d(x, (7, 2)),
    "batch": lambda m, x: functional.batch_norm(x, None, None, training=True),
    "causal": lambda m, x: functional.scaled_dot_product_attention(x, x, x, is_causal=True),
    "masked": lambda m, x: functional.scaled_dot_product_attention(x, x, x, x[..., :7] > 0),
    "grouped": lambda m, x: functional.scaled_dot_product_attention(
        x, x[:, :2], x[:, 2:], x[..., :7], scale=0.3, enable_gqa=True
    ),
    "triangles": lambda m, x: x.tril(-1) + torch.triu(x.mT, 2).mT * (x > 0).tril(),
    "layer": lambda m, x: m.layer(x.flatten(1, 2)),
}


def write_and_compare(job, folder):
    assert write_offline(job, folder) == []
    onnx.checker.check_model(file := onnx.load(folder / "model.onnx"))
    assert [opset.version for opset in file.opset_import] == [job.recipe.onnx_opset or 18]
    sample = job.calibration[-1]
    assert (
        relative_error(run_model(job.front, sample), Session(folder / "model.onnx")(sample)) < 1e-4
    )


@pytest.mark.parametrize("name", REWRITTEN)
def test_what_opset_11_lacks_is_rewritten(tmp_path, name):
    torch.manual_seed(0)
    model = Net(REWRITTEN[name], layer=nn.TransformerEncoderLayer(8, 2, 8, batch_first=True))
    write_and_compare(job_for(model, SAMPLES, target="cuda", onnx_opset=11), tmp_path / "o")
    assert functional.scaled_dot_product_attention is attend and "tril" not in vars(torch.Tensor)


def test_pooling_holds_for_every_size_at_the_usual_opset(tmp_path):
    samples = Samples.of((torch.rand(1, 2, size, size),) for size in (6, 6, 11, 12))
    write_and_compare(job_for(nn.AdaptiveAvgPool2d(3), samples, target="cuda"), tmp_path / "o")


def test_batch_statistics_reach_a_cpu(tmp_path):
    model = nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4, track_running_stats=False)).eval()
    done = ported(model, SAMPLES, tmp_path / "o", target="cpu", optimize=False)
    got = Session(done.folder / "model.onnx")(SAMPLES[0])
    assert relative_error(run_model(model, SAMPLES[0]), got) < 0.05


def test_an_opset_that_was_asked_for_and_cannot_be_written_is_an_error(tmp_path):
    def forward(m, x):
        return functional.grid_sample(x, x.permute(0, 2, 3, 1)[..., :2], align_corners=False)

    job = job_for(Net(forward), SAMPLES, target="cuda", onnx_opset=11)
    (error,) = write_offline(job, tmp_path / "o").errors
    assert job.findings(2).errors == [error]
    assert "grid_sampler" in error.message and error.line == forward.__code__.co_firstlineno + 1
    assert "onnx_opset: 16" in error.fix and not (tmp_path / "o/model.onnx").exists()
    write_and_compare(job.replace(onnx_opset=16), tmp_path / "o")
    with pytest.raises(InputError, match="from 9 to 20"):
        write_and_compare(job.replace(onnx_opset=111), tmp_path / "o")


@pytest.mark.full
@pytest.mark.parametrize("name", ["resnet50", "vit_tiny_patch16_224", "yolov5n", "dbnet"])
def test_real_models_at_opset_11(data, tmp_path, name):
    keys = yolov5n_keys(data) | {"input_shape": [1, 3, 64, 64], "labels": None}
    if name == "dbnet":
        keys |= {"model": "portbook.models.dbnet:build", "task": "tensor"}
        keys |= {"checkpoint": str(NOTEBOOKS / "cases/dbnet.pth")}
    job = portbook.Job.from_recipe(keys)
    model = job.model
    if name not in ("yolov5n", "dbnet"):
        model = timm.create_model(name, **({"img_size": 64} if "vit" in name else {})).eval()
    job = job_for(model, job.calibration.spread(2), target="cuda", onnx_opset=11)
    write_and_compare(job, tmp_path / "o")

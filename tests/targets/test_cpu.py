"""The cpu target's file: what stays in integers, what stays in float, and what is stored."""

from collections import Counter

import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from portbook import port
from portbook.core.findings import InputError
from portbook.core.samples import Samples
from portbook.core.tensors import fresh_copy, relative_error, run_copy, sqnr
from portbook.quantize.advice import Advisor
from portbook.save.onnx.export import Session
from portbook.targets.onnxruntime.speed import float_layers
from tests.helpers import Net, codes, job_for, smooth_samples, with_statistics, write_offline


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def saved(model, samples, folder, **keys):
    """The job, its file, and the kernels that ONNX Runtime makes of that."""
    job = job_for(model.eval(), samples, target="cpu", **keys)
    write_offline(job, folder / "offline")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "fused.onnx"), 3
    onnxruntime.InferenceSession(path := folder / "offline/model.onnx", options)
    return job, path, Counter(node.op_type for node in onnx.load(folder / "fused.onnx").graph.node)


def wide_net():
    convs = [nn.Conv2d(3, 32, 1), nn.Conv2d(32, 8, 1), nn.Conv2d(8, 64, 3, padding=1)]
    convs += [nn.Conv2d(64, 64, 3, padding=1) for _ in range(3)]
    return nn.Sequential(*(x for conv in convs for x in (conv, nn.ReLU())), nn.Conv2d(64, 4, 1))


PHOTOS = smooth_samples(1, 3, 16, 16, count=16)


def test_thin_first_layers_and_the_last_conv_stay_in_float_and_are_stored_so(tmp_path):
    job, path, kernels = saved(wide_net(), PHOTOS, tmp_path)
    assert list(job.quantization.bits.values()) == [32, 32, 8, 8, 8, 8, 32]
    assert (kernels["QLinearConv"], kernels["QuantizeLinear"], kernels["DequantizeLinear"]) == (
        4,
        1,
        1,
    )
    assert sqnr(job.port(PHOTOS[0])[0], Session(path)(PHOTOS[0])[0]) > 45


def test_the_recipe_overrules_the_rule():
    graph = job_for(wide_net().eval(), PHOTOS, target="cpu").graph
    assert "0" not in float_layers(graph, {"0": 8}) and "6" in float_layers(graph, {"6": 32})
    plain = job_for(wide_net().eval(), PHOTOS, target="cpu", optimize=False)
    assert set(plain.quantization.bits.values()) == {8}


def test_a_float_layer_between_integer_ones_is_not_rounded_by_the_runtime(tmp_path):
    job, path, kernels = saved(wide_net(), PHOTOS, tmp_path, layer_bits={"6": 8, "8": 32, "10": 8})
    assert kernels["QLinearConv"] == list(job.quantization.bits.values()).count(8) >= 2


def test_if_no_layer_gains_the_file_is_float_and_the_verdict_says_so(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Hardswish(), nn.Conv2d(8, 4, 1))
    job = port(model, PHOTOS, target="cpu").save(tmp_path)
    assert "so the file is float" in str(job) and codes(job.findings()) in ([], ["few-samples"])
    assert (
        relative_error(run_copy(model, PHOTOS[0]), Session(tmp_path / "model.onnx")(PHOTOS[0]))
        < 1e-5
    )


def test_the_verdict_has_time_and_size_beside_floats(tmp_path):
    job = port(wide_net(), PHOTOS, target="cpu", min_sqnr_db=0).save(tmp_path)
    size = (tmp_path / "model.onnx").stat().st_size / 1e6
    assert f" ms and {size:.3g} MB, against " in str(job)


def test_integers_stay_through_silu_sums_pools_and_concatenation(tmp_path):
    def forward(m, x):
        x = nn.functional.silu(m.a(x))
        y = x + nn.functional.leaky_relu(m.b(x), 0.1)
        up = nn.functional.interpolate(nn.functional.max_pool2d(y, 2), scale_factor=2)
        return m.fc(nn.functional.adaptive_avg_pool2d(m.c(torch.cat([x, up], 1)), 1).flatten(1))

    layers = {"a": nn.Conv2d(3, 16, 1), "b": nn.Conv2d(16, 16, 1), "c": nn.Conv2d(32, 16, 1)}
    job, path, kernels = saved(
        Net(forward, fc=nn.Linear(16, 5), **layers), PHOTOS, tmp_path, optimize=False
    )
    assert not {"Sigmoid", "Mul", "Concat", "LeakyRelu", "QuickGelu", "Conv"} & kernels.keys()
    assert kernels["QLinearConv"] == 3 and kernels["DequantizeLinear"] <= 1
    assert sqnr(job.port(PHOTOS[0])[0], Session(path)(PHOTOS[0])[0]) > 40


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.LeakyReLU])
def test_no_linear_layer_turns_its_weights_into_floats_at_each_call(tmp_path, activation):
    layers = [x for _ in range(3) for x in (nn.Linear(32, 32), activation())]
    samples = smooth_samples(1, 32)
    job, path, kernels = saved(nn.Sequential(*layers), samples, tmp_path, optimize=False)
    assert kernels["QGemm"] + kernels["MatMulIntegerToFloat"] == 3
    batch = next(samples.batches())
    assert sqnr(job.port(batch)[0], Session(path)(batch)[0]) > 40


@pytest.mark.parametrize("lengths", [[20], [20, 31]])
def test_batchnorm_is_folded_after_a_conv1d_and_a_linear_layer(tmp_path, lengths):
    def forward(m, x):
        x = m.first(x)
        return m.head(m.last((x + m.second(x)).relu()).mean(2))

    def block(inputs):
        return nn.Sequential(nn.Conv1d(inputs, 8, 3, padding=1), nn.BatchNorm1d(8), nn.ReLU())

    head = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))
    model = Net(forward, first=block(2), second=block(8), last=block(8), head=head)
    model = with_statistics(model, [(torch.randn(16, 2, 20),)])
    samples = Samples.of((torch.randn(1, 2, n),) for n in 8 * lengths)
    job, _, kernels = saved(model, samples, tmp_path, optimize=False)
    assert relative_error(run_copy(model, samples[1]), job.graph(samples[1])) < 1e-4
    assert kernels["QLinearConv"] == 3 and kernels["Squeeze"] == 1 and kernels["Transpose"] <= 2
    assert not any(isinstance(module, nn.BatchNorm1d) for module in job.graph.modules.values())


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_table_is_stored_in_int8_and_a_tied_one_once(tmp_path, is_tied):
    parts = {"table": nn.Embedding(2000, 128), "body": nn.Linear(128, 128)}
    model = Net(lambda m, x: m.head(m.body(m.table(x)).relu()), head=nn.Linear(128, 2000), **parts)
    if is_tied:
        model.head.weight = model.table.weight
    samples = Samples.of((torch.randint(2000, (1, n)),) for n in range(8, 32))
    _, path, _ = saved(model, samples, tmp_path)
    assert path.stat().st_size < 1.25 * sum(x.numel() for x in model.parameters())
    ids = (torch.randint(2000, (3, 40)),)
    assert sqnr(run_copy(model, ids)[0], Session(path)(ids)[0]) > 25


def test_where_the_file_misses_the_worst_layers_stay_in_float(tmp_path, no_reload):
    def forward(m, x):
        x = m.a(x).tanh()
        x = m.b(torch.cat([x[:, :1] * 1000, x[:, 1:]], 1)).tanh()  # One channel takes the grid.
        return m.c(x)

    model = Net(forward, **{name: nn.Linear(512, 512) for name in "abc"})
    model.b.weight.data[:, 0] = 0
    job = port(model, [torch.randn(64, 512)], target="cpu", task="tensor").save(tmp_path)
    assert job.quantization.bits == {"a": 8, "b": 32, "c": 8} and not job.findings().errors
    assert "1 more layers stay in float: b." in repr(job.findings())
    assert job.outcome.score.ported > 25


@pytest.mark.parametrize("opset", [13, 17])
def test_an_older_opset(tmp_path, opset):
    model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    samples = smooth_samples(1, 6, 16)
    job, path, _ = saved(model, samples, tmp_path, onnx_opset=opset, optimize=False)
    assert onnx.load(path).opset_import[0].version == opset
    assert sqnr(job.port(samples[0])[0], Session(path)(samples[0])[0]) > 35
    with pytest.raises(InputError, match=r"onnx_opset on cpu should be one of \(13, "):
        job.replace(onnx_opset=11)


@pytest.mark.parametrize("target", ["cpu", "mlu220"])
def test_subnormal_weights_become_zero_in_the_job_alone(target):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 3))
    model[2].weight.data[:, :4] = 1e-40
    job = port(model, PHOTOS, target=target)
    assert not job.graph.modules["2"].weight[:, :4].any() and model[2].weight.all()
    assert "144 weights below 1e-38" in repr(job.findings(1))


def test_a_copy_that_shares_its_weights_can_write_them_alone():
    model = nn.Linear(100, 100)
    before, copy = model.weight.detach().clone(), fresh_copy(model)
    copy.weight.data.clamp_(0)
    fresh_copy(model).weight.detach().numpy()[:] = 7
    assert model.weight.equal(before) and copy.weight.equal(before.clamp(0))


def test_the_search_for_widths_is_on_few_samples_and_skipped_if_a_key_is_the_cause(monkeypatch):
    model = nn.Sequential(*(x for _ in range(6) for x in (nn.Linear(16, 16), nn.Tanh())))
    samples, counts = smooth_samples(1, 16, count=200), []
    passes = Advisor.passes

    def counted(self, port, few=None):
        counts.append(len(few or self.evaluation))
        return passes(self, port, few)

    monkeypatch.setattr(Advisor, "passes", counted)
    plain = job_for(model, samples, optimize=False, task="tensor")
    limit = plain.score.ported + 3
    (error,) = plain.replace(min_sqnr_db=limit).judgement.errors
    assert "optimize: true" in error.fix and "layer_bits" not in error.fix and counts == []
    job = job_for(model, samples, min_sqnr_db=limit + 15, int16_share=0, task="tensor")
    assert "Set layer_bits" in job.judgement.errors[0].fix
    assert counts.count(48) >= 2 and counts.count(200) <= 3

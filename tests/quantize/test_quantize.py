import copy
from dataclasses import replace
from html import unescape

import pytest
import torch
from torch import nn
from torch.nn import functional

from portbook import load, quantize
from portbook.core.findings import Findings, InputError
from portbook.core.running.gpu import has_gpu
from portbook.core.samples import Samples
from portbook.core.tensors import relative_error, run_model, sqnr
from portbook.core.verdict import Verdict
from portbook.graph import capture
from portbook.graph.plan import Plan, simulate
from portbook.quantize.improve.choices import Adapter, Choices, make_grids, make_weights
from portbook.quantize.improve.inlets import inlets
from portbook.quantize.improve.sensitivity import study
from portbook.quantize.improve.streams import streams
from portbook.quantize.observe import observe
from portbook.targets import TARGETS
from portbook.targets.cambricon.target import own_score
from portbook.tasks import as_task
from tests.helpers import (
    Net,
    bundled_model,
    codes,
    evaluate,
    job_for,
    job_with,
    opened,
    ported,
    recipe_with,
    smooth_samples,
    with_statistics,
)

pytestmark = pytest.mark.usefixtures("every_layer_gains")

SAMPLES = smooth_samples(1, 3, 8, 8, count=16)


def tangle(seed):
    """Shared, grouped, depthwise and functional convs, a residual sum, and linears on tokens."""

    def forward(m, x):
        x = m.norm(m.stem(x)).relu()
        x = (x + m.second(m.first(x).relu())).relu()
        x = m.depthwise(m.twice(m.twice(m.grouped(x)).relu()))
        x = functional.conv2d(x, m.kernel, padding=1).flatten(2).mT
        return m.head(functional.gelu(m.token(x)).mean(1))

    torch.manual_seed(seed)
    convs = {name: nn.Conv2d(8, 8, 3, padding=1) for name in ("first", "second", "twice")}
    convs |= {"stem": nn.Conv2d(3, 8, 3, bias=False), "grouped": nn.Conv2d(8, 8, 1, groups=2)}
    others = {"depthwise": nn.Conv2d(8, 8, 3, padding=1, groups=8), "norm": nn.BatchNorm2d(8)}
    others |= {
        "kernel": nn.Parameter(torch.randn(6, 8, 3, 3) / 4),
        "token": nn.Linear(6, 12),
        "head": nn.Linear(12, 5),
    }
    for conv in convs.values():
        conv.weight.data *= torch.rand(8, 1, 1, 1) * 4 + 0.05
    return with_statistics(Net(forward, **convs, **others), SAMPLES)


@pytest.fixture(scope="module")
def demo():
    recipe, model, calibration, evaluation = opened(model="demo:shapes")
    return (
        recipe,
        model,
        capture(model, calibration, target=TARGETS[recipe.target]),
        calibration,
        evaluation,
    )


def test_plain_min_max_is_the_vendors_integer_arithmetic():
    layer, samples = nn.Linear(6, 3), smooth_samples(1, 6)
    done = ported(layer, samples, optimize=False)
    x = torch.cat([x for (x,) in samples])
    of_input, of_weight = 127 / x.abs().max(), 127 / layer.weight.abs().max()
    sums = (x * of_input).round().long() @ (layer.weight * of_weight).round().long().T
    assert torch.allclose(done.port([x])[0], sums / of_input / of_weight + layer.bias, atol=1e-6)
    assert torch.equal(done.port.graph.modules["linear"].weight, layer.weight)


@pytest.mark.parametrize("target", ["mlu220", "cpu"])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_saved_form_computes_what_was_planned_with_every_rung_on(seed, target):
    done = ported(tangle(seed), SAMPLES, target=target, int16_share=0)
    graph, chip = done.graph, done.graph.target.arithmetic
    ranges, gains, rows, adapters = observe(graph, SAMPLES.batches()).points, {}, {}, {}
    inputs = study(graph, ranges, SAMPLES.batches, 16, as_task("tensor")).correlations
    for stream in streams(graph):
        gain = torch.rand(len(ranges[stream.points[0]].low)) + 0.5
        gains |= dict.fromkeys(stream.points, gain)
        rows |= dict.fromkeys(stream.writers, gain)
    for index, inlet in enumerate(inlets(graph) if target == "mlu220" else ()):
        gain = torch.rand(len(ranges[inlet.layers[0]].low)) + 0.5
        if (index + seed) % 3:
            adapters |= dict.fromkeys(inlet.layers, Adapter(gain, (index + seed) % 3 == 1))
    stretched = frozenset(graph.layers[seed % 2 :: 2])
    choices = Choices(
        stretched, True, gains, rows, adapters, clips=dict.fromkeys(graph.points, 0.9)
    )
    weights = {n: make_weights(graph, chip, ranges, choices, n, inputs[n]) for n in graph.layers}
    plan = Plan(make_grids(graph, chip, ranges, choices), weights, carried=gains)
    port, batch = (
        quantize.make_port(graph, replace(done.result, narrow=plan)),
        next(SAMPLES.batches()),
    )
    assert len(gains) > 2 and ("depthwise" in graph.layers) == (target == "cpu")
    # A rounding may fall the other way in a few items, and which ones depends on the CPU.
    planned, saved = simulate(graph, plan, batch)[0], port(batch)[0]
    by_item = sorted(map(sqnr, planned, saved))
    assert by_item[len(by_item) // 4] > 100 and sqnr(planned, saved) > 45
    assert sqnr(graph(batch)[0], port.graph(batch)[0]) > 25  # Its weights are rounded.
    for name, (_, _, of_weight) in port.scales.items():
        assert of_weight * port.graph.modules[name].weight.abs().max() == pytest.approx(127)


def test_the_ladder_wins_back_what_min_max_loses_and_repeats_exactly(demo):
    recipe, model, graph, calibration, evaluation = demo
    before = copy.deepcopy(model.state_dict()), graph(calibration[0])
    results = [
        quantize.quantize(graph, calibration, r)
        for r in (recipe.model_copy(update={"optimize": False}), recipe, recipe)
    ]
    ports = [quantize.make_port(graph, result) for result in results]
    plain, better = (evaluate(graph, port, evaluation, "classification") for port in ports[:2])
    assert plain.loss > 0.05 and better.loss < 0.005 and better.sqnr_db > 37
    assert codes(quantize.judge(plain, results[0], recipe)) == ["tolerance-missed"]
    assert "through its weights" in quantize.in_words(plain, results[0], recipe)
    assert torch.equal(ports[1](evaluation[0])[0], ports[2](evaluation[0])[0])
    assert all(map(torch.equal, before[0].values(), model.state_dict().values()))
    assert torch.equal(before[1][0], graph(calibration[0])[0])


def test_int16_goes_to_the_worst_layers_within_the_share_and_pins_hold(demo):
    _, _, graph, calibration, _ = demo

    def wide(**keys):
        result = quantize.quantize(graph, calibration.spread(32), recipe_with(**keys))
        wide = [layer for layer in result.layers if result.bits[layer.name] == 16]
        assert all(layer.own_db > 60 and layer.rank > 8 - len(wide) for layer in wide)
        return sorted(layer.narrow_rank for layer in wide), result

    assert wide(int16_share=0.45, min_sqnr_db=90)[0] == [1, 2, 3]
    assert wide(int16_share=0.45)[0] == []
    ranks, result = wide(int16_share=0.3, min_sqnr_db=90, layer_bits={"head": 16, "stem.0": 8})
    assert (len(ranks), result.bits["head"], result.bits["stem.0"]) == (2, 16, 8)
    with pytest.raises(InputError, match="nearest: head"):
        wide(layer_bits={"haed": 16})


def test_the_ranking_agrees_with_quantizing_one_layer_at_a_time(demo):
    _, _, graph, calibration, _ = demo
    result, batch = (
        quantize.quantize(graph, calibration, recipe_with(optimize=False)),
        next(calibration.batches()),
    )
    for layer in result.layers:
        alone = graph.copy()
        alone.layers = [layer.name]
        plan = Plan({layer.name: result.narrow.grids[layer.name]}, result.narrow.weights)
        true = sqnr(graph(batch)[0], simulate(alone, plan, batch)[0])
        # The estimate is of first order, and an error of a third is far from that.
        assert layer.alone_db == pytest.approx(true, abs=2.5 if true > 10 else 4.5)


def test_half_precision_is_only_looked_at():
    model = Net(lambda m, x: m.b(m.a(x) * 1e6).relu_(), a=nn.Conv1d(3, 4, 1), b=nn.Linear(5, 2))
    done = ported(model, smooth_samples(1, 3, 5), target="cuda")
    assert done.result.bits == {"a": 16, "b": 16} and done.result.worst_first[0].name == "b"
    assert [(f.code, f.module) for f in done.result.findings] == [("half-overflow", "b")]


def test_boxes_and_scores_under_one_scale():
    def forward(m, x):
        raw = m.a(x).sigmoid()
        return m.b(torch.cat([raw[:, :4] * 640, raw[:, 4:]], 1))

    model = Net(forward, a=nn.Linear(3, 6), b=nn.Linear(6, 2))
    model.b.weight.data[:, :4] /= 640  # So the scores count as much as the boxes.
    done = ported(model, smooth_samples(1, 3), optimize=False)
    assert [(f.code, f.module) for f in done.result.findings] == [("shared-scale", "b")]


def test_samples_that_contradict_the_model(demo):
    recipe, model, _, calibration, evaluation = demo

    def found(change, evaluation=None, count=16):
        samples = Samples.of((change(x),) for (x,) in calibration.spread(count))
        job = job_with(recipe, model, samples, evaluation or samples)
        findings = Findings(job.preprocessing + job.sample_check)
        return [(f.code, f.severity) for f in findings if f.severity != "note"]

    assert found(lambda x: x, evaluation) == []
    assert found(lambda x: x * 255) == found(lambda x: x / 255) == [("pixel-range", "error")]
    assert found(lambda x: (x - 0.45) / 0.225) == [("pixel-range", "warning")]
    assert ("range-mismatch", "error") in found(lambda x: x * 255, evaluation)
    assert ("noise-samples", "warning") in found(torch.rand_like)
    assert ("identical-samples", "error") in found(lambda x: calibration[0][0])
    assert ("few-samples", "warning") in found(lambda x: x, count=3)


def test_a_float_model_that_fails_and_lost_detections(demo):
    recipe, _, graph, _, evaluation = demo
    shifted = replace(evaluation.spread(40), labels=lambda name: evaluation.labels(name) + 1)
    score = evaluate(
        graph,
        quantize.make_port(graph, quantize.quantize(graph, shifted, recipe)),
        shifted,
        recipe.task,
    )
    assert codes(quantize.judge(score, None, recipe), "error") == ["float-fails"]
    healthy = replace(score, original=0.5, ported=0.5)
    for before, after, code in [(0, 0, "float-fails"), (40, 3, "lost-detections")]:
        counts = {"threshold": 0.25, "float": before, "ported": after, "kept": after}
        detector = replace(healthy, details={"threshold": 0.25, "boxes_kept": [counts]})
        assert codes(quantize.judge(detector, None, recipe)) == [code]


def test_a_vendor_checkpoint_is_simulated_and_its_bad_layer_blamed(tmp_path):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.ReLU(), nn.Conv2d(4, 2, 1)
    ).eval()
    done = ported(model, SAMPLES, tmp_path / "offline", optimize=False)
    assert (
        relative_error(
            run_model(model, SAMPLES[0]), run_model(bundled_model(done.folder), SAMPLES[0])
        )
        < 1e-6
    )

    def imported():
        scales = load.read_vendor_scales(model, tmp_path / "offline/weights.pth")
        return quantize.quantize(done.graph, SAMPLES, done.recipe, scales)

    assert torch.equal(
        quantize.make_port(done.graph, imported())(SAMPLES[0])[0], done.port(SAMPLES[0])[0]
    )
    state = torch.load(tmp_path / "offline/weights.pth", weights_only=False)
    state["2.scale"][0] /= 255
    torch.save(state, tmp_path / "offline/weights.pth")
    result = imported()
    assert result.worst_first[0].name == "2" and [(f.code, f.module) for f in result.findings] == [
        ("vendor-scale", "2")
    ]


def test_portbooks_own_result_is_shown_beside_the_vendors(demo, tmp_path):
    _, model, _, calibration, _ = demo
    samples = calibration.spread(16)
    folder = ported(model, samples, tmp_path / "offline", optimize=False).folder
    job = job_for(model, samples, vendor_checkpoint=folder / "weights.pth")
    note, missed = job.judgement
    assert repr(own := own_score(job)) in note.message and own.ported > job.score.ported + 15
    assert all(
        "as checkpoint" in finding.fix and "int16_share" not in finding.fix
        for finding in (note, missed)
    )
    shown = Verdict("Step 3", job.findings(3), [])  # The last cell of notebook 3.
    assert note.message in repr(shown) and note.fix in unescape(shown._repr_html_())


@pytest.mark.cuda
def test_quantizing_on_a_gpu_gives_a_port_on_the_cpu(demo):
    recipe, _, graph, calibration, evaluation = demo
    torch.cuda.reset_peak_memory_stats()
    port = quantize.make_port(graph, quantize.quantize(graph, calibration, recipe))
    assert torch.cuda.max_memory_allocated() > 0 and port(evaluation[0])[0].device.type == "cpu"
    assert evaluate(graph, port, evaluation, recipe.task).sqnr_db > 37


@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d, nn.Linear])
def test_a_bias_is_no_error_of_half_precision(kind):
    layer = kind(3, 3) if kind is nn.Linear else kind(3, 4, 1)
    assert (
        ported(nn.Sequential(layer), smooth_samples(1, 3, 3), target="cuda")
        .result.layers[0]
        .weights_db
        > 55
    )


def test_layers_that_stay_in_float_on_a_cpu_are_named():
    done = ported(
        nn.Sequential(nn.Conv2d(3, 4, 1), nn.ConvTranspose2d(4, 2, 2)), SAMPLES, target="cpu"
    )
    assert [(f.code, f.module) for f in done.findings] == [("stays-float", "1")]


@pytest.mark.cuda
def test_an_lstm_is_ranked_on_a_gpu():
    parts = {"a": nn.Linear(8, 8), "lstm": nn.LSTM(8, 8, batch_first=True), "b": nn.Linear(8, 2)}
    model = Net(lambda m, x: m.b(m.lstm(m.a(x))[0]), **parts)
    layers = ported(model, smooth_samples(1, 5, 8), target="cpu").result.layers
    assert all(20 < layer.alone_db < 100 for layer in layers)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that does not work")
def test_a_gpu_that_cannot_compute_is_passed_over(monkeypatch):
    def too_old(*shape, device=None, ones=torch.ones, **options):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution")
        return ones(*shape, device=device, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", too_old)
    assert not has_gpu()

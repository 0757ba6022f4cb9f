"""What accuracy adds to an MLU's model stays within its budget, and the bill says what it is."""

import json
from functools import partial
from itertools import cycle

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from portbook.core.samples import Samples
from portbook.core.tensors import flatten, relative_error, run_model, sqnr
from portbook.graph import capture
from portbook.graph.plan import simulate
from portbook.quantize.improve.climb import climb, finished
from portbook.quantize.improve.headroom import (
    Headroom,
    best_headroom,
    clipping_by_headroom,
    reaches,
)
from portbook.quantize.improve.streams import carry, streams
from portbook.quantize.improve.validation import Validation
from portbook.quantize.observe import ranges_of
from portbook.quantize.work import Work
from portbook.targets import TARGETS
from portbook.targets.cambricon.quantizing.budget import Offer, best_offers
from portbook.targets.cambricon.quantizing.ladder import MluLadder
from tests.helpers import (
    Net,
    bundled_model,
    evaluate,
    job_for,
    ported,
    smooth_samples,
    with_statistics,
)

SAMPLES = smooth_samples(1, 3, 16, 16, count=16)
FLATTEN = 2 * 128  # In `lopsided`. It is a view in PyTorch, and reorders the values in NHWC.
MLU_LADDER = partial(MluLadder, has_firstconv=False)


def work_for(job):
    graph, samples = job.graph, job.calibration
    return Work(graph, graph, samples, samples, job.recipe, job.task, "cpu", {}, None)


def spending_all(model, samples, folder=None, **keys):
    """The port of the best level, by a limit that only it meets."""
    levels = ported(model, samples, min_sqnr_db=90, int16_share=0, **keys).result.levels
    best = max(level.figure for level in levels)
    return ported(model, samples, folder, min_sqnr_db=best - 0.001, int16_share=0, **keys)


def uneven(channels):
    return nn.Parameter(torch.rand(channels) ** 3 * 4 + 0.05)


def lopsided():
    """SiLU passes no gain on, so only adapters can even out these channels."""
    torch.manual_seed(0)
    layers = []
    for inputs, kernel, stride in [(3, 3, 1), (8, 1, 1), (8, 3, 2), (8, 3, 2), (8, 1, 1)]:
        conv = nn.Conv2d(inputs, 8, kernel, stride, kernel // 2)
        layers += [conv, nn.BatchNorm2d(8), nn.SiLU()]
    model = with_statistics(nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 6)), SAMPLES)
    for norm in model[1:15:3]:
        norm.weight = uneven(8)
    return model


class Traffic(TorchDispatchMode):
    """Counts as the bill does, but on the saved source, and by what PyTorch calls a view."""

    def __init__(self, model):
        super().__init__()
        self.values, self.stored = 0, {x.data_ptr() for x in model.state_dict().values()}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not func.is_view and "view" not in func.__name__:
            tensors = flatten([args, flatten(result)[:1]])
            self.values += sum(x.numel() for x in tensors if x.data_ptr() not in self.stored)
        return result


def traffic_of(folder):
    model = bundled_model(folder)
    with torch.no_grad(), Traffic(model) as counter:
        model(*SAMPLES[0])
    return counter.values


def test_the_saved_model_stays_within_the_budget_and_the_bill_is_true(tmp_path):
    model, scores = lopsided(), []
    model_traffic = traffic_of(ported(model, SAMPLES, tmp_path / "plain", optimize=False).folder)
    for share in (0, 0.05, 1):
        done = spending_all(model, SAMPLES, tmp_path / str(share), extra_traffic=share)
        manifest = json.loads((done.folder / "manifest.json").read_bytes())
        bill, moved = manifest["cost"], traffic_of(done.folder)
        assert (bill["model"]["values"], bill["bundle"]["values"]) == (
            model_traffic + FLATTEN,
            moved + FLATTEN,
        )
        assert bool(share) <= moved - model_traffic <= (model_traffic + FLATTEN) * share
        priced = [rung.extra_traffic for rung in done.result.rungs if rung.kept]
        assert priced[-1] == pytest.approx((moved - model_traffic) / (model_traffic + FLATTEN))
        assert bill == done.result.bill.as_json()
        assert sum(layer["bundle"]["values"] for layer in bill["layers"]) == moved + FLATTEN
        assert (bill["bundle"]["bytes_in"], bill["bundle"]["bytes_out"]) == (4 * 768, 4 * 6)
        assert bill["layers"][0]["bundle"]["multiply_adds"] == 27 * 8 * 256
        norms = sum(
            operator["uses"]
            for operator in manifest["operators"]
            if operator["name"] == "batch_norm"
        )
        assert (norms > 5) == bool(share) and not manifest["chip"]["stored_operands"]
        scores.append(evaluate(done.graph, done.port, SAMPLES, "tensor").sqnr_db)
    assert scores[0] + 0.5 < scores[1] < scores[2] - 0.5


def test_the_best_value_is_bought_first_and_upgrades_pay_the_difference():
    gain, centring = Offer("before", ("a",), 2, 4.0), Offer("before", ("a",), 4, 5.0)
    other, free = Offer("before", ("b",), 2, 3.0), Offer("before", ("c",), 0, 0.1)
    offers = [centring, other, gain, free]
    assert best_offers(offers, 0) == [free]
    assert set(best_offers(offers, 4)) == {free, gain, other}
    assert set(best_offers(offers, 6)) == {free, centring, other}


@pytest.mark.parametrize("seed", range(3))
def test_a_gain_on_any_stream_keeps_the_float_output(seed):
    def forward(m, x):
        x = functional.max_pool2d(m.norm(m.stem(x)).relu(), 2)
        x = x + m.back(functional.leaky_relu(m.depthwise(m.wide(m.before(x).relu()))))
        blocked = m.side(m.gate(x).sigmoid())
        tokens = m.layer_norm(m.embed(x.flatten(2).mT))
        return (
            m.head(functional.adaptive_avg_pool2d(x, 1).flatten(1)),
            blocked,
            m.q(tokens),
            m.k(tokens),
        )

    torch.manual_seed(seed)
    parts = {name: nn.Conv2d(4, 4, 1) for name in ("wide", "back", "gate", "side")}
    parts |= {name: nn.Linear(4, 4) for name in ("embed", "head", "q", "k")}
    parts |= {"stem": nn.Conv2d(3, 4, 3), "depthwise": nn.Conv2d(4, 4, 3, padding=1, groups=4)}
    parts |= {"norm": nn.BatchNorm2d(4), "before": nn.BatchNorm2d(4), "layer_norm": nn.LayerNorm(4)}
    model = with_statistics(Net(forward, **parts), SAMPLES)
    graph = capture(model, SAMPLES, target=TARGETS["mlu220"])
    found = streams(graph)
    for stream in found:
        carry(graph, stream, torch.rand(4) * 5 + 0.2)
    assert [stream.readers for stream in found] == [["wide"], ["depthwise"], ["back"], ["q", "k"]]
    assert relative_error(run_model(model, SAMPLES[0]), graph(SAMPLES[0])) < 1e-5


def test_a_norm_or_a_scalar_step_is_an_adapter_for_free():
    def forward(m, x):
        x = m.norm(m.embed(x.flatten(2).mT))
        return m.out(functional.gelu(m.q(x) + m.k(x)))

    torch.manual_seed(0)
    parts = {name: nn.Linear(8, 8) for name in ("q", "k", "out")}
    model = Net(forward, embed=nn.Linear(3, 8), norm=nn.LayerNorm(8), **parts)
    model.norm.weight, model.norm.bias = uneven(8), uneven(8)
    done = ported(model, SAMPLES, extra_traffic=0, layer_bits={"k": 16}, int16_share=0)
    shifted = [name for name, grid in done.result.narrow.grids.items() if grid.shift is not None]
    assert shifted == ["q", "k", "out"] and done.result.bill.extra_traffic == 0
    assert evaluate(done.graph, done.port, SAMPLES, "tensor").sqnr_db > 38


def test_layers_that_share_an_adapter_are_saved_as_planned(monkeypatch):
    """As q, k and v do. Each may want another room, but one adapter has one offset."""

    def forward(m, x):
        x = m.norm(m.embed(x.flatten(2).mT))
        return m.q(x), m.k(x)

    wishes = cycle([Headroom(0, 1), Headroom(0.3, 1.5), Headroom(0.6, 1.1)])
    monkeypatch.setattr(
        "portbook.quantize.improve.smoothing.best_headroom", lambda *_: next(wishes)
    )
    torch.manual_seed(0)
    parts = {name: nn.Linear(16, 16) for name in ("q", "k")}
    model = Net(forward, embed=nn.Linear(3, 16), norm=nn.LayerNorm(16), **parts)
    model.norm.weight, model.norm.bias = uneven(16), uneven(16)
    done = ported(model, SAMPLES, extra_traffic=0, int16_share=0)
    plan, batch = done.result.narrow, next(SAMPLES.batches())
    assert plan.grids["k"].shift is not None
    for planned, saved in zip(simulate(done.graph, plan, batch), done.port(batch), strict=True):
        assert sqnr(planned, saved) > 65


def test_errors_in_one_direction_earn_more_room_than_those_that_cancel():
    values = torch.ones(8, 1, 100)
    values[0] = 1.45  # One item is louder than the others, everywhere.
    ranges, sensitivity = ranges_of(values), torch.tensor([1e6])

    def margin(gradient):
        limits = reaches(ranges.runner_up)
        clipping = clipping_by_headroom(
            values, gradient.expand_as(values), ranges.runner_up, limits
        )
        return best_headroom(ranges, sensitivity, clipping, items=24).margin

    assert margin(torch.ones(100)) == 1.5
    assert margin(torch.tensor([1.0, -1.0]).repeat(50)) == 1


def test_free_rungs_that_were_dropped_come_back_with_the_adapters(monkeypatch):
    judge = Validation.sqnrs
    verdicts = iter([[10], [5], [5]])  # Min-max, and then bad luck with stretching and rounding.
    monkeypatch.setattr(Validation, "sqnrs", lambda *args: next(verdicts, None) or judge(*args))
    result = ported(lopsided(), SAMPLES, extra_traffic=0.1, int16_share=0).result
    assert [rung.kept for rung in result.rungs[:4]] == [True, False, False, True]
    assert result.rungs[3].name.endswith("adapters and rounding")
    assert len(result.narrow.weights["3"].scale.unique()) > 1


def test_a_model_that_ends_in_an_argmax_gets_adapters_too():
    model = Net(lambda m, x: m.body(x).argmax(1), body=lopsided())
    job = job_for(model, smooth_samples(1, 3, 16, 16, count=8))
    work = work_for(job)
    ladder, _ = climb(work, MLU_LADDER)
    ladder.adapt(1)
    assert any("adapter" in rung.name for rung in ladder.rungs)


def test_a_held_out_outlier_does_not_coarsen_a_grid_with_gains():
    def scales(outlier):
        inputs = torch.randn(32, 1, 64, 8, generator=torch.Generator().manual_seed(0))
        inputs[..., 0] *= 30
        inputs[3, 0, 0, 1] = outlier  # Every fourth sample is held out.
        torch.manual_seed(0)
        layer = nn.Linear(8, 8)
        layer.weight.data[:, 0] /= 30
        job = job_for(layer, Samples.of(zip(inputs)))
        ladder, seen = climb(work_for(job), MLU_LADDER)
        ladder.adapt(9)
        (grid,) = finished(ladder, seen).grids.values()
        return grid.steps_per_unit

    usual = scales(outlier=0)
    assert usual[1] > 3 * usual[0] and torch.equal(usual, scales(outlier=15))

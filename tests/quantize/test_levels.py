"""Cost is added only after a miss, and the advice for a port that still misses has been tried."""

import runpy

import pytest
import torch
from torch import nn

import portbook
from portbook.core.findings import ModelFault
from portbook.core.tensors import relative_error, run_model
from portbook.quantize.advice import fewest
from tests.fixes import keys_in
from tests.helpers import ROOT, Net, codes, job_for, smooth_samples
from tests.quantize.test_budget import SAMPLES, lopsided


def climbed(**keys):
    """The levels that were tried, by name, and the bill of the one that was kept."""
    result = job_for(lopsided(), SAMPLES, **keys).quantization
    assert sum(level.kept for level in result.levels) == 1
    return {level.name: level for level in result.levels}, result.bill


@pytest.fixture(scope="module")
def figures():
    """The SQNR of each level, when none passes."""
    levels, _ = climbed(min_sqnr_db=90, int16_share=0.5, int16_work=0.3)
    assert not any(level.passes for level in levels.values())
    return {name: level.figure for name, level in levels.items()}


def test_nothing_is_added_only_with_room_to_spare(figures):
    levels, bill = climbed(min_sqnr_db=figures["nothing added"] - 10.1)
    assert "adapters" not in levels and bill.extra_traffic == 0
    levels, bill = climbed(min_sqnr_db=figures["nothing added"] - 9.9)
    assert levels["adapters"].kept and 0 < bill.extra_traffic <= 0.05 and not bill.wide_layers


def test_int16_comes_after_a_miss_and_before_more_traffic(figures):
    keys = {"int16_share": 0.5, "int16_work": 0.3}
    levels, bill = climbed(min_sqnr_db=figures["adapters"] + 0.1, **keys)
    assert list(levels)[-1] == "int16" and levels["int16"].kept
    assert bill.extra_traffic <= 0.05 and 0 < bill.int16_work <= 0.3
    levels, bill = climbed(min_sqnr_db=figures["adapters"] + 0.1, int16_share=0)
    assert bill.extra_traffic > 0.05 and bill.int16_work == 0


@pytest.mark.parametrize(
    "keys", [{"extra_traffic": 0.02}, {"int16_work": 0.1}, {"int16_work": 0, "extra_traffic": 0}]
)
def test_no_level_exceeds_a_key(keys):
    levels, _ = climbed(min_sqnr_db=90, int16_share=1, **keys)
    for key, most in keys.items():
        assert max(getattr(level, key) for level in levels.values()) <= most


def test_int16_work_is_capped_unless_int16_share_is_set():
    """The last layer of ten hurts most, and has most of the work."""
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(9)), nn.Linear(8, 256)).eval()
    for layer in model[:9]:
        nn.init.eye_(layer.weight)
    model[9].weight.data[0] *= 50
    job = portbook.port(model, torch.randn(32, 8), min_sqnr_db=90, extra_traffic=0)

    def works(job):
        return {level.name: level.int16_work for level in job.quantization.levels}

    assert 0 < works(job)["int16"] <= 0.15 < works(job)["more of both"]
    assert works(job.replace(int16_share=0.1))["int16"] > 0.15


def test_every_verdict_gives_the_cost_and_how_many_levels_were_tried():
    job = job_for(lopsided(), SAMPLES, min_sqnr_db=20, layer_bits={"0": 16})
    bill, count = job.quantization.bill, len(job.quantization.levels)
    assert f"Cost: {bill.extra_traffic:.1%} more memory traffic and" in str(job)
    assert f"{bill.int16_work:.1%} of the multiply-adds in int16" in str(job)
    assert count > 1 and f"tried {count} ways" in str(job)


def test_half_precision_is_offered_only_where_it_passes():
    def offered(gain, **keys):
        torch.manual_seed(0)
        model = Net(lambda m, x: (m.a(x) * gain).square() / gain**2, a=nn.Linear(8, 4))
        job = portbook.port(model, torch.randn(32, 8), **keys)
        assert job.findings().verdict == "pass"
        return "half_input: true" in str(job)

    assert offered(1) and not offered(1000) and not offered(1, half_input=False)


def test_a_permute_and_a_reshape_that_reorders_are_on_the_bill():
    def values(tail):
        model = Net(lambda m, x: m.b(tail(m.a(x))), a=nn.Conv2d(3, 4, 1), b=nn.ReLU())
        job = job_for(model, smooth_samples(1, 3, 4, 6), optimize=False)
        return job.quantization.bill.as_json()["bundle"]["values"]

    plain, once_more = values(lambda y: y), 2 * 4 * 24
    assert values(lambda y: y.flatten(2)) == plain  # The channels stay last.
    assert values(lambda y: y.flatten(1)) == plain + once_more
    assert values(lambda y: y.permute(0, 2, 3, 1)) == plain + once_more
    assert values(lambda y: nn.functional.pixel_shuffle(y, 2)) > plain + once_more


@pytest.mark.parametrize("needed", ["a", "j", "ab", "cj", "bdf"])
def test_the_search_finds_the_fewest_however_they_are_ranked(needed):
    assert fewest(list("abcdefghij"), lambda chosen: set(needed) <= set(chosen)) == list(needed)


def fix_of(job):
    return next(finding.fix for finding in job.findings() if finding.code == "tolerance-missed")


def test_the_widths_that_are_offered_pass_at_the_cost_that_is_named(figures):
    job = job_for(lopsided(), SAMPLES, min_sqnr_db=figures["all that helps"] + 3, int16_share=0)
    fix = fix_of(job)
    bits = keys_in(fix)["layer_bits"]
    cured = job.replace(layer_bits=bits)
    assert 0 < len(bits) < 6 and codes(cured.findings(3)) == []
    assert f"{cured.quantization.bill.int16_work:.1%} of the multiply-adds" in fix


def ordinary(name, **keys):
    case = runpy.run_path(str(ROOT / f"tests/cases/ordinary/{name}.py"))
    return portbook.port(case["build"](), case["samples"](), **keys)


def test_where_no_widths_help_the_line_is_named_and_moving_it_cures():
    job = ordinary("int8_mel_front_end")
    (missed,) = job.findings().errors
    with open(missed.file) as file:
        assert "# FAULT" in file.readlines()[missed.line - 1]
    assert missed.module == "mel" and "Set layer_bits" not in missed.fix
    body, job.model.body = job.model.body, nn.Identity()
    features = [run_model(job.model, sample) for sample in job.calibration]
    assert portbook.port(body, features).findings().verdict == "pass"


@pytest.mark.full
def test_on_a_cpu_the_widths_are_tried_on_the_file(tmp_path):
    job = ordinary("int8_mel_front_end", target="cpu").save(tmp_path / "default")
    assert job.quantization.bits["mel"] == job.quantization.bits["fourier"] == 32
    job = job.replace(layer_bits={"mel": 8, "fourier": 8})
    with pytest.raises(ModelFault, match="tolerance-missed"):
        job.save(tmp_path / "first")
    bits = keys_in(fix_of(job))["layer_bits"]
    assert bits == {"mel": 32, "fourier": 32}
    assert job.replace(layer_bits=bits).save(tmp_path / "second").findings().verdict == "pass"


@pytest.mark.parametrize("target", ["mlu220", "cpu"])
def test_dead_channels_simply_port(tmp_path, target):
    job = ordinary("int8_dead_channels", target=target).save(tmp_path / "out")
    assert job.findings().verdict == "pass" and (job.outcome.score or job.score).ported > 25
    loud = (5 * job.evaluation[0][0],)
    assert relative_error(run_model(job.model, loud), job.graph(loud)) < 1e-3


@pytest.mark.parametrize("bias", [-30, 30], ids=["silent", "saturated"])
def test_a_channel_that_seldom_moves_is_not_taken_for_a_dead_one(bias):
    torch.manual_seed(0)
    depthwise = nn.Conv2d(4, 4, 3, groups=4)
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU6(), depthwise, nn.Conv2d(4, 2, 1)).eval()
    model[0].weight.data[0], model[0].bias.data[0] = 1, bias
    job = portbook.port(model, torch.rand(8, 3, 8, 8), target="cpu")
    rare = (-bias * torch.rand(1, 3, 8, 8),)
    assert relative_error(run_model(model, rare), job.graph(rare)) < 1e-5

"""The vendor's numeric limits: a warning just past each, and none just within."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from portbook import port
from portbook.graph.channels import NORMS
from portbook.graph.graph import operator_name
from tests.helpers import Net, codes


def around(step, channels, **parts):
    """Between two layers, so that the host cannot take it."""
    layers = {"a": nn.Conv2d(3, channels, 1), "b": nn.LazyConv2d(2, 1)}
    model = Net(lambda m, x: m.b(step(m, m.a(x))), **layers, **parts)
    return model


def depthwise(size, channels=256, outputs=256):
    conv = nn.Conv2d(channels, outputs, size, padding="same", groups=channels)
    return around(lambda m, x: m.c(x), channels, c=conv)


def limits_of(model, sample, **keys):
    model.eval()(sample)
    job = port(model, [sample] * 2, [sample] * 2, **keys)
    return [
        finding for finding in job.operators.findings + job.limits if finding.code == "past-limit"
    ]


HALF, FIRSTCONV = {"half_input": True}, {"firstconv": True}
CASES = {
    "BatchNorm": (lambda n: around(lambda m, x: m.c(x), n, c=nn.BatchNorm2d(n)), 41_999, {}),
    "log_softmax": (lambda n: around(lambda m, x: x.log_softmax(1), n), 1023, {}),
    "cast": (lambda n: around(lambda m, x: (x > 0).float(), n), 62_999, {}),
    "multiplier": (lambda n: depthwise(3, 4, 4 * n), 1, {}),
    "in float32": (lambda n: depthwise(2 * n + 1), 4, {}),
    "limit is 676": (lambda n: depthwise(2 * n + 1), 6, HALF),
    "mean": (lambda n: around(lambda m, x: x.mean(1, keepdim=True), n), 9_999, HALF),
    "output channels": (lambda n: around(lambda m, x: x, n), 224, FIRSTCONV),
    "dilation": (lambda n: nn.Sequential(nn.Conv2d(3, 2, 2, 1, 1, n)), 1, FIRSTCONV),
    "width of 1": (lambda n: nn.Sequential(nn.Conv2d(3, 2, (1, n))), 1, FIRSTCONV),
}


@pytest.mark.parametrize("words", CASES)
def test_each_limit(words):
    build, most, keys = CASES[words]
    sample = torch.rand(1, 3, 2, 2)
    assert limits_of(build(most), sample, **keys) == []
    (found,) = limits_of(build(most + 1), sample, **keys)
    assert words in found.message and found.severity == "warning" and (found.line or found.module)


def test_a_cut_before_it_ends_the_warning():
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Conv2d(4, 8, 1, groups=4), nn.Conv2d(8, 2, 1))
    sample = torch.rand(1, 3, 2, 2)
    assert "set cut" in limits_of(model, sample)[0].fix
    assert limits_of(model, sample, cut=["0"]) == []


def test_an_embedding_counts_its_tokens_and_not_its_vocabulary():
    model = nn.Sequential(nn.Embedding(70_000, 4), nn.Linear(4, 2))
    assert limits_of(model, torch.zeros(1, 62_996).long()) == []
    assert "limit is 63,000" in limits_of(model, torch.zeros(1, 62_997).long())[0].message


@pytest.mark.parametrize(("classes", "on_host"), [(37, []), (6625, ["log_softmax"])])
def test_a_wide_final_log_softmax_goes_to_the_host(classes, on_host):
    model = Net(lambda m, x: functional.log_softmax(m.a(x), 2), a=nn.Linear(8, classes))
    job = port(model, list(torch.randn(4, 1, 5, 8)))
    assert [operator_name(n) for n in job.graph.nodes.nodes if n.meta["host"]][-1:] == on_host
    assert codes(job.operators.findings) == []


@pytest.mark.parametrize(("width", "has_adapter"), [(400, True), (42_000, False)])
@pytest.mark.full
def test_no_adapter_breaks_a_limit(width, has_adapter):
    torch.manual_seed(0)
    spread = torch.logspace(-2, 2, width)
    model = nn.Sequential(nn.Linear(width, 2))
    model[0].weight.data /= spread
    job = port(model, list(torch.randn(16, 1, width) * spread), int16_work=0)
    assert (
        any(isinstance(module, NORMS) for module in job.port.graph.modules.values()) == has_adapter
    )

"""A bundle holds only forms that real offline models have, and says so of any other."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from portbook import check
from portbook.core.tensors import relative_error, run_model
from portbook.graph import capture
from portbook.graph.cost import costs_by_layer, sizes_of, total
from portbook.targets import TARGETS
from portbook.targets.cambricon.torch13.stored import stored_operands
from tests.helpers import Net, ported, smooth_samples

MLU = TARGETS["mlu220"]
SAMPLES = smooth_samples(1, 4, 12, 14, count=3)


def between_convs(function, **parts):
    def forward(m, x):
        return m.last(function(m, m.first(x)))

    torch.manual_seed(0)
    return Net(forward, first=nn.Conv2d(4, 4, 1), last=nn.Conv2d(4, 2, 1), **parts)


def standings(graph):
    return {row[0]: row[2].split(":")[0] for row in check.check_operators(graph, MLU).table.rows}


def test_constants_along_one_axis_become_batchnorm():
    def forward(m, x):
        x = (x - m.mean.view(1, -1, 1, 1)) / m.std[:, None, None]
        x = (m.gamma * x.relu().permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return torch.maximum(m.one - x, m.one) * m.one

    constants = {name: nn.Parameter(torch.rand(4) + 0.5) for name in ("mean", "std", "gamma")}
    graph = capture(
        between_convs(forward, one=nn.Parameter(torch.rand(1)), **constants), SAMPLES, target=MLU
    )
    assert not stored_operands(graph) and not check.check_operators(graph, MLU).findings
    assert sum(isinstance(module, nn.BatchNorm2d) for module in graph.modules.values()) == 2


def test_a_table_stays_and_is_blamed_on_its_line():
    def forward(m, x):
        return x + m.table

    model = between_convs(forward, table=nn.Parameter(torch.randn(4, 12, 14)))
    (found,) = check.check_operators(capture(model, SAMPLES, target=MLU), MLU).findings
    assert (found.code, found.line) == ("stored-operand", forward.__code__.co_firstlineno + 1)


def test_standing_goes_by_the_form():
    def forward(m, x):
        x = x.view(-1, 2, 2, 12, 14).permute(0, 2, 1, 3, 4).reshape(-1, 4, 12, 14)
        x = m.plain(m.dilated(x / (x.abs().mean(1, keepdim=True) + 1)))
        return x.permute(0, 2, 3, 1).reshape(-1, 4, 12, 14) / 3

    convs = {"plain": nn.Conv2d(4, 4, 1, groups=4), "dilated": nn.Conv2d(4, 4, 3, 1, 2, 2, 4)}
    found = standings(capture(between_convs(forward, **convs), SAMPLES, target=MLU))
    assert [found[name] for name in ("conv2d", "permute", "div")] == ["known"] * 3
    assert found["permute, on five axes"] == "inferred"
    for name in ("div, with broadcasting", "conv2d, depthwise and dilated"):
        assert found[name] == "no evidence either way"


def transposed_convs():
    usual = [(2, 2, 0, 0), (4, 2, 1, 0), (3, 2, 1, 1), (3, 1, 1, 0), (8, 4, 2, 0), (5, 2, 2, 1)]
    layers = [nn.ConvTranspose2d(4, 6, *sizes) for sizes in usual]
    return [*layers, nn.ConvTranspose2d(4, 4, 4, 2, 1, groups=4)]


def side_by_side(layers):
    return Net(lambda m, x: [layer(x) for layer in m.layers], layers=nn.ModuleList(layers))


def test_a_transposed_conv_keeps_its_multiply_adds():
    graph = capture(side_by_side(layers := transposed_convs()), SAMPLES, target=MLU)
    costs = costs_by_layer(graph, sizes_of(graph))
    for index, layer in enumerate(layers):
        block_costs = {
            name: cost for name, cost in costs.items() if name.startswith(f"layers.{index}")
        }
        assert total(block_costs).multiply_adds == pytest.approx(
            layer.weight.numel() * 12 * 14, rel=0.15
        )
    assert not stored_operands(graph)
    assert [name for name in standings(graph) if name.startswith("permute")] == ["permute"]


def test_any_transposed_conv_keeps_its_output():
    draw, layers = random.Random(0).randint, []
    for _ in range(24):
        kernel, stride, dilation = ([draw(1, most), draw(1, most)] for most in (5, 3, 2))
        padding, extra = [draw(0, 3), draw(0, 2)], [draw(0, step - 1) for step in stride]
        options = kernel, stride, padding, extra, draw(1, 2), bool(draw(0, 1)), dilation
        layers.append(nn.ConvTranspose2d(4, 2, *options))
    graph = capture(model := side_by_side(layers), SAMPLES, target=MLU)
    sample = smooth_samples(2, 4, 12, 14, seed=3)[0]
    assert not check.check_operators(graph, MLU).findings.errors
    assert relative_error(run_model(model, sample), graph(sample)) < 1e-5


def test_pinning_a_transposed_conv_pins_its_phases():
    model = between_convs(lambda m, x: m.up(x), up=nn.ConvTranspose2d(4, 4, 3, 2, 1, 1))
    bits = ported(model, SAMPLES, layer_bits={"up": 16}, optimize=False).result.bits
    assert list(bits.values()) == [8, 16, 16, 16, 16, 8]


def test_a_resize_and_a_tensor_of_zeros_need_no_stored_operand():
    def forward(m, x):
        x = torch.cat([x[:, :2], torch.zeros_like(x[:, :2])], 1)
        return F.interpolate(x, scale_factor=1.5, mode="bicubic")

    graph = capture(model := between_convs(forward), SAMPLES, target=MLU)
    assert not graph.constants and graph.layers == ["first", "matrix", "matrix_1", "last"]
    assert relative_error(run_model(model, SAMPLES[1]), graph(SAMPLES[1])) < 1e-5

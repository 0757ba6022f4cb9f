"""Seeded properties of the rules and the grids."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from portbook.core.tensors import relative_error
from portbook.graph.plan import centred_grid, shifted_grid, symmetric_grid
from portbook.graph.recorder import Recorder, aten, example
from portbook.targets import TARGETS

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
SHAPES = st.lists(st.integers(2, 6), min_size=3, max_size=3)
AXES = st.integers(1, 3)
SEEDS = st.integers(0, 2**16)


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def assert_rewritten(operator, shape, *arguments):
    """The rule fires, leaves no stored operand, and gives the operator's result."""
    g = Recorder(TARGETS["mlu220"].rules.rewrites)
    x = g.input("x", [random(1, *shape), random(2, *shape, seed=1)])
    g.batch = g.record(aten.sym_size.int, x, 0)
    result = g.by_rule(operator, (x, *arguments), {})
    assert result is not None and not g.constants
    for index in (0, 1):
        expected = operator(example(x, index), *arguments)
        assert relative_error([expected], [example(result, index)]) < 1e-5


@seeded
@given(SHAPES, st.lists(st.integers(0, 1), min_size=4, max_size=4), st.data())
def test_padding(shape, widths, data):
    mode = data.draw(st.sampled_from(["reflect", "replicate", "circular", "constant"]))
    assert_rewritten(aten.pad.default, shape, widths, mode)


@seeded
@given(SHAPES, AXES, st.integers(-9, 9))
def test_rolling_flipping_and_summing_along_an_axis(shape, axis, shift):
    assert_rewritten(aten.roll.default, shape, [shift], [axis])
    assert_rewritten(aten.flip.default, shape, [axis])
    assert_rewritten(aten.cumsum.default, shape, axis)


@seeded
@given(SHAPES, AXES, st.lists(st.integers(0, 1), min_size=1, max_size=6))
def test_picking_fixed_indices(shape, axis, indices):
    assert_rewritten(aten.index_select.default, shape, axis, torch.tensor(indices))


@seeded
@given(SHAPES, AXES, st.sampled_from([aten.add, aten.sub, aten.mul, aten.div]), SEEDS)
def test_a_constant_along_any_axis(shape, axis, operator, seed):
    sizes = [size if index == axis else 1 for index, size in enumerate([1, *shape])]
    assert_rewritten(operator.Tensor, shape, random(*sizes, seed=seed).abs() + 0.5)


@seeded
@given(SHAPES, st.integers(1, 3))
def test_pixel_shuffles(shape, factor):
    channels, height, width = shape
    assert_rewritten(aten.pixel_shuffle.default, [channels * factor**2, height, width], factor)
    assert_rewritten(
        aten.pixel_unshuffle.default, [channels, height * factor, width * factor], factor
    )


def test_a_misspelt_rule_is_not_swallowed():
    g = Recorder({"silu": lambda g, x: x * x.sigmod()})
    with pytest.raises(AttributeError, match="sigmod"):
        g.rewrite(aten.silu.default, (g.input("x", [random(1, 2), random(2, 2)]),), {})


@seeded
@given(st.floats(1e-6, 1e6), st.floats(-2, 2), st.booleans(), SEEDS)
def test_a_grid_is_within_half_a_step_and_keeps_zero(size, offset, after_relu, seed):
    x = (random(50, 4, seed=seed) + offset) * size
    x = F.relu(x) if after_relu else x
    gain = random(4, seed=seed).abs() + 0.5
    grids = [
        symmetric_grid((x * gain).abs().max(), 8, gain),
        symmetric_grid(x.abs().max(), 16),
        shifted_grid(x.min(), x.max()),
        centred_grid(x.amin(0) * gain, x.amax(0) * gain, gain),
    ]
    for grid in grids:
        rounded = grid(x)
        assert ((rounded - x).abs() * grid.steps_per_unit).max() < 0.51
        assert torch.equal(grid(rounded), rounded) and not grid(torch.zeros(1, 4)).any()
        assert len(rounded[:, 0].unique()) <= grid.high - grid.low + 1

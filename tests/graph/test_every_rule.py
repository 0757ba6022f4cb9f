"""Each rule fires. One that fails or differs is passed over in a capture, so a typo could hide."""

import pytest
import torch
from torch.utils._pytree import tree_map

from portbook.graph.recorder import Recorder, aten
from portbook.targets import TARGETS

RULES = TARGETS["mlu220"].rules.rewrites
# Stand-ins for values that depend on the input.
X, LINE, ROWS, SQUARE, MASK, IDS, BATCH = "x line rows square mask ids batch".split()
SHAPES = {X: (4, 6, 6), LINE: (4, 6), ROWS: (4,), SQUARE: (4, 4)}


def weights(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) + 0.5


FOUR = weights(4)
CALLS = {
    "alias clone contiguous detach lift_fresh_copy silu hardsigmoid hardswish mish log_sigmoid": [
        X
    ],
    "selu celu gelu softplus relu6 neg square trunc ceil log1p glu mean sum amax amin": [X],
    "zeros_like ones_like empty_like linalg_vector_norm norm logical_not": [X],
    "dropout feature_dropout alpha_dropout": [X, 0.5, False],
    "add sub mul div true_divide floor_divide rsub eq ne lt le gt ge": [X, 0.7],
    "clamp_min clamp_max full_like fill": [X, 0.5],
    "maximum minimum logical_and logical_or copy type_as clamp matmul": [X, X],
    "bitwise_and bitwise_or": [MASK, MASK],
    "bitwise_not _to_copy": [MASK],
    "where": [MASK, X, X],
    "masked_fill": [X, MASK, 1.0],
    "lerp": [X, X, 0.3],
    "_softmax _log_softmax": [X, 1, False],
    "var std var_mean flip squeeze": [X, [2]],
    "cumsum unbind sym_size": [X, 1],
    "channel_shuffle pixel_shuffle pixel_unshuffle": [X, 2],
    "split": [X, 2, 1],
    "split_with_sizes": [X, [1, 3], 1],
    "slice": [X, 1, 0, 4],
    "reshape": [X, [-1, 24, 6]],
    "t": [ROWS],
    "roll": [X, [1], [2]],
    "repeat": [X, [1, 2, 1, 1]],
    "index_select": [X, 1, torch.tensor([3, 0])],
    "index": [X, [None, torch.tensor([3, 0])]],
    "index_put": [X, [MASK], torch.tensor(1.0)],
    "slice_scatter": [X, X, 1],
    "select_scatter": [LINE, ROWS, 2, 1],
    "zeros ones empty": [[BATCH, 3]],
    "full": [[BATCH, 3], 2.0],
    "new_zeros new_ones new_empty": [X, [BATCH, 3]],
    "new_full": [X, [BATCH, 3], 2.0],
    "pad reflection_pad2d replication_pad2d": [X, [1, 1, 0, 2]],
    "reflection_pad1d replication_pad1d": [LINE, [1, 2]],
    "conv2d conv_transpose2d": [X, weights(4, 4, 3, 3), FOUR, [2, 2]],
    "conv1d conv_transpose1d": [LINE, weights(4, 4, 3), FOUR, [2]],
    "linear mm": [ROWS, weights(4, 4)],
    "addmm": [FOUR, ROWS, weights(4, 4)],
    "baddbmm scaled_dot_product_attention": [SQUARE, SQUARE, SQUARE],
    "prelu": [X, FOUR],
    "embedding": [weights(5, 3), IDS],
    "layer_norm rms_norm": [ROWS, [4], FOUR],
    "group_norm": [X, 2, FOUR, FOUR],
    "instance_norm": [X, FOUR, FOUR, None, None, True, 0.1, 1e-5, False],
    "_native_batch_norm_legit_no_training": [X, FOUR, FOUR, FOUR, FOUR, 0.1, 1e-5],
    "adaptive_avg_pool2d adaptive_max_pool2d": [X, [2, 5]],
    "adaptive_avg_pool1d adaptive_max_pool1d": [LINE, [5]],
    "upsample_nearest2d _upsample_nearest_exact2d": [X, [9, 7], None],
    "upsample_nearest1d _upsample_nearest_exact1d": [LINE, [9], None],
    "upsample_linear1d": [LINE, [9], False, None],
    "upsample_bilinear2d upsample_bicubic2d": [X, [9, 7], False, None],
    "_upsample_bilinear2d_aa _upsample_bicubic2d_aa": [X, [4, 3], False, None],
}
ARGUMENTS = {name: arguments for names, arguments in CALLS.items() for name in names.split()}


@pytest.mark.parametrize("name", RULES)
def test_it_fires(name):
    torch.manual_seed(0)
    g = Recorder(RULES)
    g.weight_name = "weight"
    values = {
        key: g.input(key, [torch.randn(batch, *shape).abs() - 0.4 for batch in (1, 2)])
        for key, shape in SHAPES.items()
    }
    values[MASK] = g.input(MASK, [x > 0 for x in values[X].examples])
    values[IDS] = g.input(IDS, [torch.randint(5, (batch, 3)) for batch in (1, 2)])
    g.batch = values[BATCH] = g.record(aten.sym_size.int, values[X], 0)
    arguments = tree_map(
        lambda argument: values[argument] if isinstance(argument, str) else argument,
        ARGUMENTS[name],
    )
    # The values of an empty tensor are anything, so there is nothing to compare them with.
    apply = g.by_rule if "empty" in name else g.rewrite
    assert apply(getattr(aten, name), tuple(arguments), {}) is not None

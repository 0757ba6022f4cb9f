"""Rules for the MLU that compute: today's operators in terms that torch 1.3 and the chip have."""

import math
from typing import Any

import torch
from torch import fx, nn

from ....graph.graph import make_layer, operator_name
from ....graph.layer_rules import learned_product, linear, rule
from ....graph.recorder import Recorder, Rule, Value, aten, example, is_constant
from .constant_rules import bounded, with_constant
from .shape_rules import sizes, take

MATH_RULES: dict[str, Rule] = {}
# Stands for minus infinity: softmax gives it no weight, and half precision can hold it.
MASKED = -1e4


def formula(name: str, text: str, function: Rule) -> None:
    function.__doc__ = text
    MATH_RULES[name] = function


formula("silu", "x * sigmoid(x)", lambda g, x: x * x.sigmoid())
formula("hardsigmoid", "relu6(x + 3) / 6", lambda g, x: (x + 3).hardtanh(0.0, 6.0) / 6)
formula("hardswish", "x * relu6(x + 3) / 6", lambda g, x: x * (x + 3).hardtanh(0.0, 6.0) / 6)
formula("mish", "x * tanh(softplus(x))", lambda g, x: x * x.softplus().tanh())
formula("log_sigmoid", "-softplus(-x)", lambda g, x: x.neg().softplus().neg())
formula("selu", "a scaled elu", lambda g, x: x.elu(1.6732632423543772) * 1.0507009873554805)
formula("celu", "a scaled elu", lambda g, x, alpha=1.0: (x / alpha).elu() * alpha)
formula("maximum", "max(a, b)", lambda g, a, b: bounded("max")(g, *promoted(g, a, b)))
formula("minimum", "min(a, b)", lambda g, a, b: bounded("min")(g, *promoted(g, a, b)))
formula("floor_divide", "floor(a / b)", lambda g, a, b: g.div(a, b, rounding_mode="floor"))
formula(
    "baddbmm", "bmm and add", lambda g, x, a, b, beta=1, alpha=1: g.bmm(a, b) * alpha + x * beta
)
formula(
    "lerp", "a + (b - a) * weight", lambda g, a, b, weight: g.add(a, g.mul(g.sub(b, a), weight))
)
formula("log1p", "log(x + 1)", lambda g, x: (x + 1).log())
formula("trunc", "floor(|x|) * sign(x)", lambda g, x: x.abs().floor() * x.sign())
formula("ceil", "-floor(-x)", lambda g, x: x.neg().floor().neg())
MATH_RULES |= {
    "relu6": lambda g, x: x.hardtanh(0.0, 6.0),
    "neg": lambda g, x: x * -1,
    "square": lambda g, x: x * x,
    "rsub": lambda g, x, other, alpha=1: g.mul(x, -alpha) + other,
    "clamp_min": lambda g, x, low: x.clamp(low),
    "clamp_max": lambda g, x, high: x.clamp(None, high),
    "type_as": lambda g, x, other: g._to_copy(x, dtype=other.dtype),
    "_to_copy": lambda g, x, dtype=None, **_: (
        x if dtype in (None, x.dtype) else g.record(aten.to.dtype, x, dtype)
    ),
    "_softmax": lambda g, x, dim, half: x.softmax(dim),
    "_log_softmax": lambda g, x, dim, half: x.log_softmax(dim),
    "logical_not": lambda g, x: x.eq(0) if x.dtype != torch.bool else number(g, x).lt(0.5),
    "bitwise_not": lambda g, x: x.logical_not() if x.dtype == torch.bool else None,
    "logical_and": lambda g, a, b: (number(g, a.ne(0)) * number(g, b.ne(0))).gt(0.5),
    "logical_or": lambda g, a, b: (number(g, a.ne(0)) + number(g, b.ne(0))).gt(0.5),
    "bitwise_and": lambda g, a, b: g.record(aten.__and__, a, b),
    "bitwise_or": lambda g, a, b: g.record(aten.__or__, a, b),
    "ge": lambda g, a, b: g.le(b, a) if isinstance(b, Value) else g.le(a.neg(), -b),
}


def number(g: Recorder, x: Value) -> Any:
    return g._to_copy(x, dtype=torch.float32)


def promoted(g: Recorder, *operands: Any, dtype: torch.dtype | None = None) -> list[Any]:
    """Both operands in one type. Left alone, torch 1.3 refuses some mixes and rounds others."""
    dtype = dtype or torch.result_type(*example(operands))
    return [
        x if getattr(x, "dtype", dtype) == dtype else g._to_copy(x, dtype=dtype) for x in operands
    ]


def binary(name: str) -> Rule:
    def same_types(g: Recorder, a: Any, b: Any, alpha: float = 1) -> Any:
        a, b = promoted(g, a, b)
        b = b if alpha == 1 else b * alpha
        if isinstance(b, int | float) and b == {"mul": 1, "add": 0, "sub": 0}.get(name):
            return a
        result = with_constant(g, name, a, b)
        return g.record(getattr(aten, name), a, b) if result is None else result

    return same_types


MATH_RULES |= {name: binary(name) for name in ("add", "sub", "mul", "eq", "ne", "lt", "le", "gt")}


@rule(MATH_RULES, "div true_divide")
def div(g: Recorder, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    # 1.3 divides integers to integers.
    operands = promoted(g, a, b, dtype=torch.float32)
    result = with_constant(g, "div", *operands)
    result = g.record(aten.div, *operands) if result is None else result
    if rounding_mode is None:
        return result
    whole = result.floor() if rounding_mode == "floor" else result.abs().floor() * result.sign()
    return g._to_copy(whole, dtype=torch.result_type(*example((a, b))))


@rule(MATH_RULES, "clamp")
def clamp(g: Recorder, x: Value, min: Any = None, max: Any = None) -> Any:
    if not hasattr(min, "dtype") and not hasattr(max, "dtype"):
        return None
    x = x if min is None else g.maximum(x, min)
    return x if max is None else g.minimum(x, max)


@rule(MATH_RULES, "gelu")
def gelu(g: Recorder, x: Value, approximate: str = "none") -> Any:
    """its formula, with erf or tanh"""
    if approximate == "tanh":
        return x * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).tanh() + 1) * 0.5
    return x * ((x * math.sqrt(0.5)).erf() + 1) * 0.5


@rule(MATH_RULES, "glu")
def glu(g: Recorder, x: Value, dim: int = -1) -> Any:
    """a * sigmoid(b)"""
    half = x.shape[dim] // 2
    return x.slice(dim, 0, half) * x.slice(dim, half).sigmoid()


@rule(MATH_RULES, "softplus")
def softplus(g: Recorder, x: Value, beta: float = 1, threshold: float = 20) -> Any:
    return g.record(aten.softplus, x) if beta == 1 else (x * beta).softplus() / beta


def may_overflow(node: fx.Node, depth: int = 6) -> bool:
    """Whether the last few operators before this value could give infinity or NaN on some input."""
    name, operands = operator_name(node), node.all_input_nodes
    divides_by_tensor = name == "div" and len(operands) > 1
    if divides_by_tensor or name in ("log", "exp", "sqrt", "rsqrt", "reciprocal", "pow"):
        return True
    return bool(name and depth) and any(may_overflow(operand, depth - 1) for operand in operands)


@rule(MATH_RULES, "where")
def where(g: Recorder, condition: Any, a: Any, b: Any) -> Any:
    """multiplying by a mask"""

    def finite(x: Value | torch.Tensor | float) -> Any:
        if isinstance(x, Value):
            return x
        constant = torch.as_tensor(x).float()
        return constant.masked_fill(constant < -1e30, MASKED)

    if any(may_overflow(x.node) for x in (a, b) if isinstance(x, Value)):
        # Infinity times zero is NaN, and `where` is often there to hide just such a value.
        return None
    mask = number(g, condition)
    return mask * finite(a) + g.rsub(mask, 1) * finite(b)


formula("masked_fill", "multiplying by a mask", lambda g, x, mask, value: where(g, mask, value, x))


@rule(MATH_RULES, "prelu")
def prelu(g: Recorder, x: Value, weight: Any) -> Any:
    return g.module(make_layer(nn.PReLU, weight.numel(), tensors={"weight": weight}), x)


@rule(MATH_RULES, "embedding")
def embedding(g: Recorder, weight: Any, ids: Any, *training_options: Any) -> Any:
    table = make_layer(nn.Embedding, *weight.shape, tensors={"weight": weight})
    return g.module(table, g._to_copy(ids, dtype=torch.long))


@rule(MATH_RULES, "linear")
def linear_on_rows(g: Recorder, x: Value, weight: Any, bias: Any = None) -> Any:
    # Real offline models show only 2-D inputs.
    rows = linear(g, x.reshape([-1, x.shape[-1]]), weight, bias)
    return rows.reshape([*x.shape[:-1], weight.shape[0]])


@rule(MATH_RULES, "matmul mm")
def matmul(g: Recorder, a: Any, b: Any) -> Any:
    """a linear layer, mm or bmm"""
    if a.dim() == 1:
        return g.matmul(a.unsqueeze(0), b).squeeze(-2)
    if b.dim() == 1:
        return g.matmul(a, b.unsqueeze(1)).squeeze(-1)
    if (layer := learned_product(g, a, b)) is not None:
        return layer
    if a.dim() == b.dim() == 2:
        return g.record(aten.mm, a, b)
    both = [[1] * (max(a.dim(), b.dim()) - x.dim()) + sizes(g, x)[:-2] for x in (a, b)]
    batch = [m if n == 1 else n for n, m in zip(*both, strict=True)]
    shape = [-1 if isinstance(n, Value) else n for n in batch]
    a, b = (
        x if list(x.shape[:-2]) == shape else g.expand(x, [*batch, *x.shape[-2:]]) for x in (a, b)
    )
    product = g.bmm(a.reshape([-1, *a.shape[-2:]]), b.reshape([-1, *b.shape[-2:]]))
    return product.reshape([*shape, a.shape[-2], b.shape[-1]])


@rule(MATH_RULES, "scaled_dot_product_attention")
def attention(
    g: Recorder,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """softmax(q k / sqrt(d)) v, with bmm"""
    g.weight_name = ""
    scores = g.matmul(query * (scale or query.shape[-1] ** -0.5), key.transpose(-2, -1))
    if is_causal:  # Computed, since a stored mask may become an input of the offline model.
        masked = scores * 0 + MASKED
        scores = scores + (masked - masked.tril())
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores + g.rsub(number(g, attn_mask), 1) * MASKED
    elif attn_mask is not None:
        scores = scores + attn_mask.clamp(MASKED)
    return g.matmul(scores.softmax(-1), value)


@rule(MATH_RULES, "cumsum")
def cumsum(g: Recorder, x: Value, dim: int, dtype: Any = None) -> Any:
    """sums of shifted slices"""
    sums, length, reach = number(g, x), x.shape[dim], 1
    while reach < length:  # After each round, a value holds the sum of twice as many.
        later = sums.slice(dim, reach) + sums.slice(dim, 0, length - reach)
        sums, reach = g.cat([sums.slice(dim, 0, reach), later], dim), 2 * reach
    return g._to_copy(sums, dtype=dtype or (x.dtype if x.dtype.is_floating_point else torch.long))


@rule(MATH_RULES, "index_put")
def indexed_write(
    g: Recorder, x: Value, indices: Any, values: Any, accumulate: bool = False
) -> Any:
    """multiplying by a mask, or slices joined together"""
    *whole, index = indices
    if accumulate or any(other is not None for other in whole):
        return None
    dim = len(whole)
    if index.dtype == torch.bool:
        mask = index.reshape([*index.shape, *[1] * (x.dim() - dim - index.dim())])
        return where(g, mask, values, x) if not values.dim() else None
    if not is_constant(index):
        return None
    order = list(range(x.shape[dim]))
    for position, at in enumerate(index.tolist()):
        order[at] = x.shape[dim] + position
    shape = [len(index) if axis == dim else size for axis, size in enumerate(sizes(g, x))]
    return take(g, g.cat([x, g.expand(values, shape)], dim), dim, order)

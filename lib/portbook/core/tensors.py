"""Call a model on flat tensors, and compare what comes out."""

import copy
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from .aliases import odd_holders, use_aliases

Tensors = tuple[Tensor, ...]
SAME = 1e-3  # Two float results count as the same within this share of the largest value.

# The methods that hand a tensor's values to Python.
TO_PYTHON = "__bool__ __int__ __index__ __float__ item tolist numpy __array__".split()


def named_tensors(value: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Every tensor in nested dicts, lists, tuples and dataclasses, with its path as a name."""
    items: Any = ()
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, tuple | list):
        items = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value):
        items = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    for key, item in items:
        yield from named_tensors(item, f"{name}.{key}" if name else str(key))


def flatten(value: Any) -> Tensors:
    return tuple(tensor for _, tensor in named_tensors(value))


def output_names(value: Any) -> list[str]:
    names = [name for name, _ in named_tensors(value)]
    return [f"output_{name}" if name[:1].isdigit() else name or "output" for name in names]


def call_model(model: Any, inputs: Sequence[Any]) -> Any:
    """Every call of a user's model goes through here: core.source looks for this frame."""
    try:
        return model(*inputs)
    except SystemExit as stop:  # It would end a notebook early, and count as success.
        error = RuntimeError(f"forward called sys.exit({'' if stop.code is None else stop.code!s})")
        raise error.with_traceback(stop.__traceback__) from None


def run_model(model: Any, inputs: Sequence[Tensor]) -> Tensors:
    """The flat outputs. The inputs are copied, since some models write into them."""
    with torch.no_grad():
        return flatten(call_model(model, [tensor.clone() for tensor in inputs]))


def fresh_copy(model: nn.Module) -> nn.Module:
    """A copy to run experiments on: running a model can change its buffers and attributes."""
    held = (tensor for module in model.modules() for tensor in flatten(vars(module)))
    computed = {id(tensor): tensor.detach().clone() for tensor in held if not tensor.is_leaf}
    # deepcopy refuses computed tensors, such as weight_norm's.
    return copy.deepcopy(model, computed)


def run_copy(model: nn.Module, inputs: Sequence[Tensor]) -> Tensors:
    return run_model(fresh_copy(model), inputs)


def nested_outputs(model: nn.Module, inputs: Sequence[Tensor]) -> Any:
    """What a copy of the model returns, in whatever dicts and tuples it uses."""
    with torch.no_grad():
        return call_model(fresh_copy(model), [tensor.clone() for tensor in inputs])


def nested_like(template: Any, tensors: Sequence[Tensor]) -> Any:
    """Flat outputs, in the dicts and tuples of `template`. For other holders they stay flat."""
    if sum(isinstance(leaf, Tensor) for leaf in tree_leaves(template)) != len(tensors):
        return tuple(tensors)
    remaining = iter(tensors)
    return tree_map_only(Tensor, lambda _: next(remaining), template)


class Flat(nn.Module):
    """A model that returns one tensor or a flat tuple, which is all that tracers accept."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = use_aliases(fresh_copy(model)) if odd_holders(model) else model
        self.training = False

    def forward(self, *inputs: Tensor) -> Tensor | Tensors:
        outputs = flatten(call_model(self.model, inputs))
        return outputs[0] if len(outputs) == 1 else outputs


def alone(tensor: Tensor) -> Tensor:
    """A view would be saved with all of its base."""
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def to_device(tensors: Sequence[Tensor], device: str) -> Tensors:
    return tuple(tensor.to(device) for tensor in tensors)


def shapes_of(tensors: Sequence[Tensor]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(tensor.shape) for tensor in tensors)


def shape_text(shapes: Sequence[Sequence[int]]) -> str:
    return ", ".join("x".join(map(str, shape)) or "scalar" for shape in shapes)


def dtype_text(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def relative_error(expected: Sequence[Tensor], actual: Sequence[Tensor]) -> float:
    """The largest difference, over its output's largest value; infinite if shapes differ."""
    if shapes_of(expected) != shapes_of(actual):
        return math.inf
    worst = 0.0
    for want, got in zip(expected, actual, strict=True):
        want, got = want.cpu().double(), got.cpu().double()
        finite = want.isfinite()
        if not torch.equal(want[~finite].nan_to_num(), got[~finite].nan_to_num()):
            return math.inf
        if finite.any():
            difference = (want - got)[finite].nan_to_num(nan=math.inf).abs().max()
            worst = max(worst, float(difference / want[finite].abs().max().clamp(min=1e-12)))
    return worst


def decibels(signal: float, noise: float) -> float:
    """Signal over noise power, held within +-150 dB so that it is always valid JSON."""
    if not math.isfinite(noise):
        return -150.0
    return (
        max(-150.0, min(150.0, 10 * math.log10(max(signal, 1e-30) / noise))) if noise > 0 else 150.0
    )


def sqnr(expected: Tensor, actual: Tensor) -> float:
    """Signal-to-quantization-noise ratio in dB. Every 6 dB is one more correct bit."""
    return decibels(
        float(expected.double().square().sum()), float((expected - actual).double().square().sum())
    )


def vary(inputs: Sequence[Tensor]) -> Tensors:
    """Another input of the same shapes and range, for when there is only one sample."""
    generator = torch.Generator().manual_seed(0)

    def other(x: Tensor) -> Tensor:
        if not x.is_floating_point():  # Ids and masks have rules that we cannot know.
            return x
        shuffled = x.flatten()[torch.randperm(x.numel(), generator=generator)].view_as(x)
        return shuffled * (0.5 + 0.5 * torch.rand(x.shape, generator=generator)).to(x.dtype)

    return tuple(other(x) for x in inputs)

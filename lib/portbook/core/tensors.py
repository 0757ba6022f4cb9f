"""Call a model on flat tensors, and compare what comes out."""

import copy
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import BuiltinMethodType
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from .running.aliases import odd_holders, use_aliases
from .running.calling import BINDINGS, Reached
from .running.copies import deep_copy
from .torch_private import FunctionBase, is_tracing, tree_map_only

Tensors = tuple[Tensor, ...]
SAME = 1e-3  # Two float results count as the same within this share of the largest value.

PIECE = 2**20
HUGE = 16 * PIECE  # Values in one tensor.
# The methods that hand a tensor's values to Python.
TO_PYTHON = "__bool__ __int__ __index__ __float__ item tolist numpy __array__".split()


def items_of(value: object) -> list[tuple[Any, Any]]:
    """The parts of a dict, list, tuple or dataclass, each with its key."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if not isinstance(value, Tensor) and dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return []


def named_tensors(value: object, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Every tensor in nested dicts, lists, tuples and dataclasses, with its path as a name."""
    if isinstance(value, Tensor):
        yield name, value
    for key, item in items_of(value):
        yield from named_tensors(item, f"{name}.{key}" if name else str(key))


def flatten(value: object) -> Tensors:
    return tuple(tensor for _, tensor in named_tensors(value))


def output_names(value: object) -> list[str]:
    names = [name for name, _ in named_tensors(value)]
    return [f"output_{name}" if name[:1].isdigit() else name or "output" for name in names]


def call_model(model: Any, inputs: Sequence[Any]) -> Any:
    """Every call of a user's model goes through here: core.source looks for this frame."""
    args = inputs
    kwargs: dict[str, Any] = {}
    if model in BINDINGS:
        args, kwargs = BINDINGS[model](model, inputs, {})
    try:
        return model(*args, **kwargs)
    except Reached as cut:
        return cut.outputs
    except SystemExit as stop:  # It would end a notebook early, and count as success.
        error = RuntimeError(f"forward called sys.exit({'' if stop.code is None else stop.code!s})")
        raise error.with_traceback(stop.__traceback__) from None


def run_model(model: Any, inputs: Sequence[Tensor]) -> Tensors:
    """Run a model without gradients.

    Args:
        model: A module, or any callable.
        inputs: They are copied, since some models write into them.

    Returns:
        Every tensor that it returns, out of its dicts and tuples.
    """
    with torch.no_grad():
        return flatten(call_model(model, [tensor.clone() for tensor in inputs]))


def fresh_copy(model: nn.Module) -> nn.Module:
    """A copy to run experiments on: running a model can change its buffers and attributes."""
    duplicate = deep_copy(model, lazily=True)
    if model in BINDINGS:
        duplicate.register_forward_pre_hook(BINDINGS[model], prepend=True, with_kwargs=True)
    return duplicate


def run_copy(model: nn.Module, inputs: Sequence[Tensor]) -> Tensors:
    return run_model(fresh_copy(model), inputs)


def nested_outputs(model: nn.Module, inputs: Sequence[Tensor]) -> Any:
    """What a copy of the model returns, in whatever dicts and tuples it uses."""
    with torch.no_grad():
        return call_model(fresh_copy(model), [tensor.clone() for tensor in inputs])


def nested_like(template: object, tensors: Sequence[Tensor]) -> Any:
    """Flat outputs, back in the dicts, lists, tuples and dataclasses of `template`."""
    remaining = iter(tensors)

    def refill(value: object) -> Any:
        if isinstance(value, Tensor):
            return next(remaining)
        if isinstance(value, tuple | list):
            parts = [refill(part) for part in value]
            return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
        if isinstance(value, Mapping):
            filled: Any = copy.copy(value)
            for key, part in value.items():
                filled[key] = refill(part)
            return filled
        if dataclasses.is_dataclass(value):
            filled = copy.copy(value)
            for field in dataclasses.fields(value):
                object.__setattr__(filled, field.name, refill(getattr(value, field.name)))
            return filled
        return value

    return refill(template)


@contextmanager
def inlined_functions(model: nn.Module) -> Iterator[None]:
    """A trace cannot save a Python autograd.Function, and needs only what its forward computes."""

    def forward_only(function: Any, *args: Any, **kwargs: Any) -> Any:
        takes_context = function.setup_context is FunctionBase.setup_context
        if not takes_context:
            return function.forward(*args, **kwargs)
        context: Any = torch.autograd.function.FunctionCtx()
        context.needs_input_grad = (False,) * len(args)
        return function.forward(context, *args, **kwargs)

    with ExitStack() as undo:
        # Before torch 2.16, the base serves a global `swish = Swish.apply` too.
        for owner in (torch.autograd.Function, FunctionBase) if is_tracing() else ():
            inlined: Any = classmethod(forward_only)
            undo.enter_context(mock.patch.object(owner, "apply", inlined, create=True))
        for module in model.modules() if is_tracing() else ():
            for name, value in vars(module).items():  # Such as self.swish = Swish.apply
                if isinstance(value, BuiltinMethodType) and value.__name__ == "apply":
                    function: Any = value.__self__
                    undo.enter_context(mock.patch.object(module, name, function.apply))
        yield


class Flat(nn.Module):
    """A model that returns one tensor or a flat tuple, which is all that tracers accept."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = use_aliases(fresh_copy(model)) if odd_holders(model) else model
        self.training = False

    def forward(self, *inputs: Tensor) -> Tensor | Tensors:
        with inlined_functions(self.model):
            outputs = flatten(call_model(self.model, inputs))
        return outputs[0] if len(outputs) == 1 else outputs


def alone(tensor: Tensor) -> Tensor:
    """A view would be saved with all of its base."""
    if tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes > PIECE:
        return tensor.detach()
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def flush_subnormals(x: Tensor) -> int:
    """Set to zero the values under 1e-38, on which an x86 CPU is very slow. Returns how many."""
    if x.dtype != torch.float32 or x.numel() < 2 or x.is_sparse:  # One may be a divisor's guard.
        return 0
    is_subnormal = (x.abs() < torch.finfo(x.dtype).tiny) & (x != 0)
    if count := int(is_subnormal.sum()):
        x.data = x.data.masked_fill(is_subnormal, 0)
    return count


def shapes_only(returned: object) -> Any:
    """What a model returned, with its tensors' shapes and types and none of their values."""
    return nested_like(returned, [x.to("meta") for x in flatten(returned)])


def as_tensor(value: object) -> Tensor:
    """From a tensor, an array, a number, or nested lists of those."""
    if isinstance(value, Tensor):
        return value.detach().cpu()
    return torch.from_numpy(np.array(tree_map_only(Tensor, Tensor.tolist, value)))


def to_device(tensors: Sequence[Tensor], device: str) -> Tensors:
    return tuple(tensor.to(device) for tensor in tensors)


def shapes_of(tensors: Sequence[Tensor]) -> tuple[tuple[int, ...], ...]:
    """The shape of each of `tensors`, as plain tuples."""
    return tuple(tuple(tensor.shape) for tensor in tensors)


def shape_text(shapes: Sequence[Sequence[int]]) -> str:
    """The `shapes` as text, such as '1x3x224x224, 1x25'."""
    return ", ".join("x".join(map(str, shape)) or "scalar" for shape in shapes)


def dtype_text(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def subsampled(tensors: Sequence[Tensor]) -> Tensors:
    """For a comparison: of a huge tensor, every few columns, so that the rest can be freed."""
    steps = [(x.numel() // HUGE) | 1 for x in tensors]
    pairs = zip(tensors, steps, strict=True)
    return tuple(x if step == 1 else x[..., ::step].clone() for x, step in pairs)


def in_pieces(first: Tensor, second: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Two tensors of one shape in double precision, a piece at a time: whole, they may not fit."""
    if first.numel() <= PIECE:
        yield first.cpu().double(), second.cpu().double()
        return
    axis = next(axis for axis, size in enumerate(first.shape) if size > 1)
    for halves in zip(first.chunk(2, axis), second.chunk(2, axis), strict=True):
        yield from in_pieces(*halves)


def relative_error(expected: Sequence[Tensor], actual: Sequence[Tensor]) -> float:
    """How far two runs' outputs are apart.

    Args:
        expected: The reference's outputs.
        actual: Those to compare with them.

    Returns:
        The largest difference, over its output's largest value; infinite if shapes differ.
    """
    if shapes_of(expected) != shapes_of(actual):
        return math.inf
    worst = 0.0
    for reference, other in zip(expected, actual, strict=True):
        if not reference.numel():
            continue
        difference = 0.0
        largest = 1e-12
        for want, got in in_pieces(reference, other):
            agree = (want == got) | (want.isnan() & got.isnan())
            gap = (want - got).abs_().masked_fill_(agree, 0).nan_to_num_(math.inf, math.inf)
            difference = max(difference, float(gap.max()))
            largest = max(largest, float(want.nan_to_num(0, 0, 0).abs_().max()))
        worst = max(worst, difference / largest)
    return worst


def decibels(signal: float, noise: float) -> float:
    """Signal over noise power, held within +-150 dB so that it is always valid JSON."""
    if not math.isfinite(noise):
        return -150.0
    if noise <= 0:
        return 150.0
    level = 10 * math.log10(max(signal, 1e-30) / noise)
    return max(-150.0, min(150.0, level))


def sqnr(expected: Tensor, actual: Tensor) -> float:
    """The signal-to-quantization-noise ratio.

    Args:
        expected: The signal.
        actual: The signal with its noise.

    Returns:
        The ratio in dB. Every 6 dB is one more correct bit.
    """
    signal = float(expected.double().square().sum())
    noise = float((expected - actual).double().square().sum())
    return decibels(signal, noise)


def vary(inputs: Sequence[Tensor]) -> Tensors:
    """Another input of the same shapes and range, for when there is only one sample."""
    generator = torch.Generator().manual_seed(0)

    def other(x: Tensor) -> Tensor:
        if not x.is_floating_point():  # Ids and masks have rules that we cannot know.
            return x
        shuffled = x.flatten()[torch.randperm(x.numel(), generator=generator)].view_as(x)
        return shuffled * (0.5 + 0.5 * torch.rand(x.shape, generator=generator)).to(x.dtype)

    return tuple(other(x) for x in inputs)

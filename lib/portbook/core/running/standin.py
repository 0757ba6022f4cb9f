"""A stand-in for an accelerator: real numbers on the CPU, under a GPU's rules about devices.

A tensor "on the stand-in" is a wrapper that reports another device and holds a CPU tensor.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..torch_private import (
    OpOverload,
    TorchDispatchMode,
    can_share_data,
    follow_view,
    index_put_impl,
    make_wrapper,
    no_torch_function,
    own_buffers,
    own_parameters,
    pack_sequence,
    parse_to,
    tree_leaves,
    tree_map,
)
from .source import Place, running_line

DEVICE = torch.device("lazy", 0)  # Known to PyTorch, and unlike cuda it asks for no driver.
CPU = torch.device("cpu")
aten = torch.ops.aten
# CUDA too accepts CPU tensors here: the source of a copy, indices, and sequence lengths.
MAY_MIX = (aten.copy_, pack_sequence, can_share_data)
INDEXING = (aten.index, aten.index_put, aten.index_put_, index_put_impl)


class OnDevice(Tensor):
    """A tensor that says it is on DEVICE. Its numbers are in `values_`, on the CPU."""

    values_: Tensor
    __torch_function__ = no_torch_function

    @staticmethod
    def __new__(cls, values: Tensor) -> "OnDevice":
        layout = (values.shape, values.stride(), values.storage_offset())
        tensor = make_wrapper(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.values_ = values.detach()
        return tensor

    def __repr__(self, **_: object) -> str:  # type: ignore[override]
        return f"OnDevice({self.values_})"

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: OpOverload, types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        return compute(func, args, kwargs or {})


def to_cpu(value: Any) -> Any:
    """The same nested value, with plain tensors in place of those on the stand-in."""
    return tree_map(lambda x: x.values_ if isinstance(x, OnDevice) else x, value)


def compute(func: OpOverload, args: tuple, kwargs: dict) -> object:
    """Run one operator on the CPU, and put the result on the device where a GPU would have it."""
    if asked := kwargs.get("device"):
        on_device = asked == DEVICE
        kwargs = kwargs | {"device": CPU}
    else:
        on_device = any(isinstance(x, OnDevice) for x in tree_leaves((args, kwargs)))
    plain_args, plain_kwargs = to_cpu((args, kwargs))
    result = func(*plain_args, **plain_kwargs)
    is_in_place = bool(args) and isinstance(args[0], Tensor) and result is plain_args[0]
    if is_in_place and isinstance(args[0], OnDevice) and torch.Tag.inplace_view in func.tags:
        return follow_view(func, args, kwargs, args[0])  # Such as a GRU's transpose_.
    if is_in_place and result.shape == args[0].shape:
        return args[0]
    if not on_device:
        return result
    if func.overloadpacket is pack_sequence:
        data, batch_sizes = result
        return OnDevice(data), batch_sizes  # A GPU too leaves the sizes on the CPU.
    return tree_map(lambda x: OnDevice(x) if isinstance(x, Tensor) else x, result)


class Operators(TorchDispatchMode):
    """Tells `on_mix` of every CPU tensor that meets a tensor on the device."""

    def __init__(self, on_mix: Callable[[Tensor], None]) -> None:
        super().__init__()
        self.on_mix = on_mix

    def __torch_dispatch__(
        self, func: OpOverload, types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        if func.overloadpacket in INDEXING and isinstance(args[0], OnDevice):
            tensors = [x for x in (args[0], *args[2:]) if isinstance(x, Tensor)]
        if any(isinstance(x, OnDevice) for x in tensors) and func.overloadpacket not in MAY_MIX:
            for tensor in tensors:
                if not isinstance(tensor, OnDevice) and tensor.dim() > 0:
                    self.on_mix(tensor)
        if func.overloadpacket is pack_sequence and isinstance(args[1], OnDevice):
            raise RuntimeError("'lengths' argument should be a 1D CPU int64 tensor")
        return compute(func, args, kwargs or {})


def names_gpu(value: object) -> bool:
    return isinstance(value, str | torch.device) and str(value).partition(":")[0] in ("cuda", "mlu")


class Redirect(TorchFunctionMode):
    """Sends whatever asks for CUDA by name to `device`, and remembers the lines that asked."""

    def __init__(self, device: torch.device = CPU) -> None:
        super().__init__()
        self.device = device
        self.lines: list[Place] = []

    def __torch_function__(
        self, func: Callable, types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        kwargs = dict(kwargs or {})
        moves = func in (Tensor.to, parse_to)
        if func is Tensor.cuda:
            self.lines.append(running_line())
            return Tensor.to(args[0], self.device)
        if names_gpu(kwargs.get("device")) or (moves and any(map(names_gpu, args))):
            self.lines.append(running_line())
            args = tuple(self.device if names_gpu(arg) else arg for arg in args)
            if "device" in kwargs:
                kwargs["device"] = self.device
        if func in (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor):
            # These build their result below the reach of Operators.
            like = args[0].device if isinstance(args[0], Tensor) else CPU
            if torch.device(kwargs.get("device") or like) == DEVICE:
                return OnDevice(func(*to_cpu(args), **kwargs | {"device": CPU}))
        if func is Tensor.new and isinstance(args[0], OnDevice):
            return OnDevice(func(*to_cpu(args), **kwargs))
        if func == Tensor.data.__set__ and all(isinstance(x, OnDevice) for x in args):  # type: ignore[attr-defined]
            args[0].values_ = args[1].values_  # `x.data = y` reaches only the wrapper.
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__):
            return func(*to_cpu(args), **kwargs)
        return func(*args, **kwargs)


@contextmanager
def stand_in(on_mix: Callable[[Tensor], None]) -> Iterator[Redirect]:
    """Inside this block, `.to(DEVICE)` works."""
    with torch.no_grad(), Redirect(DEVICE) as redirect, Operators(on_mix):
        yield redirect


def move_weights(model: nn.Module) -> None:
    """What `.to(device)` does in libtorch: parameters and buffers move, and nothing else."""
    for module in model.modules():
        for held in (own_parameters(module), own_buffers(module)):
            for name, tensor in list(held.items()):
                if tensor is not None:
                    held[name] = OnDevice(tensor)

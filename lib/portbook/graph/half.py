"""Half precision as a device runs it: each value between two operators is rounded."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from ..core.running.source import Place, running_line
from ..core.tensors import flatten, fresh_copy
from ..core.torch_private import TorchDispatchMode, tree_map_only, writes_in_place

HALF_MAX = 65504
# A GPU sums these in float32, and a CPU is slow at them in half precision.
SUMMED_IN_FLOAT = ("conv", "mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot", "mkldnn_rnn")
Overflows = list[tuple[Place, float]]  # Each line that overflows, and the value that it reaches.


def note_overflow(overflows: Overflows | None, exact: Tensor, place: Place) -> None:
    """An infinity that float32 has too, as in a mask, is no overflow."""
    if overflows is None or not exact.numel():
        return
    finite = exact.nan_to_num(0, 0, 0)
    low, high = float(finite.min()), float(finite.max())
    if high > HALF_MAX or low < -HALF_MAX:
        overflows.append((place, high if high > HALF_MAX else low))


def rounded_on_chip(overflows: Overflows | None, node: fx.Node, value: Any) -> Any:
    """Round a value to half precision, if the chip computes it.

    For `Graph.run`. The host computes in float32.
    """
    only_on_host = node.op == "get_attr" and all(user.meta["host"] for user in node.users)
    if node.meta["host"] or only_on_host:
        return value
    if isinstance(value, Tensor) and value.is_floating_point():
        note_overflow(overflows, value, node.meta["place"])
        return value.half().float()
    return value


def half_copy(model: nn.Module, in_float: Collection[str]) -> nn.Module:
    """`model.half()`, except for the named layers."""
    model = fresh_copy(model)
    exact = {name: fresh_copy(model.get_submodule(name)).state_dict() for name in in_float}
    model.half()
    for name, state in exact.items():
        layer = model.get_submodule(name).float()
        layer.load_state_dict(state)
        layer.register_forward_pre_hook(lambda _, inputs: cast(inputs, torch.half, torch.float))
        layer.register_forward_hook(lambda _, __, output: cast(output, torch.float, torch.half))
    return model


def cast(value: Any, old: torch.dtype, new: torch.dtype) -> Any:
    return tree_map_only(Tensor, lambda x: x.to(new) if x.dtype == old else x, value)


class ConvsInHalf(TorchFunctionMode):
    """A tensor that forward makes is float32. A conv would refuse it before `HalfOnCpu` acts."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_conv = getattr(func, "__name__", "").startswith("conv")
        if is_conv and any(x.dtype == torch.half for x in flatten((args, kwargs))):
            args, kwargs = cast((args, kwargs), torch.float, torch.half)
        return func(*args, **(kwargs or {}))


class HalfOnCpu(TorchDispatchMode):
    """Runs a model in half precision, with its own casts, at the speed of float32."""

    def __init__(self, overflows: Overflows | None) -> None:
        super().__init__()
        self.overflows = overflows

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__
        if not any(x.dtype == torch.half for x in flatten((args, kwargs))):
            return func(*args, **kwargs)
        if self.overflows is not None and not func.is_view and name.endswith("_.Tensor"):
            self.in_float(func, args, kwargs)  # Afterwards, an in-place operator's input is gone.
        if name.startswith(SUMMED_IN_FLOAT) or "attention" in name:
            return self.rounded(func, args, kwargs)
        try:
            result = func(*args, **kwargs)
        except RuntimeError:  # The CPU has no such kernel, or the model mixes the two types.
            return self.rounded(func, args, kwargs)
        is_watched = self.overflows is not None and not (func.is_view or writes_in_place(func))
        if is_watched and any(x.dtype == torch.half and x.isinf().any() for x in flatten(result)):
            self.in_float(func, args, kwargs)
        return result

    def in_float(self, func: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = cast((args, kwargs), torch.half, torch.float)
        exact = func(*args, **kwargs)
        for tensor in flatten(exact):
            if tensor.is_floating_point():
                note_overflow(self.overflows, tensor, running_line())
        return exact

    def rounded(self, func: Any, args: Any, kwargs: Any) -> Any:
        result = cast(self.in_float(func, args, kwargs), torch.float, torch.half)
        return args[0].copy_(result) if writes_in_place(func) else result

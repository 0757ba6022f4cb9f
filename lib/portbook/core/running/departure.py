"""Compare two runs of a model call by call, to find the first line at which they part."""

import re
import sys
import traceback
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..tensors import flatten
from .aliases import restored
from .source import Place, running_line

NO_VALUES = re.compile(r"__get__|new|\w*empty\w*")  # An attribute, or memory that nothing has set.


class Step(NamedTuple):
    place: Place
    sums: Tensor  # Of the call's result and of its magnitudes, which is all that is kept of it.


class Steps(TorchFunctionMode):
    """Notes each torch call that `model` makes inside this block."""

    def __init__(self, model: nn.Module, fewest_axes: int = 1) -> None:
        super().__init__()
        self.fewest_axes = fewest_axes  # Under the tracer, sizes are tensors too, with no axes.
        self.names = {id(module): name for name, module in model.named_modules()}
        self.taken: list[Step] = []

    def __torch_function__(
        self, func: Callable, types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        written = args[0] if name == "__setitem__" else result
        for x in flatten(written):
            is_plain = x.layout == torch.strided and not (x.is_complex() or x.is_quantized)
            if x.dim() >= self.fewest_axes and is_plain and not NO_VALUES.fullmatch(name):
                values = x.double().nan_to_num(0, 0, 0)
                place = running_line()._replace(module=self.running_module())
                self.taken.append(Step(place, torch.stack([values.sum(), values.abs().sum()])))
        return result

    def running_module(self) -> str | None:
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if (name := self.names.get(id(frame.f_locals.get("self")))) is not None:
                return restored(name) or None
        return None


def first_departure(expected: Sequence[Step], actual: Sequence[Step]) -> Place:
    """Where `actual` first runs another line, or gets other values. Empty if it never does."""
    for want, got in zip_longest(expected, actual):
        if not want or not got or want.place != got.place:
            return (got or want).place
        _, magnitude = want.sums
        if (want.sums - got.sums).abs().max() > 1e-5 * magnitude:
            return got.place
    return Place()

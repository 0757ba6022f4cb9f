"""Stamps: digests of what a result was made from. A result is current while its stamp is.

A list of source files can never be complete, since a model may import or read anything. So a
model is stamped by what it is (its tensors) and does (each torch call that it makes).
"""

import hashlib
import re
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from itertools import chain
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from .files import checksum
from .findings import first_line
from .keys import Recipe
from .running.progress import counted
from .running.seeds import seeded
from .running.source import PACKAGE, calling_frame
from .running.standin import Redirect
from .samples import Samples, probes
from .tensors import TO_PYTHON, Tensors, call_model, flatten, fresh_copy, named_tensors
from .torch_private import tree_leaves

ADDRESS = re.compile(r"0x[0-9a-fA-F]+")  # In an object's repr, and another in every process.
SHAPED_BY_VALUES = ("nonzero", "argwhere", "masked_select", "unique", "nms")


class Stamp:
    def __init__(self, *values: object) -> None:
        self.digest = hashlib.sha256()
        self.add(*values)

    def __str__(self) -> str:
        return self.digest.hexdigest()[:32]

    def add(self, *values: object) -> None:
        """Tensors and arrays count by their bytes, and anything else by its repr."""
        for value in values:
            if isinstance(value, Tensor):
                self.add(str(value.dtype), *value.shape)
                dense = value.detach().to_dense().flatten().contiguous()
                self.digest.update(dense.view(torch.uint8).numpy().data)
            elif isinstance(value, np.ndarray):
                self.add(str(value.dtype), *value.shape)
                self.digest.update(value.tobytes())
            elif isinstance(value, Mapping | list | tuple):
                self.add(len(value), *(value.items() if isinstance(value, Mapping) else value))
            elif isinstance(value, CodeType):
                self.add(value.co_code, value.co_names, value.co_consts)
            elif isinstance(value, set | frozenset):
                self.add(sorted(map(repr, value)))
            else:
                text = value if isinstance(value, str) else ADDRESS.sub("", repr(value))
                self.digest.update(text.encode(errors="backslashreplace") + b"\0")


@cache
def library_stamp() -> str:
    """Another portbook or PyTorch may give another result."""
    sources = [
        checksum(file) for file in sorted(PACKAGE.rglob("*")) if file.suffix in (".py", ".yaml")
    ]
    return str(Stamp(sources, version("torch"), version("numpy")))


def step_stamp(source_stamp: str, recipe: Recipe, step: int) -> str:
    """`source_stamp` is the stamp of the model and the samples."""
    return str(Stamp(source_stamp, recipe.digest(step), step))


def samples_stamp(samples: Samples) -> str:
    """Of the tensors and labels as they are loaded, whichever files or code they come from."""
    stamp = Stamp(samples.input_names)
    for name in counted(samples.names):
        stamp.add(name, samples.read(name), samples.labels(name) if samples.labels else None)
    return str(stamp)


class Calls(TorchFunctionMode):
    """Adds each torch call to a stamp: the function, its arguments and the line that makes it."""

    def __init__(self, stamp: Stamp) -> None:
        super().__init__()
        self.stamp = stamp
        self.count = 0
        self.numbers = WeakTensorKeyDictionary()  # Known tensors count by where they came from.
        self.codes: set[CodeType] = set()
        self.reads_values = False

    def know(self, tensors: Tensors) -> None:
        for tensor in tensors:
            self.count += 1
            self.numbers[tensor] = f"tensor {self.count}"

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        self.stamp.add(name, list(kwargs or ()))
        for value in tree_leaves((args, kwargs)):
            self.stamp.add(self.numbers.get(value, value) if isinstance(value, Tensor) else value)
        if frame := calling_frame():
            self.stamp.add(frame.f_lineno)
            if frame.f_code not in self.codes:  # It holds the branches that are not taken, too.
                self.codes.add(frame.f_code)
                self.stamp.add(frame.f_code)
        masks = name == "__getitem__" and any(x.dtype == torch.bool for x in flatten(args[1:]))
        self.reads_values |= masks or name in TO_PYTHON or name in SHAPED_BY_VALUES
        result = func(*args, **(kwargs or {}))
        self.know(flatten(result))
        return result


def weights_stamp(model: nn.Module) -> str:
    stamp = Stamp()
    for name, module in model.named_modules():
        stamp.add(name, type(module).__name__, module.training, dict(named_tensors(vars(module))))
    return str(stamp)


def edit_stamp(model: nn.Module) -> str:
    """Shows an edit in place without running the model: of a tensor, a setting or a hook."""
    stamp = Stamp(weights_stamp(model))
    for module in model.modules():
        for value in vars(module).values():
            if isinstance(value, int | float | str | FunctionType):
                stamp.add(getattr(value, "__code__", value))
            elif isinstance(value, dict | list):
                stamp.add(len(value))
    return str(stamp)


def model_stamp(model: nn.Module, *groups: Samples) -> str:
    """Of the model's calls and outputs on these samples."""
    stamp = Stamp()
    few = probes(*groups, count=2)
    watch(fresh_copy(model), few[0], Calls(Stamp()))  # A first call may fill caches and import.
    model = fresh_copy(model)
    calls = Calls(stamp)
    for module in model.modules():
        calls.know(flatten(vars(module)))
    for sample in few:
        watch(model, sample, calls)
    if calls.reads_values:  # Only then can another sample take another way through the code.
        for sample in chain(*groups):
            watch(model, sample, calls)
    return str(stamp)


def watch(model: nn.Module, sample: Tensors, calls: Calls) -> None:
    inputs = tuple(x.clone() for x in sample)
    calls.know(inputs)
    try:
        with torch.no_grad(), seeded(), Redirect(), calls:
            outputs = call_model(model, inputs)
        calls.stamp.add(flatten(outputs))
    except Exception as error:  # Failing is something that a model does; step 1 reports it.
        calls.stamp.add(first_line(error))

"""Stamps: digests of what a result was made from."""

import hashlib
import re
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from types import CodeType, FunctionType, MethodType

import numpy as np
import torch
from torch import Tensor, nn

from .files import checksum
from .running.progress import counted
from .running.source import PACKAGE
from .samples import Samples
from .torch_private import HOLDERS, LEFT_OVERS, own_buffers, own_modules, own_parameters

ADDRESS = re.compile(r"0x[0-9a-fA-F]+")  # In an object's repr, and another in every process.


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
                dense = value.detach().cpu().to_dense().flatten().contiguous()
                self.digest.update(dense.view(torch.uint8).numpy().data)
            elif isinstance(value, np.ndarray):
                self.add(str(value.dtype), *value.shape)
                self.digest.update(value.tobytes())
            elif isinstance(value, Mapping | list | tuple):
                self.add(len(value), *(value.items() if isinstance(value, Mapping) else value))
            elif isinstance(value, FunctionType | MethodType):
                self.add(getattr(value, "__code__", None))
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
    files = sorted(PACKAGE.rglob("*"))
    sources = [checksum(file) for file in files if file.suffix in (".py", ".yaml")]
    return str(Stamp(sources, version("torch"), version("numpy")))


def samples_stamp(samples: Samples) -> str:
    """Of the tensors and labels as they are loaded, whichever files or code they come from."""
    stamp = Stamp(samples.input_names)
    for name in counted(samples.names):
        stamp.add(name, samples.read(name), samples.labels(name) if samples.labels else None)
    return str(stamp)


def model_stamps(model: nn.Module) -> dict[str, str]:
    """One for each module, tensor, setting and kind of hook in a model, by its name."""
    stamps = {}
    for path, module in model.named_modules(remove_duplicate=False):
        stamps[path or "its layers"] = str(Stamp(type(module).__name__, list(own_modules(module))))
        attributes = vars(module) | own_parameters(module) | own_buffers(module)
        for name in attributes.keys() - HOLDERS - set(LEFT_OVERS):
            value = attributes[name]
            stamps[f"{path}.{name}".lstrip(".")] = str(Stamp(value, settings_of(value)))
    return stamps


def settings_of(value: object) -> list[tuple[str, object]]:
    """The numbers and strings in an object such as a config, which its repr may not show."""
    attributes = getattr(value, "__dict__", {}).items()
    return [(name, item) for name, item in attributes if isinstance(item, int | float | str)]

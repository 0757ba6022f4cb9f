"""Keep step 3's results on disk, under the stamp of what they were made from."""

import inspect
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, fx, nn

from ..core.files import replacing
from ..core.findings import Finding
from ..core.keys import Recipe
from ..core.samples import Samples
from ..core.stamps import Stamp, samples_stamp
from ..core.tensors import flatten
from ..quantize.result import PARTS
from ..tasks.score import ClassScore, OutputScore, Score

DAMAGED = (OSError, RuntimeError, EOFError, ValueError, TypeError, LookupError, pickle.PickleError)


def read_cache(path: Path, stamp: str) -> Any:
    """None if there is no result under this stamp. A cache that cannot be read is no fault."""
    allowed = torch.serialization.safe_globals([*PARTS, Score, OutputScore, ClassScore, Finding])
    with suppress(*DAMAGED), allowed:
        stored_stamp, result = torch.load(path, weights_only=True)
        if stored_stamp == stamp:
            return result
    return None


def write_cache(path: Path, stamp: str, result: object) -> None:
    with suppress(*DAMAGED, AttributeError), replacing(path) as new:
        torch.save((stamp, result), new)


def function_stamp(function: Callable[[], object]) -> str | None:
    """Of a function and all that it refers to, such as the port that it scores; None if unknown."""
    stamp = Stamp()
    try:
        add_value(stamp, function)
    except (TypeError, ValueError, RecursionError):
        return None
    return str(stamp)


def add_value(stamp: Stamp, value: object) -> None:
    if isinstance(value, Samples):
        stamp.add(samples_stamp(value))
    elif isinstance(value, Recipe):
        stamp.add(value.digest(3))
    elif isinstance(value, nn.Module):
        stamp.add(repr(value), [flatten(vars(module)) for module in value.modules()])
    elif isinstance(value, fx.Graph):
        stamp.add(str(value))
    elif isinstance(value, FunctionType) and not value.__module__.startswith("portbook."):
        used = inspect.getclosurevars(value)
        stamp.add(value.__code__)
        add_value(stamp, [value.__defaults__, used.nonlocals, used.globals])
    elif isinstance(value, Mapping):
        add_value(stamp, list(value.items()))
    elif isinstance(value, list | tuple):
        for part in value:
            add_value(stamp, part)
    elif is_dataclass(value) and not isinstance(value, type):
        add_value(stamp, {key: part for key, part in vars(value).items() if key != "seconds"})
    elif isinstance(value, Tensor | str | int | float | FunctionType | ModuleType | None):
        stamp.add(value)
    else:
        raise TypeError(f"Nothing says what a {type(value).__name__} holds.")

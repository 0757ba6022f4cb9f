"""The fix for an exception from the user's code, by what kind of exception it is."""

import re
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..core.findings import first_line, line_text, some
from ..core.running.source import failing_line
from ..core.running.standin import Redirect
from ..core.tensors import Tensors, nested_outputs
from .arguments import arguments_filled, arguments_of, forward_args_line, required_arguments
from .modules import installed_in

OURS = ("torch", "torchvision", "numpy")  # portbook has imported these before any recipe is read.
SHAPES = re.compile(r"shape|size|\bdim|channels|\d ?D\b|values to unpack|indices for", re.I)
TYPES = re.compile(r"dtype|scalar type|input type", re.I)
GRADIENT = re.compile(r"does not require grad|doesn't require grad")


def cause_and_line(error: BaseException) -> str:
    """The error's first line, and where in the user's code it arose, if it did there."""
    place = failing_line(error)
    if not place.file:
        return first_line(error)
    return f"{first_line(error)} ({line_text(place.file, place.line)})"


def package_fix(error: BaseException) -> str | None:
    """What to install. For a module that is missing, or lacks what the code asks of it."""
    if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        name = error.obj.__name__
    elif isinstance(error, AttributeError) and (said := re.match(r"module '(\w+)", str(error))):
        name = said[1]  # NumPy words the error itself.
    elif isinstance(error, ImportError):
        name = error.name or ""
    else:
        return None
    package = name.partition(".")[0]
    if not (module := sys.modules.get(package)):
        return "Install that package beside portbook, or add its folder to import_paths."
    package_folders = iter(getattr(module, "__path__", []))
    folder = Path(next(package_folders, getattr(module, "__file__", "")))
    if package in OURS or package in sys.stdlib_module_names:
        version = getattr(module, "__version__", f"of Python {sys.version.split()[0]}")
        return (
            f"This line was written for another version than {package} {version}, which portbook"
            " itself runs on. Update the line."
        )
    if not (installed := installed_in(folder.parent).get(folder.name)):
        return (
            f"Here {package} is {folder}. If your code means another {package}, put that one's"
            " folder first in import_paths."
        )
    return (
        f"{installed.name} {installed.version} is installed, and this code needs another version:"
        " see its requirements. Put that one in a folder, with `pip install --no-deps --target"
        f" old-packages {installed.name}==VERSION`, add old-packages to import_paths, and restart"
        " any notebook's kernel."
    )


class Lookups(TorchFunctionMode):
    """Describes the last ids that an embedding table did not have."""

    fault = ""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.embedding and args[0].numel():
            ids, table = args[:2]
            low, high = int(ids.min()), int(ids.max())
            if low < 0 or high >= len(table):
                outside = low if low < 0 else high
                self.fault = (
                    f"It looks up id {outside} in an embedding table with ids 0 to"
                    f" {len(table) - 1}. Use the tokenizer or vocabulary of training; or, if the"
                    " ids are positions, shorter inputs."
                )
        return func(*args, **(kwargs or {}))


def forward_fix(
    model: nn.Module, names: list[str], sample: Tensors, error: Exception
) -> str | None:
    """What to change so that forward runs.

    For a cause that lies neither in the shapes nor in one odd sample. `names` are its inputs.
    """
    given = arguments_filled(names)
    taken = arguments_of(model)
    if isinstance(error, TypeError):
        missing = [name for name in required_arguments(model) if name not in given]
        if missing and "required" in str(error):
            return (
                f"The samples leave out forward's {some(missing)}. Add each tensor to every"
                f" sample. For constants, write {forward_args_line(model, dict.fromkeys(missing))}"
            )
        if len(given) > len(taken) > 0:
            return (
                f"Each sample has {len(given)} tensors, and forward takes {some(taken)}. "
                "Leave labels out of the samples."
            )
    if GRADIENT.search(str(error)):
        return (
            "The samples are not at fault: forward computes a gradient, and portbook runs"
            " models under no_grad, as an offline model runs. It cannot port this one as it"
            " is. Replace that call with the derivative's formula, in tensor operations."
        )
    with suppress(Exception), Redirect(), Lookups() as lookups:  # It has failed once already.
        nested_outputs(model, sample)
    return lookups.fault or package_fix(error)


def sample_fix(error: Exception) -> str:
    if TYPES.search(str(error)):
        return "If that line is right, give the samples the types that forward expects."
    if not SHAPES.search(str(error)):
        return "Correct that line. Nothing in the error points to the samples."
    return (
        "If that line is right, the samples do not fit it: check their shapes, batch axis included."
        " For images, input_shape sets those."
    )

"""What a checkpoint holds beside its weights.

That may be a config, for `checkpoint:PATH` in model_args. A whole pickled model also has its class
names and its activations.
"""

from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..core.findings import Finding, InputError, some
from ..core.keys import Recipe
from ..core.running.calling import Entries
from ..core.torch_private import own_modules
from ..core.typed_yaml import MAX_NESTING, MAX_VALUES, TOO_LARGE, map_strings
from .pickles import Inert, as_tensor, read_checkpoint
from .weights import is_module

PREFIX = "checkpoint:"
CONFIG_NAMES = ("cfg", "config", "yaml", "model_config", "model_args", "hyper_parameters")
ACTIVATIONS = nn.modules.activation.__all__


def model_arguments(recipe: Recipe) -> Any:
    """The recipe's model_args, with each `checkpoint:PATH` replaced by that entry."""

    def resolved(text: str) -> object:
        if not text.startswith(PREFIX):
            return text
        if not (path := recipe.checkpoint or recipe.vendor_checkpoint):
            message = f"model_args has {text}, and the recipe names no checkpoint."
            raise InputError(message, "Add checkpoint: and the file's path.")
        saved = read_checkpoint(Path(path))
        return plain(entry_at(saved, text.removeprefix(PREFIX).strip()), text, count())

    return map_strings(resolved, recipe.model_args)


def entries_of(value: object) -> dict[Any, Any]:
    """The items of a dict or a list, or the attributes of a pickled object."""
    if isinstance(value, Inert):
        if value.entries or value.elements:
            return value.entries or dict(enumerate(value.elements))
        if is_module(value):
            return vars(value) | vars(value)["_modules"]
        return {key: item for key, item in vars(value).items() if key != "arguments"}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return dict(value) if isinstance(value, Mapping) else {}


def entry_at(saved: object, path: str) -> object:
    value = saved
    for step in path.split("."):
        entries = {str(key): item for key, item in entries_of(value).items()}
        if step not in entries:
            known = [key for key in entries if not key.startswith("_")]
            fix = f"The keys there are: {some(known, 8) or 'nothing'}. {config_hint(saved)}"
            message = f"model_args has {PREFIX}{path}, and the checkpoint has no {step!r} there."
            raise InputError(message, fix.strip())
        value = entries[step]
    return value


def plain(value: object, name: str, counter: Iterator[int], depth: int = 0) -> object:
    """A config in Python's own types. Its pickled classes are never imported."""
    if depth > MAX_NESTING or next(counter) > MAX_VALUES:
        raise InputError(f"{name} {TOO_LARGE}.", "Use a smaller entry, or type the settings.")
    if is_module(value):
        fix = "Use the entry that holds its settings, as in checkpoint:model.yaml."
        raise InputError(f"{name} is a pickled {type(value).__name__}, not a config.", fix)
    if isinstance(value, str | bytes | int | float | set | Tensor | None):
        return value
    if (simple := simple_value(value)) is not None:
        return simple
    parts = {
        key: plain(item, f"{name}.{key}", counter, depth + 1)
        for key, item in entries_of(value).items()
    }
    if isinstance(value, list | tuple):
        return type(value)(parts.values())
    if isinstance(value, Mapping):
        return parts
    if not isinstance(value, Inert) or (value.arguments and not value.entries):
        kind = getattr(value, "__name__", type(value).__name__)
        message = f"{name} is a pickled {kind}, which only its own code can rebuild."
        fix = "Give each other entry as checkpoint:PATH, and type this entry's value yourself."
        raise InputError(message, fix)
    return list(parts.values()) if value.elements else Entries(parts)


def simple_value(value: Any) -> object:
    """A path, a device or NumPy's numbers, from their inert copies. None for anything else."""
    kind = type(value).__name__
    if kind in ("PosixPath", "WindowsPath", "PurePosixPath", "Path"):
        return str(PurePosixPath(*value.arguments))
    if kind == "device":
        return "cpu"
    if kind == "scalar" and value.arguments[0].arguments[0][0] in "fiub":
        dtype, data = value.arguments
        return np.frombuffer(data, dtype.arguments[0]).item()
    array = as_tensor(value)
    return None if array is None else array.numpy()


def config_paths(saved: object) -> Iterator[str]:
    """Where training scripts usually keep the model's config."""
    for key, value in entries_of(saved).items():
        inner = entries_of(value)
        if key in CONFIG_NAMES and inner:
            yield f"{key}.model" if entries_of(inner.get("model")) else key
        elif is_module(value):
            yield from (f"{key}.{name}" for name in CONFIG_NAMES if entries_of(inner.get(name)))


def config_hint(saved: object) -> str:
    if not (path := next(config_paths(saved), None)):
        return ""
    return f"To pass the checkpoint's config, write {PREFIX}{path} as a value in model_args."


def follow_pickled(model: nn.Module, checkpoint: object, prefix: str) -> list[Finding]:
    """If the weights under `prefix` are those of a pickled model, give `model` its class names."""
    pickled = checkpoint
    for step in prefix.split(".")[:-1]:
        pickled = entries_of(pickled).get(step)
    if not is_module(pickled):
        return []
    names = as_list(vars(pickled).get("names"))
    present = as_list(getattr(model, "names", None))
    # A model that is built from a config has only numbers for names.
    if names and len(present) in (0, len(names)) and all(map(str.isdigit, present)):
        is_dict = isinstance(getattr(model, "names", None), dict)
        vars(model)["names"] = dict(enumerate(names)) if is_dict else names
    return list(other_activations(model, pickled))[:1]


def as_list(names: object) -> list[str]:
    """Class names from a list, or from a dict by class number. Empty for anything else."""
    if isinstance(names, Mapping):
        names = list(names.values())
    if not isinstance(names, list | tuple):
        return []
    return [str(name) for name in names]


def other_activations(model: nn.Module, pickled: Inert, path: str = "") -> Iterator[Finding]:
    """The weights fit whichever activation follows them."""
    for name, theirs in vars(pickled)["_modules"].items():
        ours = own_modules(model).get(name)
        their_kind, our_kind = type(theirs).__name__, type(ours).__name__
        if their_kind != our_kind and their_kind in ACTIVATIONS and our_kind in ACTIVATIONS:
            message = f"The checkpoint's model has {their_kind} here, and yours has {our_kind}."
            fix = "Build the model with the version of the code that trained it."
            yield Finding("other-activation", "error", message, fix, module=path + name)
        elif ours is not None and is_module(theirs):
            yield from other_activations(ours, theirs, f"{path}{name}.")

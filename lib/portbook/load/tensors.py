"""Samples that Python hands over: from a callable in a recipe, or from any iterable."""

import operator
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..core.findings import InputError, some
from ..core.keys import Recipe
from ..core.running.standin import Redirect
from ..core.samples import Samples
from ..core.tensors import Tensors, as_tensor, items_of
from .arguments import (
    arguments_filled,
    arguments_of,
    forward_args_line,
    in_order,
    input_arguments,
    positional_names,
    required_arguments,
)
from .code import find_callable, user_code

MAX_SAMPLES = 100_000
MAX_GB = 32


class Sample(NamedTuple):
    names: list[str]  # Of forward's arguments.
    inputs: Tensors
    label: int | Tensor | None = None  # A class number or a mask.


class Spot(NamedTuple):
    """Where a tensor lies in a `Spool`."""

    start: int
    shape: tuple[int, ...]
    dtype: np.dtype


def from_callable(source: str, recipe: Recipe, model: nn.Module) -> Samples:
    make = find_callable(source, recipe.import_paths)
    with user_code(f"Calling {source}"), Redirect():
        given = enumerate(each_sample(make(), source, model))
        return stored((as_sample(item, index, model, source) for index, item in given), source)


def are_alike(values: Sequence[object]) -> bool:
    """Whether they could be pieces of one tensor, as from x.split(8)."""
    tensors = [x for x in values if isinstance(x, Tensor | np.ndarray)]
    return len(tensors) == len(values) and len({(x.dtype, x.shape[1:]) for x in tensors}) == 1


def each_sample(returned: Any, source: str, model: nn.Module) -> Iterator[object]:
    """A tensor, a dict or a tuple of arguments is one sample; anything else holds several."""
    is_tuple = isinstance(returned, tuple) and any(map(is_array, returned))
    if is_tuple and are_alike(returned) and len(returned) > max(1, len(required_arguments(model))):
        is_split = len({as_tensor(x).untyped_storage().data_ptr() for x in returned}) == 1
        is_tuple = not is_split and len(returned) <= len(input_arguments(model) or returned)
    if is_tuple or isinstance(returned, Tensor | Mapping):
        return iter([returned])
    if operator.length_hint(returned) > MAX_SAMPLES:
        raise too_many(source)
    return iter(returned)


def is_array(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray | int | float)


def as_input(value: object) -> Tensor:
    tensor = as_tensor(value)
    if tensor.is_floating_point():
        tensor = tensor.float()
    return tensor.clone(memory_format=torch.contiguous_format)


def as_sample(given: object, index: int, model: nn.Module, source: str) -> Sample:
    if isinstance(given, Mapping):
        names = in_order(model, list(given), source)
        values = [given[name] for name in names]
    else:
        values = list(given) if isinstance(given, tuple | list) else [given]
        names = positional_names(model, len(values))
    arguments = dict(zip(names, values, strict=True))
    inputs = as_inputs(arguments)
    if odd := [name for name, value in inputs.items() if not is_array(value)]:
        first = inputs[odd[0]]
        kind = "None" if first is None else f"a {type(first).__name__}"
        message = f"Sample {index} of {source} is not usable: {odd[0]} is {kind}."
        raise InputError(message, constants_fix(model, arguments))
    return Sample(list(inputs), tuple(map(as_input, inputs.values())))


def as_inputs(arguments: Mapping[str, object]) -> dict[str, object]:
    """Each tensor in forward's arguments, by its name as an input."""
    inputs: dict[str, object] = {}
    for name, value in arguments.items():
        inputs.update(parts_of(value, name))
    return inputs


def flat_inputs(
    names: list[str], args: Sequence[object], kwargs: dict[str, object]
) -> list[object]:
    """The tensors in a call of forward, in the order of these input names."""
    arguments = dict(zip(arguments_filled(names), args, strict=False)) | kwargs
    given = as_inputs(arguments)
    fits = len(arguments) == len(args) + len(kwargs) and given.keys() == set(names)
    if not fits or not all(map(is_array, given.values())):
        message = f"The port takes a tensor for each of {some(names, 8)}."
        raise InputError(message, "Pass those, and nothing else.")
    return [given[name] for name in names]


def parts_of(value: object, name: str) -> Iterator[tuple[str, object]]:
    """An argument may hold several tensors, as a tokenizer's result does."""
    items = items_of(vars(value) if isinstance(value, SimpleNamespace) else value)
    if not items or any(isinstance(item, int | float | str) for _, item in items):
        yield name, value
        return
    for key, item in items:
        yield from parts_of(item, f"{name}.{key}")


def constants_fix(model: nn.Module, arguments: dict[str, object]) -> str:
    fix = "Give tensors for forward's arguments: one for each, or a dict or list of them."
    kinds = str | int | float | None
    constants = {name: value for name, value in arguments.items() if isinstance(value, kinds)}
    if not constants or not constants.keys() <= set(arguments_of(model)):
        return fix
    line = forward_args_line(model, constants)
    return f"{fix} Remove the other arguments from the samples, and write {line}"


class Spool:
    """Tensors in one temporary file, so that memory does not grow with their number."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(prefix="portbook-")  # noqa: SIM115
        self.size = 0
        weakref.finalize(self, self.file.close)

    def write(self, tensor: Tensor) -> Spot:
        array = tensor.numpy()
        start = self.size
        self.size += self.file.write(array.tobytes())
        return Spot(start, array.shape, array.dtype)

    def read(self, spot: Spot) -> Tensor:
        array = np.empty(spot.shape, spot.dtype)
        self.file.seek(spot.start)
        self.file.readinto(array.reshape(-1).view(np.uint8).data)
        return torch.from_numpy(array).clone()  # PyTorch's own memory is aligned alike every time.


def too_many(source: str) -> InputError:
    message = f"{source} gives more than {MAX_SAMPLES:,} samples, or more than {MAX_GB} GB of them."
    return InputError(message, "Take a few hundred of them, as with itertools.islice.")


def stored(samples: Iterable[Sample], source: str) -> Samples:
    """The samples in a temporary file, since a generator can be read only once."""
    spool = Spool()
    spots: dict[str, list[Spot]] = {}
    shapes = {}
    labels: dict[str, int | Spot] = {}
    input_names: list[str] = []
    for index, sample in enumerate(samples):
        if index == MAX_SAMPLES or spool.size > MAX_GB * 2**30:
            raise too_many(source)
        if index and sample.names != input_names:
            message = f"Sample {index} of {source} has other inputs than the first."
            raise InputError(message, "Give every sample the same ones.")
        input_names = sample.names
        name = str(index)
        spots[name] = [spool.write(x) for x in sample.inputs]
        shapes[name] = tuple(spot.shape for spot in spots[name])
        if isinstance(sample.label, Tensor):
            labels[name] = spool.write(sample.label)
        elif sample.label is not None:
            labels[name] = sample.label
    if not spots:
        raise InputError(f"{source} returned no samples.", "Return a list of input tuples.")

    def read(name: str) -> Tensors:
        return tuple(map(spool.read, spots[name]))

    def read_label(name: str) -> int | Tensor:
        label = labels[name]
        return spool.read(label) if isinstance(label, Spot) else label

    is_labelled = len(labels) == len(spots)
    return Samples(list(spots), read, shapes, input_names, read_label if is_labelled else None)

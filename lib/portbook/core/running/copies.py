"""Copy a model, also one that holds things which Python cannot copy."""

import copy
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType

from torch import Tensor, nn

from ..findings import InputError, first_line


def deep_copy(model: nn.Module) -> nn.Module:
    """The copy shares the model's locks, open files and the like."""
    try:
        return copy.deepcopy(model)
    except Exception:  # Rare, so only now is it worth looking at every attribute.
        ready = dict(substitutes(model, {}))
    try:
        return copy.deepcopy(model, dict(ready))
    except Exception as error:  # The user's __deepcopy__ or __reduce__ may raise anything.
        message = (
            f"portbook works on copies of the model, and {culprit(model, ready)} cannot be copied:"
            f" {first_line(error)}"
        )
        fix = "Set that attribute to None once the model is built, or keep it outside the model."
        raise InputError(message, fix) from None


def substitutes(value: object, seen: dict[int, object]) -> Iterator[tuple[int, object]]:
    """For each thing in `value` that deepcopy refuses: its id, and what the copy holds instead."""
    if id(value) in seen or isinstance(value, type | FunctionType | str | int | float | None):
        return
    seen[id(value)] = value
    if isinstance(value, Tensor):
        if not value.is_leaf:  # A computed one, such as weight_norm's.
            yield id(value), value.detach().clone()
    elif is_handle(value):
        yield id(value), value
    else:
        for part in parts_of(value):
            yield from substitutes(part, seen)


def is_handle(value: object) -> bool:
    """Whether it stands for something outside Python, and so cannot say how to make another."""
    if isinstance(value, nn.Module) or hasattr(type(value), "__deepcopy__"):
        return False
    try:
        value.__reduce_ex__(4)
    except Exception:  # Each such class refuses with a type of its own choice.
        return True
    return False


def parts_of(value: object) -> list[object]:
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple | set):
        return list(value)
    return list(getattr(value, "__dict__", {}).values())


def culprit(model: nn.Module, ready: dict[int, object]) -> str:
    modules = {id(module): module for module in model.modules()}
    for name, module in model.named_modules():
        for attribute, value in vars(module).items():
            try:
                copy.deepcopy(value, ready | modules)
            except Exception:  # As above.
                return "its attribute " + f"{name}.{attribute}".lstrip(".")
    return "this one"

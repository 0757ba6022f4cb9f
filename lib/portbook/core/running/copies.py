"""Copy a model, also one that holds things which Python cannot copy."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import Tensor, nn

from ..findings import InputError, first_line
from ..torch_private import lazy_clone, uncompiled

LARGE = 4096  # Values. A smaller weight is quicker to copy at once.


def deep_copy(model: nn.Module, lazily: bool = False) -> nn.Module:
    """The copy shares the model's locks, open files and the like.

    `lazily`, a weight is copied only when either model writes into it. That changes how the
    original holds its memory, so it is not for the caller's model.
    """
    duplicate, copies = with_copies(model, lazy_weights(model) if lazily else {})
    # Python shares functions, so a lambda over the model would go on running the original.
    for module in list(duplicate.modules()):
        for holder in [vars(module), *vars(module).values()]:
            if isinstance(holder, dict | list):
                for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
                    if isinstance(holder[key], FunctionType | nn.Module):
                        holder[key] = rebound(holder[key], copies)
    return duplicate


def rebound(value: Any, copies: Mapping[int, object], depth: int = 3) -> Any:
    """The same function, not compiled, over the copies of the modules and tensors that it uses."""
    value = uncompiled(value)
    if isinstance(value, nn.Module | Tensor):
        return copies.get(id(value), value)
    if isinstance(value, MethodType) and id(value.__self__) in copies:
        return MethodType(value.__func__, copies[id(value.__self__)])
    if not isinstance(value, FunctionType) or not depth:
        return value

    def cell_for(cell: CellType) -> CellType:
        if cell == CellType():  # Its variable has no value yet.
            return cell
        new = rebound(cell.cell_contents, copies, depth - 1)
        return cell if new is cell.cell_contents else CellType(new)

    space = value.__globals__
    named = [name for name in value.__code__.co_names if isinstance(space.get(name), nn.Module)]
    if moved := {name: copies[id(space[name])] for name in named if id(space[name]) in copies}:
        space = space | moved
    defaults = tuple(rebound(default, copies, depth - 1) for default in value.__defaults__ or ())
    cells = tuple(map(cell_for, value.__closure__ or ()))
    function = FunctionType(value.__code__, space, value.__name__, defaults, cells)
    function.__kwdefaults__, function.__dict__ = value.__kwdefaults__, value.__dict__
    return function


def lazy_copy(x: Tensor) -> Tensor:
    """It takes memory only once one of the two is written."""
    if x.numel() >= LARGE and x.is_contiguous() and x.untyped_storage().nbytes() == x.nbytes:
        with suppress(RuntimeError):  # Memory that torch did not allocate cannot be shared.
            return lazy_clone(x)
    return x.clone()


def lazy_weights(model: nn.Module) -> dict[int, Any]:
    """By the original's id."""
    weights = [x for x in model.parameters() if type(x) is nn.Parameter and not x.is_sparse]
    return {id(x): nn.Parameter(lazy_copy(x.data), x.requires_grad) for x in weights}


def with_copies(model: nn.Module, ready: dict[int, Any]) -> tuple[nn.Module, dict[int, Any]]:
    """The copy, and the copy of each of its parts by the original's id."""
    try:
        return copy.deepcopy(model, copies := dict(ready)), copies
    except Exception:  # Rare, so only now is it worth looking at every attribute.
        ready = ready | dict(substitutes(model, {}))
    try:
        return copy.deepcopy(model, copies := dict(ready)), copies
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

"""Match the samples' tensors with the arguments of the model's forward."""

import inspect
from functools import partial
from typing import Any

from torch import nn

from ..core.findings import InputError, some

LABEL_NAMES = ("label", "labels", "target", "targets", "y")


def arguments_of(model: nn.Module) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def input_arguments(model: nn.Module) -> list[str] | None:
    """Those that a batch's tensors go to, in order; None if forward takes any number.

    An optional flag takes none, and nor do optional labels, for which forward would return a loss.
    """
    names = []
    for own in inspect.signature(model.forward).parameters.values():
        if own.kind == own.VAR_POSITIONAL:
            return None
        is_input = own.default is own.empty or (own.default is None and own.name not in LABEL_NAMES)
        if own.kind > own.POSITIONAL_OR_KEYWORD or not is_input:
            break
        names.append(own.name)
    return names


def required_arguments(model: nn.Module) -> list[str]:
    parameters = inspect.signature(model.forward).parameters
    return [
        name for name in arguments_of(model) if parameters[name].default is inspect.Parameter.empty
    ]


def positional_names(model: nn.Module, count: int) -> list[str]:
    names = arguments_of(model)[:count]
    return names + [f"input_{index}" for index in range(len(names), count)]


def in_order(model: nn.Module, names: list[str], source: str) -> list[str]:
    """Named inputs in the order of forward's arguments."""
    arguments = arguments_of(model)
    takes_any = inspect.getfullargspec(inspect.unwrap(model.forward)).varkw
    if (unknown := [name for name in names if name not in arguments]) and not takes_any:
        fix = (
            f"Name them after forward's arguments: {some(arguments, 8)}. Labels go in a file of"
            " their own."
        )
        raise InputError(f"{source} has {some(unknown)}, which forward does not take.", fix)
    return [name for name in arguments if name in names] + unknown


def pass_by_name(model: nn.Module, names: list[str]) -> None:
    """Samples are tuples. Where they skip an optional argument, a hook turns them into keywords."""
    keyword_only = inspect.getfullargspec(inspect.unwrap(model.forward)).kwonlyargs
    if names != positional_names(model, len(names)) or set(names) & set(keyword_only):
        model.register_forward_pre_hook(partial(as_keywords, names), with_kwargs=True)


def as_keywords(names: list[str], model: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
    return (), dict(zip(names, args, strict=False)) | kwargs

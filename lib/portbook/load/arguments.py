"""Match the samples' tensors with the arguments of the model's forward."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from inspect import Parameter, signature

import yaml
from torch import Tensor, nn

from ..core.findings import InputError, some
from ..core.running.calling import BINDINGS, Binding

LABEL_NAMES = ("label", "labels", "target", "targets", "y", "gt")
TRAINING_FLAGS = ("train", "training", "is_train", "is_training")
STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)  # *args and **kwargs.
CONSTANTS = "_portbook_forward_args"  # The attribute of portbook's own copy that holds them.


def constants_of(model: nn.Module) -> dict[str, object]:
    return vars(model).get(CONSTANTS, {})


def open_parameters(model: nn.Module) -> list[Parameter]:
    """Those of forward that the recipe's forward_args leaves to the samples."""
    parameters = signature(model.forward).parameters.values()
    return [parameter for parameter in parameters if parameter.name not in constants_of(model)]


def arguments_of(model: nn.Module) -> list[str]:
    return [each.name for each in open_parameters(model) if each.kind not in STARRED]


def names_of_kind(model: nn.Module, kind: int) -> set[str]:
    return {each.name for each in open_parameters(model) if each.kind == kind}


def input_arguments(model: nn.Module, labels: Collection[str] = LABEL_NAMES) -> list[str] | None:
    """Those that a batch's tensors go to, in order; None if forward takes any number.

    An optional flag takes none, and nor do optional labels, for which forward would return a loss.
    """
    names = []
    for parameter in open_parameters(model):
        if parameter.kind == parameter.VAR_POSITIONAL:
            return None
        is_input = parameter.default is parameter.empty or (
            isinstance(parameter.default, Tensor | None) and parameter.name not in labels
        )
        if parameter.kind > parameter.POSITIONAL_OR_KEYWORD or not is_input:
            break
        names.append(parameter.name)
    return names


def required_arguments(model: nn.Module) -> list[str]:
    required = {each.name for each in open_parameters(model) if each.default is each.empty}
    return [name for name in arguments_of(model) if name in required]


def positional_names(model: nn.Module, count: int) -> list[str]:
    names = arguments_of(model)[:count]
    return names + [f"input_{index}" for index in range(len(names), count)]


def arguments_filled(names: Iterable[str]) -> list[str]:
    """The inputs `text.input_ids` and `text.attention_mask` both fill `text`."""
    return list(dict.fromkeys(name.partition(".")[0] for name in names))


def refuse_unknown(model: nn.Module, source: str, unknown: list[str], fix: str) -> None:
    """A forward with **kwargs takes any name."""
    if unknown and not names_of_kind(model, Parameter.VAR_KEYWORD):
        raise InputError(f"{source} has {some(unknown)}, which forward does not take.", fix)


def in_order(model: nn.Module, names: list[str], source: str) -> list[str]:
    """Named inputs in the order of forward's arguments, without those that forward_args sets."""
    arguments = arguments_of(model)
    given = [name for name in arguments_filled(names) if name not in constants_of(model)]
    unknown = [name for name in given if name not in arguments]
    fix = f"Name them after forward's arguments: {some(arguments, 8)}. Put labels in another file."
    refuse_unknown(model, source, unknown, fix)
    ordered = []
    for argument in arguments + unknown:
        ordered += [name for name in names if name.partition(".")[0] == argument]
    return ordered


def pass_by_name(model: nn.Module, names: list[str]) -> None:
    """Samples are flat tuples. Note how they reach forward, where that is not one by one."""
    filled = arguments_filled(names)
    keyword_only = names_of_kind(model, Parameter.KEYWORD_ONLY)
    by_keyword = filled != positional_names(model, len(filled)) or bool(keyword_only & set(filled))
    BINDINGS.pop(model, None)
    if by_keyword or filled != names:
        BINDINGS[model] = Binding(names, by_keyword)


def set_constants(model: nn.Module, constants: Mapping[str, object]) -> None:
    """From now on, every call of this model passes them to forward."""
    known = [*arguments_of(model), *constants_of(model)]
    unknown = [name for name in constants if name not in known]
    refuse_unknown(model, "forward_args", unknown, f"Its arguments are: {some(known, 8)}.")
    vars(model)[CONSTANTS] = constants_of(model) | dict(constants)
    hook = partial(with_constants, arguments_of(model))
    model.register_forward_pre_hook(hook, with_kwargs=True)


def with_constants(
    names: list[str], model: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[tuple[object, ...], dict[str, object]]:
    """A pre-hook. Inputs go by `names` if, by position, one would land on a constant."""
    constants = constants_of(model)
    by_position = list(signature(model.forward).parameters)[: len(args)]
    if constants.keys() & set(by_position):
        if len(args) > len(names):
            message = f"forward_args leaves {len(names)} arguments, but {len(args)} are given"
            raise TypeError(message)
        kwargs = dict(zip(names, args, strict=False)) | kwargs
        args = ()
    return args, constants | kwargs


def training_flags(model: nn.Module) -> list[str]:
    """Arguments by which forward trains unless it is told not to, whatever .eval() says."""
    flags = [each for each in open_parameters(model) if each.name in TRAINING_FLAGS]
    return [flag.name for flag in flags if flag.default is True or flag.default is flag.empty]


def flags_that_are_on(model: nn.Module) -> list[str]:
    parameters = signature(model.forward).parameters
    return [flag for flag in training_flags(model) if parameters[flag].default is True]


def forward_args_line(model: nn.Module, values: Mapping[str, object]) -> str:
    """The recipe's line that sets these arguments too, and turns any training flag off."""
    constants = constants_of(model) | dict(values) | dict.fromkeys(training_flags(model), False)
    text = yaml.safe_dump(constants, default_flow_style=True, sort_keys=False, width=1000)
    return f"forward_args: {text.strip()}"

"""Find the weights that a model's builder has left as they were first drawn."""

from collections.abc import Callable
from contextlib import suppress
from inspect import isfunction
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from ..core.findings import Finding, Findings, some
from ..core.tensors import Tensors, flatten, fresh_copy, relative_error
from ..core.torch_private import TorchDispatchMode
from .task import cpu_outputs

UNTRAINED = "_portbook_untrained"  # The attribute of portbook's own copy that names them.


class Draws(TorchDispatchMode):
    """Follows random numbers from tensor to tensor. Loading replaces them, and training ends it."""

    def __init__(self) -> None:
        super().__init__()
        # By storage, which views and parameters share: how many of its values are random.
        self.random: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        self.has_trained = False

    def __torch_dispatch__(
        self, func: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.__name__.partition(".")[0]
        self.has_trained |= "backward" in name
        is_drawn = torch.Tag.nondeterministic_seeded in func.tags  # type: ignore[attr-defined]
        overwrites = name in ("copy_", "fill_", "zero_")
        is_random = is_drawn or any(map(self.is_random, storages(args[overwrites:])))
        for x in flatten(result):
            for storage in storages(x):
                left = self.random.get(storage, 0)
                if is_random:
                    self.random[storage] = left or x.numel()
                elif overwrites and left:  # A head that is only set to zero is not trained either.
                    is_zero = name != "copy_" and not any(args[1:])
                    self.random[storage] = max(left - x.numel(), is_zero)
        return result

    def left_in(self, model: nn.Module) -> list[str]:
        """The weights that are still random. Not the biases, whose zeros may be meant."""
        weights = {name: x for name, x in model.named_parameters() if len(x.size()) > 1}
        drawn = [name for name in weights if any(map(self.is_random, storages(weights[name])))]
        return [] if self.has_trained else drawn

    def is_random(self, storage: object) -> bool:
        return bool(self.random.get(storage))


def storages(value: object) -> list[object]:
    return [x.untyped_storage() for x in flatten(value) if x.layout == torch.strided]


def are_meant(names: list[str], model: nn.Module, build: object) -> bool:
    """Whether the recipe's own callable seeds a model of random weights, as one for a test does.

    A seed elsewhere is a training script's, and a random head on loaded weights is never meant.
    """
    sizes = {name: x.size().numel() for name, x in model.named_parameters()}
    is_mostly_random = 2 * sum(sizes[name] for name in names) > sum(sizes.values())
    called = build.__code__.co_names if isfunction(build) else ()
    return is_mostly_random and "manual_seed" in called and "load_state_dict" not in called


def untrained_weights(model: nn.Module, sample: Tensors) -> Findings:
    """An error if random weights reach the outputs. A head that is only for training does not."""
    if not (names := vars(model).get(UNTRAINED)):
        return Findings()
    ruined = fresh_copy(model)
    weights = dict(ruined.named_parameters())
    for name in names:
        weights[name].data.fill_(torch.nan)
    with suppress(Exception):  # A model may refuse NaN in any way, and then it has read them.
        if not relative_error(*(flatten(cpu_outputs(each, sample)) for each in (model, ruined))):
            return Findings()
    message = f"The recipe names no checkpoint, and these weights are still random: {some(names)}."
    fix = "Add checkpoint: with the path of the trained weights, or load them in your callable."
    return Findings([Finding("no-checkpoint", "error", message, fix)])

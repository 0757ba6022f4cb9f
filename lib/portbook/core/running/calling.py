"""How a sample, which is a flat tuple of tensors, becomes the arguments of forward."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn


class Entries(dict):
    """Read by key or by attribute, as a tokenizer's result and most configs are."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no entry {name!r}, only {', '.join(map(str, self))}")
        return self[name]


def nested(values: dict[str, Any]) -> dict[str, Any]:
    """`text.input_ids` becomes an entry of `text`, and `images.0` an item of the list `images`."""
    result = {}
    for key in dict.fromkeys(name.partition(".")[0] for name in values):
        if key in values:
            result[key] = values[key]
            continue
        inside = [name for name in values if name.startswith(f"{key}.")]
        parts = nested({name.partition(".")[2]: values[name] for name in inside})
        is_list = list(parts) == [str(index) for index in range(len(parts))]
        result[key] = list(parts.values()) if is_list else Entries(parts)
    return result


@dataclass(frozen=True)
class Binding:
    """For samples that skip an argument, or fill one with several tensors. It is a forward hook."""

    names: Sequence[str]
    by_keyword: bool

    def __call__(
        self, model: nn.Module, args: Sequence[object], kwargs: dict
    ) -> tuple[tuple, dict]:
        arguments = nested(dict(zip(self.names, args, strict=False)))
        if self.by_keyword:
            return (), arguments | kwargs
        return tuple(arguments.values()), kwargs


# Kept beside a model, which may be the caller's. Only portbook's copies of it get the hook.
BINDINGS: WeakKeyDictionary[nn.Module, Binding] = WeakKeyDictionary()


class Reached(BaseException):
    """A hook's way to end forward early with these outputs. No `except Exception` catches it."""

    def __init__(self, outputs: object) -> None:
        self.outputs = outputs

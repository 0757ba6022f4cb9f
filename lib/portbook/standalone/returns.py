"""Put flat outputs back in the containers that the model's forward returns, for `decode`."""

from collections import namedtuple
from types import SimpleNamespace
from typing import Any, Iterator


class Parts(dict):
    """Stands for any kind of dict: read it by key, by attribute or by position."""

    def __init__(self, pairs: list) -> None:
        super().__init__(pairs)
        self.__dict__.update((key, x) for key, x in pairs if not hasattr(dict, str(key)))

    def __missing__(self, key: Any) -> Any:
        if isinstance(key, str):
            raise KeyError(key)
        return tuple(self.values())[key]


def rebuilt(form: Any, tensors: Iterator) -> Any:
    """`form` is the manifest's `returns`."""
    if not isinstance(form, dict):  # Such as None, or a number.
        return form
    if form["kind"] == "tensor":
        return next(tensors)
    parts = [rebuilt(part, tensors) for part in form["parts"]]
    if form["kind"] == "dict":
        return Parts(list(zip(form["keys"], parts)))
    if form["kind"] == "object":
        return SimpleNamespace(**dict(zip(form["keys"], parts)))
    if form["kind"] == "namedtuple":
        return namedtuple("Returned", form["keys"])(*parts)
    return tuple(parts) if form["kind"] == "tuple" else parts

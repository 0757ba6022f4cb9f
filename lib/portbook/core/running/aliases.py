"""Plain stand-ins for odd module names.

PyTorch's exporters paste names into code that they then run, so a quote, a keyword or a Chinese
name breaks them. They get a copy of the model with aliases, and the user's names are restored
afterwards.
"""

import keyword
import re
from typing import Any

from torch import nn

from ..torch_private import HOLDERS, rename_unsaved_buffers


def alias(name: Any) -> Any:
    """A plain name stays as it is, and so does a key that is no string."""
    if not isinstance(name, str):
        return name
    if re.fullmatch(r"[\w -]*", name, re.ASCII) and not keyword.iskeyword(name):
        return name
    return f"alias{name.encode().hex()}z"


def restored(path: str) -> str:
    """This text, with the user's names in place of aliases."""

    def original(match: re.Match[str]) -> str:
        return bytes.fromhex(match[1]).decode(errors="replace")

    return re.sub(r"alias((?:[0-9a-f]{2})+)z", original, path)


class Aliased(dict):
    """Lists the aliases, and still answers to the names that the model's code uses."""

    def __getitem__(self, name: object) -> object:
        return super().__getitem__(alias(name))

    def __contains__(self, name: object) -> bool:
        return super().__contains__(alias(name))


def odd_holders(model: nn.Module) -> list[tuple[nn.Module, str]]:
    found = []
    for module in model.modules():
        for holder in HOLDERS:
            names = getattr(module, holder).keys()
            if any(alias(name) != name for name in names):
                found.append((module, holder))
    return found


def use_aliases(model: nn.Module) -> nn.Module:
    for module, holder in odd_holders(model):
        entries = vars(module)[holder]
        vars(module)[holder] = Aliased({alias(name): held for name, held in entries.items()})
        rename_unsaved_buffers(module, alias)
    return model

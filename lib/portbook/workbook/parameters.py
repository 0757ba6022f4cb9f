"""The parameters that papermill was given, and that the running notebook does not declare."""

import re
import sys
from itertools import pairwise
from typing import Any

from ..core.findings import InputError, nearest
from ..core.recipe import refuse_unknown

DECLARED = re.compile(r"(?m)^(\w+): \w+ = ")  # A line of a notebook's own cell of parameters.
INJECTED = "# Parameters\n"  # How papermill's cell begins.


def undeclared_parameters() -> tuple[dict[str, Any], list[str]]:
    """Those parameters, and the names that the notebook does declare.

    A reader may begin a cell as papermill does. But papermill's directly follows the declared
    ones, and papermill takes no input from a person.
    """
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    kernel = getattr(shell, "kernel", None)
    if not shell or not kernel or kernel.get_parent().get("content", {}).get("allow_stdin"):
        return {}, []
    for before, cell in pairwise(shell.user_ns["In"]):
        if declared := DECLARED.findall(before):
            names = re.findall(r"(?m)^(\w+) = ", cell) if cell.startswith(INJECTED) else []
            return {name: shell.user_ns[name] for name in names if name not in declared}, declared
    return {}, []


def injected_keys() -> dict[str, Any]:
    """The recipe keys that papermill was given beside this notebook's own parameters."""
    keys, _ = undeclared_parameters()
    refuse_unknown(keys)
    return keys


def refuse_other_parameters() -> None:
    """Raise InputError if papermill was given a parameter that this notebook does not declare.

    papermill itself only warns, and then ignores the parameter.
    """
    given, declared = undeclared_parameters()
    for name in given:
        raise InputError(f"{name!r} is no parameter of this notebook.", nearest(name, declared))

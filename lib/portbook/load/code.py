"""Import and call the user's Python: `FILE.py:callable` or `package.module:callable`."""

import importlib
import sys
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from ..core.findings import InputError, some
from ..core.running.seeds import seeded
from ..core.running.source import failing_line
from ..standalone.importing import folders_for, import_file
from .failures import cause_and_line, package_fix
from .modules import IMPORTS


@contextmanager
def user_code(doing: str) -> Iterator[None]:
    """Run the user's code with fixed seeds, so that every notebook gets the same results."""
    try:
        # Leave no __pycache__ among the user's files. Hide portbook's options from their argparse.
        with mock.patch.multiple(sys, dont_write_bytecode=True, argv=sys.argv[:1]), seeded():
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # The user's code may raise anything.
        fix = "Correct that line, or the recipe's model_args."
        if for_package := package_fix(error):
            fix = for_package
        elif isinstance(error, TypeError) and not failing_line(error).file:
            fix = "Give exactly its arguments in the recipe, as in model_args: {num_classes: 3}."
        elif isinstance(error, FileNotFoundError):
            fix = (
                f"Paths in your code are relative to the current folder, {Path.cwd()}. Those in"
                " model_args may be relative to the recipe's folder; write a folder as ./name."
            )
        raise InputError(f"{doing} raised {cause_and_line(error)}", fix) from None


def find_callable(spec: str, import_paths: Sequence[str] = ()) -> Any:
    source, _, name = spec.rpartition(":")
    if not source or spec.lower().endswith(".py"):
        fix = "Write FILE.py:callable, such as model.py:build."
        raise InputError(f"{spec!r} names no callable.", fix)
    is_file = source.lower().endswith(".py")
    folders = list(import_paths)
    if is_file:
        beside, *above = folders_for(Path(source))
        folders = [beside, *folders, *above]
    IMPORTS.forget(folders)
    sys.path[:] = list(dict.fromkeys(folders + sys.path))
    importlib.invalidate_caches()
    with user_code(f"Importing {source}"):
        found: Any = import_file(Path(source)) if is_file else importlib.import_module(source)
    for part in name.split("."):
        if not hasattr(found, part):
            fix = f"It defines: {some(callables_in(found), 8) or 'no callable'}."
            raise InputError(f"{source} defines no {name!r}.", fix)
        found = getattr(found, part)
    return found


def callables_in(module: types.ModuleType) -> list[str]:
    """Those that it defines, and does not just import."""
    found = {name: value for name, value in vars(module).items() if callable(value)}
    return [name for name in found if getattr(found[name], "__module__", "") == module.__name__]

"""Import and call the user's Python: `FILE.py:callable` or `package.module:callable`."""

import importlib
import importlib.util
import sys
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

from ..core.findings import InputError, first_line, some
from ..core.seeds import seeded
from ..core.source import failing_line, is_model_code

PARENT = "portbook_user"  # A package for the user's file to live in.
_imported: list[str] = []  # The user's modules that the last import brought in.
SOURCE_FILES: set[Path] = set()  # Every file of the user's that has been imported.


@contextmanager
def user_code(doing: str) -> Iterator[None]:
    """Run the user's code with fixed seeds, so that every notebook gets the same results."""
    before = sys.dont_write_bytecode, sys.argv
    # Leave no __pycache__; show argparse no options.
    sys.dont_write_bytecode, sys.argv = True, sys.argv[:1]
    try:
        with seeded():
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        file, line, _ = failing_line(error)
        fix = "Correct that line, or the recipe's model_args."
        if isinstance(error, ImportError):
            fix = (
                "Install that package beside portbook, or add its folder to the recipe's"
                " import_paths."
            )
        elif isinstance(error, FileNotFoundError):
            fix = (
                f"Paths in model_args and in your code count from the current folder, {Path.cwd()}."
                " Give a whole one."
            )
        raise InputError(
            f"{doing} raised {first_line(error)}" + (f" ({file}:{line})" if file else ""), fix
        ) from None
    finally:
        sys.dont_write_bytecode, sys.argv = before


def find_callable(spec: str, import_paths: Sequence[str] = ()) -> Any:
    source, _, name = spec.rpartition(":")
    if not source or spec.lower().endswith(".py"):
        raise InputError(
            f"{spec!r} names no callable.", "Write FILE.py:callable, such as model.py:build."
        )
    is_file = source.lower().endswith(".py")
    folders = (
        [str(Path(source).parent), *import_paths, *package_root(Path(source))]
        if is_file
        else list(import_paths)
    )
    # The files may have been edited, or be another model's with the same names.
    for stale in _imported:
        sys.modules.pop(stale, None)
    sys.path[:] = list(dict.fromkeys(folders + sys.path))
    importlib.invalidate_caches()
    known = set(sys.modules)
    try:
        with user_code(f"Importing {source}"):
            found: Any = import_file(Path(source)) if is_file else importlib.import_module(source)
    finally:
        _imported[:] = [
            name for name in set(sys.modules) - known if is_users(sys.modules[name], folders)
        ]
        files = (vars(sys.modules[name]).get("__file__") for name in _imported)
        SOURCE_FILES.update(Path(file) for file in files if file)
    for part in name.split("."):
        if not hasattr(found, part):
            own = [
                k
                for k, v in vars(found).items()
                if callable(v) and getattr(v, "__module__", "") == found.__name__
            ]
            raise InputError(
                f"{source} defines no {name!r}.", f"It defines: {some(own, 8) or 'no callable'}."
            )
        found = getattr(found, part)
    return found


def package_root(path: Path) -> list[str]:
    """The folder from which the file's own package can be imported by name, if it lies in one."""
    packages = list(takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents))
    return [str(packages[-1].parent)] if packages else []


def import_file(path: Path) -> types.ModuleType:
    """Inside a stand-in package for each near folder, so that `from ..blocks import` works."""
    name = PARENT
    for level, folder in enumerate(path.parents[:3][::-1]):
        name += f"._{level}" if level else ""
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(folder)]
    name += f".{path.stem.replace('.', '_')}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def is_users(module: types.ModuleType, folders: Sequence[str]) -> bool:
    file = vars(module).get("__file__") or next(iter(vars(module).get("__path__", [])), "")
    package = vars(module).get("__name__", "").partition(".")[0]
    if package in (PARENT, "portbook") or "-packages" in file:
        return package == PARENT
    return is_model_code(file) and any(Path(file).is_relative_to(folder) for folder in folders)

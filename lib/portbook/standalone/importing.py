"""Import files by their paths, without mixing them up with other modules of the same names."""

import importlib.machinery
import importlib.util
import sys
import types
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Iterator

PARENT = "portbook_user"  # A package for the user's file to live in.


def folders_for(path: Path) -> list:
    """Where a file's imports are found: beside it, and beside its package, if it lies in one."""
    packages = list(takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents))
    return [str(folder.parent) for folder in [path] + packages[-1:]]


def import_file(path: Path) -> types.ModuleType:
    """Inside a stand-in package for each near folder, so that `from ..blocks import` works."""
    name = PARENT
    for level, folder in enumerate(list(path.parents)[:3][::-1]):
        if level:
            name += "._{}".format(level)
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(folder)]
    name += "." + path.stem.replace(".", "_")
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, str(path), loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def forget(names: list) -> dict:
    """Take these modules and packages, with all their parts, out of sys.modules."""
    keys = [key for key in sys.modules if key.split(".")[0] in names]
    return {key: sys.modules.pop(key) for key in keys}


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """A saved folder's files import one another by plain names, such as `model`."""
    names = [file.stem for file in folder.glob("*.py")] + ["standalone"]
    others = forget(names)
    path, writes_none = sys.path, sys.dont_write_bytecode
    sys.path, sys.dont_write_bytecode = [str(folder.absolute())] + path, True
    try:
        importlib.invalidate_caches()
        yield
    finally:
        sys.path, sys.dont_write_bytecode = path, writes_none
        forget(names)
        sys.modules.update(others)

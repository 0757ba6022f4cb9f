"""The user's `decode` in a saved folder: whether its file is copied in, and what it is given."""

import ast
import inspect
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import chdir, suppress
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from unittest import mock

from torch import Tensor

from ..core.keys import IN_MEMORY
from ..core.recipe import file_of
from ..core.running.source import is_installed, is_model_code
from ..core.tensors import items_of, nested_outputs, run_copy
from ..standalone.importing import import_file
from ..standalone.returns import rebuilt
from .parts import Parts

FOLDER = "decode"
PATH = re.compile(r"""[\s"'=(~]/[^\s/]+/\w|\b[A-Za-z]:[/\\]+\w\w+[/\\]""")  # Of any machine.


def form_of(returned: object) -> object:
    """The manifest's `returns`: the containers around the outputs, for standalone/returns.py."""
    if isinstance(returned, Tensor):
        return {"kind": "tensor"}
    keys, parts = [key for key, _ in items_of(returned)], [x for _, x in items_of(returned)]
    if not keys and not isinstance(returned, Mapping | tuple | list):
        return returned if isinstance(returned, int | str) or is_finite(returned) else None
    form = {"kind": "dict", "keys": [key if isinstance(key, int) else str(key) for key in keys]}
    if hasattr(returned, "_fields"):
        form["kind"] = "namedtuple"
    elif not isinstance(returned, Mapping | tuple | list):
        form["kind"] = "object"  # A dataclass.
    elif not isinstance(returned, Mapping):
        form = {"kind": "tuple" if isinstance(returned, tuple) else "list"}
    return form | {"parts": list(map(form_of, parts))}


def is_finite(value: object) -> bool:
    return isinstance(value, float) and value - value == 0


def decode_source(parts: Parts) -> tuple[Path, str] | None:
    """The file that holds `decode`, and its name there. None if no other program can import it."""
    spec, function = parts.recipe.decode or "", getattr(parts.task.decode, "__wrapped__", None)
    if not function:  # It runs the rest of forward, after a cut.
        return None
    if file := file_of("decode", spec):
        return Path(file), spec.rpartition(":")[2]
    module, name = inspect.getmodule(function), getattr(function, "__name__", "")
    is_named = module and module.__name__ != "__main__" and vars(module).get(name) is function
    file = getattr(module, "__file__", None)
    return (Path(file), name) if is_named and file else None


def copy_decode(folder: Path, parts: Parts) -> dict[str, object]:
    """Copy its file if that holds nothing else of the user's, and works alone.

    Returns the keys for the manifest's `decoding`.
    """
    if not (source := decode_source(parts)):
        return {}
    file, name = source
    if not is_model_code(str(file)) and not is_installed(file):  # portbook's, for torchvision.
        return {"file": f"standalone/{file.name}:{name}"}
    keys: dict[str, object] = {"decode": f"{file.name}:{name}"}
    if not is_apart(file, name, parts) or not works_alone(file, name, parts):
        return keys
    (folder / FOLDER).mkdir()
    shutil.copyfile(file, folder / FOLDER / file.name)
    packages = imports_of(file) - sys.stdlib_module_names
    return keys | {"file": f"{FOLDER}/{file.name}:{name}", "imports": sorted(packages)}


def is_apart(file: Path, name: str, parts: Parts) -> bool:
    """From the code of the model and of the samples. It may import only installed packages."""
    keys = "model", "calibration", "evaluation", "metric"
    named = [getattr(parts.recipe, key) or "" for key in keys]
    modules = [spec.rpartition(":")[0] for spec in named]
    modules += [type(module).__module__ for module in parts.model.modules()]
    files = [getattr(sys.modules.get(module), "__file__", None) for module in modules]
    files += map(file_of, keys, named)
    if is_installed(file) or file in map(Path, filter(None, files)):
        return False
    # No recipe says where samples in memory come from, so any other name may make them.
    if parts.recipe.model == IN_MEMORY and unused_names(file) - {name}:
        return False
    has_path = PATH.search(file.read_text("utf-8", "replace"))
    return not has_path and all(map(is_package, imports_of(file)))


def unused_names(file: Path) -> set[str]:
    """The functions, classes and constants that a file defines, and never reads."""
    tree = ast.parse(file.read_bytes())
    defined = {getattr(node, "name", "") for node in tree.body}
    defined |= {getattr(x, "id", "") for node in tree.body for x in getattr(node, "targets", [])}
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    return defined - {node.id for node in names if isinstance(node.ctx, ast.Load)} - {""}


def imports_of(file: Path) -> set[str]:
    """The first part of each name. It is empty for a relative import."""
    names = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names.append("" if node.level else node.module or "")
    return {name.partition(".")[0] for name in names}


def is_package(name: str) -> bool:
    """Whether a receiver can install it, or has it already."""
    if name in sys.stdlib_module_names or name in ("", "portbook", "__main__"):
        return name in sys.stdlib_module_names
    spec = find_spec(name)
    return bool(spec and is_installed(spec.origin or ""))


def works_alone(file: Path, name: str, parts: Parts) -> bool:
    """Whether a copy in an empty folder gives the same answer. It may read a file beside it."""
    sample, task = parts.examples.samples[0], parts.task
    outputs = run_copy(parts.model, sample)
    form = form_of(nested_outputs(parts.model, sample))
    with (
        tempfile.TemporaryDirectory(prefix="portbook-") as scratch,
        chdir(scratch),
        mock.patch.object(sys, "dont_write_bytecode", True),
        suppress(Exception),  # The user's code may fail in any way.
    ):
        decode = attrgetter(name)(import_file(Path(shutil.copy(file, scratch))))
        answer = task.as_answer(decode(rebuilt(form, (x.clone() for x in outputs))))
        return task.summary(answer) == task.summary(task.answers(outputs)[0])
    return False

"""Notice that a job's files, or the model that it handed out, are no longer what it loaded."""

import builtins
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from traceback import walk_stack
from typing import Any
from unittest import mock

from torch import nn

from ..core.files import checksum
from ..core.findings import InputError, some
from ..core.keys import Recipe
from ..core.recipe import PATH_KEYS, file_of
from ..core.running.source import PACKAGE, is_installed, is_model_code
from ..core.stamps import Stamp, model_stamps
from ..core.tensors import Tensors, fresh_copy, run_model
from ..preprocessing.images import find_files
from .modules import IMPORTS, source_of
from .samples import UNPACKED

Files = dict[str, str]  # The checksum of each path.
# Files there change by themselves. The last is how ~/.cache and ~/.config begin.
SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", os.path.expanduser(f"~{os.sep}."))
AGAIN = (
    "Run again from the cell or line that makes the job. It calls open_run, Job.from_recipe or"
    " portbook.port."
)


@contextmanager
def noting_files(files: Files, named: Iterable[str] = ()) -> Iterator[None]:
    """If the block succeeds, add to `files` the `named` ones, and each that it read or imported.

    A model may read any file, such as a config, so the recipe cannot list them all.
    """
    before = {path: content_stamp(path) for path in named}  # Training may replace a checkpoint.
    opened: set[str] = set()
    written: set[str] = set()  # Such as a cache. The model itself changes these.
    real_open = io.open

    def noting_open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, str | os.PathLike):
            path = os.path.abspath(file)
            (opened if mode in ("r", "rb", "rt") else written).add(path)
            if path not in written and is_users_file(path) and is_importing():
                IMPORTS.configs.add(path)
        return real_open(file, mode, *args, **kwargs)

    with (
        mock.patch.object(io, "open", noting_open),
        mock.patch.object(builtins, "open", noting_open),
        IMPORTS.noting(opened),
    ):
        yield
    read = filter(is_users_file, sorted(opened - written))
    for path, stamp in ({path: content_stamp(path) for path in read} | before).items():
        files.setdefault(path, stamp)


def is_importing() -> bool:
    """Whether a module's own code is running, because something imports it."""
    return any("importlib._bootstrap" in frame.f_code.co_filename for frame, _ in walk_stack(None))


def is_users_file(path: str) -> bool:
    is_library = is_installed(path) or Path(path).is_relative_to(PACKAGE)
    is_passing = path.startswith(SYSTEM_FOLDERS) or UNPACKED in path
    return not is_library and not is_passing and os.path.isfile(path) and is_model_code(path)


def recipe_files(recipe: Recipe) -> list[str]:
    """The files that a recipe names, and its folders of samples."""
    paths = {key: file_of(key, getattr(recipe, key)) for key in PATH_KEYS if key != "vendor_python"}
    return [
        path
        for key, path in paths.items()
        if path and (key in ("calibration", "evaluation") or os.path.isfile(path))
    ]


def note_classes(files: Files, model: nn.Module) -> None:
    """Add the user's files that define a model's classes. The caller may have imported them."""
    modules = {type(module).__module__ for module in model.modules()} & sys.modules.keys()
    for path in filter(None, map(source_of, modules)):
        files.setdefault(path, content_stamp(path))


def content_stamp(path: str) -> str:
    """Of a file's bytes, or of the names of a folder's images. Empty if it cannot be read."""
    if os.path.isdir(path):
        return str(Stamp(list(find_files(Path(path)))))
    with suppress(OSError):
        status = os.stat(path)
        return checksum_at(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return ""


@lru_cache(maxsize=2**18)
def checksum_at(path: str, *status: int) -> str:
    """A file's checksum. A file is read again only when its size or its times have changed."""
    return checksum(Path(path))


def changed_files(files: Mapping[str, str]) -> list[str]:
    return [path for path, stamp in files.items() if content_stamp(path) != stamp]


def refuse_changed_files(files: Files) -> None:
    if changed := changed_files(files):
        message = f"These files have changed since they were loaded: {some(changed)}."
        raise InputError(message, AGAIN, "changed-since-loading")


def refuse_edits(
    model: nn.Module, before: Mapping[str, str], loaded: nn.Module, sample: Callable[[], Tensors]
) -> None:
    """Raise InputError if `model`, a copy of `loaded`, no longer has the stamps from `before`."""
    if not (edited := differing(before, model_stamps(model))):
        return
    # Calling a model is no edit, though it may fill a cache or compute a weight again.
    called = fresh_copy(loaded)
    untouched = model_stamps(called)
    with suppress(Exception):  # The user's forward may raise anything, which step 1 reports.
        run_model(called, sample())
    if edited := edited - differing(untouched, model_stamps(called)):
        message = f"job.model has been edited, and a job never changes: {some(sorted(edited))}."
        fix = f"To port the edited model, pass it to portbook.port. To drop the edit: {AGAIN}"
        raise InputError(message, fix, "changed-since-loading")


def differing(first: Mapping[str, str], second: Mapping[str, str]) -> set[str]:
    return {name for name, _ in first.items() ^ second.items()}

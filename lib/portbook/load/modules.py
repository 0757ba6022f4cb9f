"""Make Python import the user's modules again, since a kernel lives longer than their files do."""

import linecache
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import Distribution, distributions
from pathlib import Path

from ..core.running.source import is_installed, is_model_code
from ..standalone.importing import PARENT

CLOCK_STEP = 0.05  # A file's times can lag the clock by this many seconds.


def source_of(name: str) -> str | None:
    """The file or folder of a module of the user's; None for an installed one."""
    attributes = getattr(sys.modules[name], "__dict__", {})
    if name.partition(".")[0] in ("portbook", "__main__", "__mp_main__"):
        return None
    file = attributes.get("__file__") or next(iter(attributes.get("__path__", [])), None)
    if not isinstance(file, str) or is_installed(file) or not os.path.isabs(file):
        return None
    return file if is_model_code(file) else None


def installed_in(folder: str | Path) -> dict[str, Distribution]:
    """By name, the files and folders that pip has put into this one."""
    installed = {}
    for package in distributions(path=[str(folder)]):
        for line in (package.read_text("RECORD") or "").splitlines():
            file = line.partition(",")[0]
            installed[file.partition("/")[0]] = package
    return installed


def is_edited(file: str, since: float) -> bool:
    if not os.path.exists(file):
        return True
    times = os.stat(file)
    return max(times.st_mtime, times.st_ctime) > since - CLOCK_STEP


class Imports:
    """Remembers what was imported since the user's code first ran, by any line of it."""

    def __init__(self) -> None:
        self.earlier: set[str] | None = None  # The caller's own modules.
        self.folders: Sequence[str] = ()
        self.checked = time.time()
        self.imported: set[str] = set()  # Inside `noting`, and so not by the caller.
        self.configs: set[str] = set()  # The user's files that those imports have read.

    @contextmanager
    def noting(self, sources: set[str]) -> Iterator[None]:
        """Add to `sources` the files of the user's modules that the block imports."""
        before, checked = set(sys.modules), self.checked
        try:
            yield
        finally:
            names = sys.modules.keys() - before
            self.imported |= names
        if self.checked != checked:  # `forget` has run, and may have let some modules stay.
            names = self.imported & sys.modules.keys()
        sources.update(filter(None, map(source_of, names)))

    def forget(self, folders: Sequence[str]) -> None:
        """Before an import from these folders. Another model's files may have the same names."""
        if self.earlier is None:
            self.earlier = set(sys.modules)
        sources = self.user_modules()
        scripts = [name for name, file in sources.items() if file.endswith(".py")]
        edited = {name for name in scripts if is_edited(sources[name], self.checked)}
        configs = {file for file in self.configs if is_edited(file, self.checked)}
        for name, file in sources.items():
            is_near = any(Path(file).is_relative_to(folder) for folder in self.folders)
            # A library elsewhere may not bear a second import, so it stays while nothing changes.
            outdated = is_near or edited or configs or name.startswith(PARENT)
            if name in edited or (outdated and name not in self.earlier):
                del sys.modules[name]
        self.earlier -= edited
        self.configs -= configs
        self.folders = folders
        self.checked = time.time()
        linecache.checkcache()

    def user_modules(self) -> dict[str, str]:
        """Each with its file. What `pip install --target` put beside them is a library."""
        libraries = []
        for folder in self.folders:
            libraries += [os.path.join(folder, name, "") for name in installed_in(folder)]
        sources = {}
        for name in list(sys.modules):
            file = source_of(name)
            if file and not file.startswith(tuple(libraries)):
                sources[name] = file
        return sources


IMPORTS = Imports()

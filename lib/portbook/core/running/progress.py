"""Show what is running, in a terminal and a live notebook. A log gets one line for each step."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")
BAR: ContextVar[tqdm | None] = ContextVar("bar", default=None)
FORMAT = "{desc} |{bar:20}| {elapsed}"


class OutputLine:
    """A file for tqdm: one line of a cell's output, which is empty again in the end."""

    encoding = "utf-8"

    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        self.handle = DisplayHandle()
        self.show = self.handle.display

    def write(self, text: str) -> None:
        if text.strip("\r\n"):
            self.show({"text/plain": text.strip()} if text.strip() else {}, raw=True)
            self.show = self.handle.update


def kernel() -> Any:
    ipython = sys.modules.get("IPython")
    return getattr(ipython and ipython.get_ipython(), "kernel", None)


def log_step(title: str, logged: set[str]) -> None:
    """In a log, print the first title of each step. A notebook's stored output gets none."""
    step = title.partition(":")[0]
    if title and step not in logged and not kernel() and not sys.stderr.isatty():
        logged.add(step)
        print(title, file=sys.stderr, flush=True)


def screen() -> Any:
    """Where a person is watching, or None."""
    if running := kernel():
        # papermill and nbval take no input, and a front end with a person does.
        return OutputLine() if running.get_parent().get("content", {}).get("allow_stdin") else None
    return sys.stderr if sys.stderr.isatty() else None


@contextmanager
def showing(title: str) -> Iterator[None]:
    """Inside another such block, it lends that one's bar. With no title, it shows nothing."""
    if title and (bar := BAR.get()) is not None:
        outer = bar.desc
        bar.set_description_str(title)
        yield
        bar.set_description_str(outer)
    elif title and (file := screen()):
        bar = tqdm(desc=title, total=1, file=file, leave=False, bar_format=FORMAT, miniters=0)
        with bar:
            token = BAR.set(bar)
            try:
                yield
            finally:
                BAR.reset(token)
    else:
        yield


def counted(names: Sequence[T]) -> Iterator[T]:
    """The bar fills once for each pass over the samples."""
    for done, name in enumerate(names):
        if (bar := BAR.get()) is not None:
            bar.n = done / len(names)
            bar.update(0)
        yield name

"""Find the line of the user's code behind a tensor, an exception or a graph node."""

import ast
import inspect
import os
import re
import sys
import sysconfig
import textwrap
import traceback
from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import FrameType
from typing import NamedTuple

PACKAGE = Path(__file__).resolve().parents[2]
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
LIBRARY_SPECS = [find_spec("torch"), find_spec("numpy")]
LIBRARIES = [Path(spec.origin).resolve().parent for spec in LIBRARY_SPECS if spec and spec.origin]
TRACED_FRAME = re.compile(r"(?m)^(?P<file>.+?)\((?P<line>\d+)\): (?P<name>\S+)$")
FRAME_IN_TEXT = re.compile(r'File "(?P<file>[^"\n]+)", line (?P<line>\d+)(?:, in (?P<name>\w+))?')


class Place(NamedTuple):
    """The last three fields of a finding."""

    file: str | None = None
    line: int | None = None
    module: str | None = None


class Frame(NamedTuple):
    file: str
    line: int
    function: str = ""


class Source(NamedTuple):
    file: str | None
    nodes: list[ast.AST]  # With the file's line numbers.


def is_installed(file: str | Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


@cache
def is_model_code(file: str) -> bool:
    """Model code is anything but PyTorch, its operators, Python and portbook; timm counts."""
    if re.search(r"-packages[/\\](torch|numpy|torchvision[/\\]ops)[/\\]|^<(?!ipython)", file):
        return False
    path = Path(os.path.realpath(file))  # Any of these folders may be reached through a link.
    if path.is_relative_to(PACKAGE):
        return path.is_relative_to(PACKAGE / "models")
    if any(path.is_relative_to(folder) for folder in LIBRARIES):
        return False
    return is_installed(path) or not path.is_relative_to(STANDARD_LIBRARY)


def innermost(frames: Iterable[Frame]) -> Place:
    """The first line of model code among these frames, which run from the innermost outward."""
    for file, line, function in frames:
        # Whatever lies further out called portbook; it is not the model.
        if function == "call_model":
            break
        if is_model_code(file):
            return Place(file, line)
    return Place()


def running_line() -> Place:
    """The model's line that is running now."""
    frame = calling_frame()
    if not frame:
        return Place()
    return Place(frame.f_code.co_filename, frame.f_lineno)


def calling_frame() -> FrameType | None:
    """The frame of the model's line that is running now."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "call_model":
            break
        if is_model_code(frame.f_code.co_filename):
            return frame
    return None


def failing_line(error: BaseException) -> Place:
    if isinstance(error, SyntaxError):
        return Place(error.filename, error.lineno)
    stack = traceback.extract_tb(error.__traceback__)[1:]  # The outermost frame only caught it.
    frames = [Frame(frame.filename, frame.lineno or 0, frame.name) for frame in stack]
    return innermost(reversed(frames))


def frames_in(text: str, pattern: re.Pattern[str]) -> list[Frame]:
    matches = pattern.finditer(text)
    return [Frame(match["file"], int(match["line"]), match["name"]) for match in matches]


def recorded_line(stack: str) -> Place:
    """The model's line in a printed Python stack."""
    return innermost(reversed(frames_in(stack, FRAME_IN_TEXT)))


def traced_line(text: str) -> Place:
    """The model's line in what TorchScript keeps for a node, or prints in an error."""
    frames = frames_in(text, TRACED_FRAME) + frames_in(text, FRAME_IN_TEXT)
    return innermost(frame for frame in frames if "__torch__" not in frame.file)


def source_of(function: Callable) -> Source:
    """Empty unless the function is model code, and its source can be read."""
    try:
        function = inspect.unwrap(function)
        lines, first_line = inspect.getsourcelines(function)
        tree = ast.parse(textwrap.dedent("".join(lines)))
        file = inspect.getsourcefile(function)
    except (OSError, TypeError, SyntaxError):
        return Source(None, [])
    if not file or not is_model_code(file):
        return Source(None, [])
    ast.increment_lineno(tree, first_line - 1)
    return Source(file, list(ast.walk(tree)))


def return_line(function: Callable) -> Place:
    """The function's last `return`."""
    source = source_of(function)
    lines = [node.lineno for node in source.nodes if isinstance(node, ast.Return)]
    if not lines:
        return Place()
    return Place(source.file, max(lines))


def assignment_line(owner: object, attribute: str) -> Place:
    """Where the class of `owner` first gives `self.attribute` a value other than a literal."""
    for cls in type(owner).__mro__:
        for method in filter(inspect.isfunction, vars(cls).values()):
            source = source_of(method)
            for node in source.nodes:
                if isinstance(node, ast.Assign | ast.AnnAssign) and computes(node, attribute):
                    return Place(source.file, node.lineno)
    return Place()


def computes(assignment: ast.Assign | ast.AnnAssign, attribute: str) -> bool:
    if isinstance(assignment.value, ast.Constant):
        return False
    attributes = [node for node in ast.walk(assignment) if isinstance(node, ast.Attribute)]
    return any(node.attr == attribute and isinstance(node.ctx, ast.Store) for node in attributes)

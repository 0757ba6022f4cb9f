"""Save the two traces without what PyTorch keeps for debugging: paths, and lines of source."""

import copy
import hashlib
import json
import re
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import torch
from torch.export import ExportedProgram

from ...core.tensors import Tensors, flatten
from ...graph.exporting import quietly
from ...graph.search import resized
from ...standalone.paths import without_folders
from ...trace.pt2 import GRAPH, objects_with
from ...trace.script import script_file

PACKAGES = re.compile(
    r",(?!torch\.)[^,;]*\.(?=[^.,;]+(;|$))"
)  # In an entry `key,module,a.b.Class`.
Edit = Callable[[str, bytes], tuple[str, bytes] | None]


def write_edited(source: IO[bytes], path: Path, edit: Edit) -> None:
    """A copy of an archive. `edit` gives each member's new name and content, or None."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for member in old.infolist():
            if edited := edit(member.filename, old.read(member)):
                new.writestr(zipfile.ZipInfo(edited[0]), edited[1], member.compress_type)


def save_script(module: Any, path: Path) -> None:
    with script_file(module) as name, open(name, "rb") as saved:
        write_disguised(saved, path)


def write_disguised(saved: IO[bytes], path: Path) -> None:
    files = [name.partition("/code/")[2] for name in zipfile.ZipFile(saved).namelist()]
    # A class's full name holds its packages, which are folders.
    modules = {re.sub(r"(/___torch_mangle_\d+)?\.py$", "", x) for x in files if x.endswith(".py")}
    own = [name for name in modules if re.match(r"__torch__/(?!torch\b)", name)]
    names = "|".join(re.escape(name).replace("/", "[./]") for name in sorted(own, reverse=True))
    pattern = re.compile(rf"(?:{names or '$^'})\b".encode())

    def edit(name: str, content: bytes) -> tuple[str, bytes] | None:
        if name.endswith(".debug_pkl"):
            return None
        if name.endswith((".py", ".pkl")):
            content = pattern.sub(disguised, content)
        return pattern.sub(disguised, name.encode()).decode(), content

    write_edited(saved, path, edit)


def disguised(module: re.Match[bytes]) -> bytes:
    """Each part becomes a digest of the same length, since a pickle may hold that length."""

    def digest(part: re.Match[bytes]) -> bytes:
        return (
            b"m" + hashlib.shake_128(part[0]).hexdigest(len(part[0])).encode()[: len(part[0]) - 1]
        )

    return re.sub(rb"(?<=[./])\w{3,}", digest, module[0])


def save_program(program: ExportedProgram, test: Tensors, path: Path) -> None:
    """With a test input, at the size of the example that export would store."""
    program = copy.copy(program)
    shapes = [x.shape for x in flatten(program.example_inputs)]
    program.example_inputs = tuple(map(resized, test, shapes)), {}
    with tempfile.TemporaryFile() as saved, quietly():
        torch.export.save(program, saved)
        write_edited(saved, path, without_stacks)


def without_stacks(name: str, content: bytes) -> tuple[str, bytes]:
    """Each node keeps its module's name, and its file's name with the line."""
    if not GRAPH.fullmatch(name):
        return name, content
    program = json.loads(content)
    for graph in objects_with("nodes", program):
        for node in graph["nodes"]:
            notes = node["metadata"]
            line = without_folders(json.loads(notes.get("custom", "{}")).get("line"))
            node["metadata"] = {"custom": json.dumps({"line": line})}
            if stack := notes.get("nn_module_stack"):
                node["metadata"]["nn_module_stack"] = PACKAGES.sub(",", stack)
    return name, json.dumps(program).encode()

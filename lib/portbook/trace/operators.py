"""Find the operators in a TorchScript graph that plain libtorch does not have."""

import pickle
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.findings import Findings
from ..core.running.source import Place, traced_line
from .frozen import foreign_operator, is_foreign
from .script_graph import place_of, walk


def foreign_operators(graph: Any, prefix: str = "") -> Findings:
    nodes = [node for node in walk(graph) if is_foreign(node.kind())]
    return Findings(foreign_operator(node.kind(), place_of(node, prefix)) for node in nodes)


class PlainData(pickle.Unpickler):
    """Reads a debug file, and runs no code from it."""

    def find_class(self, module: str, name: str) -> Any:
        if name == "build_intlist":
            return list
        raise pickle.UnpicklingError("A debug file holds only tuples, numbers and text.")


def line_of_call(path: Path, operator: str) -> Place:
    """Where an archive that does not load calls `operator`.

    Beside each file of code, a debug file maps offsets in that code to the original source.
    """
    call = f"ops.{operator.replace('::', '.')}(".encode()
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # They may be old, or stripped.
        for name in archive.namelist():
            if not name.endswith(".py"):
                continue
            call_offset = archive.read(name).find(call)
            if call_offset < 0:
                continue
            _format, texts, ranges = PlainData(archive.open(f"{name}.debug_pkl")).load()
            up_to_the_call = [origin for offset, origin, *_ in ranges if offset <= call_offset]
            source, _start, _end = up_to_the_call[-1]
            text_indices, _file, _line = source
            return traced_line("".join(texts[index] for index in text_indices))
    return Place()

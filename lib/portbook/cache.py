"""Keep step 3's results on disk, under a stamp of the quantizer's input.

No stamp holds a model's outputs, since their last bits depend on the number of threads.
"""

import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from .core.files import replacing
from .core.findings import Finding
from .core.keys import Recipe
from .core.recipe import PATH_KEYS
from .core.running.source import Place
from .core.stamps import Stamp, model_stamps
from .graph import Graph
from .quantize.checks.verdict import Fix
from .quantize.result import PARTS
from .tasks.score import ClassScore, OutputScore, Score

CLASSES: list[Any] = [*PARTS, Score, OutputScore, ClassScore, Finding, Fix, Place]
DAMAGED = (OSError, RuntimeError, EOFError, ValueError, TypeError, LookupError, pickle.PickleError)


def graph_stamp(graph: Graph) -> str:
    """Of a graph's operators and tensors."""
    stamp = Stamp(graph.constants, graph.output_names, graph.layers, graph.points, graph.free_axes)
    stamp.add(graph.separable, graph.any_batch)
    for node in graph.nodes.nodes:
        stamp.add(node.name, str(node.target), node.args, node.kwargs, node.meta.get("host"))
    for name, module in graph.modules.items():
        stamp.add(name, sorted(model_stamps(module).items()))
    return str(stamp)


def keys_stamp(recipe: Recipe) -> str:
    """Of the keys that step 3 reads. A file counts by what it holds, so a project may move."""
    left_out = dict.fromkeys([*PATH_KEYS, "import_paths", "model_args", "accept"])
    return str(Stamp(recipe.model_copy(update=left_out).digest(3), bool(recipe.labels)))


def lines_stamp(graph: Graph, result: object) -> str:
    """A result that names lines of the user's source holds only while those lines stay."""
    names_lines = isinstance(result, Fix) or getattr(result, "findings", None)
    return str(Stamp(graph.places)) if names_lines else ""


def read_cache(path: Path, stamp: str, graph: Graph) -> Any:
    """None if there is no result under this stamp. A cache that cannot be read is no fault."""
    allowed = torch.serialization.safe_globals(CLASSES)
    with suppress(*DAMAGED), allowed:
        stored_stamp, result = torch.load(path, weights_only=True)
        if stored_stamp == stamp + lines_stamp(graph, result):
            return result
    return None


def write_cache(path: Path, stamp: str, graph: Graph, result: object) -> None:
    with suppress(*DAMAGED, AttributeError), replacing(path) as new:
        torch.save((stamp + lines_stamp(graph, result), result), new)

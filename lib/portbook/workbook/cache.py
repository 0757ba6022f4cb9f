"""Keep step 3's results, under a fingerprint of everything that they depend on."""

import hashlib
import inspect
import pickle
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import torch
from torch import nn

from ..core.files import checksum, replacing
from ..core.findings import Finding
from ..core.keys import Recipe
from ..core.metrics import Score
from ..core.samples import Samples
from ..core.source import PACKAGE
from ..core.tensors import flatten
from ..load.classes import CLASS_LIST
from ..load.code import SOURCE_FILES
from ..quantize.result import PARTS

T = TypeVar("T")


def fingerprint(keys: str, recipe: Recipe, model: nn.Module, *groups: Samples) -> str:
    digest = hashlib.sha256(keys.encode())
    files = {*SOURCE_FILES, *PACKAGE.rglob("*.py")}
    for kind in {type(module) for module in model.modules()}:
        with suppress(TypeError, OSError):
            files.add(Path(inspect.getfile(kind)))
    for path in map(
        Path, filter(None, (recipe.checkpoint, recipe.vendor_checkpoint, recipe.labels))
    ):
        files |= {path, *path.rglob("*")}
    files |= {Path(recipe.labels).parent / CLASS_LIST} if recipe.labels else set()
    texts = [f"{file}{checksum(file)}" for file in sorted(files) if file.is_file()]
    texts += [version(name) for name in ("torch", "torchvision", "numpy", "pillow")] + [repr(model)]
    digest.update(
        "".join(texts + [samples.digest() for samples in groups]).encode(errors="replace")
    )
    # Hub weights too.
    for tensor in (tensor for module in model.modules() for tensor in flatten(vars(module))):
        digest.update(
            tensor.detach().to_dense().flatten().contiguous().view(torch.uint8).numpy().data
        )
    return digest.hexdigest()


def cached(path: Path, key: str, compute: Callable[[], T]) -> tuple[T, bool]:
    """The result, and whether it was reused. A cache that cannot be read or written is no fault."""
    allowed = torch.serialization.safe_globals([*PARTS, Score, Finding])
    with (
        suppress(
            OSError,
            RuntimeError,
            EOFError,
            ValueError,
            TypeError,
            KeyError,
            IndexError,
            pickle.UnpicklingError,
        ),
        allowed,
    ):
        stored_key, result = torch.load(path, weights_only=True)
        if stored_key == key:
            return result, True
    result = compute()
    with suppress(OSError, RuntimeError), replacing(path) as new:
        torch.save((key, result), new)
    return result, False

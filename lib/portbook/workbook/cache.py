"""Keep step 3's results on disk, under the stamp of what they were made from."""

import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ..core.files import replacing
from ..core.findings import Finding
from ..core.running.source import Place
from ..quantize.checks.verdict import Fix
from ..quantize.result import PARTS
from ..tasks.score import ClassScore, OutputScore, Score

CLASSES: list[Any] = [*PARTS, Score, OutputScore, ClassScore, Finding, Fix, Place]
DAMAGED = (OSError, RuntimeError, EOFError, ValueError, TypeError, LookupError, pickle.PickleError)


def read_cache(path: Path, stamp: str) -> Any:
    """None if there is no result under this stamp. A cache that cannot be read is no fault."""
    allowed = torch.serialization.safe_globals(CLASSES)
    with suppress(*DAMAGED), allowed:
        stored_stamp, result = torch.load(path, weights_only=True)
        if stored_stamp == stamp:
            return result
    return None


def write_cache(path: Path, stamp: str, result: object) -> None:
    with suppress(*DAMAGED, AttributeError), replacing(path) as new:
        torch.save((stamp, result), new)

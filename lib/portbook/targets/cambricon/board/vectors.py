"""The saved samples as raw bytes, which the board can read, and how near it must come to them."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from ....save.parts import Parts
from ....tasks.outputs import distance
from ..bundle.border import as_bytes, channels_last, input_bytes
from ..bundle.shipped.reading import read

# Relative errors. No card has confirmed them.
USUAL_LIMIT = 0.1  # As in compile.py, for a whole model.
LEAST_LIMIT = 0.002  # Half precision alone costs about a quarter of this.
MOST_LIMIT = 0.5  # An output of zeros is off by 1, and must fail.


class Vectors(NamedTuple):
    checksums: list[int]  # By sample.
    limits: list[float]  # By output.


def write_vectors(folder: Path, saved: Path, parts: Parts) -> Vectors:
    """Each sample's inputs as the chip takes them, and its simulated outputs as float32."""
    assert parts.port
    samples = read(str(saved.absolute()))
    folder.mkdir()
    checksums = []
    for number, sample in enumerate(samples):
        inputs = input_bytes(sample["inputs"], parts.recipe.half_input, parts.port.plan.pixels)
        outputs = [as_bytes(channels_last(x).float()) for x in sample["simulated"]]
        files = numbered("input", inputs) | numbered("output", outputs)
        checksums.append(write_all(folder / f"sample{number}", files))
    return Vectors(checksums, limits_for(samples))


def limits_for(samples: Sequence[dict]) -> list[float]:
    simulated = zip(*(sample["simulated"] for sample in samples), strict=True)
    in_float = zip(*(sample["chip_outputs"] for sample in samples), strict=True)
    return list(map(limit_for, simulated, in_float))


def numbered(name: str, contents: list[bytes]) -> dict[str, bytes]:
    return {f"{name}{index}": data for index, data in enumerate(contents)}


def write_all(stem: Path, files: dict[str, bytes]) -> int:
    """Returns one checksum for them all."""
    for name, data in files.items():
        stem.with_suffix(f".{name}.bin").write_bytes(data)
    return zlib.adler32(b"".join(files.values()))


def limit_for(simulated: Sequence[Tensor], in_float: Sequence[Tensor]) -> float:
    """The error up to which one output of the card counts as the simulated one, in all samples."""
    limit = USUAL_LIMIT
    # Much of an output can be a constant, such as a detector's biases. A model that ignores its
    # input must not pass on that, so the limit stays well under the distance between two samples.
    if len(simulated) > 1:
        limit = min(limit, distance(simulated[0], simulated[1]) / 3)
    # But the card rounds some values the other way, which costs about what quantizing does.
    rounding = max(map(distance, simulated, in_float))
    return min(max(limit, LEAST_LIMIT + 2 * rounding), MOST_LIMIT)

"""The saved samples as raw bytes, which the board can read, and how near it must come to them."""

import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ....core.tensors import shapes_of
from ....tasks.outputs import powers
from ..shipped.reading import read

# Relative errors. No card has confirmed them.
USUAL_LIMIT = 0.1  # As in compile.py, for a whole model.
LEAST_LIMIT = 0.002  # Half precision alone costs about a quarter of this.
MOST_LIMIT = 0.5  # An output of zeros is off by 1, and must fail.


class Vectors(NamedTuple):
    checksums: list[int]  # By sample.
    limits: list[float]  # By output.


def write_vectors(folder: Path, saved: Path, manifest: dict[str, Any]) -> Vectors:
    samples = read(str(saved.absolute()))
    shapes = shapes_of(samples[0]["inputs"])
    samples = [sample for sample in samples if shapes_of(sample["inputs"]) == shapes]
    folder.mkdir()
    checksums = []
    for number, sample in enumerate(samples):
        checksum = zlib.adler32(b"")
        for name, tensor in raw_tensors(sample, manifest).items():
            values = tensor.contiguous().numpy()
            values.tofile(folder / f"sample{number}.{name}.bin")
            checksum = zlib.adler32(values.data, checksum)
        checksums.append(checksum)
    limits = [
        limit_for(
            [sample["simulated"][index] for sample in samples],
            [sample["chip_outputs"][index] for sample in samples],
        )
        for index in range(len(manifest["chip_outputs"]))
    ]
    return Vectors(checksums, limits)


def raw_tensors(sample: dict[str, list[Tensor]], manifest: dict[str, Any]) -> dict[str, Tensor]:
    """The inputs as the chip takes them, then the simulated outputs in its layout, as float32."""
    inputs = [channels_last(x) for x in sample["inputs"]]
    if manifest["chip"]["firstconv"]:
        pixels = channels_last(sample["pixels"][0])
        inputs[0] = torch.nn.functional.pad(pixels, (0, 4 - pixels.shape[-1]))
    tensors = {}
    for index, (x, spec) in enumerate(zip(inputs, manifest["chip_inputs"], strict=True)):
        tensors[f"input{index}"] = x.to(getattr(torch, spec["dtype"]))
    for index, x in enumerate(sample["simulated"]):
        tensors[f"output{index}"] = channels_last(x).float()
    return tensors


def channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1) if x.dim() > 1 else x.reshape(-1)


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


def distance(expected: Tensor, other: Tensor) -> float:
    signal, noise = powers(expected, other)
    return math.sqrt(noise / max(signal, 1e-24))

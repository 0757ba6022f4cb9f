"""Test vectors for the user's own C++ decoding: the chip's outputs, and Python's answer to them."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ....core.findings import InputError
from ....core.samples import rows_of
from ....core.tensors import Tensors, shapes_of
from ....graph.capture import FrontGraph
from ....graph.plan import hooks_for
from ....save.folder import Manifest
from ....save.parts import Parts
from ....tasks.detection import Detection
from ..bundle.border import as_bytes
from ..torch13.cut import crossing
from .vectors import numbered, write_all

SEARCHED, KEPT = 24, 2  # Samples.


class AnswerVector(NamedTuple):
    """config.h's AnswerVector."""

    length: int
    checksum: int


def least_score(parts: Parts) -> float:
    """portbook's own decoding keeps very weak boxes for mAP, which no program needs."""
    is_users = parts.task.decode and not (parts.port and isinstance(parts.port.graph, FrontGraph))
    return parts.task.confident if isinstance(parts.task, Detection) and not is_users else 0


def as_numbers(answer: Any, parts: Parts) -> Tensor:
    """An answer as one row of numbers. As check_decoding.cpp flattens an answer."""
    if isinstance(parts.task, Detection):
        return answer[answer[:, 4] >= least_score(parts), :6].flatten()
    if isinstance(answer, str):
        return torch.tensor(list(answer.encode()))
    tensors = answer if isinstance(answer, tuple | list) else [answer]
    return torch.cat([torch.as_tensor(x).flatten().float() for x in tensors])


def fullest(parts: Parts, samples: Iterable[Tensors]) -> list[tuple[list[Tensor], Tensor]]:
    """The chip's outputs and the answer, for the samples whose answers hold most."""
    assert parts.port
    graph, plan, border = parts.port.graph, parts.port.plan, crossing(parts.port.graph)
    best: list[tuple[list[Tensor], Tensor]] = []
    for sample in samples:
        inputs = plan.as_fed(next(rows_of(sample)) if graph.separable else sample)
        with torch.no_grad():
            values = graph.values(inputs, border + graph.results, *hooks_for(graph, plan))
        answer = parts.task.answers(tuple(values[len(border) :]))[0]
        best.append((values[: len(border)], as_numbers(answer, parts).float()))
        best = sorted(best, key=lambda pair: -int(pair[1].count_nonzero()))[:KEPT]
    return best


def write_answers(folder: Path, parts: Parts, manifest: Manifest) -> list[AnswerVector]:
    """Any code can find nothing in noise. Then the outputs are those of real samples."""
    assert parts.port
    graph = parts.port.graph
    best = []
    if not isinstance(parts.task, Detection):
        with suppress(InputError):  # The user's decode may refuse the outputs of noise.
            best = fullest(parts, [x for x in parts.tests if graph.accepts(shapes_of(x))])
    if not best or not best[0][1].any():
        best = fullest(parts, graph.fitting(parts.samples).spread(SEARCHED))
        manifest["real_outputs"] = True
    vectors = []
    for number, (outputs, numbers) in enumerate(best):
        files = numbered("output", [as_bytes(x.float()) for x in outputs])
        checksum = write_all(folder / f"answer{number}", files | {"python": as_bytes(numbers)})
        vectors.append(AnswerVector(len(numbers), checksum))
    return vectors

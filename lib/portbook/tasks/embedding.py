"""An embedding: one vector for each item, of which only the direction counts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from ..core.tensors import Tensors
from .task import FLOAT, PORT, Item, Match
from .tensor import AnyTensors

MOST_COMPARED = 2000  # Items, each with all the others.


@dataclass(frozen=True)
class Embedding(AnyTensors):
    name = "embedding"
    metric = "cosine"
    answer_form = "one vector"
    has_answers = True
    keeps_answers = True
    counts_hits = False

    def conventions(self, outputs: Iterable[Tensors]) -> dict[str, object]:
        return {}

    def own_answers(self, outputs: Tensors) -> list[Tensors]:
        if sum(size > 1 for size in outputs[0].shape[1:]) != 1:
            raise self.wrong_output(outputs[0], "(batch, features)")
        return [(vector,) for vector in outputs[0].flatten(1).float()]

    def as_answer(self, returned: object) -> Tensors:
        (vector,) = super().as_answer(returned)
        return (vector.flatten().float(),)

    def match(self, first: Tensors, second: Tensors) -> Match:
        cosine = functional.cosine_similarity(first[0], second[0], 0, eps=1e-20).nan_to_num()
        return np.array([1 if first[0].equal(second[0]) else float(cosine), 1])

    def details(self, items: Sequence[Item]) -> dict[str, object]:
        """A high cosine means little where all the vectors point the same way."""
        items = items[:MOST_COMPARED]
        if len(items) < 3:
            return {}
        in_float, in_port = similarities(items, FLOAT), similarities(items, PORT)
        found = in_float.gather(1, in_port.argmax(1, keepdim=True))[:, 0]
        is_kept = found >= in_float.amax(1) - 1e-6  # Of two equal items, either will do.
        return {"neighbours_kept": float(is_kept.float().mean())}


def similarities(items: Sequence[Item], side: int) -> torch.Tensor:
    """The cosine of each item with each other one."""
    vectors = functional.normalize(torch.stack([item.answers[side][0] for item in items]))
    return (vectors @ vectors.T).nan_to_num().fill_diagonal_(-2)

"""What classification and segmentation share: scores for each class, or one score for two."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.findings import Finding
from ..core.samples import Samples
from ..core.tensors import Tensors
from ..standalone.decoding import as_array, best_classes
from .task import Task

ENOUGH_VALUES = 256


@dataclass(frozen=True)
class ClassScores(Task):
    is_logit: bool = False  # Of a single score; else it is a probability.
    class_count: int | None = None  # Unknown where the model returns class numbers.

    @abstractmethod
    def scores_in(self, output: Tensor) -> Tensor:
        """The class scores in an output.

        With the batch first and the classes second, also where an axis was squeezed away.
        """

    def conventions(self, outputs: Iterable[Tensors]) -> dict[str, object]:
        """One logit may lie in 0..1 by chance, so this looks at many."""
        count = 0
        for returned in outputs:
            scores = self.scores_in(returned[0])
            if not scores.is_floating_point():
                return {}
            if scores.shape[1] > 1:
                return {"class_count": scores.shape[1]}
            if scores.min() < 0 or scores.max() > 1:
                return {"class_count": 2, "is_logit": True}
            count += scores.numel()
            if count >= ENOUGH_VALUES:
                break
        return {"class_count": 2}

    @property
    def least_score(self) -> float:
        """From which a single score means yes. The recipe's threshold is a probability."""
        probability = self.threshold or 0.5
        return math.log(probability / (1 - probability)) if self.is_logit else probability

    def classes(self, outputs: Tensors) -> Tensor:
        scores = as_array(self.scores_in(outputs[0]))
        return torch.from_numpy(best_classes(scores, self.least_score))

    def check(self, outputs: Tensors, samples: Samples) -> list[Finding]:
        findings = []
        if self.threshold and (self.decode or self.scores_in(outputs[0]).shape[1] > 1):
            reason = "decode gives the answer" if self.decode else "the highest score wins"
            findings.append(Finding("unused-key", "note", f"threshold has no effect: {reason}."))
        if not samples.labels or not self.class_count:
            return findings
        largest = {name: int(torch.as_tensor(samples.labels(name)).max()) for name in samples.names}
        name = max(largest, key=largest.__getitem__)
        if largest[name] >= self.class_count:
            message = (
                f"The label of {name} has class {largest[name]}, but the model's classes are 0 to "
                f"{self.class_count - 1}."
            )
            fix = (
                "Number the classes from 0. In a mask, a pixel's value is its class number, not a "
                "shade of grey."
            )
            findings.append(Finding("label-range", "warning", message, fix))
        return findings

    def decoding(self) -> dict[str, object]:
        note = "With one channel, the answer is 1 where the output is above threshold."
        return {"kind": "argmax", "axis": 1, "note": note, "threshold": self.least_score}

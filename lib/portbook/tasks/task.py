"""What every task does: read labels, turn outputs into answers, and match, pool and draw those."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..core.findings import Finding, InputError, some
from ..core.keys import Recipe
from ..core.samples import Samples
from ..core.tensors import Tensors, shape_text
from .labels.pairing import Labels
from .metric import OwnMetric

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# An array whose first row counts hits, and whose second what could have been hit.
Match = np.ndarray
Shown = list[int] | None
FLOAT, PORT = 0, 1  # The two models' places in `Item.rights` and `Item.answers`.


class Item(NamedTuple):
    """What a score needs to know about the two models' answers for one item of a batch."""

    sample: str
    agreement: Match  # Of the two answers with each other.
    rights: list[Match]  # Float, then ported, with the label. Empty without one.
    # The answers and the label themselves, for a task that `keeps_answers`.
    answers: Sequence[Any] = ()
    label: Any = None


class Outcome(NamedTuple):
    """One occurrence of a class, and whether each model gets it right."""

    number: int
    in_float: bool
    in_port: bool


class Answers(list[Any]):
    """From a `decode` of portbook's own: finished answers, one for each item of the batch."""


@dataclass(frozen=True)
class Task(ABC):
    """An answer is what the outputs mean for one item: a class, boxes, a mask or a text.

    Its type, and that of a label, is each subclass's own.
    """

    name: ClassVar[str]
    metric: ClassVar[str]
    answer_form: ClassVar[str]  # What `decode` must return, in words.
    has_answers: ClassVar[bool] = True
    counts_hits: ClassVar[bool] = True  # Its metric is a share, which each sample moves by a step.
    keeps_answers: ClassVar[bool] = False  # For figures that the matches alone do not give.

    threshold: float | None = None  # The recipe's.
    decode: Callable[[Tensors], object] | None = None  # The user's, made to take flat outputs.
    own_metric: OwnMetric | None = None  # The user's. It takes the place of `metric`.
    class_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    # Conventions. `fitted` fixes them once, from the float model, for both models and all samples.
    is_fitted: bool = False
    reads: tuple[int, ...] = (0,)  # The outputs that the answers come from.

    def fitted(self, outputs: Iterable[Tensors]) -> Self:
        """This task, with the conventions that the outputs show.

        `outputs` are the float model's, for some samples. Only as many are read as it takes.
        """
        if self.is_fitted:
            return self
        if self.decode:
            return replace(self, is_fitted=True, reads=self.decoded_outputs(outputs))
        return replace(self, is_fitted=True, **self.conventions(outputs))

    def conventions(self, outputs: Iterable[Tensors]) -> dict[str, Any]:
        """The fields that `fitted` sets, as the float model's outputs show them."""
        return {}

    def decoded_outputs(self, outputs: Iterable[Tensors]) -> tuple[int, ...]:
        """Those on which `decode` depends: its answer changes when they are blanked."""
        reads: set[int] = set()
        for returned in islice(outputs, 8):
            expected = repr(self.summary(self.answers(returned)[0]))
            for index in set(range(len(returned))) - reads:
                blanked = list(returned)
                blanked[index] = torch.zeros_like(returned[index])
                try:
                    if repr(self.summary(self.answers(tuple(blanked))[0])) != expected:
                        reads.add(index)
                except InputError:  # It cannot do without.
                    reads.add(index)
            if len(reads) == len(returned):
                break
        return tuple(sorted(reads))

    def answers(self, outputs: Tensors) -> list[Any]:
        """One for each item of the batch."""
        if not self.decode:
            return self.own_answers(outputs)
        if isinstance(returned := self.decode(outputs), Answers):
            return returned
        try:
            return [self.as_answer(returned)]
        except (TypeError, ValueError, RuntimeError) as error:
            kind = type(returned).__name__
            if hasattr(returned, "shape"):
                kind += f" of shape {shape_text([returned.shape])}"
            message = f"decode returned a {kind}, which is no answer for {self.name}."
            raise InputError(message, f"Return {self.answer_form}.") from error

    @abstractmethod
    def own_answers(self, outputs: Tensors) -> list[Any]:
        """The answers, by portbook's own decoding."""

    @abstractmethod
    def as_answer(self, returned: Any) -> Any:
        """What `decode` returned, in the form of `own_answers`."""

    def match(self, first: Any, second: Any) -> Match:
        """How far two answers agree."""
        return np.array([first == second, 1], dtype=int)

    def match_label(self, answer: Any, label: Any) -> Match:
        return self.match(answer, label)

    def pool(self, matches: Iterable[Match]) -> float:
        """One figure, from 0 to 1, for many matches."""
        hits, total = np.sum(list(matches), axis=0)[:2]
        return float(hits / total) if total else 1.0

    def against_labels(
        self, items: Sequence[Item], side: int, subsets: list[list[int]]
    ) -> list[float]:
        """The metric of one `side`, FLOAT or PORT, on each subset of the items."""
        return self.pool_subsets([item.rights[side] for item in items], subsets)

    def pool_subsets(self, matches: Sequence[Match], subsets: list[list[int]]) -> list[float]:
        pooled = []
        for subset in subsets:
            pooled.append(self.pool(matches[index] for index in subset))
        return pooled

    def chance(self, items: Sequence[Item]) -> float | None:
        """The metric that guessing would reach on these labels, where that is known."""
        return None

    def details(self, items: Sequence[Item]) -> dict[str, object]:
        """More figures for the report."""
        return {}

    def outcomes(self, answers: Sequence[Any], label: Any) -> list[Outcome]:
        """The classes that this item holds, by its label or else by the float model's answer."""
        return []

    def classes_in(self, answer: Any) -> set[int]:
        return {outcome.number for outcome in self.outcomes([answer, answer], None)}

    def class_name(self, number: int) -> str:
        is_named = 0 <= number < len(self.class_names)
        return f"{number} ({self.class_names[number]})" if is_named else str(number)

    def class_title(self, number: int) -> str:
        """For a picture: the name alone, if there is one."""
        is_named = 0 <= number < len(self.class_names)
        return self.class_names[number] if is_named else f"class {number}"

    def summary(self, answer: Any) -> object:
        """A number, a string or a sketch, by which a later run can tell that the answer changed."""
        return answer

    def what_counts(self, outputs: Tensors, reference: Tensors) -> list[Tensor]:
        """The outputs, weighted so that their squared error follows the metric."""
        pairs = zip(outputs, reference, strict=False)
        floats = [before_softmax(x, true) for x, true in pairs if x.is_floating_point()]
        floats = floats or [x.float() for x in outputs]
        return [x if x.sum().isfinite() else x.nan_to_num(0, 0, 0) for x in floats]

    @abstractmethod
    def read_labels(self, recipe: Recipe, names: list[str], images: Mapping[str, Path]) -> Labels:
        """Read the labels from a file or folder.

        For the samples called `names`, some of which may be these image files.
        """

    def check(self, outputs: Tensors, samples: Samples) -> list[Finding]:
        """Outputs or labels that have the right shape and another meaning."""
        return []

    @abstractmethod
    def draw(self, panels: Sequence["Axes"], image: Tensor, outputs: Sequence[Tensors]) -> Shown:
        """Each model's answer for one sample, on matplotlib's axes. The first is the reference.

        A class appears as its number. Returns those numbers, for a legend with the whole names.
        """

    def label_text(self, label: Any) -> str:
        """For the legend of a sample's picture."""
        return ""

    def decoding(self) -> dict[str, Any] | None:
        """For the manifest: how a program gets from the outputs to the answer."""
        return None

    def wrong_output(self, output: Tensor, wanted: str) -> InputError:
        shape = shape_text([output.shape])
        message = f"task is {self.name}, but the first output has shape {shape}, not {wanted}."
        fix = "Set decode to your own post-processing, or choose another task; tensor fits all."
        if len(self.output_names) > 1:
            fix = f"Pick the right one of {some(self.output_names, 8)} with outputs. Or: {fix}"
        return InputError(message, fix)


def before_softmax(output: Tensor, reference: Tensor) -> Tensor:
    """A classifier's probabilities as logits, and any other output as it is.

    Probabilities hardly move on a sample that the model is sure of. Every choice would then be
    fitted to the one or two samples that it is not sure of.
    """
    if reference.dim() != 2 or reference.shape[1] < 2 or not reference.numel():
        return output
    if reference.min() < 0 or (reference.sum(1) - 1).abs().max() > 1e-3:
        return output
    logits = output.clamp(min=1e-30).log()
    return logits - logits.mean(1, keepdim=True)

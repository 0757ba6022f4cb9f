"""Judge a ported model by its task: against labels if there are some, else the float model."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from . import boxes
from .answers import match, pooled, predict, threshold_for
from .findings import InputError
from .samples import Samples
from .tensors import Tensors, decibels

METRIC = {"classification": "top1", "detection": "map50", "segmentation": "iou", "tensor": "sqnr"}
TOLERANCE = 0.01
# A healthy int8 port changes 2 to 5% of the answers, most of them close calls that no label would
# count.
TOLERANCE_WITHOUT_LABELS = 0.1


def powers(expected: Sequence[Tensor], actual: Sequence[Tensor]) -> np.ndarray:
    """Signal and noise power of each output.

    Integer outputs count only if there is no other kind.
    """
    pairs = list(zip(expected, actual, strict=True))
    rows = []
    for want, got in [pair for pair in pairs if pair[0].is_floating_point()] or pairs:
        want, got = want.double(), got.double()
        # A list of boxes can change its length.
        noise = want - got if want.shape == got.shape else want
        finite = want.isfinite()
        rows.append([float(want[finite].square().sum()), float(noise[finite].square().sum())])
    return np.array(rows)


def worst_sqnr(batches: Iterable[np.ndarray]) -> float:
    """The SQNR of the worst output."""
    return min(decibels(signal, noise) for signal, noise in np.sum(list(batches), axis=0))


@dataclass
class Score:
    """How a ported model compares with the float one.

    Without labels, the float model is the truth.
    """

    name: str
    original: float | None
    ported: float
    agreement: float | None
    uncertainty: float  # One standard error of the loss.
    sqnr_db: float
    samples: int
    labelled: bool
    basis: str = "simulated"  # Or "measured".
    boxes: tuple[int, int] | None = None  # Confident detections: float, ported.
    worst_first: list[str] = field(default_factory=list, repr=False)

    @property
    def loss(self) -> float:
        return 0.0 if self.original is None else self.original - self.ported

    def tolerance(self, given: float | None) -> float:
        return allowed_loss(given, self.labelled)

    def margin(self, tolerance: float | None, min_sqnr_db: float) -> float:
        return (
            self.ported - min_sqnr_db
            if self.name == "sqnr"
            else self.tolerance(tolerance) - self.loss
        )

    def passes(self, tolerance: float | None, min_sqnr_db: float) -> bool:
        return self.margin(tolerance, min_sqnr_db) >= -1e-9

    def as_json(self) -> dict[str, Any]:
        main = {"name": self.name, "float": self.original, "quantized": self.ported}
        rest = ("agreement", "samples", "uncertainty", "sqnr_db", "labelled", "basis")
        return main | {key: getattr(self, key) for key in rest}

    def with_final(self, final: "Score | None") -> dict[str, Any]:
        """As JSON: the score of the saved files if they have one, with this one beside it."""
        return final.as_json() | {"simulated": self.ported} if final else self.as_json()

    def __repr__(self) -> str:
        basis = f"{self.basis}, {self.samples} samples"
        if self.original is None:
            return f"Output SQNR {self.ported:.1f} ± {self.uncertainty:.1f} dB ({basis})."
        error = f"± {100 * self.uncertainty:.1f}"
        if not self.labelled:
            return f"Agreement with the float model {self.ported:.1%} {error} ({basis})."
        return (
            f"{self.name} {self.original:.1%} in float, {self.ported:.1%} ported: a loss of "
            f"{100 * self.loss:z.1f} {error} points. Agreement {self.agreement:.1%} ({basis})."
        )


def allowed_loss(tolerance: float | None, labelled: bool) -> float:
    """The recipe's tolerance, or else the default."""
    default = TOLERANCE if labelled else TOLERANCE_WITHOUT_LABELS
    return default if tolerance is None else tolerance


Model = Callable[[Tensors], Tensors]


def compare(
    original: Model, ported: Model, samples: Samples, task: str, join: bool = False
) -> Score:
    """Run both models over the samples, keeping only what the metric needs.

    `join` allows batches.
    """
    if not samples:
        message = (
            "No evaluation sample has the shape that the port takes, which is the most common"
            " calibration shape."
        )
        raise InputError(message, "Resize or pad every input to one shape.")
    threshold = threshold_for(task, map(original, samples.spread(64)))
    noise, items = {}, []
    for name, want, got in outputs_by_sample(original, ported, samples, join):
        noise[name] = powers(want, got)
        if task != "tensor":
            label = samples.labels(name) if samples.labels else None
            answers = zip(
                predict(task, want, threshold), predict(task, got, threshold), strict=True
            )
            items += [judged(task, name, both, label) for both in answers]
    own = {item.sample: pooled(task, [item.match]) for item in items}
    worst_first = sorted(noise, key=lambda name: (own.get(name, 0), worst_sqnr([noise[name]])))
    by_sample, db = list(noise.values()), worst_sqnr(noise.values())
    if task == "tensor":
        error = jackknife(
            [worst_sqnr(by_sample[i] for i in subset) for subset in folds(len(samples))[1:]]
        )
        return Score(
            "sqnr", None, db, None, error, db, len(samples), False, worst_first=worst_first
        )
    subsets, labelled = folds(len(items)), bool(samples.labels)
    agreement = [pooled(task, [items[i].match for i in subset]) for subset in subsets]
    before, after = [1.0] * len(subsets), agreement
    if labelled:
        before, after = (labelled_scores(task, items, side, subsets) for side in (0, 1))
    error = jackknife([a - b for a, b in zip(before[1:], after[1:], strict=True)])
    score = Score(METRIC[task], before[0], after[0], agreement[0], error, db, len(items), labelled)
    score.worst_first = worst_first
    if task == "detection":
        in_float, in_port = (
            sum(len(boxes.confident(item.sides[side])) for item in items) for side in (0, 1)
        )
        score.boxes = in_float, in_port
    return score


def outputs_by_sample(
    original: Model, ported: Model, samples: Samples, join: bool
) -> Iterator[tuple[str, Any, Any]]:
    join = join and all(samples.shapes[name][0][0] == 1 for name in samples.names)
    names = iter(samples.names)
    for batch in samples.batches(join):
        both, count = (original(batch), ported(batch)), len(batch[0]) if join else 1
        for row in range(count):  # A model may give several rows for each item.
            want, got = (
                [x.tensor_split(count)[row] if join else x for x in outputs] for outputs in both
            )
            yield next(names), want, got


class Item(NamedTuple):
    """What the metric needs to know about the two models' answers for one item of a batch."""

    sample: str
    match: Any  # Of the two answers with each other.
    sides: list[Any]  # Float, then ported: each one's match with the label, or its boxes.
    label: Any = None


def judged(task: str, sample: str, answers: tuple[Any, Any], label: Any) -> Item:
    if task == "detection":  # mAP ranks boxes across images, so they must all be kept.
        return Item(sample, match(task, *answers), list(answers), label)
    return Item(
        sample,
        match(task, *answers),
        [match(task, own, label) for own in answers if label is not None],
    )


def labelled_scores(
    task: str, items: Sequence[Item], side: int, subsets: list[list[int]]
) -> list[float]:
    if task == "detection":
        return boxes.map50(
            [item.sides[side] for item in items], [item.label for item in items], subsets
        )
    return [pooled(task, [items[i].sides[side] for i in subset]) for subset in subsets]


def folds(count: int) -> list[list[int]]:
    """All items, then all but one group, for each of up to 20 groups."""
    groups = min(count, 20) if count > 1 else 0
    return [list(range(count))] + [
        [i for i in range(count) if i % groups != g] for g in range(groups)
    ]


def jackknife(values: Sequence[float]) -> float:
    """A figure's standard error, from its values with one group of samples left out at a time."""
    return float(np.std(values) * math.sqrt(len(values) - 1)) if values else 0.0

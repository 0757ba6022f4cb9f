"""Judge a ported model by its task: against labels if there are some, else the float model."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..core.findings import InputError
from ..core.samples import Samples
from ..core.score import ClassScore, Score
from ..core.tensors import Tensors, decibels
from . import Task, as_task
from .outputs import Tally, deciding
from .sketch import sketch
from .task import Item, Outcome

Model = Callable[[Tensors], Tensors]
MOST_RECORDED = 1000  # Samples, in the record that a later run is compared with.


def compare(
    original: Model, ported: Model, samples: Samples, task: str | Task, join: bool = False
) -> Score:
    """Run both models over the samples, keeping only what the score needs.

    `join` allows batches.
    """
    if not samples:
        message = (
            "No evaluation sample has the shape that the port takes, which is the most common "
            "calibration shape."
        )
        raise InputError(message, "Resize or pad every input to one shape.")
    scoring = Scoring(as_task(task).fitted(map(original, samples.spread(64))), samples)
    for name, want, got in outputs_by_sample(original, ported, samples, join):
        scoring.add(name, want, got)
    return scoring.score()


def outputs_by_sample(
    original: Model, ported: Model, samples: Samples, join: bool
) -> Iterator[tuple[str, Tensors, Tensors]]:
    join = join and all(samples.shapes[name][0][0] == 1 for name in samples.names)
    names = iter(samples.names)
    for batch in samples.batches(join):
        want, got = original(batch), ported(batch)
        count = len(batch[0]) if join else 1
        for row in range(count):
            yield next(names), part_of(want, row, count), part_of(got, row, count)
        del want, got  # Before the next are computed: one output can take hundreds of MB.


def part_of(outputs: Tensors, row: int, count: int) -> Tensors:
    """A model may give several rows for each item."""
    return tuple(outputs if count == 1 else (x.tensor_split(count)[row] for x in outputs))


class Scoring:
    """Takes in the two models' outputs, one sample at a time."""

    def __init__(self, task: Task, samples: Samples) -> None:
        self.task, self.samples = task, samples
        self.names: list[str] = []
        self.outputs: list[Tally] = []
        self.decoded: list[Tally] = []  # Of what `decode` returns, if that is tensors.
        self.items: list[Item] = []
        self.classes: dict[int, ClassScore] = {}
        self.recorded = set(samples.spread(MOST_RECORDED).names)
        self.record: dict[str, dict[str, Any]] = {}

    def add(self, name: str, want: Tensors, got: Tensors) -> None:
        task = self.task
        self.names.append(name)
        names = task.output_names or [f"output_{index}" for index in range(len(want))]
        tally(self.outputs, names, name, want, got)
        has_nan = [any(own[index].isnan().any() for index in task.reads) for own in (want, got)]
        if task.decode:  # It need not expect NaN, which is reported anyway.
            want, got = (tuple(x.nan_to_num() for x in own) for own in (want, got))
        in_float, in_port = task.answers(want), task.answers(got)
        first = len(self.items)
        if task.has_answers:
            for answers in zip(in_float, in_port, strict=True):
                self.add_item(name, answers, has_nan)
        elif task.decode:
            names = [f"decoded_{index}" for index in range(len(in_float[0]))]
            tally(self.decoded, names, name, in_float[0], in_port[0])
        if name in self.recorded:
            others = [sketch(x) for index, x in enumerate(want) if index not in task.reads]
            summaries = [task.summary(answer) for answer in in_float[:1]]
            self.record[name] = {"float": summaries + others, **self.figures(self.items[first:])}

    def add_item(self, name: str, answers: Sequence[Any], has_nan: list[bool]) -> None:
        task = self.task
        label = self.samples.labels(name) if self.samples.labels else None
        agreement = task.match(*answers)
        rights = [task.match_label(own, label) for own in answers if label is not None]
        # NaN is no answer, and two of them do not agree.
        agreement[0] *= not any(has_nan)
        for right, is_nan in zip(rights, has_nan, strict=False):
            right[0] *= not is_nan
        self.items.append(Item(name, agreement, rights, task.keep(answers, label)))
        for outcome in task.outcomes(answers, label):
            self.count(outcome)
        for number in task.classes_in(answers[0]):
            self.class_score(number).answered += 1

    def class_score(self, number: int) -> ClassScore:
        return self.classes.setdefault(number, ClassScore(number, self.task.class_name(number)))

    def count(self, outcome: Outcome) -> None:
        own = self.class_score(outcome.number)
        own.in_float += outcome.in_float
        own.lost += outcome.in_float and not outcome.in_port
        own.gained += outcome.in_port and not outcome.in_float

    def figures(self, items: list[Item]) -> dict[str, float]:
        """How well the port does on the latest sample."""
        if not items:
            return {"sqnr": round(self.sample_db(-1), 1)}
        figures = {"agreement": self.task.pool(item.agreement for item in items)}
        if self.samples.labels:
            figures["right"] = self.task.pool(item.rights[1] for item in items)
        return {key: round(value, 3) for key, value in figures.items()}

    def sample_db(self, index: int) -> float:
        tallies = deciding(self.decoded or self.outputs)
        return min(decibels(own.plain[index], own.noise[index]) for own in tallies)

    def score(self) -> Score:
        task = self.task
        score = self.answers_score() if task.has_answers else self.tensor_score()
        covered = task.reads if task.has_answers or task.decode else ()
        score.outputs = [own.score(index in covered) for index, own in enumerate(self.outputs)]
        score.outputs += [own.score(in_metric=False) for own in self.decoded]
        score.classes = [self.classes[number] for number in sorted(self.classes)]
        # One line for each sample, since report.json is indented.
        score.record = {name: json.dumps(own) for name, own in self.record.items()}
        agreement = {item.sample: task.pool([item.agreement]) for item in self.items}
        order = {
            name: (agreement.get(name, 0), self.sample_db(i)) for i, name in enumerate(self.names)
        }
        score.worst_first = sorted(order, key=order.__getitem__)
        return score

    def plain_db(self) -> float:
        return min(own.score(False).plain_db for own in deciding(self.outputs))

    def tensor_score(self) -> Score:
        tallies, count = deciding(self.decoded or self.outputs), len(self.names)
        whole, *parts = (min(own.sqnr(subset) for own in tallies) for subset in folds(count))
        return Score(
            name=self.task.metric,
            original=None,
            ported=whole,
            agreement=None,
            uncertainty=max(jackknife(parts), decibels(count + 1, count)),
            sqnr_db=self.plain_db(),
            samples=count,
            labelled=False,
        )

    def answers_score(self) -> Score:
        task, items = self.task, self.items
        subsets, labelled = folds(len(items)), bool(self.samples.labels)
        agreement = [task.pool(items[i].agreement for i in subset) for subset in subsets]
        before, after = [1.0] * len(subsets), agreement
        if labelled:
            before, after = (task.against_labels(items, side, subsets) for side in (0, 1))
        losses = np.subtract(before, after)[1:].tolist()
        return Score(
            name=task.metric,
            original=before[0],
            ported=after[0],
            agreement=agreement[0],
            # Where no answer has changed, the next sample's still might.
            uncertainty=max(jackknife(losses), 1 / (len(items) + 1)),
            sqnr_db=self.plain_db(),
            samples=len(items),
            labelled=labelled,
            chance=task.chance(items) if labelled else None,
            details=task.details(items),
        )


def tally(
    tallies: list[Tally], names: Sequence[str], sample: str, want: Tensors, got: Tensors
) -> None:
    """A model may return more tensors for one sample than for another."""
    for index, ours in enumerate(want):
        if index == len(tallies):
            tallies.append(Tally(names[index] if index < len(names) else f"output_{index}"))
        tallies[index].add(sample, ours, got[index] if index < len(got) else ours.new_zeros(0))


def folds(count: int) -> list[list[int]]:
    """All items, then all but one group, for each of up to 20 groups drawn at random."""
    groups = min(count, 20) if count > 1 else 0
    group_of = np.random.RandomState(0).permutation(count) % max(groups, 1)
    without_one = [np.flatnonzero(group_of != group).tolist() for group in range(groups)]
    return [list(range(count)), *without_one]


def jackknife(values: Sequence[float]) -> float:
    """A figure's standard error, from its values with one group of samples left out at a time."""
    return float(np.std(values) * math.sqrt(len(values) - 1)) if values else 0.0

"""Judge a ported model by its task: against labels if there are some, else the float model."""

import json
import math
from collections.abc import Callable, Sequence

import numpy as np

from ..core.findings import InputError
from ..core.samples import Samples
from ..core.tensors import Tensors, decibels
from . import Task, as_task
from .metric import OwnMetric
from .outputs import Tally, deciding
from .score import ClassScore, Score
from .sketch import sketch
from .task import FLOAT, PORT, Item, Outcome

Model = Callable[[Tensors], Tensors]
MOST_RECORDED = 1000  # Samples, in the record that a later run is compared with.


def compare(
    original: Model, ported: Model, samples: Samples, task: str | Task, join: bool = False
) -> Score:
    """Run both models over the samples, keeping only what the score needs.

    Args:
        original: The float model, as a function from flat inputs to flat outputs.
        ported: The port, likewise.
        samples: With labels, the metric is taken against those; else against the float model.
        task: A task or its name.
        join: Whether several samples may run as one batch.

    Returns:
        The task's metric for both models, with its uncertainty and the error of each output.
    """
    if not samples:
        message = (
            "No evaluation sample has the shape that the port takes, which is the most common "
            "calibration shape."
        )
        raise InputError(message, "Give every sample one shape, and the same batch size.")
    task = as_task(task).fitted(map(original, samples.spread(64)))
    scoring = Scoring(task, samples)
    join = join and all(samples.shapes[name][0][0] == 1 for name in samples.names)
    samples = samples.by_shape() if join else samples
    names = iter(samples.names)
    for batch in samples.batches(join):
        want, got = original(batch), ported(batch)
        count = len(batch[0]) if join else 1
        for row in range(count):
            scoring.add(next(names), part_of(want, row, count), part_of(got, row, count))
        del want, got  # Before the next are computed: one output can take hundreds of MB.
    return scoring.score()


def part_of(outputs: Tensors, row: int, count: int) -> Tensors:
    """One item's rows of a batch's outputs. A model may give several rows for each item."""
    if count == 1:
        return tuple(outputs)
    return tuple(x.tensor_split(count)[row] for x in outputs)


def without_nan(outputs: Tensors) -> Tensors:
    return tuple(x.nan_to_num() for x in outputs)


class Scoring:
    """Takes in the two models' outputs, one sample at a time."""

    def __init__(self, task: Task, samples: Samples) -> None:
        self.task = task
        self.samples = samples
        self.names: list[str] = []
        self.outputs: list[Tally] = []
        self.decoded: list[Tally] = []  # Of what `decode` returns, if that is tensors.
        self.items: list[Item] = []
        self.agreement: dict[str, float] = {}  # By sample.
        self.entries: list[tuple[object, object]] = []  # Float and ported, for the user's metric.
        self.classes: dict[int, ClassScore] = {}
        self.recorded = set(samples.spread(MOST_RECORDED).names)
        self.record: dict[str, dict[str, object]] = {}

    def add(self, name: str, want: Tensors, got: Tensors) -> None:
        task = self.task
        self.names.append(name)
        tally(self.outputs, task.output_names, name, want, got)
        if task.own_metric:
            entry = task.own_metric.entry
            self.entries.append((entry(without_nan(want)), entry(without_nan(got))))
            record: dict[str, object] = {"float": [sketch(x) for x in want]}
        else:
            record = self.add_answers(name, want, got)
        if name in self.recorded:
            self.record[name] = record

    def add_answers(self, name: str, want: Tensors, got: Tensors) -> dict[str, object]:
        """Returns the sample's record."""
        task = self.task
        has_nan = [self.reads_nan(want), self.reads_nan(got)]
        if task.decode:  # It need not expect NaN, which is reported anyway.
            want, got = without_nan(want), without_nan(got)
        in_float, in_port = task.answers(want), task.answers(got)
        first = len(self.items)
        if task.has_answers:
            for answers in zip(in_float, in_port, strict=True):
                self.add_item(name, answers, has_nan)
            self.agreement[name] = task.pool(item.agreement for item in self.items[first:])
        elif task.decode:
            names = [f"decoded_{index}" for index in range(len(in_float[0]))]
            tally(self.decoded, names, name, in_float[0], in_port[0])
        others = [sketch(x) for index, x in enumerate(want) if index not in task.reads]
        summaries = [task.summary(answer) for answer in in_float[:1]]
        return {"float": summaries + others, **self.figures(self.items[first:])}

    def reads_nan(self, outputs: Tensors) -> bool:
        return any(outputs[index].isnan().any() for index in self.task.reads)

    def add_item(self, name: str, answers: Sequence[object], has_nan: list[bool]) -> None:
        task = self.task
        label = self.samples.labels(name) if self.samples.labels else None
        agreement = task.match(*answers)
        if any(has_nan):  # NaN is no answer, and two of them do not agree.
            agreement[0] = 0
        rights = []
        if label is not None:
            for answer, is_nan in zip(answers, has_nan, strict=True):
                right = task.match_label(answer, label)
                if is_nan:
                    right[0] = 0
                rights.append(right)
        if task.keeps_answers:
            self.items.append(Item(name, agreement, rights, answers, label))
        else:
            self.items.append(Item(name, agreement, rights))
        for outcome in task.outcomes(answers, label):
            self.count(outcome)
        for number in task.classes_in(answers[FLOAT]):
            self.class_score(number).answered += 1

    def class_score(self, number: int) -> ClassScore:
        return self.classes.setdefault(number, ClassScore(number, self.task.class_name(number)))

    def count(self, outcome: Outcome) -> None:
        counts = self.class_score(outcome.number)
        if outcome.in_float:
            counts.in_float += 1
        if outcome.in_float and not outcome.in_port:
            counts.lost += 1
        if outcome.in_port and not outcome.in_float:
            counts.gained += 1

    def figures(self, items: list[Item]) -> dict[str, float]:
        """How well the port does on the latest sample."""
        if not items:
            return {"sqnr": round(self.sample_db(-1), 1)}
        figures = {"agreement": self.task.pool(item.agreement for item in items)}
        if self.samples.labels:
            figures["right"] = self.task.pool(item.rights[PORT] for item in items)
        return {key: round(value, 3) for key, value in figures.items()}

    def sample_db(self, index: int) -> float:
        tallies = deciding(self.decoded or self.outputs)
        return min(tally.sample_db(index) for tally in tallies)

    def score(self) -> Score:
        task = self.task
        covered: Sequence[int] = task.reads if task.metric != "sqnr" or task.decode else ()
        if task.own_metric:
            score, covered = self.own_score(task.own_metric), range(len(self.outputs))
        else:
            score = self.answers_score() if task.has_answers else self.tensor_score()
        score.outputs = [tally.score(index in covered) for index, tally in enumerate(self.outputs)]
        score.outputs += [tally.score(in_metric=task.metric == "psnr") for tally in self.decoded]
        score.classes = [self.classes[number] for number in sorted(self.classes)]
        # One line for each sample, since report.json is indented.
        score.record = {name: json.dumps(entry) for name, entry in self.record.items()}
        score.worst_first = self.worst_first()
        return score

    def worst_first(self) -> list[str]:
        """By the share of a sample's answers that match, and then by its SQNR."""
        order = {}
        for index, name in enumerate(self.names):
            sqnr = min(tally.sample_db(index) for tally in deciding(self.outputs))
            order[name] = self.agreement.get(name, 1), sqnr
        return sorted(order, key=order.__getitem__)

    def plain_db(self) -> float:
        return min(tally.score(in_metric=False).plain_db for tally in deciding(self.outputs))

    def own_score(self, metric: OwnMetric) -> Score:
        in_float, ported = map(list, zip(*self.entries, strict=True))
        names, count = self.names, len(self.names)
        before = metric.of_float(in_float, names)
        after, *parts = (metric.of_part(ported, in_float, names, part) for part in folds(count))
        shares = [len(part) / count for part in folds(count)[1:]]
        losses = [(before - figure) / share for figure, share in zip(parts, shares, strict=True)]
        return Score(
            name=metric.name,
            original=before,
            ported=after,
            agreement=None,
            uncertainty=jackknife(losses),
            sqnr_db=self.plain_db(),
            samples=count,
            labelled=False,
            own_metric=True,
        )

    def tensor_score(self) -> Score:
        tallies = deciding(self.decoded or self.outputs)
        count = len(self.names)

        def worst_db(subset: list[int]) -> float:
            if self.task.metric == "psnr":
                return min(tally.psnr(subset) for tally in self.decoded or self.outputs[:1])
            return min(tally.sqnr(subset) for tally in tallies)

        whole, *parts = map(worst_db, folds(count))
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
        task = self.task
        items = self.items
        labelled = bool(self.samples.labels)
        subsets = folds(len(items))
        agreement = task.pool_subsets([item.agreement for item in items], subsets)
        if labelled:
            before = task.against_labels(items, FLOAT, subsets)
            after = task.against_labels(items, PORT, subsets)
        else:  # The float model's answers stand in for labels.
            before = [1.0] * len(subsets)
            after = agreement
        losses = np.subtract(before, after)[1:].tolist()
        # Where no answer has changed, the next sample's still might.
        least_error = 1 / (len(items) + 1) if task.counts_hits else 0
        return Score(
            name=task.metric,
            original=before[0],
            ported=after[0],
            agreement=agreement[0],
            uncertainty=max(jackknife(losses), least_error),
            sqnr_db=self.plain_db(),
            samples=len(items),
            labelled=labelled,
            chance=task.chance(items) if labelled else None,
            details=task.details(items),
            agreement_error=max(jackknife(agreement[1:]), least_error),
        )


def tally(
    tallies: list[Tally], names: Sequence[str], sample: str, want: Tensors, got: Tensors
) -> None:
    """A model may return more tensors for one sample than for another."""
    for index, ours in enumerate(want):
        if index == len(tallies):
            name = names[index] if index < len(names) else f"output_{index}"
            tallies.append(Tally(name))
        theirs = got[index] if index < len(got) else ours.new_zeros(0)
        tallies[index].add(sample, ours, theirs)


def folds(count: int) -> list[list[int]]:
    """All items, then all but one group, for each of up to 20 groups drawn at random."""
    if count <= 1:
        return [list(range(count))]
    groups = min(count, 20)
    group_of = np.random.RandomState(0).permutation(count) % groups
    without_one = [np.flatnonzero(group_of != group).tolist() for group in range(groups)]
    return [list(range(count)), *without_one]


def jackknife(values: Sequence[float]) -> float:
    """A figure's standard error, from its values with one group of samples left out at a time."""
    return float(np.std(values) * math.sqrt(len(values) - 1)) if values else 0.0

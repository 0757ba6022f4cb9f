"""Classes that a port fails, though the metric over all of them looks fine."""

import math

from ...core.findings import Finding, Findings, some
from ...core.samples import Samples
from ...graph import Graph
from ...tasks import Task
from ...tasks.score import ClassScore, Score

FEWEST = 5  # Samples of one class, to say anything about it.
USUAL_LOSS = 0.05  # Even a healthy port loses this share of some classes.
FAR_MORE = 0.25  # The least share of a class's samples whose loss is an error.
FALSE_ALARMS = 0.001  # The chance that any class of a healthy port seems to lose too much.
ABSENT_BY_CHANCE = 0.2  # The same, for a class that a fair draw of calibration samples misses.


def chance_of(lost: int, count: int, rate: float) -> float:
    """At most this likely are so many losses, if each sample is lost at that rate (Chernoff)."""
    share = lost / count
    if share <= rate:
        return 1.0
    surprise = share * math.log(share / rate)
    if share < 1:
        surprise += (1 - share) * math.log((1 - share) / (1 - rate))
    return math.exp(-count * surprise)


def losing_classes(classes: list[ClassScore]) -> list[ClassScore]:
    judged = [counts for counts in classes if counts.in_float >= FEWEST]
    all_lost = sum(counts.lost for counts in classes)
    all_count = sum(counts.in_float for counts in classes)
    found = []
    for counts in judged:
        among_others = (all_lost - counts.lost) / max(all_count - counts.in_float, 1)
        chance = chance_of(counts.lost, counts.in_float, max(among_others, USUAL_LOSS))
        is_far_more = counts.lost - counts.gained >= FAR_MORE * counts.in_float
        if is_far_more and chance * len(judged) < FALSE_ALARMS:
            found.append(counts)
    return sorted(found, key=lambda counts: -counts.lost / counts.in_float)


def lost_classes(score: Score, change: str) -> list[Finding]:
    if not (losing := losing_classes(score.classes)):
        return []
    counts = [
        f"class {counts.name} in {counts.lost} of its {counts.in_float} samples"
        for counts in losing
    ]
    message = f"The port loses far more of some classes than chance explains: {some(counts, 6)}."
    fix = f"Add samples of those classes to calibration. Or: {change}."
    return [Finding("class-lost", "error", message, fix)]


def unseen_classes(graph: Graph, calibration: Samples, score: Score, task: Task) -> Findings:
    """Those that the float model often finds in evaluation, and never in calibration."""
    frequent = [counts for counts in score.classes if counts.answered >= FEWEST]
    losing = losing_classes(score.classes)
    elsewhere = score.samples / (score.samples + calibration.items)  # For any one sample.
    unseen = {
        counts.number: counts
        for counts in frequent
        if counts in losing or len(frequent) * elsewhere**counts.answered < ABSENT_BY_CHANCE
    }
    for sample in graph.fitting(calibration):
        if not unseen:
            break
        for answer in task.answers(graph(sample)):
            for number in task.classes_in(answer):
                unseen.pop(number, None)
    if not unseen:
        return Findings()
    counts = [(f"class {counts.name} in {counts.answered} samples") for counts in unseen.values()]
    message = (
        f"Of the {score.samples} evaluation samples, the model finds {some(counts, 6)}. It finds"
        " none in calibration. Their values may lie outside the calibrated ranges."
    )
    fix = "Add a few samples of each of those classes to calibration."
    return Findings([Finding("class-unseen", "warning", message, fix)])

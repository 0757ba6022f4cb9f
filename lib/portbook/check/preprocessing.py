"""Wrong preprocessing raises no error. Find it, by what the model remembers and by the labels."""

import random

from torch import nn

from ..core.findings import Finding, Findings
from ..core.keys import Recipe
from ..core.samples import Samples
from ..core.tensors import fresh_copy, run_model
from ..preprocessing.pixels import Change
from ..preprocessing.witness import ask_model, wrong_preprocessing
from ..tasks import Task
from ..tasks.compare import Scoring
from ..tasks.score import Score

ROUNDS = (8, 24, 64, 160, 512)  # After so many samples, the changes that cannot win drop out.
LEAST_GAIN = 0.04


def check_preprocessing(
    model: nn.Module, calibration: Samples, evaluation: Samples, recipe: Recipe, task: Task
) -> Findings:
    """Name the swap of channels or the scaling that suits the model far better, if there is one."""
    testimony = ask_model(model, calibration, recipe)
    finding = testimony.finding
    if evaluation.labels and task.has_answers:
        suspect = testimony.change
        scores = race(model, evaluation, task, testimony.plausible, suspect)
        if winner := likeliest_winner(scores, suspect):
            return Findings([by_labels(winner, scores[winner])])
        is_refuted = suspect in scores and scores[suspect].loss > scores[suspect].uncertainty
        # An error means a factor of 255. No picture is that much brighter than another, so
        # labels cannot excuse it.
        if is_refuted and finding and finding.severity != "error":
            return Findings()
    if finding:
        return Findings([finding])
    return Findings()


def likeliest_winner(scores: dict[Change, Score], suspect: Change | None) -> Change | None:
    """The first of the changes that win, and that score about as well as the best."""
    winners = [change for change, score in scores.items() if wins(score, change == suspect)]
    if not winners:
        return None
    near_the_top = max(scores[change].ported - scores[change].uncertainty for change in winners)
    return next(change for change in winners if scores[change].ported >= near_the_top)


def wins(score: Score, is_suspected: bool) -> bool:
    """Where the model itself points to a change, the labels need to prove less."""
    gain = -score.loss
    standard_errors = 2 if is_suspected else 3
    return gain > max(LEAST_GAIN, standard_errors * score.uncertainty)


def may_win(score: Score) -> bool:
    """Whether more samples could still show a gain that counts."""
    room_to_improve = 1 - (score.original or 0)
    hopeful_gain = 1.2 * score.uncertainty - score.loss
    return min(room_to_improve, hopeful_gain) > LEAST_GAIN


def race(
    model: nn.Module, samples: Samples, task: Task, changes: list[Change], suspect: Change | None
) -> dict[Change, Score]:
    """Each change's score as `ported`, beside that of the samples as they are.

    It stops as soon as the result is clear, so a healthy model runs only a few dozen times.
    """
    if not changes:
        return {}
    names = random.Random(0).sample(samples.names, min(len(samples), ROUNDS[-1]))
    running = {change: Scoring(task, samples) for change in changes}
    copy = fresh_copy(model)
    scores: dict[Change, Score] = {}
    for count, name in enumerate(names, start=1):
        sample = samples.read(name)
        try:
            as_it_is = run_model(copy, sample)
        except Exception:  # Step 1 ran this sample, so forward keeps state, which has its finding.
            return {}
        for change in list(running):
            try:
                running[change].add(name, as_it_is, run_model(copy, change(sample)))
            except Exception:  # The model, or its decode, may refuse other values in any way.
                del running[change]
                scores.pop(change, None)
        if count in ROUNDS or count == len(names):
            for change, scoring in running.items():
                scores[change] = scoring.score()
            has_winner = any(wins(scores[change], change == suspect) for change in running)
            if has_winner and count > ROUNDS[0]:
                break
            running = {change: running[change] for change in running if may_win(scores[change])}
        if not running:
            break
    return scores


def by_labels(change: Change, score: Score) -> Finding:
    evidence = (
        f"On {score.samples} labelled samples, the float model reaches {score.original:.0%}"
        f" {score.name}, and {score.ported:.0%} with the change below."
    )
    return wrong_preprocessing(evidence, change)

"""Wrong preprocessing raises no error. Find it, by what the model remembers and by the labels."""

import random

from torch import nn

from ..core.findings import Finding, Findings
from ..core.keys import Recipe
from ..core.running.progress import counted
from ..core.samples import Samples
from ..core.tensors import fresh_copy, run_model
from ..preprocessing.evidence import Evidence, ask_model, wrong_preprocessing
from ..preprocessing.pixels import Change
from ..tasks import Task
from ..tasks.compare import Scoring
from ..tasks.score import Score

FEW, MANY = 16, 256  # Samples: to pick the likeliest change, and to confirm it.
LEAST_GAIN = 0.04


def check_preprocessing(
    model: nn.Module, calibration: Samples, evaluation: Samples, recipe: Recipe, task: Task
) -> Findings:
    """Name the swap of channels or the scaling that suits the model far better, if there is one."""
    if calibration.is_noise:  # No preprocessing makes it look like training's samples.
        return Findings()
    evidence = ask_model(model, calibration, recipe)
    finding, suspect = evidence.finding, evidence.change
    if evaluation.labels and task.has_answers:
        for change, score in tried(model, evaluation, task, evidence).items():
            # Where the model itself points to a change, the labels need to prove less.
            standard_errors = 2 if change == suspect else 3
            if -score.loss > max(LEAST_GAIN, standard_errors * score.uncertainty):
                return Findings([by_labels(change, score)])
            # No picture is 255 times as bright as another, so labels cannot excuse that factor.
            is_refuted = change == suspect and score.loss > score.uncertainty
            if is_refuted and 1 / 15 < change.gain_and_offset()[0].mean() < 15:
                finding = None
    return Findings([finding] if finding else [])


def tried(
    model: nn.Module, samples: Samples, task: Task, evidence: Evidence
) -> dict[Change, Score]:
    """The scores of the change that does best on a few samples, and of the model's own suspect."""
    names = random.Random(0).sample(samples.names, min(len(samples), MANY))
    first = scores_with(model, samples.only(names[:FEW]), task, evidence.plausible)
    best = max(first, key=lambda change: first[change].ported, default=None)
    changes = [change for change in first if change is best and -first[change].loss > LEAST_GAIN]
    changes += [change for change in first if change == evidence.change and change not in changes]
    return scores_with(model, samples.only(names), task, changes)


def scores_with(
    model: nn.Module, samples: Samples, task: Task, changes: list[Change]
) -> dict[Change, Score]:
    """Each change's score as `ported`, beside that of the samples as they are."""
    scorings = {change: Scoring(task, samples) for change in changes}
    copy = fresh_copy(model)
    for name in counted(samples.names) if changes else ():
        sample = samples.read(name)
        try:
            as_it_is = run_model(copy, sample)
        except Exception:  # Step 1 ran this sample, so forward keeps state, which has its finding.
            return {}
        for change in list(scorings):
            try:
                scorings[change].add(name, as_it_is, run_model(copy, change(sample)))
            except Exception:  # The model, or its decode, may refuse other values in any way.
                del scorings[change]
    return {change: scoring.score() for change, scoring in scorings.items()}


def by_labels(change: Change, score: Score) -> Finding:
    evidence = (
        f"On {score.samples} labelled samples, the float model reaches {score.original:.0%}"
        f" {score.name}, and {score.ported:.0%} with the change below."
    )
    return wrong_preprocessing(evidence, change)

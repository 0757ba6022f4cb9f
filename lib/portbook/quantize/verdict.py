"""Hold a score against the recipe's tolerance, and say what it means."""

import math

from ..core.findings import Finding, Findings
from ..core.keys import Recipe
from ..core.metrics import Score
from .result import Quantization
from .sanity import PREPROCESSING


def judge(score: Score, result: Quantization | None, recipe: Recipe) -> Findings:
    """The verdict on a score.

    On the cpu target, only the score of the saved file can fail a run.
    """
    findings, final = Findings(), recipe.chip.judged_by_simulation or score.basis == "measured"
    first_look = score.basis != "measured"
    if first_look and score.boxes and not score.boxes[0]:
        message = (
            "The float model detects nothing in the evaluation samples, so quantization is not the"
            " cause."
        )
        findings.append(
            Finding("float-fails", "error", message, f"Check the checkpoint. {PREPROCESSING}")
        )
    elif first_look and score.labelled and score.original is not None and score.original < 0.25:
        message = (
            f"The float model itself reaches only {score.original:.1%} {score.name} on your labels."
        )
        fix = f"Check the checkpoint, and that labels count from 0. {PREPROCESSING}"
        findings.append(
            Finding("float-fails", "error" if score.original < 0.05 else "warning", message, fix)
        )
    worst = result.worst_first[0].name if result and result.layers else None
    culprit = worst or "the layer with rank 1"
    if final and score.boxes and score.boxes[1] < 0.7 * score.boxes[0] - 1:
        message = (
            f"The float model finds {score.boxes[0]} boxes and the ported one {score.boxes[1]}, "
            f"though their outputs agree to {score.sqnr_db:.0f} dB."
        )
        fix = f"Start with {culprit}, which hurts most."
        findings.append(Finding("lost-detections", "error", message, fix, module=worst))
    if final and not score.passes(recipe.tolerance, recipe.min_sqnr_db):
        findings.append(missed(score, recipe, culprit))
    return findings


def missed(score: Score, recipe: Recipe, culprit: str) -> Finding:
    limit = f"tolerance is a loss of {100 * score.tolerance(recipe.tolerance):g}%"
    enough = f"tolerance: {min(1, math.ceil(100 * score.loss) / 100):g}"
    if score.name == "sqnr":
        limit, enough = (
            f"least that passes is {recipe.min_sqnr_db:g} dB",
            f"min_sqnr_db: {math.floor(score.ported)}",
        )
    if not recipe.chip.integer:
        cure = f"Scale the values around {culprit} to suit half precision"
    elif not recipe.optimize:
        cure = "Set optimize: true"
    elif recipe.chip.widths[1] == 16:
        cure = f"Raise int16_share, or widen {culprit} in layer_bits"
    else:
        cure = f"Give {culprit} 32 bits in layer_bits"
    fix = f"{cure}; or accept the loss with {enough}."
    return Finding("tolerance-missed", "error", f"{score} The {limit}.", fix)


def in_words(score: Score, result: Quantization, recipe: Recipe) -> str:
    """The verdict as a person would give it."""
    passed = score.passes(recipe.tolerance, recipe.min_sqnr_db)
    words = f"{score} That is {'within' if passed else 'outside'} the tolerance."
    if abs(score.margin(recipe.tolerance, recipe.min_sqnr_db)) < 2 * score.uncertainty:
        words += " The margin is less than two standard errors, so more samples could change that."
    if not recipe.chip.captured:
        words += " It is what half precision would cost; the saved model stays in float32."
    if result.layers:
        worst = result.worst_first[0]
        part = "weights" if worst.weights_db < worst.inputs_db else "input"
        words += f" {worst.name} hurts most, mainly through its {part}."
    return words

"""Compare a score with the recipe's limits, and say what it means."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ...core.findings import Finding, Findings, ModelFault, Severity, some
from ...core.keys import Recipe
from ...core.running.source import Place
from ...core.verdict import UNDECIDED
from ...graph.plan import Port
from ...preprocessing.evidence import PREPROCESSING
from ...tasks.score import OutputScore, Score, allowed_loss
from ..result import Quantization
from .classes import lost_classes

# Where nothing says what guessing would reach: below these, a metric is an error or a warning.
USELESS, POOR = 0.05, 0.1
HEALTHY = 0.3  # A model that may reach this, for all that the samples show, has not been shown bad.
# No limit is offered for a port that loses more than this share, or whose SQNR is below this.
MOST_TO_ACCEPT, LEAST_DB_TO_ACCEPT = 0.4, 6
FAINT_DB = 10  # Within this of its limit, an output that hardly changes has a code of its own.
BY_THE_JOB = "To judge the model's job instead of decibels, set task or metric."


class Fix(NamedTuple):
    """What to change, so that a port passes."""

    text: str  # A sentence without its full stop.
    place: Place = Place()


def judge(
    score: Score, result: Quantization | None, recipe: Recipe, fix: Fix | None = None
) -> Findings:
    """The verdict on a score. Where the saved files can run here, only their score fails a port.

    A job passes the `fix` that it has tried.
    """
    findings = Findings()
    if score.basis != "measured":
        findings += float_fails(score) + reversed_metric(score, recipe)
        if result and not result.arithmetic.simulation_decides:
            return Findings(findings + not_measured(score, recipe, result.arithmetic.integer))
    if result and not fix:
        worst = [layer.name for layer in result.worst_first[:3]]
        fix = Fix(f"Try {result.arithmetic.widths[1]} bits for {some(worst)} in layer_bits")
    fix = fix or Fix("Try more bits for the worst layers, in layer_bits")
    found = misses(score, recipe, fix.text, may_accept=not findings.errors)
    findings += [replace(finding, **fix.place._asdict()) for finding in found]
    return findings or Findings(about_a_pass(score, recipe))


def misses(
    score: Score, recipe: Recipe, change: str = "", may_accept: bool = True
) -> list[Finding]:
    """Each way in which the port is worse than the recipe allows."""
    # A tolerance that the user has set is a hard limit.
    findings = misses_in(score, recipe, change, may_accept, doubt=recipe.tolerance is None)
    if not score.on_calibration:
        return findings
    # Where both fail, the worse is reported, so that a limit which it offers passes both.
    margins = [each.margin(recipe.tolerance, 0) for each in (score, score.on_calibration)]
    if Findings(findings).errors and margins[0] <= margins[1]:
        return findings
    flattered = Findings(misses_in(score.on_calibration, recipe, change, may_accept, doubt=2))
    opening = "The port fails even on its calibration samples."
    errors = [replace(found, message=f"{opening} {found.message}") for found in flattered.errors]
    return errors or findings


def passes(score_of: Callable[[Port], Score], port: Port, recipe: Recipe) -> bool:
    with suppress(ModelFault):  # The user's metric has no number for this port.
        return not misses(score_of(port), recipe)
    return False


def misses_in(
    score: Score, recipe: Recipe, change: str, may_accept: bool, doubt: int
) -> list[Finding]:
    """A miss of the tolerance by less than `doubt` standard errors is only a warning."""
    limits = recipe.tolerance, recipe.min_sqnr_db
    findings = [not_finite(output, change) for output in score.outputs if output.not_finite]
    findings += lost_detections(score, recipe, change)
    lost = lost_classes(score, change)
    if not score.is_sqnr and score.margin(*limits) < -1e-9:
        miss = missed(score, recipe, change, may_accept and not findings, doubt)
        if miss.severity == "error" and lost:  # They are one fault.
            miss = replace(miss, message=f"{miss.message} {lost.pop().message}")
        findings.append(miss)
    findings += lost
    failing = [output for output in score.failing_outputs(*limits) if not output.not_finite]
    return findings + [output_missed(output, score, recipe, change) for output in failing]


def about_a_pass(score: Score, recipe: Recipe) -> list[Finding]:
    """What a score within the limits does not show."""
    findings = []
    tolerance = score.tolerance(recipe.tolerance or None)
    if score.samples == 1:
        message = f"{UNDECIDED} A figure on one sample says nothing of the next."
        findings.append(Finding("few-samples", "warning", message, "Give 32 or more samples."))
    elif score.original is not None and score.uncertainty > tolerance:
        message = (
            f"{UNDECIDED} The standard error exceeds the tolerance of {allowed(score, recipe)}."
        )
        enough = score.samples * (score.uncertainty / tolerance) ** 2
        if is_share(score):  # Its error is at least one changed answer, and that falls faster.
            enough = max(1 / tolerance, enough if score.loss else 0)
        fix = f"About {rounded(enough)} evaluation samples would decide, not {score.samples}."
        findings.append(Finding("few-samples", "warning", message, fix))
    if score.details.get("neighbours_kept", 1) < 0.5:
        message = f"The vectors are so alike that a high cosine hides the port's error. {score}"
        fix = "If you search with them, judge that with a metric of your own."
        findings.append(Finding("faint-output", "warning", message, fix))
    if score.is_sqnr:
        message = f"Decibels decide: each output needs {recipe.min_sqnr_db:g} dB (min_sqnr_db)."
        findings.append(Finding("judged-by-decibels", "note", message, BY_THE_JOB))
    return findings


def allowed(score: Score, recipe: Recipe) -> str:
    tolerance = score.tolerance(recipe.tolerance)
    return f"{100 * tolerance:g}%" if is_share(score) else f"{tolerance:g}"


def is_share(score: Score) -> bool:
    return not score.own_metric and score.name != "cosine"


def rounded(count: float) -> str:
    """Up, to two digits."""
    step = 10 ** max(0, int(math.log10(max(count, 1))) - 1)
    return f"{math.ceil(count / step - 1e-9) * step:,}"


def not_measured(score: Score, recipe: Recipe, is_integer: bool) -> list[Finding]:
    """A warning if a simulation that does not decide the verdict loses too much."""
    errors = Findings(misses(score, recipe)).errors
    if not errors:
        return []
    if is_integer:
        message = f"The simulation loses too much. {errors[0].message}"
        fix = "Save the port. The score of the saved file decides."
        return [Finding("not-measured", "warning", message, fix)]
    message = (
        f"The saved model is float32, but model.half() would lose too much. {errors[0].message}"
    )
    fix = "Run it in float32, or keep the lines that need it in .float(), such as coordinates."
    return [Finding("half-loss", "warning", message, fix)]


def needs_fix(score: Score, recipe: Recipe) -> bool:
    """A warning asks for more samples."""
    return bool(Findings(misses(score, recipe)).errors)


def reversed_metric(score: Score, recipe: Recipe) -> list[Finding]:
    """Report a metric for which lower seems to be better.

    With an error as the metric, every port would pass.
    """
    by_chance = score.tolerance(recipe.tolerance) + 3 * score.uncertainty
    if score.original == 0:  # As a distance from the float outputs is, in any unit.
        by_chance = 0
    if not score.own_metric or -score.loss <= by_chance:
        return []
    message = f"The port is better than the float model by more than chance explains. {score}"
    fix = (
        "portbook takes a higher number as better. If lower is better, as with MSE, return its"
        " negative."
    )
    return [Finding("metric-reversed", "error", message, fix)]


def at_most(share: float, count: int) -> float:
    """The highest true share of which this one is within two standard errors (Wilson)."""
    return (count * share + 2 + 2 * math.sqrt(count * share * (1 - share) + 1)) / (count + 4)


def float_fails(score: Score) -> list[Finding]:
    """Report a float model that is no better than random guessing.

    With such a model or such labels, a small loss would say nothing.
    """
    if (score.boxes and not score.boxes[0]) or score.details.get("lines_read") == 0:
        message = (
            "The float model detects nothing in the evaluation samples, so quantization is not the "
            "cause."
        )
        return [Finding("float-fails", "error", message, f"Check the checkpoint. {PREPROCESSING}")]
    if not score.labelled or score.original is None:
        return []
    message = (
        f"The float model itself reaches only {score.original:.1%} {score.name} on your labels"
    )
    useless, poor, healthy = USELESS, POOR, HEALTHY
    if (chance := score.chance) is not None:
        message += f", where guessing reaches {chance:.1%}"
        luck = 2 * math.sqrt(chance * (1 - chance) / score.samples) if score.name == "top1" else 0
        useless = max(0.02, chance + luck)
        poor = max(0.1, min(3 * chance, chance + (1 - chance) / 4))
        healthy = (1 + chance) / 2
    if score.original >= poor:
        return []
    if at_most(score.original, score.samples) >= healthy:
        message += f". But {score.samples} samples are too few to show a fault."
        return [Finding("few-samples", "warning", message, "Give 100 or more evaluation samples.")]
    severity: Severity = "error" if score.original <= useless else "warning"
    fix = f"Check the checkpoint and the task, and that labels count from 0. {PREPROCESSING}"
    return [Finding("float-fails", severity, f"{message}.", fix)]


def or_accept(change: str, limit: str, is_usable: bool) -> str:
    """A limit that would pass a useless port is no fix."""
    return f"{change}. Or accept the loss, with {limit}." if is_usable else f"{change}."


def not_finite(output: OutputScore, change: str) -> Finding:
    message = (
        f"The port's {output.name} holds NaN or a new infinity for sample {output.not_finite}."
    )
    fix = "Look for a root, log or division of a value that rounding can take to 0 or below."
    return Finding("not-finite", "error", message, f"{fix} {change}.")


def lost_detections(score: Score, recipe: Recipe, change: str) -> list[Finding]:
    """mAP does not change when all scores sink, though a threshold then finds nothing."""
    if not score.boxes:
        return []
    in_float, in_port = score.boxes
    most_changed = max(recipe.tolerance or 0, allowed_loss(None, False) + score.agreement_error)
    has_changed = bool(recipe.threshold) and 1 - (score.agreement or 0) > most_changed
    has_lost_some = score.labelled and has_changed and in_port < in_float
    if in_port >= 0.7 * in_float - 1 and not has_lost_some:
        return []
    message = (
        f"From a score of {score.details['threshold']:g}, the float model finds {in_float} boxes"
        f" and the port {in_port}, though their outputs agree to {score.sqnr_db:.0f} dB."
    )
    return [Finding("lost-detections", "error", message, f"{change}.")]


def missed(score: Score, recipe: Recipe, change: str, may_accept: bool, doubt: int) -> Finding:
    if score.original is None:  # A PSNR.
        message = f"{score} The least that passes is {recipe.min_sqnr_db:g} dB."
        limit = f"min_sqnr_db: {math.floor(score.ported)}"
        fix = or_accept(change, limit, may_accept and score.ported >= 25)
        return Finding("tolerance-missed", "error", message, f"{fix} Or set your own metric.")
    message = f"{score} The tolerance is a loss of {allowed(score, recipe)}."
    miss = score.loss - score.tolerance(recipe.tolerance)
    # With few changed answers, a share's standard error is too small by about one answer.
    one_answer = 1 / score.samples if is_share(score) else 0
    if doubt and miss < doubt * score.uncertainty + one_answer:
        enough = score.samples * (2 * max(score.uncertainty, one_answer) / miss) ** 2
        message += " It is missed by so little that these samples cannot tell."
        fix = (
            f"If the loss stays the same, about {rounded(enough)} evaluation samples would give a"
            " clear result. If you set tolerance yourself, any loss above it is an error."
        )
        return Finding("tolerance-missed", "warning", message, fix)
    is_usable = may_accept and score.loss <= MOST_TO_ACCEPT * abs(score.original)
    limit = f"tolerance: {math.ceil(100 * score.loss) / 100:g}"
    return Finding("tolerance-missed", "error", message, or_accept(change, limit, is_usable))


def output_missed(output: OutputScore, score: Score, recipe: Recipe, change: str) -> Finding:
    basis, least = f"({score.basis}, {score.samples} samples)", score.least_db(recipe.min_sqnr_db)
    if output.changed is not None:
        message = f"{output.changed:.0%} of the integers in {output.name} change {basis}."
        limit = f"tolerance: {math.ceil(100 * output.changed) / 100:g}"
        fix = or_accept(change, limit, output.changed <= MOST_TO_ACCEPT)
        return Finding("tolerance-missed", "error", message, fix)
    message = f"{output.name} has an SQNR of {output.sqnr_db:.1f} dB"
    if output.plain_db > output.sqnr_db + 6:
        message += " against what changes from sample to sample, without its constant offset"
    message += f"; the least that passes is {least:g} dB {basis}."
    limit = f"min_sqnr_db: {math.floor(output.sqnr_db)}"
    fix = f"{or_accept(change, limit, output.sqnr_db >= LEAST_DB_TO_ACCEPT)} {BY_THE_JOB}"
    if output.range_db >= least and output.sqnr_db >= least - FAINT_DB:
        message += f" It hardly changes: against its whole range, it has {output.range_db:.1f} dB."
        return Finding("faint-output", "error", message, fix)
    return Finding("tolerance-missed", "error", message, fix)


def in_words(score: Score, result: Quantization, recipe: Recipe) -> str:
    """The verdict as a person would give it."""
    limits = recipe.tolerance, recipe.min_sqnr_db
    failing = [output.name for output in score.failing_outputs(*limits)]
    if score.passes(*limits):
        words = f"{score} That is within the tolerance."
    elif failing and score.margin(*limits) >= 0:
        words = f"{score} But {' and '.join(failing)} changed too much."
    else:
        words = f"{score} That is outside the tolerance."
    if score.original is None:
        words += f" The limit is {recipe.min_sqnr_db:g} dB. {BY_THE_JOB}"
    if abs(score.margin(*limits)) < 2 * score.uncertainty:
        words += " The margin is less than two standard errors, so more samples could change that."
    if result.bill:
        words += f" {result.cost}"
    if not result.arithmetic.integer:
        words += " It is what half precision would cost; the saved model stays in float32."
    if result.layers:
        worst = result.worst_first[0]
        part = "weights" if worst.weights_db < worst.inputs_db else "input"
        words += f" {worst.name} causes most error, mainly through its {part}."
    return words

"""Compare a run with an earlier report: its figures, its float answers and its findings."""

import json
import math
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from ..core.findings import Finding, Findings, some, where
from ..tasks.score import allowed_loss
from .report import Json, Report

ACCEPT = "If that is intended, make this report the baseline."
STANDARD_ERRORS = 2.5  # Another CPU rounds a few close calls the other way, in both directions.
# The least drops that count, however sure they are. Another CPU may choose other scales.
LEAST_SHARE = 0.005
LEAST_DB = 1.0
LEAST_OUTPUT_DB = 6.0
MOVED = 0.03  # A float answer has changed if it moves by this share of the spread between samples.
CLOSE_CALLS = 0.02  # The share of float answers that may change without a changed model.
FIGURES = {"right": "share of right answers", "agreement": "agreement", "sqnr": "SQNR, in dB,"}
NO_REGRESSION = ("no-speedup", "few-samples")  # They describe the machine and the samples.
Record = dict[str, Json]  # By sample.
Part = int | str | list[float]  # Of an answer: a class, a string or a sketch; see tasks/sketch.py.


@dataclass
class Changes:
    errors: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def dropped(self, message: str) -> None:
        if not any(error.code == "metric-dropped" for error in self.errors):
            self.errors.append(Finding("metric-dropped", "error", message, ACCEPT))


def against_baseline(report: Report, baseline: Report, tolerance: float | None) -> Findings:
    """Errors for changed answers, a figure that dropped and each new warning; and what changed."""
    changes = Changes()
    if baseline.metrics:
        compare_scores(baseline, report, tolerance, changes)
    # What an earlier run has left in the folder is no part of either port.
    old, new = (replace(own, earlier_offline=False, out_of_date=[]) for own in (baseline, report))
    compare_findings(old.all, new.all, changes)
    compare_widths(baseline, report, changes)
    summary = "; ".join(dict.fromkeys(changes.notes)) or "nothing changed"
    note = Finding("baseline", "note", f"Against the baseline: {summary}.")
    return Findings([*changes.errors, note])


def compare_scores(
    baseline: Report, report: Report, tolerance: float | None, changes: Changes
) -> None:
    old = baseline.metrics or {}
    new = report.metrics
    if not new or any(old[key] != new[key] for key in ("name", "labelled") if key in old):
        changes.dropped(f"The baseline has the metric {old['name']}, and this run has not.")
        changes.notes.append("the metric is another")
        return
    shared = [name for name in baseline.answers if name in report.answers]
    before = {name: json.loads(baseline.answers[name]) for name in shared}
    after = {name: json.loads(report.answers[name]) for name in shared}
    in_smaller_run = min(len(baseline.answers), len(report.answers))
    # Up to 88e3ddc, boxes were suppressed at another IoU, so that the same model had other answers.
    is_paired = (
        bool(shared) and len(shared) >= in_smaller_run / 2 and old.get("iou") == new.get("iou")
    )
    if is_paired:
        compare_answers(before, after, new["labelled"], changes)
        compare_paired(before, after, changes)
    elif not new["labelled"]:
        changes.notes.append(
            "it holds no answers for these samples, so a changed model is not noticed"
        )
    # mAP and the user's metric are not means over samples, so pairs cannot be compared.
    figure_decides = not is_paired or new["name"] == "map50" or bool(new.get("own_metric"))
    compare_figure(old, new, tolerance, changes, figure_decides)
    compare_outputs(old, new, changes)


def compare_answers(before: Record, after: Record, labelled: bool, changes: Changes) -> None:
    """Compare each sample's answer with the baseline's.

    Without labels the float model is the truth, so the truth must not move.
    """
    changed = changed_samples(before, after)
    close_calls = CLOSE_CALLS * len(before)
    if len(before) > 4:
        close_calls = max(close_calls, 1)
    if len(changed) <= close_calls:
        return
    count = f"{len(changed)} of {len(before)} samples"
    changes.notes.append(f"the float model's answers changed on {count}")
    if not labelled:
        message = (
            f"The float model gives other answers than the baseline's on {count}: {some(changed)}. "
            "The model, its weights, the samples or their preprocessing have changed."
        )
        changes.errors.append(Finding("answers-changed", "error", message, ACCEPT))


def changed_samples(before: Record, after: Record) -> list[str]:
    """Those on which some part of the float model's answer has changed."""
    spreads = sketch_spreads([record["float"] for record in before.values()])

    def differs(index: int, old: Part, new: Part) -> bool:
        are_sketches = isinstance(old, list) and isinstance(new, list) and len(old) == len(new)
        if are_sketches and index in spreads:
            return bool(np.linalg.norm(np.subtract(old, new)) > MOVED * spreads[index])
        return old != new

    changed = []
    for name in before:
        old, new = before[name]["float"], after[name]["float"]
        if len(old) != len(new) or any(map(differs, range(len(old)), old, new)):
            changed.append(name)
    return changed


def sketch_spreads(answers: list[Any]) -> dict[int, float]:
    """For each part that is a sketch, by its index: how much it varies between samples."""
    spreads = {}
    for index, first in enumerate(answers[0]):
        if not isinstance(first, list):
            continue
        parts = [answer[index] for answer in answers if index < len(answer)]
        sketches = np.array([part for part in parts if len(part) == len(first)])
        size = float(np.linalg.norm(sketches)) / math.sqrt(len(sketches))
        spreads[index] = max(float(np.linalg.norm(sketches.std(0))), 1e-3 * size)
    return spreads


def compare_paired(before: Record, after: Record, changes: Changes) -> None:
    """On the same samples, most of the luck of the draw cancels."""
    for key, words in FIGURES.items():
        names = [name for name in before if key in before[name] and key in after[name]]
        if not names:
            continue
        old = np.array([before[name][key] for name in names])
        new = np.array([after[name][key] for name in names])
        drops = old - new
        error = 0.0
        if len(names) > 1:
            error = drops.std(ddof=1) / math.sqrt(len(names))
        least = LEAST_DB if key == "sqnr" else LEAST_SHARE
        if drops.mean() > max(STANDARD_ERRORS * error, least):
            changes.dropped(
                f"On the same {len(names)} samples, the mean {words} went from {old.mean():.4f} to "
                f"{new.mean():.4f}. Chance explains a change of about {error:.2g}."
            )


def compare_figure(
    old: Json, new: Json, tolerance: float | None, changes: Changes, decides: bool
) -> None:
    """Note how the metric moved. If it `decides`, a drop beyond chance is an error."""
    key = "quantized"
    if new["name"] == "sqnr" and "outputs" not in old and "sqnr_db" in old:
        # Reports from before `outputs` counted a constant offset as signal, as sqnr_db still does.
        key = "sqnr_db"
    change = f"{new['name']} went from {old[key]:.4f} to {new[key]:.4f}"
    if old.get("samples", new.get("samples")) != new.get("samples"):
        change += f", on {new['samples']} samples instead of {old['samples']}"
    if new.get("half") and "half" not in old:
        changes.notes.append(f"{change}, where the baseline left out half precision between layers")
        decides = decides and new["name"] != "sqnr"
    else:
        changes.notes.append(change)
    if new["name"] in ("sqnr", "psnr"):
        allowed = LEAST_DB
    elif "uncertainty" in old and "uncertainty" in new:  # Each is paired with its float model.
        error = math.hypot(old["uncertainty"], new["uncertainty"])
        allowed = max(STANDARD_ERRORS * error, LEAST_SHARE)
    else:
        allowed = allowed_loss(tolerance, new["labelled"], new["name"])
    if decides and old[key] - new[key] > allowed + 1e-9:
        changes.dropped(f"{change}, a drop of more than {allowed:.2g}.")


def compare_outputs(old: Json, new: Json, changes: Changes) -> None:
    """Those that the metric does not cover. Past 60 dB, only float rounding is left to change."""
    before = {output["name"]: min(output["sqnr_db"], 60) for output in old.get("outputs", [])}
    for output in new.get("outputs", []):
        then = before.get(output["name"], -math.inf)
        is_judged_by_sqnr = not output["in_metric"] and output["changed"] is None
        if is_judged_by_sqnr and then - output["sqnr_db"] > LEAST_OUTPUT_DB:
            changes.dropped(f"{output['name']} went from {then:.1f} to {output['sqnr_db']:.1f} dB.")


class Identity(NamedTuple):
    """Of a finding. Not its line or its folder, which change with every edit and every checkout."""

    code: str
    severity: str
    file_name: str
    module: str | None


def identity(finding: Finding) -> Identity:
    file_name = PureWindowsPath(finding.file or "").name  # It knows both kinds of slash.
    return Identity(finding.code, finding.severity, file_name, finding.module)


def compare_findings(old: Findings, new: Findings, changes: Changes) -> None:
    unmatched = list(map(identity, old))
    for found in new:
        if identity(found) in unmatched:
            unmatched.remove(identity(found))
        elif found.severity == "note" or found.code in NO_REGRESSION:
            changes.notes.append(f"new {found.severity} {found.code}")
        else:
            message = f"The baseline has no {found.severity} {found.code} {where(found)}".rstrip()
            place = found.file, found.line, found.module
            changes.errors.append(Finding("new-finding", "error", f"{message}.", ACCEPT, *place))
    now = set(map(identity, new))
    for found in old:
        if found.severity != "note" and identity(found) not in now:
            changes.notes.append(f"{found.code} is gone")


def compare_widths(baseline: Report, report: Report, changes: Changes) -> None:
    before = baseline.layer_bits
    now = report.layer_bits
    for name, bits in now.items():
        if before.get(name, bits) != bits:
            changes.notes.append(f"{name} now has {bits} bits")
    if before and (added := now.keys() - before):
        changes.notes.append(f"{len(added)} of {len(now)} layers are new")

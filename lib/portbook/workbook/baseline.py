"""Compare a run with an earlier report."""

from pathlib import PureWindowsPath
from typing import Any

from ..core.findings import Finding, Findings, where
from ..core.metrics import allowed_loss
from .report import Report

SQNR_SLACK_DB = 1.0  # `tolerance` is a share, and says nothing about decibels.
ACCEPT = "If that is intended, make this report the baseline."
Changes = tuple[list[Finding], list[str]]  # What fails the run, and what is only worth telling.


def against_baseline(report: Report, baseline: Report, tolerance: float | None) -> Findings:
    """Errors for a metric that dropped and for each new warning or error; and what changed."""
    dropped, moved = changed_metric(baseline.metrics, report.metrics, tolerance)
    new, others = changed_findings(baseline.all, report.all)
    before, now = (
        {layer["name"]: layer["bits"] for layer in run.layers} for run in (baseline, report)
    )
    widths = [
        f"{name} now has {bits} bits"
        for name, bits in now.items()
        if before.get(name, bits) != bits
    ]
    if before and (added := now.keys() - before):
        widths.append(f"{len(added)} of {len(now)} layers are new")
    summary = "; ".join(dict.fromkeys(moved + others + widths)) or "nothing changed"
    return Findings(
        [*dropped, *new, Finding("baseline", "note", f"Against the baseline: {summary}.")]
    )


def changed_metric(
    old: dict[str, Any] | None, new: dict[str, Any] | None, tolerance: float | None
) -> Changes:
    if not old:
        return [], []
    if not new or any(old[key] != new[key] for key in ("name", "labelled") if key in old):
        message = (
            f"The baseline has the metric {old['name']}, and this run has nothing to compare"
            " with it."
        )
        return [Finding("metric-dropped", "error", message, ACCEPT)], ["the metric is another"]
    allowed = SQNR_SLACK_DB if new["name"] == "sqnr" else allowed_loss(tolerance, new["labelled"])
    change = f"{new['name']} went from {old['quantized']:.4f} to {new['quantized']:.4f}"
    if old.get("samples", new.get("samples")) != new.get("samples"):
        change += f", on {new['samples']} samples instead of {old['samples']}"
    if old["quantized"] - new["quantized"] <= allowed + 1e-9:
        return [], [change]
    return [
        Finding("metric-dropped", "error", f"{change}, a drop of more than {allowed:g}.", ACCEPT)
    ], [change]


def identity(finding: Finding) -> tuple[object, ...]:
    """Not the line or the folder, which change with every edit and every checkout."""
    return finding.code, finding.severity, PureWindowsPath(finding.file or "").name, finding.module


def changed_findings(old: Findings, new: Findings) -> Changes:
    unmatched, errors, changes = list(map(identity, old)), [], []
    for found in new:
        if identity(found) in unmatched:
            unmatched.remove(identity(found))
        elif found.severity == "note":
            changes.append(f"new note {found.code}")
        else:
            message = (
                f"The baseline has no {found.severity} {found.code} {where(found)}".rstrip() + "."
            )
            errors.append(
                Finding(
                    "new-finding", "error", message, ACCEPT, found.file, found.line, found.module
                )
            )
    now = set(map(identity, new))
    gone = [found for found in old if found.severity != "note" and identity(found) not in now]
    return errors, changes + [f"{found.code} is gone" for found in gone]

"""Compare a run with an earlier report."""

from pathlib import PureWindowsPath

from ..core.findings import Finding, Findings, where
from ..core.metrics import default_tolerance
from .report import Report

SQNR_SLACK_DB = 1.0  # `tolerance` is a share, and says nothing about decibels.


def identity(finding: Finding) -> tuple[object, ...]:
    """Not the line or the folder, which change with every edit and every checkout."""
    return finding.code, finding.severity, PureWindowsPath(finding.file or "").name, finding.module


def against_baseline(report: Report, baseline: Report, tolerance: float | None) -> Findings:
    """Errors for a metric that dropped past the tolerance and for each new warning or error; else what changed."""
    findings, changes = Findings(), []
    old, new = baseline.metrics, report.metrics
    accept = "If that is intended, make this report the baseline."
    if old and (
        not new or (old["name"], old.get("labelled")) != (new["name"], new["labelled"] if "labelled" in old else None)
    ):
        message = f"The baseline has the metric {old['name']}, and this run has nothing to compare with it."
        findings.append(Finding("metric-dropped", "error", message, accept))
    elif old and new:
        allowed = default_tolerance(new["labelled"]) if tolerance is None else tolerance
        allowed = SQNR_SLACK_DB if new["name"] == "sqnr" else allowed
        changes.append(f"{new['name']} went from {old['quantized']:.4f} to {new['quantized']:.4f}")
        if old["quantized"] - new["quantized"] > allowed + 1e-9:
            findings.append(
                Finding("metric-dropped", "error", f"{changes[0]}, a drop of more than {allowed:g}.", accept)
            )
    before, now = ([identity(finding) for finding in baseline.all], [identity(finding) for finding in report.all])
    for finding in report.all:
        if identity(finding) in before:
            before.remove(identity(finding))
        elif finding.severity == "note":
            changes.append(f"new note {finding.code}")
        else:
            message = f"The baseline has no {finding.severity} {finding.code} {where(finding)}".rstrip() + "."
            findings.append(
                Finding("new-finding", "error", message, accept, finding.file, finding.line, finding.module)
            )
    changes += [f"{gone[0]} is gone" for gone in before if gone[1] != "note" and gone not in now]
    bits = {layer["name"]: layer["bits"] for layer in baseline.layers}
    changes += [
        f"{x['name']} now has {x['bits']} bits" for x in report.layers if bits.get(x["name"], x["bits"]) != x["bits"]
    ]
    summary = "; ".join(dict.fromkeys(changes)) or "nothing changed"
    return Findings([*findings, Finding("baseline", "note", f"Against the baseline: {summary}.")])

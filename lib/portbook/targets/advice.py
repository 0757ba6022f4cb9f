"""The end of a port in words: its accuracy, its cost, and what the user should do next."""

from typing import Any

from ..core.findings import Finding, Findings, where
from ..graph.bill import bill_text
from ..tasks.score import score_text

# These warnings make every later figure wrong, so they come before the errors that they cause.
CAUSES = ("pixel-range", "channel-order", "range-mismatch", "noise-samples")
# These need no correction first. The command itself may remove them.
HANDLED = ("out-of-date", "not-saved", "not-measured", "no-speedup")
BY_COMPILING = ("stored-operand", "unproven-operator", "past-limit")  # The command decides these.


def figure_lines(
    metrics: dict[str, Any] | None, bill: dict[str, Any] | None, levels: int, tried: str
) -> list[str]:
    """The accuracy, and then the cost. `metrics` and `bill` are as in report.json.

    `tried` is the target's. It takes the place of a score that is not of what is saved.
    """
    if not metrics:
        return []
    return [tried or score_text(metrics), *([bill_text(bill, levels)] if bill else [])]


def is_urgent(found: Finding) -> bool:
    is_cause = found.severity == "warning" and found.code in CAUSES and not found.accepted
    return found.severity == "error" or is_cause


def first_correction(findings: Findings) -> str:
    """Empty if there is nothing to correct."""
    problems = [finding for finding in findings if finding.severity != "note"]
    problems = [finding for finding in problems if not finding.accepted]
    urgent = list(filter(is_urgent, problems))
    for first in urgent or [
        finding for finding in problems if finding.code not in HANDLED + BY_COMPILING
    ]:
        place = f" ({where(first)})" if where(first) else ""
        return f"First correct {first.code}{place}. {first.fix}".strip()
    return ""


def what_next(findings: Findings, command: str) -> str:
    """What to correct first, if anything. `command` follows, unless the port must be run again."""
    first = first_correction(findings)
    if any(map(is_urgent, findings)):
        return f"{first} Then run again."
    return f"{first} Then: {command}" if first else command

"""A verdict as it is shown: the word, the port that it is about, and the reasons."""

from dataclasses import dataclass
from html import escape

from .findings import COLOURS, Finding, Findings

VERDICT_COLOURS = {"pass": "#1a7f37", "warn": COLOURS["warning"], "fail": COLOURS["error"]}
SHOWN_NOTES = ("own-quantization", "half-passes", "speedup", "no-speedup", "judged-by-decibels")
UNDECIDED = "These samples cannot show that the port passes."
# What a score is judged with.
ON_A_SCORE = (
    "not-measured",
    "tolerance-missed",
    "not-finite",
    "lost-detections",
    "class-lost",
    "faint-output",
    "judged-by-decibels",
)


def without_forecast(findings: Findings) -> Findings:
    """Once the saved file has been measured, its simulation no longer counts."""
    others = [finding for finding in findings if finding.code not in ON_A_SCORE]
    return Findings(finding for finding in others if not finding.message.startswith(UNDECIDED))


def is_reason(finding: Finding) -> bool:
    return finding.severity != "note" or finding.code in SHOWN_NOTES


@dataclass(repr=False)
class Verdict:
    heading: str  # What it covers, such as "Step 2".
    findings: Findings
    lines: list[str]

    @property
    def reasons(self) -> Findings:
        """The errors and warnings, and the notes about cost."""
        return Findings(filter(is_reason, self.findings))

    def __repr__(self) -> str:
        lines = [f"{self.heading}: {self.findings.summary}", *self.lines]
        if self.reasons:
            lines.append(repr(self.reasons))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        colour = VERDICT_COLOURS[self.findings.verdict]
        word = escape(f"{self.heading}: {self.findings.summary}")
        lines = "".join(f"<br>{escape(line, quote=False)}" for line in self.lines)
        style = f"border-left:6px solid {colour};padding:.2em .6em;margin:.4em 0"
        box = f'<div style="{style}"><b style="font-size:1.15em">{word}</b>{lines}</div>'
        if self.reasons:
            return box + self.reasons._repr_html_()
        return box

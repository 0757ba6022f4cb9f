"""One finding type for every check, and the two ways in which a run stops early."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]
COLOURS = {"error": "#cf222e", "warning": "#d4870b", "note": "#9aa5b1"}


@dataclass(frozen=True)
class Finding:
    """What happened, where in the user's code, and what to do. docs/findings.md has the codes."""

    code: str
    severity: Severity
    message: str
    fix: str = ""
    file: str | None = None
    line: int | None = None
    module: str | None = None


class Findings(list[Finding]):
    """A list of findings that prints as text, without repeats."""

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        super().__init__(dict.fromkeys(findings))

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self if finding.severity == "error"]

    @property
    def verdict(self) -> str:
        if self.errors:
            return "fail"
        return "warn" if any(finding.severity == "warning" for finding in self) else "pass"

    @property
    def summary(self) -> str:
        """The verdict, with the codes that led to it."""
        codes = dict.fromkeys(finding.code for finding in self if finding.severity != "note")
        return f"{self.verdict}, because of {', '.join(codes)}" if codes else self.verdict

    def or_stop(self) -> "Findings":
        """Raise ModelFault if there is an error among these."""
        if self.errors:
            raise ModelFault(*self)
        return self

    def __repr__(self) -> str:
        return "\n".join(describe(finding) for finding in self) or "No findings."

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        box = (
            '<div style="border-left:4px solid {};padding:0 .6em;margin:.4em'
            ' 0"><b>{}</b><br>{}</div>'
        )
        parts = (
            (COLOURS[f.severity], *escape(describe(f), quote=False).split("\n  ", 1)) for f in self
        )
        return (
            "".join(box.format(*part).replace("\n  ", "<br>") for part in parts) or "No findings."
        )


def where(finding: Finding, full_path: bool = False) -> str:
    file = finding.file if full_path else (finding.file or "").replace("\\", "/").rpartition("/")[2]
    place = f"{file}:{finding.line}" if file and finding.line else file
    return ", ".join(
        part for part in (place, finding.module and f"module {finding.module}") if part
    )


def describe(finding: Finding, full_path: bool = False) -> str:
    """Notebooks show only the file's name, so that their outputs are the same on every machine."""
    lines = [
        f"{finding.severity} [{finding.code}] {where(finding, full_path)}".rstrip(),
        finding.message,
    ]
    label = "" if finding.severity == "note" else "Fix: "  # A note has nothing to fix.
    return "\n  ".join([*lines, label + finding.fix] if finding.fix else lines)


def some(names: Sequence[object], limit: int = 4) -> str:
    """'a, b, c, d and 9 more'."""
    shown = ", ".join(str(name) for name in names[:limit])
    return f"{shown} and {len(names) - limit} more" if len(names) > limit else shown


def nearest(name: str, known: Iterable[str]) -> str:
    """The fix for a mistyped name."""
    return f"The nearest: {some(difflib.get_close_matches(name, list(known), cutoff=0))}."


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


class InputError(Exception):
    """The input is unusable: exit status 2."""

    def __init__(self, message: str, fix: str = "", code: str = "bad-input") -> None:
        text = f"{message}\nFix: {fix}" if fix else message
        # papermill passes on only an exception's text, so a code of its own is part of that.
        super().__init__(text if code == "bad-input" else f"[{code}] {text}")
        self.finding = Finding(code, "error", message, fix)

    @classmethod
    def from_text(cls, text: str) -> "InputError":
        """The error that printed as `text`."""
        head, _, fix = text.partition("\nFix: ")
        if match := re.fullmatch(r"\[([a-z-]+)\] (.*)", head, re.DOTALL):
            return cls(match[2], fix, match[1])
        return cls(head, fix)

    def _render_traceback_(self) -> list[str]:
        """Jupyter shows this in place of a traceback."""
        return [str(self)]


class ModelFault(Exception):
    """The model has a fault that stops the port: exit status 1."""

    def __init__(self, *findings: Finding) -> None:
        self.findings = Findings(findings)
        super().__init__(repr(self.findings))

    def _render_traceback_(self) -> list[str]:
        return [str(self)]

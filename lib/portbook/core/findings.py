"""One finding type for every check, and the two ways in which a run stops early."""

import difflib
import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from typing import Any, Literal

from .codes import ACCEPTABLE

Severity = Literal["error", "warning", "note"]
COLOURS = {"error": "#cf222e", "warning": "#d4870b", "note": "#9aa5b1"}
OFFER = " To go on with this fault, write accept: "
FROM_THE_TOP = "After you correct a file or a parameter, run the notebook again from the top."


@dataclass(frozen=True)
class Finding:
    """What happened, where in the user's code, and what to do.

    Args:
        code: A stable name; docs/findings.md lists them.
        severity: An error is known to be wrong, a warning is not known, a note says what was done.
        message: What happened.
        fix: What to do about it.
        file: The user's source file, where it is known.
        line: The line in that file.
        module: The name of the model's submodule.
        accepted: It was an error, and counts as a warning because the recipe's `accept` names it.
    """

    code: str
    severity: Severity
    message: str
    fix: str = ""
    file: str | None = None
    line: int | None = None
    module: str | None = None
    accepted: bool = False

    def as_json(self) -> dict[str, Any]:
        return {key: x for key, x in vars(self).items() if key != "accepted" or self.accepted}

    def under(self, accept: Collection[str]) -> "Finding":
        """As it counts for a recipe that accepts these codes."""
        if self.code not in ACCEPTABLE or not (self.severity == "error" or self.accepted):
            return self
        is_accepted = self.code in accept
        fix = self.fix.partition(OFFER)[0]
        if not is_accepted:
            fix += f"{OFFER}[{', '.join([*accept, self.code])}]"
        severity: Severity = "warning" if is_accepted else "error"
        return replace(self, severity=severity, fix=fix, accepted=is_accepted)


class Findings(list[Finding]):
    """A list of findings that prints as text.

    Args:
        findings: Of those that are equal, only the first is kept.
    """

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        super().__init__(dict.fromkeys(findings))

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self if finding.severity == "error"]

    @property
    def worst_first(self) -> list[Finding]:
        """The errors, the warnings, and then the notes."""
        return sorted(self, key=lambda finding: list(COLOURS).index(finding.severity))

    @property
    def verdict(self) -> str:
        """One word for them all: fail, warn or pass."""
        if self.errors:
            return "fail"
        if any(finding.severity == "warning" for finding in self):
            return "warn"
        return "pass"

    @property
    def accepted(self) -> list[str]:
        """The codes of the errors that the recipe has accepted."""
        return list(dict.fromkeys(finding.code for finding in self if finding.accepted))

    @property
    def summary(self) -> str:
        """The verdict, with the codes that led to it."""
        codes = dict.fromkeys(finding.code for finding in self if finding.severity != "note")
        if not codes:
            return self.verdict
        named = [f"{code} (accepted)" if code in self.accepted else code for code in codes]
        return f"{self.verdict}, because of {', '.join(named)}"

    def under(self, accept: Collection[str]) -> "Findings":
        """As they count for a recipe that accepts these codes."""
        return Findings(finding.under(accept) for finding in self)

    def or_stop(self, accept: Collection[str] | None = None) -> "Findings":
        """Raise ModelFault if there is an error among these, other than those to `accept`."""
        counted = self if accept is None else self.under(accept)
        if counted.errors:
            raise ModelFault(*counted)
        return counted

    def __repr__(self) -> str:
        return "\n".join(map(describe, self.worst_first)) or "No findings."

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        return "".join(map(as_html, self.worst_first)) or "No findings."


def line_text(file: str, line: int | None, full_path: bool = True) -> str:
    """Such as net.py:12. A notebook's cell has a file's name that means nothing to its reader."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    if cell := shell and shell.compile.format_code_name(file):
        return f"cell {cell[1]}, line {line}"
    if not full_path:
        file = file.replace("\\", "/").rpartition("/")[2]
    return f"{file}:{line}" if line else file


def where(finding: Finding, full_path: bool = False) -> str:
    """Such as 'net.py:12, module head'. Empty if nothing is known."""
    parts = []
    if finding.file:
        parts.append(line_text(finding.file, finding.line, full_path))
    if finding.module:
        parts.append(f"module {finding.module}")
    return ", ".join(parts)


def describe(finding: Finding, full_path: bool = False) -> str:
    """A finding as text.

    Notebooks show only the file's name, so that their outputs are the same on every machine.
    """
    kind = "warning (accepted error)" if finding.accepted else finding.severity
    heading = f"{kind} [{finding.code}] {where(finding, full_path)}".rstrip()
    lines = [heading, finding.message]
    if finding.fix:
        label = "" if finding.severity == "note" else "Fix: "  # A note has nothing to fix.
        lines.append(label + finding.fix)
    return "\n  ".join(lines)


def as_html(finding: Finding) -> str:
    heading, *lines = escape(describe(finding), quote=False).split("\n  ")
    style = f"border-left:4px solid {COLOURS[finding.severity]};padding:0 .6em;margin:.4em 0"
    return f'<div style="{style}"><b>{heading}</b><br>{"<br>".join(lines)}</div>'


def some(names: Sequence[object], limit: int = 4) -> str:
    """'a, b, c, d and 9 more'."""
    shown = ", ".join(str(name) for name in names[:limit])
    if len(names) > limit:
        return f"{shown} and {len(names) - limit} more"
    return shown


def nearest(name: str, known: Iterable[str]) -> str:
    """The fix for a mistyped name."""
    return f"The nearest: {some(difflib.get_close_matches(name, list(known), cutoff=0))}."


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    return f"{type(error).__name__}: {lines[0][:300]}"


class InputError(Exception):
    """The input is unusable: exit status 2. Its `finding` holds the same as an error.

    Args:
        message: The cause.
        fix: What to do about it.
        code: The finding's code.
    """

    def __init__(self, message: str, fix: str = "", code: str = "bad-input") -> None:
        text = message
        if fix:
            text += f"\nFix: {fix}"
        if code != "bad-input":  # papermill passes on only the text, so that must hold the code.
            text = f"[{code}] {text}"
        super().__init__(text)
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
        return [str(self), FROM_THE_TOP]


class ModelFault(Exception):
    """The model has a fault that stops the port: exit status 1.

    Args:
        findings: What was found, the fault among them. They are kept as `findings`.
    """

    def __init__(self, *findings: Finding) -> None:
        self.findings = Findings(findings)
        super().__init__(repr(self.findings))

    def _render_traceback_(self) -> list[str]:
        return [str(self), FROM_THE_TOP]


def without_traceback(hook: Callable[..., Any], kind: type, error: BaseException, at: Any) -> None:
    """These two name their cause and its line. Our own call stack would only hide that."""
    if isinstance(error, InputError | ModelFault):
        error.__cause__ = error.__traceback__ = at = None
    hook(kind, error, at)


sys.excepthook = partial(without_traceback, sys.excepthook)  # For a script that ends with one.

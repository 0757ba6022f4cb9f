"""Name the first cause in an error log. errors.yaml holds what is known."""

import re
from pathlib import Path

import yaml

from ..core.findings import Finding, Findings
from ..core.source import FRAME_IN_TEXT, Place, innermost

KNOWN = yaml.safe_load(Path(__file__).with_name("errors.yaml").read_text(encoding="utf-8"))
TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
SCRIPT_FRAME = re.compile(r"(?m)^(?P<file>\S[^\n(]{0,300}\.py)\((?P<line>\d+)\): \w+")
NEAR = 20_000  # How far above an error its traceback may start, in characters.


def explain(log: str) -> Findings:
    """The first cause as an error, then what else was recognised as notes. Empty if nothing was."""
    log = TERMINAL_CODES.sub("", log).replace("’", "'").replace("‘", "'")
    hits = []
    for order, known in enumerate(KNOWN):
        # Terminals and forums wrap lines, so any white space may stand for a space.
        if match := re.search(known["pattern"].replace(" ", r"\s+"), log, re.IGNORECASE):
            # Within one line the more exact entry, which is listed first, wins.
            hits.append((known.get("weak", False), log.rfind("\n", 0, match.start()), order, match))
    findings = Findings()
    for weak, _, order, match in sorted(hits, key=lambda hit: hit[:3]):
        known = KNOWN[order]
        seen = " ".join(match[0].split())[:160]
        message = f'Line {log.count(chr(10), 0, match.start()) + 1} says "{seen}". {known["cause"]}'
        fix = f"{known['fix']} Open {known['notebook']}.ipynb."
        if findings:
            findings.append(
                Finding(known["code"], "note", f"Perhaps only a consequence. {message}", fix)
            )
        else:
            place = (
                Place() if weak else line_above(log[max(0, match.start() - NEAR) : match.start()])
            )
            findings.append(Finding(known["code"], "error", message, fix, *place))
    return findings


def line_above(text: str) -> Place:
    """The innermost line of the user's code in the traceback that ends this text."""
    traceback = text.rpartition("Traceback")[2] if "Traceback" in text else ""
    traced = [(m["file"], int(m["line"]), "") for m in SCRIPT_FRAME.finditer(traceback)]
    frames = [(m["file"], int(m["line"]), "") for m in FRAME_IN_TEXT.finditer(traceback)][::-1]
    return innermost(
        frame for frame in traced + frames if not re.search(r"__torch__|torch_mlu", frame[0])
    )

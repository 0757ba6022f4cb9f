"""Drive the vendor's compiler, and read the description that it writes beside an offline model."""

import json
from pathlib import Path

from ...core.findings import Finding, Findings
from ...core.folders import checksums
from ...core.running.programs import run_vendor_python
from ...core.text import read_text
from ..folder import FAILING_MODEL, MANIFEST, OFFLINE_MODEL, read_manifest, update_manifest
from .shipped import twins

NO_SDK = "needs the SDK's own Python"
NARROWING = "Looking for the first operator"
# A port that fails saves nothing, so these files must be made again.
BY_HAND = "save into a new folder without vendor_python, and run compile.py there"


def compile_offline(folder: str | Path, vendor_python: str | None) -> tuple[Findings, str]:
    """Check the bundle in the SDK's interpreter and compile it there.

    Returns the log of a failure, if any.
    """
    folder = Path(folder)
    later = "In the SDK's environment, run: python compile.py --mode offline"
    ready = Finding(
        "ready-to-compile", "note", "The bundle is ready for the vendor's compiler.", later
    )
    if not vendor_python:
        return Findings([ready]), ""
    for mode in ("cpu", "offline"):
        done = run_vendor_python(vendor_python, [folder / "compile.py", "--mode", mode])
        if done.returncode:
            break
    if done.returncode and NO_SDK in done.stdout:  # Notebook 2 has warned of that.
        (folder / "failure.txt").unlink(missing_ok=True)
        message = "compile.py --mode cpu passes. vendor_python lacks the SDK, and compiled nothing."
        return Findings([Finding("reloaded", "note", message), ready]), ""
    findings = check_twins(folder) if mode == "offline" else Findings()
    if done.returncode and not findings.errors:
        findings = Findings([failure(mode, done.stdout, done.returncode)])
    if done.returncode and mode == "offline":
        findings = Findings(failing_operator(folder) + findings)
    checked = read_manifest(folder)["checksums"] | checksums(folder, OFFLINE_MODEL)
    update_manifest(folder, checksums=checked)
    return findings, done.stdout if done.returncode else ""


def failure(mode: str, log: str, status: int) -> Finding:
    log = log.partition(NARROWING)[0]
    lines = [line for line in log.strip().splitlines() if not line.startswith("failure.txt")]
    last = lines[-1] if lines else f"exit status {status}"
    message = f"compile.py --mode {mode} failed in vendor_python: {last[:300]}"
    fix = f"For the whole log in failure.txt, {BY_HAND}."
    return Finding("compile-failed", "error", message, fix)


def failing_operator(folder: Path) -> list[Finding]:
    """Empty unless compile.py has found one."""
    path = folder / FAILING_MODEL / MANIFEST
    if not path.exists():
        return []
    operator = json.loads(path.read_bytes())["last_operator"]
    message = f"{operator['title']} is the first operator that the SDK fails on."
    fix = f"{operator['fix']} For a small model to send to the vendor, {BY_HAND}."
    return [Finding("failing-operator", "error", message, fix, *operator["place"])]


def check_twins(folder: Path) -> Findings:
    """Empty if there is no twins file, which compile.py reports."""
    path = folder / "model.cambricon_twins"
    if not (listed := twins.parse(read_text(path)) if path.exists() else None):
        return Findings()
    manifest = read_manifest(folder)
    if message := twins.split(listed):
        fix = "Rewrite the unproven operators, or set cut to a module before them."
        return Findings([Finding("split-model", "error", message, fix)])
    if message := twins.difference(listed, manifest):
        fix = f"Do not deploy it. For the whole twins file in failure.txt, {BY_HAND}."
        return Findings([Finding("twins-differ", "error", message, fix)])
    message = "The SDK wrote model.cambricon: one function, with the manifest's shapes."
    fix = (
        "run_model converts the type. For a correct simulation, set half_input: true if the"
        " offline model uses float16, and else false."
    )
    other_types = [
        Finding("twins-differ", "warning", sentence, fix)
        for sentence in twins.other_types(listed, manifest)
    ]
    return Findings([Finding("compiled", "note", message), *other_types])

"""The vendor's SDK: find it, drive its compiler, and read what that says of an offline model."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from ...check.host import Host, Row, probe_host
from ...core.findings import Finding, Findings, InputError
from ...core.folders import checksums
from ...core.running.programs import run_program
from ...core.text import read_text
from ...save.folder import MANIFEST, read_manifest, update_manifest
from .bundle.shipped import twins
from .bundle.shipped.checks import NO_SDK, SEARCHING, SEE_REPORT

OFFLINE_MODEL = ("model.cambricon", "model.cambricon_twins")
# A port that fails saves nothing, so these files must be made again.
BY_HAND = "save into a new folder without vendor_python, and run compile.py there"


# Runs in the SDK's interpreter, which may be Python 3.5.
PROBE = """
import json, platform
found = {"python": platform.python_version(), "card": False}
try:
    import torch
    found["torch"] = torch.__version__
    import torch_mlu
    try:
        import torch_mlu.core.mlu_model as ct
    except ImportError:
        found.update(generation="modern", card=hasattr(torch, "mlu") and torch.mlu.is_available())
    else:
        found["generation"] = "legacy" if hasattr(ct, "save_as_cambricon") else "open"
        if hasattr(ct, "device_count"):
            found["card"] = ct.device_count() > 0
        else:  # With no card, reading a result raises.
            found["card"] = float((torch.ones(1).to(ct.mlu_device()) + 1).cpu()) == 2
except Exception as error:  # A broken SDK can raise anything, and the report names it.
    found["error"] = "%s: %s" % (type(error).__name__, error)
print("\\nFOUND " + json.dumps(found))
"""


class Sdk(TypedDict, total=False):
    """What PROBE found. Empty if it was not run."""

    python: str
    torch: str
    generation: str  # Of torch_mlu: "legacy", "open" or "modern".
    card: bool
    error: str


def run_vendor_python(
    python: str, arguments: Sequence[str | Path], seconds: float = 3600
) -> subprocess.CompletedProcess[str]:
    # The SDK finds its libraries through the environment, so that stays; Jupyter's plot backend
    # does not.
    env = {key: value for key, value in os.environ.items() if key != "MPLBACKEND"}
    try:
        return run_program([python, "-B", "-u", *arguments], seconds, env)
    except OSError as error:
        fix = "Set it to the python program of the SDK's environment."
        raise InputError(f"vendor_python: cannot run {python} ({error.strerror}).", fix) from None


def probe_with_sdk(vendor_python: str | None) -> Host:
    """This machine, with whether it has the SDK and a card."""
    host, sdk = probe_host(), probe_sdk(vendor_python) if vendor_python else Sdk()
    can_compile, has_card = sdk.get("generation") == "legacy", sdk.get("card")
    found = "the recipe names no vendor_python"
    if sdk:
        found = f"torch_mlu: {sdk.get('generation', 'missing')}, on Python {sdk.get('python')}"
    host.rows.append(Row("Compile a .cambricon file", "yes" if can_compile else "no", found))
    card = ("yes", "a card answers") if has_card else ("no", "no card found")
    host.rows.append(Row("Run on an MLU", *card))
    if sdk and not can_compile:
        host.findings.append(no_sdk(sdk))
    elif sdk and not has_card:
        message = "The SDK is here, and no card. It can save an offline model, but cannot run one."
        host.findings.append(Finding("no-card", "note", message))
    return host


def probe_sdk(vendor_python: str) -> Sdk:
    """Look for the SDK and a card.

    In the SDK's own interpreter, since this one cannot import the legacy torch_mlu.
    """
    try:
        log = run_vendor_python(vendor_python, ["-c", PROBE], seconds=120).stdout
    except subprocess.TimeoutExpired:
        log = "it gave no answer in two minutes"
    for line in reversed(log.splitlines()):
        if line.startswith("FOUND "):
            return json.loads(line.removeprefix("FOUND "))
    return Sdk(error=log.strip()[-200:] or "it printed nothing")


def no_sdk(sdk: Sdk) -> Finding:
    if generation := sdk.get("generation"):
        cause = f"it has the {generation} torch_mlu, for the MLU370"
    else:
        cause = sdk["error"]
    message = f"vendor_python cannot compile an offline model: {cause}."
    fix = "Use the interpreter of Neuware's PyTorch 1.3, with the SDK's environment variables set."
    return Finding("no-sdk", "warning", message, fix)


def compile_offline(folder: str | Path, vendor_python: str | None) -> tuple[Findings, str]:
    """Check the bundle in the SDK's interpreter and compile it there.

    Returns the log of a failure, if any.
    """
    folder = Path(folder)
    later = "In the SDK's environment, run: python compile.py --mode offline"
    message = "The bundle is ready for the vendor's compiler."
    ready = Finding("ready-to-compile", "note", message, later)
    if not vendor_python:
        return Findings([ready]), ""
    for mode in ("cpu", "offline"):
        done = run_vendor_python(vendor_python, [folder / "compile.py", "--mode", mode])
        if done.returncode:
            break
    if done.returncode == NO_SDK:  # Notebook 2 has warned of that.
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
    log = log.partition(SEARCHING)[0]
    lines = log.replace(SEE_REPORT, "").strip().splitlines()
    last = lines[-1] if lines else f"exit status {status}"
    message = f"compile.py --mode {mode} failed in vendor_python: {last[:300]}"
    fix = f"For the whole log in failure.txt, {BY_HAND}."
    return Finding("compile-failed", "error", message, fix)


def failing_operator(folder: Path) -> list[Finding]:
    """Empty unless compile.py has found one."""
    path = folder / "failing_model" / MANIFEST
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
    sentences = twins.other_types(listed, manifest)
    other_types = [Finding("twins-differ", "warning", sentence, fix) for sentence in sentences]
    return Findings([Finding("compiled", "note", message), *other_types])

"""What this machine has, and so which steps of a port it can run."""

import json
import subprocess
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import torch

from ..core.findings import Finding, Findings
from ..core.keys import Recipe
from ..core.running.gpu import has_gpu
from ..core.running.programs import run_vendor_python
from ..core.table import Table
from ..core.torch_private import NEWEST_TESTED, TESTED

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


class Row(NamedTuple):
    step: str
    runs_here: str
    why: str


class Sdk(TypedDict, total=False):
    """What PROBE found. Empty if it was not run."""

    python: str
    torch: str
    generation: str  # Of torch_mlu: "legacy", "open" or "modern".
    card: bool
    error: str


@dataclass
class Host:
    """This machine, as `probe_host` found it."""

    torch: str
    gpu: str | None
    sdk: Sdk
    findings: Findings

    @property
    def can_compile(self) -> bool:
        return self.sdk.get("generation") == "legacy"

    def table(self, recipe: Recipe) -> Table:
        """Each part of the port, and whether it can run here."""
        rows = [Row("Check, quantize, trace and save", "yes", f"torch {self.torch}")]
        rows.append(self.gpu_row())
        if recipe.chip.is_mlu:
            rows += [self.compiler_row(), self.card_row()]
        return Table(["Step", "Here?", "Why"], rows)

    def gpu_row(self) -> Row:
        step = "Run on a real GPU"
        if self.gpu:
            return Row(step, "yes", self.gpu)
        why_not = "its GPU is too old or too full" if torch.cuda.is_available() else "no CUDA"
        return Row(step, "no", f"{why_not}; a stand-in rehearses it")

    def compiler_row(self) -> Row:
        step = "Compile a .cambricon file"
        if not self.sdk:
            return Row(step, "no", "the recipe names no vendor_python")
        generation = self.sdk.get("generation", "missing")
        found = f"torch_mlu: {generation}, on Python {self.sdk.get('python')}"
        return Row(step, "yes" if self.can_compile else "no", found)

    def card_row(self) -> Row:
        if self.sdk.get("card"):
            return Row("Run on an MLU", "yes", "a card answers")
        return Row("Run on an MLU", "no", "no card found")


def probe_host(recipe: Recipe) -> Host:
    """Find what this machine has: a GPU, Cambricon's SDK, a card.

    Args:
        recipe: For an MLU, its `vendor_python` is run to ask the SDK.

    Returns:
        What was found. Its `table(recipe)` says which steps can run here.
    """
    gpu = torch.cuda.get_device_name() if has_gpu() else None
    host = Host(torch.__version__, gpu, sdk={}, findings=untested_torch(torch.__version__))
    if not recipe.vendor_python or not recipe.chip.is_mlu:
        return host
    host.sdk = probe_sdk(recipe.vendor_python)
    if not host.can_compile:
        host.findings.append(no_sdk(host.sdk))
    elif not host.sdk["card"]:
        message = "The SDK is here, and no card. It can save an offline model, but cannot run one."
        host.findings.append(Finding("no-card", "note", message))
    return host


def untested_torch(version: str) -> Findings:
    if tuple(map(int, version.split(".")[:2])) <= NEWEST_TESTED:
        return Findings()
    message = (
        f"torch {version} is newer than those that portbook is tested with, {TESTED}. If a step"
        " fails for no reason in your model, try one of those."
    )
    return Findings([Finding("untested-torch", "note", message)])


def probe_sdk(vendor_python: str) -> Sdk:
    """In the SDK's own interpreter, since this one cannot import the legacy torch_mlu."""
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

"""What this machine has, and so which steps of a port it can run."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..core.findings import Finding, Findings
from ..core.running.gpu import has_gpu
from ..core.table import Table
from ..core.torch_private import NEWEST_TESTED, TESTED


class Row(NamedTuple):
    step: str
    runs_here: str
    why: str


@dataclass
class Host:
    """This machine. A target may add rows and findings to those of `probe_host`."""

    rows: list[Row]
    findings: Findings

    def table(self) -> Table:
        """Each part of the port, and whether it can run here."""
        return Table(["Step", "Here?", "Why"], self.rows)


def probe_host() -> Host:
    """Find this machine's torch, and its GPU."""
    steps = Row("Check, quantize, trace and save", "yes", f"torch {torch.__version__}")
    return Host([steps, gpu_row()], untested_torch(torch.__version__))


def gpu_row() -> Row:
    step = "Run on a real GPU"
    if has_gpu():
        return Row(step, "yes", torch.cuda.get_device_name())
    why_not = "its GPU is too old or too full" if torch.cuda.is_available() else "no CUDA"
    return Row(step, "no", f"{why_not}; a stand-in rehearses it")


def untested_torch(version: str) -> Findings:
    if tuple(map(int, version.split(".")[:2])) <= NEWEST_TESTED:
        return Findings()
    message = (
        f"torch {version} is newer than those that portbook is tested with, {TESTED}. If a step"
        " fails for no reason in your model, try one of those."
    )
    return Findings([Finding("untested-torch", "note", message)])

"""What a target makes its files from, and what trying those files has shown."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torch import nn

from ..core.findings import Findings
from ..core.keys import Recipe
from ..core.running.known import Known
from ..core.samples import Samples
from ..core.table import Table
from ..core.tensors import Tensors
from ..graph.plan import Port
from ..graph.traced import Examples, Trace
from ..tasks import Task
from ..tasks.score import Score

ENOUGH_BYTES = 100 * 2**20  # Of saved samples with their outputs; past this, none is added.


@dataclass(frozen=True)
class Parts:
    """What the files are made from."""

    recipe: Recipe
    model: nn.Module
    examples: Examples
    port: Port | None  # None for a target that saves the trace.
    trace: Trace | None  # None for a target that saves the port.
    task: Task
    samples: Samples  # To choose test vectors from.
    earlier: Path | None = None  # The folder whose files these will replace.
    tests: Sequence[Tensors] = ()  # The test inputs that the folder may hold.
    known: Known = field(default_factory=Known)  # The model's outputs.
    scratch: Path | None = None  # For files that only trying the saved ones needs.


@dataclass
class Outcome:
    """What running the saved files showed."""

    findings: Findings = field(default_factory=Findings)
    score: Score | None = None  # Of the files themselves, if they can run here.
    table: Table | None = None  # Their latency and size.
    log: str = ""  # What the compiler or the C++ program printed.
    kept: Score | None = None  # What a device has measured on the same files before.
    readme: str = "save/README.md.jinja"  # The template of their README.
    folder: str = ""  # Where they are, as the user named it. Empty if nothing was saved.
    path: Path | None = None  # The same, from any working folder.
    is_whole: bool = False  # Of files that another job saved: `findings` cover all five steps.


def command_in(folder: str, command: str) -> str:
    """A command that runs in this folder, quoted so that it can be pasted into a shell."""
    return f"cd {shlex.quote(os.path.expanduser(folder))} && {command}"

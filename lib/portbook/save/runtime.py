"""What every runtime does: check a graph, write its files, run them, and name the next command."""

import shlex
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from ..core.findings import Findings
from ..core.keys import Recipe
from ..core.samples import Samples
from ..core.table import Table
from ..graph import Graph
from ..graph.plan import Port
from ..graph.traced import Trace
from ..tasks import Task
from ..tasks.score import Score

ENOUGH_BYTES = 100 * 2**20  # Of saved samples with their outputs; past this, none is added.


@dataclass(frozen=True)
class Parts:
    """What the files are made from."""

    recipe: Recipe
    model: nn.Module
    trace: Trace
    port: Port | None  # None where the target takes the float model as it is.
    task: Task
    samples: Samples  # To choose test vectors from.


@dataclass
class Written:
    findings: Findings = field(default_factory=Findings)
    manifest: dict[str, Any] = field(default_factory=dict)  # The runtime's own keys.


@dataclass
class Outcome:
    """What running the saved files showed."""

    findings: Findings = field(default_factory=Findings)
    score: Score | None = None  # Of the files themselves, if they can run here.
    table: Table | None = None  # Their latency and size.
    log: str = ""  # What the compiler or the C++ program printed.
    folder: str = ""  # Where they are, as the user named it. Empty if nothing was saved.
    path: Path | None = None  # The same, from any working folder.
    is_whole: bool = False  # Of files that another job saved: `findings` cover all five steps.


def command_in(folder: str, command: str) -> str:
    """A command that runs in this folder, quoted so that it can be pasted into a shell."""
    return f"cd {shlex.quote(folder)} && {command}"


class Runtime(ABC):
    def check(self, graph: Graph, recipe: Recipe) -> Findings:
        """What would stop the writing, found before the slow step 3."""
        return Findings()

    def check_batch(
        self, recipe: Recipe, model: nn.Module, graph: Graph, samples: Samples
    ) -> Findings:
        """Whether the graph is still the model, at the batch size that the files will take."""
        return Findings()

    @abstractmethod
    def write(self, folder: Path, parts: Parts) -> Written:
        """Add this runtime's files to a folder that already holds the float model's."""

    def write_from_manifest(self, folder: Path, manifest: dict[str, Any], parts: Parts) -> None:
        """Add the files that are made from the manifest. It then lists them too."""
        return

    @abstractmethod
    def run(self, folder: Path, parts: Parts, simulated: Score) -> Outcome:
        """Try the files, as far as this machine can."""

    @abstractmethod
    def next_command(self, findings: Findings, folder: str) -> str:
        """What the user does with the files of a port that passed."""

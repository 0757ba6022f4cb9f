"""What a target is. It stands above the five steps, and gives each of them what is its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..check.host import Host, probe_host
from ..core.arithmetic import Arithmetic
from ..core.findings import Findings
from ..core.keys import Recipe
from ..core.tensors import Tensors, run_copy
from ..graph.capture import Rules
from ..graph.plan import Port
from ..quantize import Quantization, judge
from ..quantize.quantizer import Chosen, choose
from ..quantize.work import Work
from ..save.folder import Manifest
from ..save.parts import Outcome, Parts
from ..tasks.score import Score

if TYPE_CHECKING:
    from ..job import Job


class Target(ABC):
    """By default, a chip with plain int8 that runs every operator, and cannot run here."""

    title: str
    arithmetic = Arithmetic()
    rules: Rules | None = Rules()  # How a model is captured for it. With None, its trace is saved.
    # Which of the keys in `core.keys.TARGET_KEYS` it reads, each with its values if they are few.
    keys: Mapping[str, Collection[object]] = {"optimize": ()}
    compiled: Collection[str] = ()  # Patterns for the files that a user builds from the saved ones.
    runtime: Path | None = None  # The folder's runtime.py. With one, the folder gets predict.py.

    def host(self, recipe: Recipe) -> Host:
        """Step 2: which parts of the port this machine can run."""
        return probe_host()

    def check(self, job: "Job", step: int) -> Findings:
        """Its own checks of the captured model in steps 2, 3 and 5. They need no quantization."""
        return Findings()

    def choose(self, work: Work) -> Chosen:
        """Step 3: how every tensor is rounded."""
        return choose(work)

    def build(self, port: Port, result: Quantization) -> Port:
        """Step 3: the port in the form that its files can hold. It may change `port`."""
        return port

    def judge(self, job: "Job", score: Score) -> Findings:
        """The verdict on a simulated or measured score, with a fix that has been tried."""
        decides = self.arithmetic.simulation_decides
        fix = job.fix() if decides and job.needs_fix(score) else None
        return judge(score, job.quantization, job.recipe, fix)

    @abstractmethod
    def write(self, folder: Path, parts: Parts, manifest: Manifest) -> Findings:
        """Step 5: write its files, and add its own keys to the manifest."""

    def run(self, folder: Path, parts: Parts, simulated: Score) -> Outcome:
        """Step 5: try those files, as far as this machine can."""
        return Outcome()

    def saved_model(self, folder: Path, parts: Parts) -> Callable[[Tensors], Tensors]:
        """Step 5: what the files compute. predict.py must get the same outputs."""
        return partial(run_copy, parts.model)

    def tried(self, findings: Findings) -> str:
        """For a target that saves no port, and so has no score: what has run, and what has not."""
        return ""

    @abstractmethod
    def next_command(self, folder: str, manifest: Manifest) -> str:
        """What the user does with the files of a port that passed."""

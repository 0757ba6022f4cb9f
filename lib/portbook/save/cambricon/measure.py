"""Take the evaluation samples to the board as files, and score the outputs that come back."""

import re
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import torch
from torch import Tensor

from ...core.files import SCRATCH, files_in, locked, move_files, read_bytes, remove_files
from ...core.findings import Finding, Findings, InputError, some
from ...core.keys import Recipe
from ...core.running.progress import counted
from ...core.samples import Samples, rows_of, stack
from ...core.stamps import Stamp
from ...core.tensors import Tensors
from ...graph import Graph
from ...graph.plan import Port, hooks_for
from ...graph.torch13.cut import crossing
from ...tasks import Task
from ...tasks.compare import compare, part_of
from ...tasks.outputs import distance
from ...tasks.score import Score
from .batch import copies_for
from .border import board_type, from_bytes, input_bytes
from .bundle import bundle_stamp

TIMINGS = "timings.txt"  # From run_model: each batch's milliseconds, one to a line.
INPUT_FILE = re.compile(r"\d+\.\d+\.bin|stamp")
AGAIN = "On the board, run `run_model run board-inputs OUT` again, and copy all of OUT here."
# Two roundings of one model have about the same error. Twice that is more than rounding.
TWICE_DB = 6
ONE_OPERATOR_DB = 34  # 2%, the error that the vendor accepts for one operator.
FIND_THE_LAYER = (
    "Check that model.cambricon is from this bundle. Then `python compile.py --mode layerwise` on a"
    " card names the first layer that differs. The SDK's sigmoid, tanh, softmax and small average"
    " pools are approximate, and a cut before them avoids that"
)


@dataclass
class BoardTrip:
    """The samples of one port, in the batches that its offline model takes."""

    recipe: Recipe
    graph: Graph  # The float model.
    port: Port
    samples: Samples

    def __post_init__(self) -> None:
        self.copies = copies_for(self.recipe, self.port.graph)
        self.rows = self.samples.items if self.graph.separable else len(self.samples)
        self.count = -(-self.rows // self.copies)  # Of batches.
        self.stamp = [bundle_stamp(self.recipe, self.port), str(self.count)]
        self.stamp.append(str(Stamp([str(Stamp(sample)) for sample in self.samples])))

    def rows_in(self, sample: Tensors) -> list[Tensors]:
        return list(rows_of(sample)) if self.graph.separable else [sample]

    def batches(self) -> Iterator[Tensors]:
        """The last one is filled up with copies of its last row."""
        rows = chain.from_iterable(map(self.rows_in, map(self.samples.read, self.samples.names)))
        while batch := list(islice(rows, self.copies)):
            yield stack(batch + batch[-1:] * (self.copies - len(batch)))

    def write_inputs(self, folder: Path) -> None:
        with locked(folder), tempfile.TemporaryDirectory(prefix=SCRATCH, dir=folder) as scratch:
            old = files_in(folder)
            if others := [name for name in old if not INPUT_FILE.fullmatch(name)]:
                message = f"{folder} holds other files than board inputs: {some(others)}."
                raise InputError(message, "Move them, or name a new or empty folder.")
            for number, batch in zip(counted(range(self.count)), self.batches(), strict=True):
                for index, data in enumerate(input_bytes(self.port, batch, self.recipe.is_half)):
                    Path(scratch, f"{number}.{index}.bin").write_bytes(data)
            Path(scratch, "stamp").write_text(" ".join(self.stamp) + "\n", encoding="utf-8")
            # The stamp leaves first and arrives last, so that it never lies beside other files.
            remove_files(folder, reversed(old))
            move_files(Path(scratch), folder, files_in(Path(scratch)))

    def check_stamp(self, folder: Path) -> None:
        if not (folder / "stamp").is_file():
            message = f"{folder} has no file called stamp, which run_model writes last."
            raise InputError(message, AGAIN)
        found = read_bytes(folder / "stamp", limit_mb=1).decode(errors="replace").split()
        if found[:1] != self.stamp[:1]:
            message = f"The outputs in {folder} are from another bundle."
            fix = "Compile and build this bundle, and run `portbook measure RUN` again."
            raise InputError(message, f"{fix} {AGAIN}")
        if found != self.stamp:
            message = f"The outputs in {folder} are for other evaluation samples."
            raise InputError(message, (f"Run `portbook measure RUN` again. {AGAIN}"))

    def read_output(self, path: Path, like: Tensor, inputs: list[bytes]) -> Tensor:
        size = like.numel() * board_type(like, self.recipe.is_half).itemsize
        if not path.is_file():
            raise InputError(f"{path} is missing.", AGAIN)
        data = read_bytes(path, limit_mb=2 * size // 2**20 + 64)
        if data in inputs and not (path.parent / TIMINGS).exists():
            raise InputError(f"{path} is an input of the board, and not an output.", AGAIN)
        if len(data) != size:
            message = f"{path} has {len(data):,} bytes, and this output takes {size:,}."
            raise InputError(message, AGAIN)
        return from_bytes(data, like, self.recipe.is_half)

    def outputs(self, folder: Path) -> Iterator[tuple[Tensors, float]]:
        """For each row: the model's outputs, and how far the chip's are from the simulated ones."""
        graph, plan, border = self.port.graph, self.port.plan, crossing(self.port.graph)
        for number, batch in enumerate(self.batches()):
            simulated = graph.values(plan.as_fed(batch), border, *hooks_for(graph, plan))
            inputs = input_bytes(self.port, batch, self.recipe.is_half)
            measured = [
                self.read_output(folder / f"{number}.{index}.bin", like, inputs)
                for index, like in enumerate(simulated)
            ]
            finished = finish_on_host(graph, batch, measured)
            for row in range(self.copies):
                expected = part_of(tuple(simulated), row, self.copies)
                actual = part_of(tuple(measured), row, self.copies)
                yield part_of(finished, row, self.copies), max(map(distance, expected, actual))

    def score(self, folder: Path, task: Task) -> Score:
        self.check_stamp(folder)
        outputs = self.outputs(folder)
        distances = []  # By sample.

        def on_board(sample: Tensors) -> Tensors:
            rows = list(islice(outputs, len(self.rows_in(sample))))
            distances.append(max(far for _, far in rows))
            return stack([finished for finished, _ in rows])

        with torch.no_grad():
            score = compare(self.graph, on_board, self.samples, task)
        furthest = sorted(zip(distances, self.samples.names, strict=True), reverse=True)[:5]
        score.basis = "measured"
        score.details["half"] = self.recipe.is_half
        score.details["board"] = {
            "milliseconds": frame_time(folder / TIMINGS, self.copies),
            "furthest": [{"sample": name, "distance": min(far, 1e9)} for far, name in furthest],
        }
        return score


def finish_on_host(graph: Graph, inputs: Tensors, from_chip: list[Tensor]) -> Tensors:
    if not any(node.meta["host"] for node in graph.nodes.nodes):
        return tuple(from_chip)
    given = dict(zip(crossing(graph), from_chip, strict=True))
    return graph.run(inputs, at_node=given.get)


def frame_time(path: Path, frames: int) -> float | None:
    """The median, in milliseconds. None if the program that ran the model wrote no timings."""
    if not path.exists():
        return None
    times = read_bytes(path).split()
    if not times or not all(re.fullmatch(rb"\d{1,9}\.?\d*", time) for time in times):
        raise InputError(f"{path} is not a list of milliseconds.", AGAIN)
    return statistics.median(map(float, times)) / frames


def against_simulation(measured: Score, simulated: Score) -> Findings:
    """The metric can pass while the board is wrong on samples that these do not cover."""
    findings = Findings([Finding("measured", "note", f"On the board: {measured}")])
    for ours, theirs in zip(simulated.outputs, measured.outputs, strict=False):
        if theirs.plain_db < min(ours.plain_db - TWICE_DB, ONE_OPERATOR_DB):
            message = (
                f"On the board, {ours.name} has an SQNR of {theirs.plain_db:.1f} dB, where the"
                f" simulation has {ours.plain_db:.1f} dB. Rounding does not explain that."
            )
            findings.append(Finding("board-differs", "warning", message, f"{FIND_THE_LAYER}."))
    return findings

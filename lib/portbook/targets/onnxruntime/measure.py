"""Measure the saved int8 file on ONNX Runtime: its metric, its latency and its size."""

import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...core.findings import Finding, Findings
from ...core.keys import Recipe
from ...core.samples import Samples, batch_size, rows_of, stack
from ...core.table import Table
from ...core.tensors import Tensors, fresh_copy, run_model
from ...graph import Graph
from ...graph.plan import Port
from ...graph.traced import Examples
from ...quantize.evaluation import scored
from ...save.onnx.export import ONNX_FILE, OPSET, Session, Written
from ...save.parts import Parts
from ...tasks import Task
from ...tasks.compare import Model, compare
from ...tasks.score import Score
from .qdq import is_float, write_in_float, write_plainly, write_quantized

GRAPH_FILE = "graph.onnx"
WARMING = 3  # The first calls, which do not count.
QUICK_MS = 1  # A model this quick mostly times the call itself, and int8 has nothing to save.


class Pair(NamedTuple):
    in_float: float  # The faster of the float files.
    saved: float


@dataclass
class Measured:
    score: Score
    milliseconds: Pair  # On one thread.
    megabytes: Pair
    findings: Findings

    def table(self) -> Table:
        files = zip(("float", "saved"), self.milliseconds, self.megabytes, strict=True)
        rows = [(name, f"{ms:.2f} ms", f"{mb:.2f} MB") for name, ms, mb in files]
        return Table(["Measured here", "Latency, one thread", "File"], rows)


def latencies(calls: Sequence[Callable[[], object]], seconds: float = 2.0) -> list[float]:
    """Median milliseconds. The calls take turns, so that a busy moment slows them all alike."""
    times: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    for turn in range(500):
        if turn >= 2 * WARMING and time.perf_counter() >= end:
            break
        for call, call_times in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            call_times.append(1000 * (time.perf_counter() - start))
    return [statistics.median(call_times[WARMING:]) for call_times in times]


def takes_one(session: Session) -> bool:
    """Whether the file's batch is fixed at 1."""
    return session.session.get_inputs()[0].shape[:1] == [1]


def score_of_file(path: Path, graph: Graph, original: Model, task: Task, samples: Samples) -> Score:
    session = Session(path)

    def saved(inputs: Tensors) -> Tensors:
        if takes_one(session) and batch_size(inputs) > 1:
            return stack([session(row) for row in rows_of(inputs)])
        return session(inputs)

    def score_of(some: Samples) -> Score:
        return replace(compare(original, saved, some, task), basis="measured")

    return scored(score_of, graph, samples)


@dataclass
class FileScorer:
    """What `measure_onnx` would find if a port of this graph were saved."""

    graph: Graph
    examples: Examples
    original: Model
    task: Task
    recipe: Recipe
    exact: Written | None = None

    def __call__(self, samples: Samples, port: Port) -> Score:
        with tempfile.TemporaryDirectory(prefix="portbook-") as scratch:
            path, opset = Path(scratch, ONNX_FILE), self.recipe.onnx_opset or OPSET
            self.exact = self.exact or write_in_float(self.graph, self.examples, path, opset)
            write_quantized(port, self.examples, path, self.exact)
            return score_of_file(path, self.graph, self.original, self.task, samples)


def float_files(parts: Parts, folder: Path) -> list[Path]:
    """The captured graph, and the model as a plain export writes it. Either may be the faster."""
    assert parts.port and parts.port.original
    files = [(parts.scratch or folder) / GRAPH_FILE, folder / "plain.onnx"]
    if not files[0].exists():
        write_in_float(parts.port.original, parts.examples, files[0], OPSET)
    write_plainly(parts.model, parts.examples, files[1], OPSET)
    return list(filter(Path.exists, files))


def measure_onnx(folder: Path, parts: Parts, simulated: Score | None) -> Measured:
    """Run `folder/model.onnx` on ONNX Runtime, beside the model in float.

    Args:
        folder: An offline folder for the cpu target.
        parts: What it was made from: `job.parts`. The first of its samples is timed.
        simulated: Step 3's score, to warn if the file's differs; or None.

    Returns:
        The file's score, and both files' latencies and sizes, with findings.
    """
    assert parts.port
    path, first, port = Path(folder, ONNX_FILE), parts.samples[0], parts.port
    original = partial(parts.known, partial(run_model, fresh_copy(parts.model)))
    score = score_of_file(path, port.graph, original, parts.task, parts.samples)
    example = next(rows_of(first)) if port.graph.separable else first
    with tempfile.TemporaryDirectory(prefix="portbook-") as scratch:
        files = [path] if is_float(port) else [*float_files(parts, Path(scratch)), path]
        times = latencies([partial(Session(file, threads=1), example) for file in files])
        fastest = times.index(min(times[:-1] or times))
        milliseconds = Pair(times[fastest], times[-1])
        megabytes = Pair(files[fastest].stat().st_size / 1e6, path.stat().st_size / 1e6)
    findings = Findings([speed(milliseconds, megabytes, parts)])
    if simulated:
        score.details["simulated"] = simulated.ported
    if simulated and not is_float(port) and differ(score, simulated):
        message = f"The file scores {score.ported:.3f}, and the simulation {simulated.ported:.3f}."
        findings.append(Finding("simulation-differs", "note", message, "The file's score decides."))
    return Measured(score, milliseconds, megabytes, findings)


def speed(milliseconds: Pair, megabytes: Pair, parts: Parts) -> Finding:
    assert parts.port
    in_float, saved = (
        f"{ms:.3g} ms and {mb:.3g} MB" for ms, mb in zip(milliseconds, megabytes, strict=True)
    )
    if is_float(parts.port):
        message = f"No layer is in int8, so the file is float: {saved} (measured on one thread)."
        reason = "A layer stays in float if it is faster so, or if the file would lose too much."
        return Finding(
            "no-speedup", "note", message, f"{reason} For all in int8, set optimize: false."
        )
    figures = f"{saved}, against {in_float} (measured on one thread)."
    if milliseconds.saved < milliseconds.in_float / 1.02:
        return Finding("speedup", "note", f"On this CPU, the file is faster than float: {figures}")
    message = f"On this CPU, the file is no faster than float: {figures}"
    fix = "For speed, use the float ONNX file that target: cuda writes. It runs on a CPU too."
    if not parts.recipe.optimize:
        fix = "For speed, set optimize: true. Layers that are faster in float then stay so."
    is_slower = milliseconds.saved > max(1.02 * milliseconds.in_float, QUICK_MS)
    return Finding("no-speedup", "warning" if is_slower else "note", message, fix)


def differ(measured: Score, simulated: Score) -> bool:
    """Two roundings of one model change different answers, so their errors are independent."""
    least = 1 if measured.original is None else 0.005
    slack = 3 * (measured.uncertainty + simulated.uncertainty) + least
    return abs(measured.ported - simulated.ported) > slack

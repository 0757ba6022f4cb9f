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
from ...core.samples import Samples, batch_size, rows_of, stack
from ...core.table import Table
from ...core.tensors import Tensors, fresh_copy, run_model
from ...graph.plan import Port
from ...quantize.evaluation import scored
from ...save.onnx.export import Session
from ...save.parts import Parts
from ...tasks.compare import compare
from ...tasks.score import Score
from .qdq import write_in_float, write_quantized

QUICK_MS = 1  # A model this quick mostly times the call itself, and int8 has nothing to save.


class Pair(NamedTuple):
    in_float: float
    in_int8: float


@dataclass
class Measured:
    score: Score
    milliseconds: Pair  # On one thread.
    megabytes: Pair
    findings: Findings

    def table(self) -> Table:
        files = zip(("float", "int8"), self.milliseconds, self.megabytes, strict=True)
        rows = [(name, f"{ms:.2f} ms", f"{mb:.2f} MB") for name, ms, mb in files]
        return Table(["Measured here", "Latency, one thread", "File"], rows)


def latencies(calls: Sequence[Callable[[], object]], seconds: float = 2.0) -> list[float]:
    """Median milliseconds. The calls take turns, so that a busy moment slows them all alike."""
    times: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    for turn in range(500):
        if turn >= 5 and time.perf_counter() >= end:
            break
        for call, call_times in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            call_times.append(1000 * (time.perf_counter() - start))
    # The first call only warms up.
    return [statistics.median(call_times[1:]) for call_times in times]


def takes_one(session: Session) -> bool:
    """Whether the file's batch is fixed at 1."""
    return session.session.get_inputs()[0].shape[:1] == [1]


def score_of_file(path: Path, parts: Parts) -> Score:
    session = Session(path)

    def int8(inputs: Tensors) -> Tensors:
        if takes_one(session) and batch_size(inputs) > 1:
            return stack([session(row) for row in rows_of(inputs)])
        return session(inputs)

    def score_of(samples: Samples) -> Score:
        score = compare(partial(run_model, fresh_copy(parts.model)), int8, samples, parts.task)
        return replace(score, basis="measured")

    assert parts.port
    return scored(score_of, parts.port.graph, parts.samples)


def score_as_file(parts: Parts, port: Port) -> Score:
    """What `measure_onnx` would find if this port were saved."""
    with tempfile.TemporaryDirectory(prefix="portbook-") as scratch:
        path = Path(scratch, "model.onnx")
        write_quantized(port, parts.examples, path)
        return score_of_file(path, parts)


def measure_onnx(folder: Path, parts: Parts, simulated: Score | None) -> Measured:
    """Run `folder/model.onnx` on ONNX Runtime, beside the same graph in float.

    Args:
        folder: An offline folder for the cpu target.
        parts: What it was made from: `job.parts`. The first of its samples is timed.
        simulated: Step 3's score, to warn if the file's differs; or None.

    Returns:
        The file's score, and both files' latencies and sizes, with findings.
    """
    assert parts.port
    path, first = Path(folder, "model.onnx"), parts.samples[0]
    score = score_of_file(path, parts)
    example = next(rows_of(first)) if takes_one(Session(path)) and batch_size(first) else first
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch, "float.onnx"), path
        write_in_float(parts.port.graph, parts.examples, files[0])
        calls = [partial(Session(file, threads=1), example) for file in files]
        milliseconds = Pair(*latencies(calls))
        megabytes = Pair(*(file.stat().st_size / 1e6 for file in files))
    findings = Findings([speed(milliseconds)])
    if simulated:
        score.details["simulated"] = simulated.ported
    if simulated and differ(score, simulated):
        message = f"The file scores {score.ported:.3f}, and the simulation {simulated.ported:.3f}."
        findings.append(Finding("simulation-differs", "note", message, "The file's score decides."))
    return Measured(score, milliseconds, megabytes, findings)


def speed(milliseconds: Pair) -> Finding:
    in_float, in_int8 = milliseconds
    figures = f"{in_int8:.2f} ms against {in_float:.2f} ms (measured on one thread)."
    if in_int8 < in_float / 1.05:
        return Finding("speedup", "note", f"On this CPU, int8 is faster than float: {figures}")
    message = f"On this CPU, int8 is no faster than float: {figures}"
    fix = (
        "Small layers gain little, and float operators between them cost conversions. For speed,"
        " use the float ONNX file that target: cuda writes. It runs on a CPU too."
    )
    return Finding("no-speedup", "warning" if in_float > QUICK_MS else "note", message, fix)


def differ(measured: Score, simulated: Score) -> bool:
    """Two roundings of one model change different answers, so their errors are independent."""
    least = 1 if measured.original is None else 0.005
    slack = 3 * (measured.uncertainty + simulated.uncertainty) + least
    return abs(measured.ported - simulated.ported) > slack

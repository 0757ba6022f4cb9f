"""Take the evaluation samples to the board as files, and score the outputs that come back."""

import re
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ....core.files import read_bytes
from ....core.findings import InputError, some
from ....core.folders import checksums, files_in, replacing_folder, write_plan
from ....core.keys import Recipe
from ....core.running.progress import counted
from ....core.samples import Samples, Shapes, rows_of, stack
from ....core.stamps import Stamp
from ....core.tensors import SAME, Tensors, fresh_copy, relative_error, run_copy, run_model
from ....graph.capture import separate_rows
from ....save.manifest import agrees, preprocessing
from ....tasks import Task
from ....tasks.compare import compare, part_of
from ....tasks.outputs import distance
from ....tasks.score import Score
from ..bundle.border import board_type, from_bytes, input_bytes
from .saved import SAVE_AGAIN, SavedBundle

TIMINGS = "timings.txt"  # From run_model: each batch's milliseconds, one to a line.
INPUT_FILE = re.compile(r"\d+\.\d+\.bin|stamp")
AGAIN = "On the board, run `run_model run board-inputs OUT` again, and copy all of OUT here."
Chip = Callable[[int, Tensors], Tensors]  # From a batch's number and inputs to the chip's outputs.


class BoardTrip:
    """The evaluation samples, in the batches that a saved bundle's offline model takes."""

    def __init__(self, bundle: SavedBundle, recipe: Recipe, model: nn.Module, samples: Samples):
        refuse_other_model(bundle, recipe, model)
        self.bundle = bundle
        self.model = model
        self.copies = bundle.chip["copies"]
        self.half = bundle.chip["half_input"]
        self.shapes = tuple(tuple(spec["shape"]) for spec in bundle.manifest["chip_inputs"])
        self.by_row = bool(separate_rows(model, [inputs for inputs, _ in bundle.float_samples[:2]]))
        fitting = [name for name in samples.names if self.fits(samples.shapes[name])]
        self.samples = samples.only(fitting)
        rows = self.samples.items if self.by_row else len(self.samples)
        self.count = -(-rows // self.copies)  # Of batches.
        self.stamp = [bundle.chip["stamp"], str(self.count), inputs_stamp(self.samples)]

    def fits(self, shapes: Shapes) -> bool:
        if self.by_row:
            return tuple((1, *shape[1:]) for shape in shapes) == self.shapes
        return shapes == self.shapes

    def rows_in(self, sample: Tensors) -> list[Tensors]:
        return list(rows_of(sample)) if self.by_row else [sample]

    def batches(self) -> Iterator[Tensors]:
        """The last one is filled up with copies of its last row."""
        rows = chain.from_iterable(map(self.rows_in, map(self.samples.read, self.samples.names)))
        while batch := list(islice(rows, self.copies)):
            yield stack(batch + batch[-1:] * (self.copies - len(batch)))

    def as_bytes(self, batch: Tensors) -> list[bytes]:
        return input_bytes(batch, self.half, self.bundle.firstconv)

    def write_inputs(self, folder: Path) -> None:
        with replacing_folder(folder) as new:
            old = files_in(folder)
            if others := [name for name in old if not INPUT_FILE.fullmatch(name)]:
                message = f"{folder} holds other files than board inputs: {some(others)}."
                raise InputError(message, "Move them, or name a new or empty folder.")
            for number, batch in zip(counted(range(self.count)), self.batches(), strict=True):
                for index, data in enumerate(self.as_bytes(batch)):
                    (new / f"{number}.{index}.bin").write_bytes(data)
            (new / "stamp").write_text(" ".join(self.stamp) + "\n", encoding="utf-8")
            # A board's outputs have the same names, so a file of another size moves aside.
            sizes = {path.stat().st_size for path in new.iterdir()}
            inputs = [name for name in old if (folder / name).stat().st_size in sizes]
            write_plan(new, checksums(folder, [*inputs, "stamp"]), last=["stamp"])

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
            raise InputError(message, f"Run `portbook measure RUN` again. {AGAIN}")

    def read_output(self, path: Path, like: Tensor, inputs: list[bytes]) -> Tensor:
        size = like.numel() * board_type(like, self.half).itemsize
        if not path.is_file():
            raise InputError(f"{path} is missing.", AGAIN)
        data = read_bytes(path, limit_mb=2 * size // 2**20 + 64)
        if data in inputs and not (path.parent / TIMINGS).exists():
            raise InputError(f"{path} is an input of the board, and not an output.", AGAIN)
        if len(data) != size:
            message = f"{path} has {len(data):,} bytes, and this output takes {size:,}."
            raise InputError(message, AGAIN)
        return from_bytes(data, like, self.half)

    def score_of(self, chip: Chip, task: Task) -> Score:
        """The score of this chip's outputs, once the host has finished them."""

        def finished_rows() -> Iterator[Tensors]:
            for number, batch in enumerate(self.batches()):
                finished = self.bundle.simulation.finish(chip(number, batch), batch)
                yield from (part_of(finished, row, self.copies) for row in range(self.copies))

        def ported(sample: Tensors) -> Tensors:
            return stack(list(islice(rows, len(self.rows_in(sample)))))

        rows = finished_rows()
        return compare(partial(run_model, fresh_copy(self.model)), ported, self.samples, task)

    def score(self, folder: Path, task: Task) -> Score:
        """The score of the board's outputs in `folder`, with the simulation's in its details."""
        self.check_stamp(folder)
        milliseconds = frame_time(folder / TIMINGS, self.copies)
        distances: list[float] = []  # From the simulation, by row.

        def on_board(number: int, batch: Tensors) -> Tensors:
            simulated, inputs = self.bundle.simulation.simulate(batch), self.as_bytes(batch)
            measured = tuple(
                self.read_output(folder / f"{number}.{index}.bin", like, inputs)
                for index, like in enumerate(simulated)
            )
            for row in range(self.copies):
                expected = part_of(simulated, row, self.copies)
                actual = part_of(measured, row, self.copies)
                distances.append(max(map(distance, expected, actual)))
            return measured

        score = self.score_of(on_board, task)
        simulated = self.score_of(lambda _, batch: self.bundle.simulation.simulate(batch), task)
        score.basis = "measured"
        score.details |= {"half": self.half, "simulated": simulated.ported}
        score.details["board"] = {
            "milliseconds": milliseconds,
            "samples": self.stamp[2],
            "furthest": self.furthest(iter(distances)),
            "median_distance": min(statistics.median(distances), 1e9),
            "simulated_db": [output.plain_db for output in simulated.outputs],
            "saved_db": saved_db(self.bundle.manifest.get("metrics") or {}),
        }
        return score

    def furthest(self, distances: Iterator[float]) -> list[dict[str, object]]:
        """The five samples with the largest of these distances, of which each row has one."""
        by_sample = {}
        for name in self.samples.names:
            rows = self.samples.shapes[name][0][0] if self.by_row else 1
            by_sample[name] = min(max(islice(distances, rows)), 1e9)
        names = sorted(by_sample, key=by_sample.__getitem__, reverse=True)[:5]
        return [{"sample": name, "distance": by_sample[name]} for name in names]


def inputs_stamp(samples: Samples) -> str:
    return str(Stamp([str(Stamp(sample)) for sample in samples]))


def saved_db(metrics: dict[str, Any]) -> list[float]:
    """Each output's SQNR in step 3, which also simulates half precision between the layers."""
    if "board" in metrics:
        return metrics["board"].get("saved_db", [])
    return [output["plain_db"] for output in metrics.get("outputs", [])]


def refuse_other_model(bundle: SavedBundle, recipe: Recipe, model: nn.Module) -> None:
    """The float model is the truth for the board's outputs, so it must be the bundle's own."""
    manifest = bundle.manifest
    if manifest["task"] != recipe.task or not agrees(
        manifest["preprocessing"], preprocessing(recipe)
    ):
        what = "another task or other preprocessing"
    elif not all(gives(model, inputs, outputs) for inputs, outputs in bundle.float_samples):
        what = "another model or other weights"
    else:
        return
    message = f"The bundle in {bundle.folder} was made with {what} than the recipe has now."
    raise InputError(message, f"Undo that change. Or: {SAVE_AGAIN}")


def gives(model: nn.Module, inputs: Tensors, outputs: Tensors) -> bool:
    try:
        return relative_error(outputs, run_copy(model, inputs)) <= SAME
    except Exception:  # Another model may refuse these inputs in any way.
        return False


def frame_time(path: Path, frames: int) -> float | None:
    """The median, in milliseconds. None if the program that ran the model wrote no timings."""
    if not path.exists():
        return None
    times = read_bytes(path).split()
    if not times or not all(re.fullmatch(rb"\d{1,9}\.?\d*", time) for time in times):
        raise InputError(f"{path} is not a list of milliseconds.", AGAIN)
    return statistics.median(map(float, times)) / frames

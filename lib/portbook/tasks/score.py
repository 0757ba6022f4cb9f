"""How a ported model compares with the float one."""

import math
from dataclasses import asdict, astuple, dataclass, field
from typing import Any, NamedTuple

from ..core.table import Table

TOLERANCE = 0.01
TOLERANCE_WITHOUT_LABELS = 0.1  # Boxes, pixels and integers near a threshold come and go.
# By metric. A healthy int8 port changes 2 to 5% of the answers, mostly between nearly equal scores.
TIGHTER = {"top1": 0.05, "exact": 0.05, "cosine": 0.02}
MIN_SQNR_DB = 20  # For the other outputs of `task: image`, whose own limit is on a PSNR.
JSON_KEYS = "name agreement samples uncertainty sqnr_db labelled basis chance own_metric".split()


def allowed_loss(tolerance: float | None, labelled: bool, metric: str = "") -> float:
    """The recipe's tolerance, or else the default."""
    if tolerance is not None:
        return tolerance
    return TOLERANCE if labelled else TIGHTER.get(metric, TOLERANCE_WITHOUT_LABELS)


def plus_minus(error: float) -> str:
    """Rounded up, so that it never reads as 0."""
    return f"± {math.ceil(round(10 * error, 6)) / 10:.1f}"


@dataclass
class OutputScore:
    name: str
    sqnr_db: float  # Against what varies from sample to sample.
    range_db: float  # Against what varies within a sample too, as between the scores of classes.
    plain_db: float  # Against the whole output, a constant offset included.
    changed: float | None  # The share of an integer or boolean output's values.
    not_finite: str | None  # The first sample with NaN, or with an infinity that is new.
    in_metric: bool  # The task's answers come from it, so the metric judges it.

    def passes(self, tolerance: float | None, min_sqnr_db: float) -> bool:
        """Integers may be ids, which must be equal, or amounts, which need only be close."""
        if self.not_finite:
            return False
        most_changed = max(tolerance or 0, TOLERANCE_WITHOUT_LABELS)
        few_changed = self.changed is not None and self.changed <= most_changed
        return self.in_metric or few_changed or self.sqnr_db >= min_sqnr_db


@dataclass
class ClassScore:
    """Counts of the samples that hold one class."""

    number: int
    name: str
    answered: int = 0  # The float model gives this class.
    in_float: int = 0  # It is right to.
    lost: int = 0  # It is right, and the port is not.
    gained: int = 0


class BoxCounts(NamedTuple):
    in_float: int
    in_port: int


@dataclass
class Score:
    """Without labels, the float model is the truth."""

    name: str
    original: float | None
    ported: float
    agreement: float | None
    uncertainty: float  # One standard error of the loss.
    sqnr_db: float  # Of the worst output, with any constant offset.
    samples: int
    labelled: bool
    basis: str = "simulated"  # Or "measured".
    chance: float | None = None  # What guessing would reach on the labels.
    details: dict[str, Any] = field(default_factory=dict)  # The task's own figures.
    outputs: list[OutputScore] = field(default_factory=list)
    classes: list[ClassScore] = field(default_factory=list)
    record: dict[str, str] = field(default_factory=dict)  # By sample, for a later run's --baseline.
    worst_first: list[str] = field(default_factory=list)
    agreement_error: float = 0.0  # One standard error.
    own_metric: bool = False  # The figures are those of the user's `metric`, in its own unit.
    on_calibration: "Score | None" = None  # If the evaluation samples were held out of those.

    @property
    def loss(self) -> float:
        return 0.0 if self.original is None else self.original - self.ported

    @property
    def boxes(self) -> BoxCounts | None:
        """The confident detections; None for other tasks."""
        for row in self.details.get("boxes_kept", []):
            if row["threshold"] == self.details["threshold"]:
                return BoxCounts(row["float"], row["ported"])
        return None

    def tolerance(self, given: float | None) -> float:
        return allowed_loss(given, self.labelled or self.own_metric, self.name)

    def margin(self, tolerance: float | None, min_sqnr_db: float) -> float:
        """By how much the metric passes; negative if it does not."""
        if self.original is None:
            return self.ported - min_sqnr_db
        return self.tolerance(tolerance) - self.loss

    @property
    def is_sqnr(self) -> bool:
        """Whether it has no figure but that of its worst output."""
        return self.original is None and self.name == "sqnr"

    def least_db(self, min_sqnr_db: float) -> float:
        """For an output that the metric does not cover."""
        return min(min_sqnr_db, MIN_SQNR_DB) if self.name == "psnr" else min_sqnr_db

    def failing_outputs(self, tolerance: float | None, min_sqnr_db: float) -> list[OutputScore]:
        least = self.least_db(min_sqnr_db)
        return [output for output in self.outputs if not output.passes(tolerance, least)]

    def passes(self, tolerance: float | None, min_sqnr_db: float) -> bool:
        """Whether the metric and every output pass."""
        has_margin = self.is_sqnr or self.margin(tolerance, min_sqnr_db) >= -1e-9
        return has_margin and not self.failing_outputs(tolerance, min_sqnr_db)

    def as_json(self) -> dict[str, Any]:
        metrics = {key: getattr(self, key) for key in JSON_KEYS}
        metrics |= {"float": self.original, "quantized": self.ported} | self.details
        metrics["outputs"] = [asdict(output) for output in self.outputs]
        if "board" in self.details:  # It cannot be made again here, and may be judged again.
            metrics["agreement_error"] = self.agreement_error
            metrics["classes"] = [astuple(counts) for counts in self.classes]
        return metrics

    @classmethod
    def from_json(cls, metrics: dict[str, Any]) -> "Score":
        """The score that `as_json` gave these metrics for, as far as a verdict needs it."""
        rest = dict(metrics)
        return cls(
            original=rest.pop("float"),
            ported=rest.pop("quantized"),
            outputs=[OutputScore(**output) for output in rest.pop("outputs")],
            classes=[ClassScore(*row) for row in rest.pop("classes", [])],
            **{key: rest.pop(key) for key in (*JSON_KEYS, "agreement_error") if key in rest},
            details=rest,
        )

    def tables(self) -> list[Table]:
        return tables_of(self.as_json())

    def __repr__(self) -> str:
        return score_text(self.as_json())


def score_text(metrics: dict[str, Any]) -> str:
    """A score in words. `metrics` is a score as JSON."""
    name, before, after = metrics["name"], metrics["float"], metrics["quantized"]
    basis = f"{metrics['basis']}, {metrics['samples']} samples"
    error = metrics["uncertainty"]
    if metrics.get("own_metric"):
        loss = f"a loss of {before - after:z.3g} ± {error:.2g}"
        return f"{name} {before:z.4g} in float, {after:z.4g} ported: {loss} ({basis})."
    if before is None:
        return f"Output {name.upper()} {after:.1f} {plus_minus(error)} dB ({basis})."
    if name == "cosine":
        kept = metrics.get("neighbours_kept")
        beside = "" if kept is None else f" {kept:.0%} of the items keep their nearest neighbour."
        return f"Mean cosine with the float vectors {after:.4f} ± {error:.4f} ({basis}).{beside}"
    if not metrics["labelled"]:
        return f"Agreement with the float model {after:.1%} {plus_minus(100 * error)} ({basis})."
    loss = f"a loss of {100 * (before - after):z.1f} {plus_minus(100 * error)} points"
    agreement = f"Agreement {metrics['agreement']:.1%} ({basis})"
    return f"{name} {before:.1%} in float, {after:.1%} ported: {loss}. {agreement}."


def board_tables(metrics: dict[str, Any]) -> list[Table]:
    """The three figures side by side, and the samples on which board and simulation differ most."""
    board = metrics["board"]
    is_share = metrics["float"] is not None and not metrics["own_metric"]
    figures = [metrics.get(key) for key in ("float", "simulated", "quantized")]
    cells = [
        "" if figure is None else format(figure, ".1%" if is_share else ".4g") for figure in figures
    ]
    rows = [[metrics["name"], *cells]]
    if board["milliseconds"] is not None:
        rows.append(["One frame, with the copies", "", "", f"{board['milliseconds']:.2f} ms"])
    furthest = [(entry["sample"], f"{entry['distance']:.2%}") for entry in board["furthest"]]
    return [
        Table(["", "Float", "Simulated", "Measured"], rows),
        Table(["Sample", "The board differs from the simulation by"], furthest),
    ]


def tables_of(metrics: dict[str, Any]) -> list[Table]:
    """What one figure hides: each output, a detector's boxes, a recogniser's characters."""
    tables = board_tables(metrics) if "board" in metrics else []
    if outputs := metrics.get("outputs"):
        rows: list[Any] = []
        for output in outputs:
            judge = metrics["name"] if output["in_metric"] else "this SQNR"
            if output["changed"] is not None:
                judge += f"; {output['changed']:.1%} of its integers change"
            rows.append((output["name"], f"{output['sqnr_db']:.1f}", judge))
        tables.append(Table(["Output", "Evaluation SQNR, dB", "Judged by"], rows))
    if kept := metrics.get("boxes_kept"):
        columns = ["Score from", "Boxes in float", "Of those, kept", "Boxes in the port"]
        rows = [(row["threshold"], row["float"], row["kept"], row["ported"]) for row in kept]
        tables.append(Table(columns, rows))
    if edits := metrics.get("edit_distance"):
        columns = ["Edits per character, in float", "Ported"]
        tables.append(Table(columns, [[f"{edits['float']:.2%}", f"{edits['ported']:.2%}"]]))
    return tables

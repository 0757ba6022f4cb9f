"""What quantizing a model yields: plain data, which step 3 caches."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from ..core.arithmetic import Arithmetic
from ..core.findings import Finding
from ..core.table import Table
from ..graph.bill import Bill, Counts, bill_text
from ..graph.cost import Cost
from ..graph.plan import Grid, Pixels, Plan, Weights
from ..tasks.score import Score
from .observe import Ranges


@dataclass
class Rung:
    name: str
    sqnr_db: float  # Of the output, on calibration samples that the rung was not fitted to.
    kept: bool
    extra_traffic: float = 0.0  # Counted, as a share of the model's own.
    int16_work: float = 0.0  # The share of the multiply-adds that are in int16.
    why_not: str = ""  # If it is not kept.


@dataclass
class Level:
    """One level of cost, judged on the evaluation samples."""

    name: str
    extra_traffic: float
    int16_work: float
    metric: str
    figure: float
    uncertainty: float
    passes: bool
    kept: bool


@dataclass
class Layer:
    """One layer at the width that it is saved with.

    Every figure is a simulated SQNR in dB: lower is worse.
    """

    name: str
    rank: int  # 1 causes most error in the model's output.
    alone_db: float  # At the model's output, with only this layer quantized.
    weights_db: float  # The same, for its weights alone.
    inputs_db: float  # The same, for its input alone.
    own_db: float  # At its own output, given the float model's input.
    accumulated_db: float  # At its own output, with all layers quantized.
    narrow_rank: int = 0  # Its rank with every layer at the usual width, by which they are widened.


@dataclass(repr=False)
class Quantization:
    arithmetic: Arithmetic
    ranges: dict[str, Ranges]
    narrow: Plan  # With every layer at the usual width.
    bits: dict[str, int]  # Each layer's chosen width.
    optimized: bool
    half: bool = False  # Whether the port has half precision between its layers.
    bill: Bill | None = None  # If the target counts the work that was added.
    rungs: list[Rung] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)  # In the order in which they run.
    histograms: dict[str, Tensor] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    levels: list[Level] = field(default_factory=list)  # Those tried, the cheapest first.
    score: Score | None = None  # On the evaluation samples, if the levels were judged on those.
    lean: Plan | None = None  # If no level passes, the plan on which advice tries wider layers.

    def __repr__(self) -> str:
        widths = list(self.bits.values())
        sixteen_bits = "int16" if self.arithmetic.integer else "half precision"
        names = {8: "int8", 16: sixteen_bits, 32: "float"}
        counts = [
            f"{widths.count(bits)} of {len(widths)} layers in {names[bits]}"
            for bits in sorted(set(widths))
        ]
        return ", ".join(counts) or "No layers"

    @property
    def cost(self) -> str:
        """In words. Empty unless the target counts one."""
        return bill_text(self.bill.as_json(), len(self.levels)) if self.bill else ""

    @property
    def worst_first(self) -> list[Layer]:
        return sorted(self.layers, key=lambda layer: layer.rank)

    def table(self, count: int = 10) -> Table:
        """The layers that cause most error."""
        columns = ["Rank", "Layer", "Bits"]
        sqnr_columns = ["Alone, dB", "Its weights", "Its input", "Own output", "Accumulated"]
        rows = []
        for layer in self.worst_first[:count]:
            rank = f"{layer.rank} of {len(self.layers)}"
            sqnrs = [db for key, db in vars(layer).items() if key.endswith("_db")]
            figures = [f"{db:.1f}" if db < 150 else "exact" for db in sqnrs]
            rows.append((rank, layer.name, self.bits[layer.name], *figures))
        return Table(columns + sqnr_columns, rows)

    def layers_as_json(self) -> list[dict[str, Any]]:
        return [
            {"name": layer.name, "bits": self.bits[layer.name]} | vars(layer)
            for layer in self.layers
        ]


# The classes that a cache may hold.
PLAN_PARTS = [Plan, Grid, Weights, Pixels]
BILL_PARTS = [Bill, Counts, Cost]
PARTS = [Quantization, Arithmetic, Rung, Level, Layer, Ranges, *PLAN_PARTS, *BILL_PARTS]

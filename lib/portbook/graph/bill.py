"""The bill: the chip's work for each frame, with the bundle and with the model alone."""

from dataclasses import asdict, dataclass
from typing import Any

from ..core.table import Table
from .cost import Cost, total


@dataclass
class Counts:
    """Counts, for the part of a model that runs on the chip."""

    layers: dict[str, Cost]
    bytes_in: int
    bytes_out: int

    def as_json(self) -> dict[str, int]:
        return asdict(total(self.layers)) | {"bytes_in": self.bytes_in, "bytes_out": self.bytes_out}


@dataclass(repr=False)
class Bill:
    model: Counts  # In the chip's operators and in float32, with nothing added.
    bundle: Counts
    wide_layers: list[str]

    @property
    def extra_traffic(self) -> float:
        return total(self.bundle.layers).values / max(total(self.model.layers).values, 1) - 1

    @property
    def int16_work(self) -> float:
        wide = sum(self.bundle.layers[name].multiply_adds for name in self.wide_layers)
        return wide / max(total(self.bundle.layers).multiply_adds, 1)

    def __repr__(self) -> str:
        return bill_text(self.as_json())

    def as_json(self) -> dict[str, Any]:
        layers = [
            {"name": name, "model": asdict(cost), "bundle": asdict(self.bundle.layers[name])}
            for name, cost in self.model.layers.items()
        ]
        return {
            "basis": "counted",
            "extra_traffic": self.extra_traffic,
            "int16_work": self.int16_work,
            "model": self.model.as_json(),
            "bundle": self.bundle.as_json(),
            "layers": layers,
        }

    def tables(self, count: int | None = 10) -> list[Table]:
        return bill_tables(self.as_json(), count)


def cost_words(bill: dict[str, Any]) -> str:
    work = f"{bill['int16_work']:.1%} of the multiply-adds in" if bill["int16_work"] else "no"
    return f"{bill['extra_traffic']:z.1%} more memory traffic and {work} int16"


def bill_text(bill: dict[str, Any], levels: int = 0) -> str:
    """The cost in words. `levels` is how many levels of cost were tried."""
    text = f"Cost: {cost_words(bill)} (counted)."
    if levels > 1:
        text += f" portbook tried {levels} ways to quantize, and picked one by these same samples."
        text += " So the score on other samples may be a little lower."
    return text


def bill_tables(bill: dict[str, Any], count: int | None = None) -> list[Table]:
    """The totals, then `count` layers: those with most added, and then those that move most."""
    titles = {
        "multiply_adds": "Multiply-adds",
        "values": "Values read and written",
        "bytes_in": "Bytes in",
        "bytes_out": "Bytes out",
    }
    totals = []
    for key, title in titles.items():
        before, after = bill["model"][key], bill["bundle"][key]
        totals.append((title, f"{before:,}", f"{after:,}", f"{after / max(before, 1) - 1:+z.1%}"))

    def added_and_moved(layer: dict[str, Any]) -> tuple[int, int]:
        return layer["bundle"]["values"] - layer["model"]["values"], layer["bundle"]["values"]

    layers = []
    for layer in sorted(bill["layers"], key=added_and_moved, reverse=True)[:count]:
        model, bundle = layer["model"], layer["bundle"]
        counts = bundle["multiply_adds"], model["values"], bundle["values"]
        layers.append((layer["name"], *(f"{count:,}" for count in counts)))
    return [
        Table(["Per frame, counted", "The model", "The bundle", "Change"], totals),
        Table(["Layer", "Multiply-adds", "Values, in the model", "In the bundle"], layers),
    ]

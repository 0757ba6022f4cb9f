"""Results as text and tables.

Each has something to say for any target, so notebooks need no `if`.
"""

from dataclasses import dataclass
from html import escape
from pathlib import Path

from ..core.findings import some
from ..core.table import Table
from ..quantize import Quantization
from ..save.folder import read_manifest
from ..save.parts import Outcome
from ..tasks.score import Score

WIDTH_NAMES = {8: "int8", 16: "int16", 32: "float32"}


class Verbatim(str):
    """Text whose lines and spaces count."""


@dataclass(repr=False)
class Summary:
    parts: list[str | Table]

    def __repr__(self) -> str:
        return "\n\n".join(part if isinstance(part, str) else repr(part) for part in self.parts)

    def _repr_html_(self) -> str:
        return "".join(map(as_html, self.parts))


def as_html(part: str | Table) -> str:
    if isinstance(part, Table):
        return part._repr_html_()
    tag = "pre" if isinstance(part, Verbatim) else "p"
    return f"<{tag}>{escape(part)}</{tag}>"


def bill(result: Quantization) -> Summary:
    """What the port asks of an MLU for each frame, in all and for the layers that got most."""
    if not result.bill:
        return Summary(["This target adds nothing to the model, so no cost is counted."])
    return Summary([repr(result.bill), *result.bill.tables()])


def saved_tensors(folder: Path) -> Table:
    """The inputs and outputs that the manifest in this offline folder lists."""
    manifest, rows = read_manifest(folder), []
    for side in ("inputs", "outputs", "chip_inputs", "chip_outputs"):
        for tensor in manifest.get(side, []):
            shape = tensor.get("board_shape") or tensor["shape"]
            rows.append((side, tensor["name"], shape, tensor["dtype"]))
    return Table(["", "Name", "Shape (NHWC on the chip)", "Type"], rows)


def saved_widths(folder: Path) -> Summary:
    """Each layer's width in the files of this offline folder."""
    layers: dict[int, list[str]] = {}
    for name, bits in read_manifest(folder).get("layer_bits", {}).items():
        layers.setdefault(bits, []).append(name)
    if not layers:
        return Summary(["Every layer is saved in float32."])
    rows = []
    for bits, names in sorted(layers.items(), reverse=True):
        shown = len(names) if bits > 8 else 6  # The wide ones matter most.
        rows.append((WIDTH_NAMES[bits], len(names), some(names, shown)))
    return Summary([Table(["Saved as", "Layers", "Which"], rows)])


def excerpt(file: Path, start: str, lines: int = 12) -> Summary:
    """So many `lines` of a saved source file, from the first that holds `start`."""
    if not file.exists():
        return Summary([f"This target has no {file.name}."])
    text = file.read_text(encoding="utf-8").splitlines()
    first = next((index for index, line in enumerate(text) if start in line), 0)
    return Summary([Verbatim("\n".join(text[first : first + lines]))])


def trial(simulated: Score, outcome: Outcome) -> Summary:
    """Step 3's score, beside whatever running the saved files has shown."""
    parts: list[str | Table] = [f"Step 3: {simulated}"]
    if outcome.score:
        parts.append(f"The saved files: {outcome.score}")
    if outcome.table:
        parts.append(outcome.table)
    if outcome.log:
        parts.append(Verbatim(outcome.log[-2000:]))
    return Summary(parts)

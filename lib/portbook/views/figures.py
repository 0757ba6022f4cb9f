"""One figure for each question that the notebooks ask about a model."""

from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from ..core.table import Table
from ..core.tensors import SAME, shape_text, shapes_of
from ..graph import Graph
from ..graph.plan import per_column, per_row
from ..graph.traced import Trace
from ..quantize import Quantization
from ..quantize.observe import with_margin
from ..quantize.result import Level, Rung
from ..tasks.drawing import BLUE, GREY, ORANGE, PALE, RED, shortened
from .picture import Picture, drawing, log_axis

if TYPE_CHECKING:  # matplotlib takes a second to import.
    from matplotlib.axes import Axes


def operator_counts(table: Table) -> Picture:
    colours = {"known": BLUE, "runs": BLUE, "inferred": PALE, "no": ORANGE, "cannot": RED}
    rows = sorted(table.rows, key=lambda row: int(str(row[1])))[-20:]
    with drawing(picture := Picture("operators"), 7, 1.2 + 0.22 * len(rows)) as ((axes,),):
        for status in dict.fromkeys(str(row[2]) for row in rows):
            at = [index for index, row in enumerate(rows) if row[2] == status]
            colour = GREY if "host" in status else colours[status.split()[0].rstrip(":")]
            axes.barh(at, [rows[index][1] for index in at], color=colour, label=status)
        axes.set_yticks(range(len(rows)), [row[0] for row in rows])
        axes.set(title="Which operators does the model need?", xlabel="uses")
        axes.locator_params("x", integer=True)
        if rows:
            axes.legend(loc="lower right")
    uses = Counter[str]()
    for _, count, support, _ in table.rows:
        uses[str(support).partition(":")[0]] += int(str(count))
    counts = ", ".join(f"{support}: {count}" for support, count in uses.items()).capitalize()
    picture.reading = f"Operators by the evidence that the target supports them. {counts}."
    if not rows:
        picture.reading = "The target runs the model as it is, so no operator was looked up."
    picture.says_more = bool(rows)
    return picture


def ladder(result: Quantization) -> Picture:
    """What each rung improves and, on an MLU, the levels of cost that were tried."""
    rungs, levels, picture = result.rungs, result.levels, Picture("ladder")
    places, colours = range(len(rungs)), [BLUE if rung.kept else GREY for rung in rungs]
    columns = 2 if levels else 1
    height = 1.4 + max(0.38 * len(rungs), 0.55 * len(levels))
    with drawing(picture, 4 + 3.3 * columns, height, columns=columns) as (panels,):
        bars = panels[0].barh(places, [rung.sqnr_db for rung in rungs], color=colours)
        panels[0].bar_label(bars, fmt=" {:.1f}")
        names = [x.name if x.kept else f"{x.name}\nnot kept: {x.why_not}" for x in rungs]
        panels[0].set_yticks(places, names)
        panels[0].set(title="What did each rung improve?", xmargin=0.25)
        panels[0].set_xlabel("the output's SQNR, dB (simulated)")
        panels[0].set_ylim(max(len(rungs), 1) - 0.5, -0.5)
        if levels:
            draw_levels(panels[1], levels)
    picture.reading, picture.says_more = ladder_reading(rungs), len(rungs) > 1
    for level in levels:
        if level.kept:
            picture.reading += f" The kept level of cost is '{level.name}'."
    return picture


def ladder_reading(rungs: list[Rung]) -> str:
    kept = [rung for rung in rungs if rung.kept]
    if not kept:
        return ""
    if len(kept) == 1:
        return f"With {kept[0].name}, the output's SQNR is {kept[0].sqnr_db:.1f} dB."
    _, best = max(pairwise(kept), key=lambda pair: pair[1].sqnr_db - pair[0].sqnr_db)
    return (
        f"The output's SQNR rises from {kept[0].sqnr_db:.1f} to {kept[-1].sqnr_db:.1f} dB. The "
        f"largest step is from {best.name}."
    )


def draw_levels(axes: "Axes", levels: list[Level]) -> None:
    labels = []
    for place, level in enumerate(levels):
        colour = BLUE if level.kept else GREY
        axes.errorbar(level.figure, place, xerr=level.uncertainty, fmt="o", color=colour)
        outcome = "passes" if level.passes else "loses too much"
        if level.kept:
            outcome += ", kept"
        cost = f"{level.extra_traffic:+z.1%} traffic, {level.int16_work:.0%} int16"
        labels.append(f"{level.name}: {outcome}\n{cost}")
    axes.set_yticks(range(len(levels)), labels)
    axes.set(title="Which levels were tried?", ylim=(len(levels) - 0.5, -0.5), xmargin=0.2)
    axes.set_xlabel(f"{levels[0].metric} (simulated)")
    axes.locator_params("x", nbins=4)


def errors_by_layer(result: Quantization) -> Picture:
    layers = result.layers
    own = [min(layer.own_db, 100) for layer in layers]
    accumulated = [min(layer.accumulated_db, 100) for layer in layers]
    with drawing(picture := Picture("errors_by_layer"), 8, 4.4) as ((axes,),):
        axes.plot(own, ".-", color=BLUE, label="own: only this layer rounded")
        axes.plot(accumulated, ".-", color=ORANGE, label="accumulated: all so far")
        ticks = range(0, len(layers), len(layers) // 30 + 1)
        names = [name.replace("\n", "") for name in shortened([layers[i].name for i in ticks], 22)]
        axes.set_xticks(ticks, names, rotation=45, ha="right", fontsize=8)
        axes.set_title("Where does the error arise? (lower is worse)")
        axes.set_ylabel("SQNR, dB (simulated)")
        axes.figure.legend(loc="outside lower center", ncols=2)
    if layers:
        worst = min(layers, key=lambda layer: layer.own_db)
        picture.reading = (
            f"{worst.name} has the lowest own SQNR, {worst.own_db:.0f} dB. The accumulated SQNR "
            f"at the last layer is {layers[-1].accumulated_db:.0f} dB."
        )
    picture.says_more = len(layers) > 1
    return picture


def layer_histograms(graph: Graph, result: Quantization, name: str | None = None) -> Picture:
    """A layer's input against its chosen range, and how much of the grid each filter uses.

    The worst by default.
    """
    name = name or next((layer.name for layer in result.worst_first), "")
    with drawing(picture := Picture("layer_histograms"), 8, 3.1, columns=2) as ((left, right),):
        if name:
            draw_input_range(left, result, graph.point_of[name])
            narrow = result.narrow.weights[name].bits
            width = f", at {narrow} bits" if result.bits[name] > narrow else ""
            left.set_title(f"Input of {shortened([name], 28)[0]}{width}")
            draw_filters(right, result, graph, name)
            if left.get_legend_handles_labels()[0]:
                left.figure.legend(loc="outside lower center", ncols=3)
    for layer in (layer for layer in result.layers if layer.name == name):
        picture.reading = (
            f"{name} has rank {layer.rank}. Its SQNR alone is {layer.inputs_db:.0f} dB if only its "
            f"input is rounded, and {layer.weights_db:.0f} dB if only its weights are."
        )
    picture.says_more = bool(name)
    return picture


def draw_input_range(axes: "Axes", result: Quantization, point: str) -> None:
    grid, counts = result.narrow.grids[point], result.histograms[point]
    low, high = grid.ends(result.ranges[point].largest.max())
    edges = torch.linspace(*with_margin(low, high), len(counts) + 1)
    axes.stairs(counts.numpy(), edges.numpy(), fill=True, color=BLUE)
    if grid.scale is not None:
        axes.axvspan(low, high, color=ORANGE, alpha=0.15, label="chosen range", zorder=0)
    log_axis(axes.yaxis)
    axes.set_xlabel("value" if grid.gain is None else "value, after its gain and shift")
    axes.set_ylabel("count")


def draw_filters(axes: "Axes", result: Quantization, graph: Graph, name: str) -> None:
    layer, grid = graph.modules[name], result.narrow.grids[graph.point_of[name]]

    def largest_first(weight: torch.Tensor) -> torch.Tensor:
        weight = weight.transpose(0, 1) if getattr(layer, "transposed", False) else weight
        return weight.detach().abs().flatten(1).amax(1).sort(descending=True).values

    weight = layer.weight
    if grid.gain is not None:
        weight = weight / per_column(layer, grid.gain.flatten())
    largest = largest_first(weight * per_row(weight, result.narrow.weights[name].scale))
    label = "as quantized" if result.optimized else None
    axes.stairs(largest.numpy(), fill=True, color=PALE, label=label)
    if result.optimized:
        plain = largest_first(layer.weight)
        rescaled = plain / plain[0] * largest[0]
        axes.stairs(rescaled.numpy(), color=ORANGE, label="with one scale for all")
    axes.locator_params("x", integer=True)
    unit = "largest weight" if grid.scale is None else "largest integer used"
    axes.set(title="Its weights", xlabel="filters (output channels), sorted", ylabel=unit)


def trace_errors(trace: Trace) -> Picture:
    samples = trace.samples[: len(trace.errors)]  # None, if there is no trace.
    names = [f"{i}: {shape_text(shapes_of(sample)[:1])}" for i, sample in enumerate(samples)]
    if names:
        names[0] += " (traced)"
    with drawing(picture := Picture("trace_errors"), 7, 1.3 + 0.22 * len(names)) as ((axes,),):
        errors = [min(max(error, 1e-9), 10) for error in trace.errors]
        axes.scatter(errors, names, color=[BLUE if error <= SAME else RED for error in errors])
        axes.axvline(SAME, color=ORANGE, linestyle="--", label="limit")
        log_axis(axes.xaxis)
        axes.set_title("Does the trace match the model?")
        measure = "largest difference, as a share of the largest output (0 is drawn at 1e-09)"
        axes.set(xlabel=measure, xlim=(3e-10, 30), ylabel="sample", ymargin=0.2)
        axes.invert_yaxis()
        axes.legend()
    wrong = sum(not error <= SAME for error in trace.errors)
    picture.reading = f"The trace gives the model's outputs on all {len(names)} samples tried."
    if wrong:
        picture.reading = f"The trace differs from the model on {wrong} of {len(names)} samples."
    elif not samples:
        picture.reading = "The model cannot be traced."
    picture.says_more = bool(wrong)
    return picture


def file_sizes(folder: Path) -> Picture:
    sizes: dict[str, float] = {}
    for file in filter(Path.is_file, sorted(folder.rglob("*"))):
        name = "".join(file.relative_to(folder).as_posix().partition("/")[:2])  # A bar a folder.
        sizes[name] = sizes.get(name, 0) + file.stat().st_size / 1000
    with drawing(picture := Picture("file_sizes"), 7, 1.1 + 0.25 * len(sizes)) as ((axes,),):
        axes.bar_label(axes.barh(list(sizes), list(sizes.values()), color=BLUE), fmt=" {:,.0f}")
        axes.set(title="What was saved?", xlabel="kB", xmargin=0.12)
        axes.invert_yaxis()
    picture.reading = f"The saved files take {sum(sizes.values()):,.0f} kB together."
    picture.says_more = False  # The report lists them.
    return picture

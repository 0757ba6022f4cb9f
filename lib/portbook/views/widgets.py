"""Widgets that explore a quantization.

They avoid `interact` and `Output`, on which papermill has hung.
"""

import linecache
from collections.abc import Callable, Mapping
from functools import cache
from html import escape
from typing import Any

import ipywidgets as ui

from ..core.findings import InputError, ModelFault, line_text
from ..core.samples import Samples
from ..core.verdict import Verdict
from ..graph import Graph
from ..quantize import Quantization, make_port
from ..quantize.evaluation import Evaluator
from ..tasks import Task
from ..tasks.compare import Model
from ..tasks.drawing import RED
from .figures import layer_histograms
from .predictions import predictions

WIDE = {"style": {"description_width": "7em"}, "layout": {"width": "34em"}}


class Panel(ui.VBox):
    """Prints as one fixed line, which is what GitHub and nbval see."""

    def __init__(self, title: str, *children: Any) -> None:
        super().__init__(children)
        self.title = title

    def __repr__(self) -> str:
        return f"Widget: {self.title} (run the notebook to use it)"


def error_html(error: Exception) -> str:
    return f"<b style='color:{RED}'>{escape(str(error))}</b>"


def follow(control: Any, show: Callable[[], None]) -> None:
    control.observe(lambda change: show(), "value")
    show()


def layer_text(graph: Graph, result: Quantization, name: str) -> str:
    layer, (file, line, _) = next(x for x in result.layers if x.name == name), graph.places[name]
    text = (
        f"<b>{escape(name)}</b> has rank {layer.rank} of {len(result.layers)}, at"
        f" {result.bits[name]} bits. Its SQNR alone is {layer.alone_db:.1f} dB (weights"
        f" {layer.weights_db:.1f}, input {layer.inputs_db:.1f}). At the layer: own"
        f" {layer.own_db:.1f} dB, accumulated {layer.accumulated_db:.1f} dB."
    )
    if file and line:
        source = escape(linecache.getline(file, line).strip())
        text += f"<br>{escape(line_text(file, line, full_path=False))} <code>{source}</code>"
    return text


def layer_picker(graph: Graph, result: Quantization) -> Panel:
    """`layer_histograms` for any layer, with its figures and its line in the source."""
    names = [layer.name for layer in result.worst_first]
    choice = ui.Dropdown(options=names, description="layer", **WIDE)
    text, image = ui.HTML(), ui.Image(layout={"width": "768px", "max_width": "100%"})

    def show() -> None:
        if choice.value is not None:
            image.value = layer_histograms(graph, result, choice.value).png
            text.value = layer_text(graph, result, choice.value)

    follow(choice, show)
    return Panel("pick a layer", choice, text, image)


def bits_switch(
    graph: Graph,
    result: Quantization,
    samples: Samples,
    task: str | Task,
    keep: Callable[[dict[str, int]], Verdict] | None = None,
) -> Panel:
    """Choose the layers at the wider width, and see the metric on all these samples.

    With `keep`, which is a run's `keep_widths`, a button makes the choice the port's.
    """
    narrow, wide = result.arithmetic.widths
    names = [layer.name for layer in sorted(result.layers, key=lambda layer: layer.narrow_rank)]
    before = tuple(name for name in names if result.bits[name] == wide)
    title = f"{wide} bits"
    choice = ui.SelectMultiple(options=names, value=before, rows=8, description=title, **WIDE)
    text = ui.HTML("The worst layer is on top. Select some; Ctrl-click for several or none.")
    button = ui.Button(description="Keep these widths", button_style="primary")

    score_of = Evaluator(graph, samples, task)

    @cache
    def outcome(widened: tuple[str, ...]) -> str:
        bits = dict.fromkeys(names, narrow) | dict.fromkeys(widened, wide)
        score = score_of(make_port(graph, result, bits))
        floats = [output for output in score.outputs if output.changed is None]
        sqnr = min(output.sqnr_db for output in floats or score.outputs)
        text = f"{len(widened)} at {wide} bits: evaluation SQNR {sqnr:.1f} dB."
        return text if score.original is None else f"{text} {escape(repr(score))}"

    def as_keys() -> str:
        keys = f"<code>layer_bits = {escape(repr(dict.fromkeys(choice.value, wide)))}</code>"
        # Without this, the search might widen other layers too.
        return f"{keys} and <code>int16_share = 0</code>" if wide == 16 else keys

    def show(change: object) -> None:
        text.value = f"Simulating {len(samples)} samples…"
        advice = f"To keep this, set {as_keys()} among the parameters, and run from the top."
        if keep:
            advice = f"The button sets {as_keys()}."
        lines = [f"Before, with {outcome(before)}", f"<b>Now, with {outcome(choice.value)}</b>"]
        text.value = "<br>".join([*lines, advice])

    def click(_: object) -> None:
        assert keep
        text.value = "Judging on all the samples…"
        try:
            verdict = keep(dict.fromkeys(choice.value, wide))
        except (InputError, ModelFault, OSError) as error:
            text.value = error_html(error)
            return
        text.value = (
            f"Kept {as_keys()} in the run folder, for notebook 5 to save. To keep them "
            f"permanently, add them to your recipe file. The report has the new port. To see it"
            f" in the cells above, run this notebook again from the top.{verdict._repr_html_()}"
        )

    choice.observe(show, "value")
    button.on_click(click)
    parts = (choice, text, button) if keep else (choice, text)
    return Panel(f"switch layers between {narrow} and {wide} bits", *parts)


def prediction_pager(
    models: Mapping[str, Model], samples: Samples, worst_first: list[str], task: str | Task
) -> Panel:
    """`predictions`, one sample at a time, in the order of `worst_first`."""
    page = ui.IntSlider(1, min=1, max=len(worst_first), continuous_update=False)
    previous = ui.Button(description="Previous", icon="chevron-left")
    following = ui.Button(description="Next", icon="chevron-right")
    text, image = ui.HTML(), ui.Image(layout={"width": "835px", "max_width": "100%"})

    def show() -> None:
        picture = predictions(models, samples, [worst_first[page.value - 1]], task)
        image.value = picture.png
        text.value = f"<b>{page.value} of {page.max}, worst first.</b> {escape(picture.reading)}"
        previous.disabled, following.disabled = page.value == 1, page.value == page.max

    def turn(pages: int) -> None:
        page.value += pages

    previous.on_click(lambda button: turn(-1))
    following.on_click(lambda button: turn(1))
    follow(page, show)
    return Panel("page through the predictions", ui.HBox([previous, page, following]), text, image)

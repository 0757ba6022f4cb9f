"""Widgets. They use `observe`, never `interact` or `Output`, on which papermill has hung."""

import linecache
from collections.abc import Callable, Mapping
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as ui

from ..core.files import write_text
from ..core.findings import InputError
from ..core.metrics import METRIC, Model
from ..core.recipe import DEMO, Recipe, make_recipe, recipe_text
from ..core.samples import Samples
from ..core.targets import TARGETS
from ..graph import Graph
from ..quantize import Quantization, evaluate, make_port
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


def follow(control: Any, show: Callable[[], None]) -> None:
    control.observe(lambda change: show(), "value")
    show()


def recipe_form(recipe: Recipe, path: str | Path = "my_recipe.yaml") -> Panel:
    """Choose a model, samples and a target, and save them as a recipe file."""
    # The demo's samples and shape would only be in the way of another model.
    given = DEMO if recipe.model == DEMO["model"] else recipe.model_dump(exclude_unset=True)
    hints = {
        "model": "model.py:build, timm:NAME or yolov5",
        "checkpoint": "weights.pth",
        "calibration": "a folder of images",
    }
    hints |= {"evaluation": "optional", "labels": "optional", "input_shape": "1, 3, 224, 224", "mean": "0", "std": "1"}
    fields = {
        key: ui.Text(str(given.get(key, "")), placeholder=hint, description=key, **WIDE) for key, hint in hints.items()
    }
    for key, options in (("task", METRIC), ("target", TARGETS)):
        fields[key] = ui.Dropdown(options=list(options), value=getattr(recipe, key), description=key, **WIDE)
    file, status = ui.Text(str(path), description="save as", **WIDE), ui.HTML()
    button, written = ui.Button(description="Save recipe", button_style="primary"), set()

    def save(_: object) -> None:
        try:
            chosen = make_recipe(given | {key: field.value.strip() for key, field in fields.items()})
            if Path(file.value).exists() and file.value not in written:
                raise InputError(f"{file.value} exists.", "Choose another name.")
            write_text(Path(file.value), recipe_text(chosen))
            written.add(file.value)
            status.value = f"Saved. Set <code>recipe_file = {escape(repr(file.value))}</code> above, and run again."
        except (InputError, OSError) as error:
            status.value = f"<b style='color:#c53030'>{escape(str(error))}</b>"

    button.on_click(save)
    return Panel("write a recipe", *fields.values(), file, ui.HBox([button, status]))


def layer_text(graph: Graph, result: Quantization, name: str) -> str:
    layer, (file, line, _) = next(x for x in result.layers if x.name == name), graph.places[name]
    text = f"<b>{escape(name)}</b> has rank {layer.rank} of {len(result.layers)}. Alone, it leaves the output"
    text += f" {layer.alone_db:.1f} dB (weights {layer.weights_db:.1f}, input {layer.inputs_db:.1f})."
    text += f" At the layer: own {layer.own_db:.1f} dB, accumulated {layer.accumulated_db:.1f} dB."
    if file and line:
        text += f"<br>{escape(Path(file).name)}:{line} <code>{escape(linecache.getline(file, line).strip())}</code>"
    return text


def layer_picker(graph: Graph, result: Quantization) -> Panel:
    choice = ui.Dropdown(options=[layer.name for layer in result.worst_first], description="layer", **WIDE)
    text, image = ui.HTML(), ui.Image(layout={"width": "768px", "max_width": "100%"})

    def show() -> None:
        if choice.value is not None:
            image.value = layer_histograms(graph, result, choice.value).png
            text.value = layer_text(graph, result, choice.value)

    follow(choice, show)
    return Panel("pick a layer", choice, text, image)


def bits_switch(graph: Graph, result: Quantization, samples: Samples, task: str) -> Panel:
    """Choose the layers at the wider width, and see the metric on up to 64 samples."""
    narrow, wide = TARGETS[result.target].widths
    names, text = (
        [layer.name for layer in result.worst_first],
        ui.HTML("Select layers; Ctrl-click for several or none."),
    )
    chosen = [name for name in names if result.bits[name] == wide]
    choice = ui.SelectMultiple(
        options=names, value=chosen, rows=min(8, len(names) + 1), description=f"{wide} bits", **WIDE
    )

    def show(change: object) -> None:
        text.value = "Simulating…"
        bits = {name: wide if name in choice.value else narrow for name in names}
        score = evaluate(graph, make_port(graph, result, bits), samples.spread(64), task)
        pins = {name: width for name, width in bits.items() if wide in (width, result.bits[name])}
        text.value = f"{escape(repr(score))} Output SQNR {score.sqnr_db:.1f} dB."
        text.value += f"<br>To keep this, put in the recipe: <code>layer_bits: {escape(repr(pins))}</code>"

    choice.observe(show, "value")
    return Panel(f"switch layers between {narrow} and {wide} bits", choice, text)


def prediction_pager(models: Mapping[str, Model], samples: Samples, worst_first: list[str], task: str) -> Panel:
    page = ui.IntSlider(1, min=1, max=len(worst_first), description="worst first", continuous_update=False, **WIDE)
    image = ui.Image(layout={"width": "720px", "max_width": "100%"})

    def show() -> None:
        image.value = predictions(models, samples, [worst_first[page.value - 1]], task).png

    follow(page, show)
    return Panel("page through the predictions", page, image)

"""The form that writes a recipe file."""

import os
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as ui

from ..core.files import read_text, write_text
from ..core.findings import InputError
from ..core.keys import Recipe
from ..core.metrics import METRIC
from ..core.recipe import DEMO, make_recipe, read_recipe, recipe_text
from ..core.targets import TARGETS
from .picture import RED
from .widgets import WIDE, Panel

HEADER = "# Saved from the form in 01_load_model.ipynb. Paths count from this file.\n"
HINTS = {
    "model": "model.py:build, timm:NAME or yolov5",
    "checkpoint": "weights.pth",
    "calibration": "a folder of images, an .npz or FILE.py:callable",
    "evaluation": "optional",
    "labels": "optional",
    "input_shape": "1, 3, 224, 224",
    "mean": "0",
    "std": "1",
}


def recipe_form(recipe: Recipe, path: str | Path = "my_recipe.yaml") -> Panel:
    """Choose a model, samples and a target, and save them as a recipe file."""
    # The demo's samples, shape and task would only be in the way of another model.
    given = {} if recipe.model == DEMO["model"] else recipe.model_dump(exclude_unset=True)
    typed = {key: str(given.get(key, "")).removeprefix(os.getcwd() + os.sep) for key in HINTS}
    fields = {
        key: ui.Text(typed[key], placeholder=hint, description=key, **WIDE)
        for key, hint in HINTS.items()
    }
    tasks = {"as the model implies, or tensor": ""} | {task: task for task in METRIC}
    fields["task"] = ui.Dropdown(
        options=tasks, value=given.get("task", ""), description="task", **WIDE
    )
    fields["target"] = ui.Dropdown(
        options=list(TARGETS), value=recipe.target, description="target", **WIDE
    )
    file, status = ui.Text(str(path), description="save as", **WIDE), ui.HTML()
    button, known = ui.Button(description="Save recipe", button_style="primary"), [recipe]

    def save(_: object) -> None:
        try:
            keys = given | {key: field.value.strip() for key, field in fields.items()}
            known.append(save_recipe(keys, Path(file.value), known))
            status.value = (
                f"Saved. Set <code>recipe_file = {escape(repr(file.value))}</code> above, and run"
                " again."
            )
        except (InputError, OSError) as error:
            status.value = f"<b style='color:{RED}'>{escape(str(error))}</b>"

    button.on_click(save)
    return Panel("write a recipe", *fields.values(), file, ui.VBox([button, status]))


def save_recipe(keys: dict[str, Any], path: Path, known: list[Recipe]) -> Recipe:
    """Replaces only a file that the form wrote, and that holds one of the `known` recipes."""
    recipe = make_recipe(keys)
    if recipe.model.lower().endswith(".py"):
        raise InputError(
            "model names a file, and no function or class in it.", "Write it as model.py:build."
        )
    if not (recipe.calibration or recipe.evaluation or recipe.input_shape):
        raise InputError(
            "The recipe has no samples.", "Fill in calibration, and for images input_shape."
        )
    if path.exists() and not (read_text(path).startswith(HEADER) and read_recipe(path) in known):
        raise InputError(
            f"{path} exists, with another recipe or your own edits.", "Choose another name."
        )
    write_text(path, HEADER + recipe_text(recipe, path.absolute().parent))
    return read_recipe(path)

"""The form that writes a recipe file."""

import os
from collections.abc import Mapping
from contextlib import suppress
from html import escape
from itertools import count
from pathlib import Path
from typing import Any

import ipywidgets as ui
import yaml

from ..core.files import write_text
from ..core.findings import InputError, ModelFault
from ..core.folders import set_aside
from ..core.keys import Recipe
from ..core.recipe import DEMO, keys_in, make_recipe, read_keys, recipe_text, refuse_model_file
from ..core.text import read_text
from ..load import load_model, load_samples, try_model
from ..load.task import load_task
from ..targets import TARGETS, target_for
from ..tasks import TASKS
from .widgets import WIDE, Panel, error_html

HEADER = "# Saved from the form in 01_load_model.ipynb. Paths count from this file.\n"
OF_ONE_MODEL = ("checkpoint", "labels", "mean", "std", "task")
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


def recipe_form(recipe: Recipe | Mapping[str, Any], path: str | Path = "my_recipe.yaml") -> Panel:
    """A form to choose a model, samples and a target, and save them as a recipe file.

    Args:
        recipe: Fills the form. It may be keys that no longer work, such as a path that has moved.
        path: The file that the form offers to write. If it holds another recipe, a number is added.

    Returns:
        The widget. Nothing is written until its button is pressed.
    """
    given = recipe.model_dump(exclude_unset=True) if isinstance(recipe, Recipe) else dict(recipe)
    opened = dict(given)
    target = str(given.get("target")).lower()
    if given.get("model") == DEMO["model"]:  # Its samples, shape and task would be in the way.
        given = {}
    fields = {}
    for key, hint in HINTS.items():
        typed = str(given.get(key) or "").removeprefix(os.getcwd() + os.sep)
        fields[key] = ui.Text(typed, placeholder=hint, description=key, **WIDE)
    tasks = {"as the model implies, or tensor": ""} | {task: task for task in TASKS}
    task = str(given.get("task")).lower()
    fields["task"] = ui.Dropdown(options=tasks, description="task", **WIDE)
    if task in TASKS:
        fields["task"].value = task
    fields["target"] = ui.Dropdown(options=list(TARGETS), description="target", **WIDE)
    if target in TARGETS:
        fields["target"].value = target
    others = other_keys({key: given[key] for key in given if key not in fields})
    of_model = ModelFields(fields["model"], [others, *(fields[key] for key in OF_ONE_MODEL)])
    file = ui.Text(str(name_to_offer(Path(path), opened)), description="save as", **WIDE)
    overwrite = ui.Checkbox(description="replace that file, whatever it holds", **WIDE)
    button = ui.Button(description="Save recipe", button_style="primary")
    status = ui.HTML()
    known = [given]  # The recipes that this form has shown.

    def save(_: object) -> None:
        try:
            keys = keys_in(others.value, "other keys") if others.value.strip() else {}
            keys |= {key: field.value.strip() for key, field in fields.items()}
            where = Path(file.value).expanduser()
            status.value = "Trying the recipe…"
            chosen = usable_recipe(keys, where)
            if where.exists() and not overwrite.value:
                refuse_to_replace(where, chosen, known)
            aside = write_recipe(where.absolute(), chosen)
            known.append(read_keys(where))
        except (InputError, ModelFault, OSError) as error:
            status.value = error_html(error)
            return
        overwrite.value = False
        of_model.remember()
        line = escape(f"recipe_file = {file.value!r}")
        status.value = f"Saved. Set <code>{line}</code> above, and run again from the top."
        if aside:
            status.value += f" The earlier file, with your edits, is in {escape(str(aside))}."

    button.on_click(save)
    first, *rest = fields.values()
    parts = [first, of_model.notice, *rest, others, file, overwrite, ui.VBox([button, status])]
    return Panel("write a recipe", *parts)


def write_recipe(path: Path, recipe: Recipe) -> Path | None:
    """Write the file, unless it has these keys already. Returns where an edited one has gone."""
    edited = [path.name] if path.exists() else []
    with suppress(InputError):
        there = make_recipe(read_keys(path))
        if there.digest(5) == recipe.digest(5):
            return None
        if read_text(path) == HEADER + recipe_text(there, path.parent):
            edited = []
    aside = set_aside(path.parent, edited)
    write_text(path, HEADER + recipe_text(recipe, path.parent))
    return aside


def name_to_offer(path: Path, opened: dict[str, Any]) -> Path:
    """`path`, if it is new or holds the recipe that the form shows. Otherwise a new name."""
    with suppress(InputError):
        there = read_keys(path)
        if there == opened or make_recipe(there) == make_recipe(opened):
            return path
    names = (path.with_stem(f"{path.stem}_{number}") for number in count(2))
    return next(name for name in names if not name.exists()) if path.exists() else path


def other_keys(keys: dict[str, Any]) -> ui.Textarea:
    """The rest of the recipe, in view."""
    if keys.get("import_paths") in ([], [os.getcwd()]):
        del keys["import_paths"]
    text = yaml.safe_dump(keys, sort_keys=False, allow_unicode=True) if keys else ""
    area = ui.Textarea(text, placeholder="resize: letterbox", description="other keys", **WIDE)
    area.rows = max(2, text.count("\n"))
    return area


class ModelFields:
    """They belong to one model, and are emptied for another. What the user has typed stays."""

    def __init__(self, model: ui.Text, fields: list[Any]) -> None:
        self.model = model
        self.fields = fields
        self.notice = ui.HTML()
        self.remember()
        model.observe(self.follow, "value")

    def remember(self) -> None:
        self.owner = self.model.value
        self.values = [field.value for field in self.fields]
        self.notice.value = ""

    def follow(self, change: Any) -> None:
        emptied = []
        for field, value in zip(self.fields, self.values, strict=True):
            if field.value in (value, ""):
                field.value = value if change.new == self.owner else ""
                emptied += [field.description] if field.value != value else []
        text = f"These were for {self.owner}, so they are now empty: {', '.join(emptied)}."
        self.notice.value = escape(text) if emptied else ""


def usable_recipe(keys: dict[str, Any], file: Path) -> Recipe:
    """Do what the next cells will: load the model, and run it on a sample."""
    refuse_model_file(str(file), "a name for a recipe")
    recipe = make_recipe({"import_paths": [str(file.absolute().parent)]} | keys)
    target_for(recipe)
    model = load_model(recipe).model
    calibration, evaluation, _ = load_samples(recipe, model)
    task = load_task(recipe, model, calibration)
    try_model(model, calibration.spread(1), evaluation.spread(1), task=task)
    return recipe


def refuse_to_replace(path: Path, recipe: Recipe, known: list[dict[str, Any]]) -> None:
    """Unasked, the form replaces only what it wrote and has shown, for the same model."""
    fix = "Choose another name, or tick the box to replace it."
    if not read_text(path).startswith(HEADER):
        raise InputError(f"{path} exists, and this form did not write it.", fix)
    there = read_keys(path)
    weights = there.get("checkpoint")
    has_other_weights = weights and weights != recipe.checkpoint and os.path.exists(weights)
    if there.get("model") != recipe.model or has_other_weights:
        raise InputError(f"{path} exists, with the recipe of another model.", fix)
    if there not in known:
        raise InputError(f"{path} exists, with keys that this form has not shown.", fix)

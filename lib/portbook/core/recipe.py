"""The recipe: flat YAML whose keys are the notebooks' parameters. docs/recipe.md has each key."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from .files import read_text
from .findings import InputError
from .targets import TARGETS, Target
from .typed_yaml import key_name, parse_yaml, tidy_yaml

PATH_KEYS = (
    "model",
    "checkpoint",
    "vendor_checkpoint",
    "calibration",
    "evaluation",
    "labels",
    "vendor_python",
)
LETTERBOX_GREY = 114  # The value that YOLO models are trained with.


def number(value: Any) -> Any:
    """Accept '1/255' and '10%'; refuse true and false, which Python would count as numbers."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str) and re.fullmatch(r"\s*[\d.]+\s*/\s*[1-9][\d.]*\s*", value):
        top, bottom = value.split("/")
        return float(Fraction(top) / Fraction(bottom))
    return float(value[:-1]) / 100 if isinstance(value, str) and value.endswith("%") else value


def listed(value: Any) -> Any:
    """A list from one value, or from text such as '(0.5, 0.5 0.5)' or '1x3x224x224'."""
    if isinstance(value, str):
        return [
            part
            for part in re.split(r"[\s,;，x×]+", re.sub(r"\s*/\s*", "/", value).strip(" ()[]"))
            if part
        ]
    return [value] if isinstance(value, int | float) else value


def parsed(value: Any) -> Any:
    """papermill's -p passes lists and mappings as text."""
    return parse_yaml(value, "The value") if isinstance(value, str) else value


def names(value: Any) -> Any:
    if isinstance(value, str):
        value = (
            parsed(value) if value.startswith("[") else [name.strip() for name in value.split(",")]
        )
    return [str(name) for name in (value if isinstance(value, list | tuple) else [value])]


def text_keys(value: Any) -> Any:
    value = parsed(value)
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else value


Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Number = Annotated[float, BeforeValidator(number)]
Count = Annotated[int, BeforeValidator(number), Field(ge=1)]
Share = Annotated[Number, Field(ge=0, le=1)]
PerChannel = Annotated[list[Number], BeforeValidator(listed), Field(min_length=1)]


class Recipe(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, protected_namespaces=(), allow_inf_nan=False
    )

    model: str
    model_args: Annotated[dict[str, Any] | list[Any], BeforeValidator(parsed)] = {}
    checkpoint: str | None = None
    weights_key: str | None = None
    vendor_checkpoint: str | None = None
    import_paths: Annotated[list[str], BeforeValidator(names)] = []
    calibration: str | None = None
    evaluation: str | None = None
    labels: str | None = None
    input_shape: Annotated[list[Count], BeforeValidator(listed)] | None = None
    resize: Annotated[Literal["crop", "letterbox", "stretch"], Word] = "crop"
    mean: PerChannel = [0.0]
    std: PerChannel = [1.0]
    channel_order: Annotated[Literal["rgb", "bgr"], Word] = "rgb"
    task: Annotated[Literal["classification", "detection", "segmentation", "tensor"], Word] = (
        "tensor"
    )
    target: Annotated[str, Word] = "mlu220"
    optimize: bool = True
    int16_share: Share = 0.1
    layer_bits: Annotated[dict[str, int], BeforeValidator(text_keys)] = {}
    tolerance: Share | None = None
    min_sqnr_db: Number = 20.0
    cut: Annotated[list[str], BeforeValidator(names)] = []
    vendor_python: str | None = None
    core_number: Count = 1
    batch_size: Annotated[Count, Field(le=1024)] = 1
    half_input: bool = False
    build_cpp: bool = False

    @property
    def chip(self) -> Target:
        return TARGETS[self.target]

    @property
    def board_batch(self) -> int:
        """An MLU's offline batch: batch_size, or else the first number of input_shape."""
        shape = self.input_shape or []
        return (
            shape[0]
            if "batch_size" not in self.model_fields_set and len(shape) == 4
            else self.batch_size
        )

    @model_validator(mode="after")
    def keys_agree(self) -> Self:
        if self.target not in TARGETS:
            raise ValueError(f"target should be one of {', '.join(TARGETS)}, not {self.target!r}")
        cores, widths = self.chip.core_counts, self.chip.widths
        if cores and self.core_number not in cores:
            raise ValueError(
                f"core_number on {self.target} should be one of {cores}, not {self.core_number}"
            )
        if set(self.layer_bits.values()) - set(widths):
            raise ValueError(f"layer_bits on {self.target} should be {widths[0]} or {widths[1]}")
        if min(self.std) <= 0:
            raise ValueError("std should be above 0, since pixels are divided by it")
        if self.vendor_checkpoint and not cores:
            raise ValueError("vendor_checkpoint needs an MLU target")
        if self.labels and self.task == "tensor":
            raise ValueError("labels need a task: classification, detection or segmentation")
        return self


# What these models imply, for the keys that a recipe leaves out.
IMPLIED: dict[str, dict[str, Any]] = {
    "yolov5": {"task": "detection", "resize": "letterbox", "input_shape": [1, 3, 640, 640]},
    "demo:shapes": {
        "task": "classification",
        "input_shape": [1, 3, 32, 32],
        "calibration": "demo:calibration",
    },
}
DEMO = {"model": "demo:shapes"}


def make_recipe(keys: Mapping[str, Any]) -> Recipe:
    """Validate the keys. Paths count from the current folder, and None means 'not given'."""
    refuse_unknown(keys)
    given = {key: value for key, value in keys.items() if value is not None and value != ""}
    if "model" not in given:
        raise InputError(
            "The recipe names no model.", "Add a line such as `model: model.py:build`."
        )
    given = IMPLIED.get(str(given["model"]), {}) | given
    if given.get("calibration") == "demo:calibration":
        given.setdefault("evaluation", "demo:evaluation")
    try:
        recipe = Recipe(**absolute_paths(given, Path.cwd()))
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if problem["loc"]:
            key = str(problem["loc"][0])
            reason = f"{key} is {str(given[key])[:80]!r}, but it {reason[0].lower()}{reason[1:]}"
        raise InputError(f"In the recipe, {reason}.", "Correct that value.") from None
    for key in PATH_KEYS:
        path = file_of(key, getattr(recipe, key))
        if path and not os.path.exists(path):
            fix = (
                "Paths in a recipe count from the recipe's folder; on the command line, from yours."
            )
            raise InputError(f"{key}: {path} does not exist.", fix)
    return recipe


def refuse_unknown(keys: Iterable[str]) -> None:
    for key in keys:
        if key not in Recipe.model_fields:
            nearest = difflib.get_close_matches(key, Recipe.model_fields, n=1, cutoff=0)[0]
            raise InputError(f"{key!r} is not a recipe key.", f"Did you mean {nearest!r}?")


def file_of(key: str, value: object) -> str | None:
    """The part of a value that is a path, or None if it names a module or a hub model."""
    if not isinstance(value, str):
        return None
    file = value.rpartition(":")[0]
    if file.lower().endswith(".py"):
        return file
    if key == "model":
        return value if value.lower().endswith(".py") else None
    if key in ("calibration", "evaluation") and re.fullmatch(r"[\w.]{2,}:[\w.]+", value):
        return None
    # A bare name is found on PATH.
    return None if key == "vendor_python" and "/" not in value else value


def absolute_paths(keys: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    def absolute(path: str) -> str:
        # Links stay unresolved: a virtual environment's python is one.
        typed, posix = (folder / os.path.expanduser(p) for p in (path, path.replace("\\", "/")))
        return os.path.abspath(typed if os.path.exists(typed) else posix)

    result = dict(keys)
    for key in PATH_KEYS:
        if path := file_of(key, keys.get(key)):
            result[key] = absolute(path) + keys[key][len(path) :]
    if keys.get("import_paths"):
        result["import_paths"] = [absolute(path) for path in names(keys["import_paths"])]
    return result


def read_keys(path: Path) -> dict[str, Any]:
    """The keys of a recipe file, with absolute paths."""
    data = parse_yaml(tidy_yaml(read_text(path, limit_mb=1)), str(path))
    if not isinstance(data, dict):
        raise InputError(
            f"{path} is not a recipe.", "Write one `key: value` on each line, starting with model."
        )
    keys = {key_name(key): value for key, value in data.items()}
    folder = path.absolute().parent
    keys.setdefault("import_paths", [str(folder)])
    return absolute_paths(keys, folder)


def read_recipe(path: str | Path, **changes: Any) -> Recipe:
    """The recipe in a file, with some keys changed."""
    return make_recipe(read_keys(Path(path)) | changes)


def recipe_text(recipe: Recipe, folder: Path | None = None) -> str:
    """The recipe as YAML.

    Given the `folder` of the file to be, paths inside it are relative, so that both can move.
    """
    keys = recipe.model_dump(exclude_unset=True)
    if folder:
        # A bare name there is looked up on PATH.
        paths = keys.keys() & set(PATH_KEYS) - {"vendor_python"}
        keys |= {key: keys[key].removeprefix(f"{folder}{os.sep}") for key in paths}
        if keys.get("import_paths") == [str(folder)]:
            del keys["import_paths"]
    else:  # Always, or the folder that this text is written to would become one.
        keys["import_paths"] = recipe.import_paths
    return yaml.safe_dump(
        keys, sort_keys=False, allow_unicode=True, default_flow_style=False, width=1000
    )

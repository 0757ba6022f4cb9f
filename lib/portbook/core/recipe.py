"""Make a recipe from keys or from a flat YAML file, and write one."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError

from .files import read_text
from .findings import InputError
from .keys import Recipe as AllKeys
from .keys import names
from .typed_yaml import key_name, parse_yaml, tidy_yaml

PATH_KEYS = (
    "model",
    "checkpoint",
    "vendor_checkpoint",
    "calibration",
    "evaluation",
    "labels",
    "vendor_python",
    "decode",
)
RELEASED_KEYS = """
    model model_args checkpoint weights_key vendor_checkpoint import_paths calibration evaluation
    labels input_shape resize mean std channel_order task target optimize int16_share layer_bits
    tolerance min_sqnr_db cut vendor_python core_number batch_size half_input build_cpp
""".split()


class Recipe(AllKeys):
    """Takes every key, but `model_fields` lists only those of the first release.

    Users' copies of notebook 1 read one variable for each of those, and a new one would stop them.
    """

    model_fields: ClassVar[Any] = {key: AllKeys.model_fields[key] for key in RELEASED_KEYS}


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
    given |= {key: os.fspath(path) for key, path in given.items() if isinstance(path, os.PathLike)}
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
            if not path.isascii():  # A few letters can fit several code pages.
                fix += " If that name is garbled, save the recipe as UTF-8 with BOM."
            raise InputError(f"{key}: {path} does not exist.", fix)
    return recipe


def refuse_unknown(keys: Iterable[str]) -> None:
    for key in keys:
        if key not in AllKeys.model_fields:
            nearest = difflib.get_close_matches(key, AllKeys.model_fields, n=1, cutoff=0)[0]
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
    if key in ("calibration", "evaluation", "decode") and re.fullmatch(r"[\w.]{2,}:[\w.]+", value):
        return None
    # A bare name is found on PATH.
    is_bare = os.path.basename(value) == value
    return None if key == "vendor_python" and is_bare else value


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


def keys_in(text: str, source: str) -> dict[str, Any]:
    data = parse_yaml(tidy_yaml(text), source)
    if not isinstance(data, dict):
        fix = "Write one `key: value` on each line, starting with model."
        raise InputError(f"{source} is not a recipe.", fix)
    return {key_name(key): value for key, value in data.items()}


def read_keys(path: Path, text: str | None = None) -> dict[str, Any]:
    """The keys of a recipe file, or of its `text`, with absolute paths."""
    keys = keys_in(text or read_text(path, limit_mb=1), str(path))
    folder = path.absolute().parent
    keys.setdefault("import_paths", [str(folder)])
    return absolute_paths(keys, folder)


def read_recipe(path: str | Path, **changes: Any) -> Recipe:
    """The recipe in a file, with some keys changed."""
    return make_recipe(read_keys(Path(path)) | changes)


def recipe_text(recipe: AllKeys, folder: Path | None = None) -> str:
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

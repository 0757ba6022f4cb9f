"""Make a recipe from keys or from a flat YAML file, and write one."""

import difflib
import filecmp
import os
import re
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from .files import nearest_path
from .findings import Findings, InputError
from .keys import Recipe, names
from .text import noting_code_pages, read_text
from .typed_yaml import key_name, map_strings, parse_yaml, tidy_yaml, without_title

PATH_KEYS = (
    "model",
    "checkpoint",
    "vendor_checkpoint",
    "calibration",
    "evaluation",
    "labels",
    "vendor_python",
    "decode",
    "metric",
)
NAME_KEYS = (*PATH_KEYS, *"import_paths weights_key label_column outputs cut layer_bits".split())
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
FROM_SOURCE = (
    "A port starts from the PyTorch code and its weights: write a recipe with `model:"
    " FILE.py:callable` and `checkpoint:`."
)
TORCHSCRIPT_FIX = (
    "`portbook check FILE` finds the devices frozen into such a file, and `portbook repair`"
    f" changes them; it cannot be quantized. {FROM_SOURCE}"
)
# Files that people have in place of a model's source: what each is, and what can be done with it.
MODEL_FILES = {
    ".onnx": ("an ONNX file, which portbook writes and cannot check or port", FROM_SOURCE),
    ".engine .trt .plan": ("a TensorRT engine, which portbook cannot read", FROM_SOURCE),
    ".pb .tflite .om .rknn .caffemodel": ("a model for another runtime", FROM_SOURCE),
    ".cambricon": ("a compiled offline model, which only the board can run", FROM_SOURCE),
    ".ts .torchscript .jit": ("a TorchScript file, with no Python source", TORCHSCRIPT_FIX),
    ".pt2": ("a file from torch.export, with no Python source", TORCHSCRIPT_FIX),
    ".pt .pth .ckpt .safetensors": (
        "a checkpoint or a TorchScript file",
        f"{FROM_SOURCE} For YOLOv5, write `model: yolov5`. For TorchScript, use `portbook check`.",
    ),
}


def refuse_model_file(name: str, wanted: str) -> None:
    for suffixes, (kind, fix) in MODEL_FILES.items():
        if ":" not in Path(name).name and Path(name).suffix.lower() in suffixes.split():
            raise InputError(f"{name} is not {wanted}. It is {kind}.", fix)


def make_recipe(keys: Mapping[str, Any]) -> Recipe:
    """Validate a recipe's keys.

    Args:
        keys: As in docs/recipe.md. Paths count from the current folder; None means 'not given'.

    Returns:
        The recipe, with absolute paths and with the keys that its model implies.

    Raises:
        InputError: For an unknown key, a value that does not suit it, or a path that is missing.
    """
    refuse_unknown(keys)
    given = {key: value for key, value in keys.items() if value is not None and value != ""}
    given |= {key: os.fspath(path) for key, path in given.items() if isinstance(path, os.PathLike)}
    if "model" not in given:
        fix = "Add a line such as `model: model.py:build`."
        raise InputError("The recipe names no model.", fix)
    refuse_model_file(str(given["model"]), "what the key model takes")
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
            fix = nearest_path(Path(path))
            if not path.isascii():  # A few letters in a code page can be valid UTF-8 too.
                fix += " If that name is garbled, save the recipe as UTF-8."
            raise InputError(f"{key}: {path} does not exist.", fix)
    return recipe


def refuse_unknown(keys: Iterable[str]) -> None:
    for key in keys:
        if key not in Recipe.model_fields:
            near = difflib.get_close_matches(key, Recipe.model_fields, n=1, cutoff=0.7)
            fix = f"If it is an argument of your model, write model_args: {{{key}: VALUE}}."
            fix = f"Did you mean {near[0]!r}?" if near else f"{fix} docs/recipe.md lists the keys."
            raise InputError(f"{key!r} is not a recipe key.", fix)


def file_of(key: str, value: object) -> str | None:
    """The part of a value that is a path, or None if it names a module or a hub model."""
    if not isinstance(value, str):
        return None
    file = value.rpartition(":")[0]
    if file.lower().endswith(".py"):
        return file
    if key == "model":
        return value if value.lower().endswith(".py") else None
    may_be_code = key in ("calibration", "evaluation", "decode", "metric")
    if may_be_code and re.fullmatch(r"[\w.]{2,}:[\w.]+", value):
        return None
    # A bare name is found on PATH.
    is_bare = os.path.basename(value) == value
    return None if key == "vendor_python" and is_bare else value


def absolute_paths(keys: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    def absolute(path: str) -> str:
        # Links stay unresolved: a virtual environment's python is one.
        typed = folder / os.path.expanduser(path)
        posix = folder / os.path.expanduser(path.replace("\\", "/"))
        return os.path.abspath(typed if os.path.exists(typed) else posix)

    result = dict(keys)
    for key in PATH_KEYS:
        if path := file_of(key, keys.get(key)):
            result[key] = absolute(path) + keys[key][len(path) :]
    if keys.get("import_paths"):
        result["import_paths"] = [absolute(path) for path in names(keys["import_paths"])]
    return result


def argument_path(folder: Path, text: str) -> str:
    """A string in model_args, made absolute if it names a file or a path in the recipe's folder.

    A bare word may be a name that a folder happens to share, so `./` marks that kind of path.
    """
    here = Path(text)
    path = os.path.abspath(folder / text.replace("\\", "/"))
    is_path = os.path.isfile(path) or (os.path.isdir(path) and re.search(r"[/\\]", text))
    if not is_path or here.is_absolute():
        return text
    if here.exists() and not (here.samefile(path) or filecmp.cmp(here, path, shallow=False)):
        message = f"model_args has {text}, which may be {path} or {here.absolute()}."
        raise InputError(message, "Write the whole path.")
    return path + os.sep if text.endswith("/") else path


def keys_in(text: str, source: str) -> dict[str, Any]:
    text = without_title(tidy_yaml(text), Recipe.model_fields, source)
    data = parse_yaml(text, source)
    if not isinstance(data, dict):
        fix = "Write one `key: value` on each line, starting with model."
        raise InputError(f"{source} is not a recipe.", fix)
    keys = {key_name(key): value for key, value in data.items()}
    for key, typed in parse_yaml(text, source, as_text=True).items():
        if (name := key_name(key)) in NAME_KEYS and keys[name] is not None:
            keys[name] = typed
    if isinstance(widths := keys.get("layer_bits"), dict):  # Only its keys are names.
        keys["layer_bits"] = {name: parse_yaml(str(widths[name]), source) for name in widths}
    return keys


def read_keys(path: Path) -> dict[str, Any]:
    """The keys of a recipe file, with absolute paths."""
    refuse_model_file(str(path), "a recipe")
    keys = keys_in(read_text(path, limit_mb=1), str(path))
    folder = path.absolute().parent
    keys.setdefault("import_paths", [str(folder)])
    if "model_args" in keys:
        keys["model_args"] = map_strings(partial(argument_path, folder), keys["model_args"])
    return absolute_paths(keys, folder)


def read_recipe(path: str | Path, **changes: Any) -> Recipe:
    """Read and validate a recipe file.

    Args:
        path: A YAML file. The paths in it count from its folder.
        **changes: Keys that take the place of the file's.

    Returns:
        The recipe, as from `make_recipe`.
    """
    with noting_code_pages():  # For its errors. A job's step 1 has the note.
        return make_recipe(read_keys(Path(path)) | changes)


def recipe_notes(path: Path | None) -> Findings:
    """A note if the recipe's file is in a code page."""
    with noting_code_pages() as notes:
        if path and path.is_file():
            read_text(path)
    return notes


def recipe_text(recipe: Recipe, folder: Path | None = None) -> str:
    """The recipe as YAML.

    Given the `folder` of the file to be, paths inside it are relative, so that both can move.
    """
    keys = recipe.model_dump(exclude_unset=True)
    if folder:
        # A bare name there is looked up on PATH.
        paths = keys.keys() & set(PATH_KEYS) - {"vendor_python"}
        keys |= {key: keys[key].removeprefix(f"{folder}{os.sep}") for key in paths}
        if "model_args" in keys:
            keys["model_args"] = map_strings(partial(relative_to, folder), keys["model_args"])
        if keys.get("import_paths") == [str(folder)]:
            del keys["import_paths"]
    else:  # Always, or the folder that this text is written to would become one.
        keys["import_paths"] = recipe.import_paths
    style: dict[str, Any] = {"sort_keys": False, "default_flow_style": False, "width": 1000}
    readable = yaml.safe_dump(keys, allow_unicode=True, **style)
    # Where reading would tidy a character away, escapes keep it.
    return readable if tidy_yaml(readable) == readable else yaml.safe_dump(keys, **style)


def relative_to(folder: Path, text: str) -> str:
    inside = text.removeprefix(f"{folder}{os.sep}")
    return f"./{inside}" if inside != text and os.path.exists(text) else text

"""The recipe's keys, with their types and defaults. docs/recipe.md describes each."""

import hashlib
import math
import os
import re
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from .codes import ACCEPTABLE, MILD
from .findings import nearest
from .typed_yaml import parse_yaml

MOST_INPUT_VALUES = 4 * 8192 * 8192
IN_MEMORY = "memory:model"  # As the `model` or the `metric` of a job that is given it in Python.
# The first step that reads a key; 1 for those that are not listed.
FIRST_USED_IN = {
    "target": 2,
    "cut": 2,
    "onnx_opset": 2,
    "optimize": 3,
    "int16_share": 3,
    "int16_work": 3,
    "layer_bits": 3,
    "tolerance": 3,
    "min_sqnr_db": 3,
    "threshold": 3,
    "half_input": 3,
    "extra_traffic": 3,
    "firstconv": 3,
    "vendor_python": 5,
    "core_number": 5,
    "batch_size": 5,
    "build_cpp": 5,
    "keep_samples": 5,
}
READ_BY_EVERY_TARGET = set("target layer_bits tolerance min_sqnr_db threshold keep_samples".split())
TARGET_KEYS = FIRST_USED_IN.keys() - READ_BY_EVERY_TARGET  # Those that only some targets read.
# Defaults that differ by task. A crop would hide the sides of the picture from these tasks.
BY_TASK: dict[str, dict[str, object]] = {
    "detection": {"resize": "letterbox"},
    "segmentation": {"resize": "stretch"},
    "text": {"resize": "pad"},
    "image": {"resize": "stretch", "min_sqnr_db": 45.0},
}


def number(value: object) -> object:
    """Accept '1/255' and '10%'; refuse true and false, which Python would count as numbers."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str) and re.fullmatch(r"\s*[\d.]+\s*/\s*[1-9][\d.]*\s*", value):
        top, bottom = value.split("/")
        return float(Fraction(top) / Fraction(bottom))
    if isinstance(value, str) and value.endswith("%"):
        return float(value[:-1]) / 100
    return value


def listed(value: object) -> object:
    """A list from one value, or from text such as '(0.5, 0.5 0.5)' or '1x3x224x224'."""
    if isinstance(value, str):
        text = re.sub(r"\s*/\s*", "/", value).strip(" ()[]")  # Keeps '1 / 255' in one piece.
        return [part for part in re.split(r"[\s,;，x×]+", text) if part]
    return [value] if isinstance(value, int | float) else value


def parsed(value: object, as_text: bool = False) -> object:
    """papermill's -p passes lists and mappings as text."""
    return parse_yaml(value, "The value", as_text) if isinstance(value, str) else value


def names(value: object) -> list[str]:
    """From one name, a list, or text such as 'a, b' or '[a, b]'."""
    if isinstance(value, str):
        if not value.startswith("["):
            return [name.strip() for name in value.split(",")]
        value = parsed(value, as_text=True)
    if isinstance(value, list | tuple):
        return [str(name) for name in value]
    return [str(value)]


def text_keys(value: object) -> object:
    value = parsed(value, as_text=True)
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else value


def codes(value: object) -> list[str]:
    found = [word for name in names(value) for word in name.lower().replace("_", "-").split()]
    for code in found:
        if code not in ACCEPTABLE + MILD:
            reason = "has {}, which is no code, or an error that leaves nothing to save. {}"
            raise ValueError(reason.format(code, nearest(code, ACCEPTABLE).rstrip(".")))
    return found


TaskName = Literal[
    "classification", "detection", "segmentation", "text", "embedding", "image", "tensor"
]
Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Number = Annotated[float, BeforeValidator(number)]
Count = Annotated[int, BeforeValidator(number), Field(ge=1)]
Share = Annotated[Number, Field(ge=0, le=1)]
PerChannel = Annotated[list[Number], BeforeValidator(listed), Field(min_length=1)]


class Recipe(BaseModel):
    """The keys that describe a port, validated and frozen. docs/recipe.md describes each."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, protected_namespaces=(), allow_inf_nan=False
    )

    model: str
    model_args: Annotated[dict[str, Any] | list[Any], BeforeValidator(parsed)] = {}
    forward_args: Annotated[dict[str, Any], BeforeValidator(parsed)] = {}
    outputs: Annotated[list[str], BeforeValidator(names)] = []
    checkpoint: str | None = None
    weights_key: str | None = None
    vendor_checkpoint: str | None = None
    import_paths: Annotated[list[str], BeforeValidator(names)] = []
    calibration: str | None = None
    evaluation: str | None = None
    labels: str | None = None
    input_shape: Annotated[list[Count], BeforeValidator(listed)] | None = None
    resize: Annotated[Literal["crop", "letterbox", "stretch", "pad"], Word] = "crop"
    mean: PerChannel = [0.0]
    std: PerChannel = [1.0]
    channel_order: Annotated[Literal["rgb", "bgr"], Word] = "rgb"
    task: Annotated[TaskName, Word] = "tensor"
    target: Annotated[str, Word] = "mlu220"
    optimize: bool = True
    int16_share: Share = 0.1
    layer_bits: Annotated[dict[str, int], BeforeValidator(text_keys)] = {}
    tolerance: Annotated[Number, Field(ge=0)] | None = None
    min_sqnr_db: Number = 20.0
    cut: Annotated[list[str], BeforeValidator(names)] = []
    vendor_python: str | None = None
    core_number: Count = 1
    batch_size: Annotated[Count, Field(le=1024)] = 1
    half_input: bool = False
    build_cpp: bool = False
    pixel_max: Annotated[Number, Field(gt=0)] | None = None
    label_column: Annotated[str, BeforeValidator(str)] | None = None
    decode: str | None = None
    threshold: Annotated[Number, Field(gt=0, lt=1)] | None = None
    extra_traffic: Annotated[Number, Field(ge=0)] | None = None
    firstconv: bool = False
    onnx_opset: Count | None = None
    metric: str | None = None
    int16_work: Share | None = None
    antialias: bool = True
    # The default is the grey that YOLO models are trained with.
    pad_value: Annotated[int, BeforeValidator(number), Field(ge=0, le=255)] = 114
    accept: Annotated[list[str], BeforeValidator(codes)] = []
    keep_samples: bool = False

    @property
    def board_batch(self) -> int:
        """The batch of a target that takes only one: batch_size, or the first of input_shape."""
        shape = self.input_shape or []
        if "batch_size" not in self.model_fields_set and len(shape) == 4:
            return shape[0]
        return self.batch_size

    @property
    def reads_images(self) -> bool:
        """Whether portbook does the preprocessing. Other samples are tensors already."""
        sources = filter(None, (self.calibration, self.evaluation))
        return any(source.startswith("demo:") or os.path.isdir(source) for source in sources)

    @property
    def origin(self) -> str:
        """Where the model and its weights come from, in a few words."""
        checkpoint = self.vendor_checkpoint or self.checkpoint
        names = {"demo:shapes": "the built-in demo", IN_MEMORY: "from memory"}
        name = names.get(self.model) or os.path.basename(self.model)
        if checkpoint:  # With its folder, since every training run writes a best.pt.
            return f"{name}, checkpoint {'/'.join(Path(checkpoint).parts[-2:])}"
        return name if self.model in names else f"{name}, no checkpoint"

    def digest(self, step: int) -> str:
        """Of the keys that this step's results depend on."""
        later = {key for key, first in FIRST_USED_IN.items() if first > step}
        keys = self.model_dump(exclude=later, exclude_defaults=True)
        if "batch_size" not in later and self.board_batch != self.batch_size:
            keys["batch_size"] = self.board_batch
        # Setting these to their default has an effect.
        for key in ("int16_share", "half_input", "task"):
            if key in self.model_fields_set - later:
                keys[key] = getattr(self, key)
        return hashlib.sha256(repr(keys).encode(errors="replace")).hexdigest()[:16]

    @model_validator(mode="after")
    def keys_agree(self) -> Self:
        if (self.tolerance or 0) > 1 and not self.metric:
            raise ValueError("tolerance should be at most 1; write one point as 0.01")
        if min(self.std) <= 0:
            raise ValueError("std should be above 0, since pixels are divided by it")
        if self.labels and self.task in ("tensor", "embedding", "image"):
            raise ValueError("labels need a task: classification, detection, segmentation or text")
        if math.prod(self.input_shape or []) > MOST_INPUT_VALUES:
            raise ValueError(f"input_shape has more than {MOST_INPUT_VALUES:,} values")
        for key, default in BY_TASK.get(self.task, {}).items():
            if key not in self.model_fields_set:  # It stays unset, and so follows another task.
                vars(self)[key] = default
        return self

"""model_config.cpp: the manifest as C++ constants. project/src/config.h explains each."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from ....save.parts import Parts
from ....save.templates import TEMPLATES
from ....standalone.decoding import step_scores
from ....standalone.photos import MODES
from ....tasks.scores import ClassScores
from ....tasks.text import Text
from ..torch13.cut import crossing
from .answers import AnswerVector
from .vectors import Vectors

ANSWERS = {"classification": "Classes", "segmentation": "Mask", "text": "Text"}
OWN_ANSWERS = ANSWERS | {"detection": "Boxes"}


class ScoreGrid(NamedTuple):
    """config.h's ScoreGrid."""

    output: int
    rows: int
    columns: int
    classes: int
    item_step: int
    row_step: int
    column_step: int
    class_step: int


class YoloLevel(NamedTuple):
    """config.h's YoloLevel."""

    stride: float
    box_output: int
    class_output: int
    anchors: list[list[float]]


class Decoder(NamedTuple):
    answer: str  # An AnswerKind.
    names: Iterable[str] = ()
    grid: ScoreGrid | None = None
    levels: Iterable[YoloLevel] = ()
    why_floats: str = ""


def config_source(
    manifest: dict[str, Any],
    decoder: Decoder,
    vectors: Vectors,
    answers: list[AnswerVector],
    least_score: float,
) -> str:
    copies = manifest["chip"]["copies"]
    return TEMPLATES.get_template("targets/cambricon/board/model_config.cpp.jinja").render(
        chip=manifest["chip"],
        inputs=[batched(spec, copies) for spec in manifest["chip_inputs"]],
        outputs=[batched(spec, copies) for spec in manifest["chip_outputs"]],
        vectors=vectors,
        steps=manifest["preprocessing"],
        why_no_photos=why_no_photos(manifest),
        decoding=manifest["decoding"],
        decoder=decoder,
        answers=answers,
        least_score=least_score,
        own_answer=OWN_ANSWERS.get(manifest["task"], "Floats"),
        text=cpp_text,
        numbers=cpp_numbers,
    )


def cpp_text(text: str) -> str:
    """A literal in which users' text stays text, and readable. Two ? could start a trigraph."""

    def spelled(letter: str) -> str:
        if letter in '"\\?':
            return "\\" + letter
        if letter.isprintable():
            return letter
        return "".join(f"\\{byte:03o}" for byte in letter.encode(errors="replace"))

    return '"' + "".join(map(spelled, text)) + '"'


def cpp_numbers(values: float | Iterable[Any]) -> str:
    """A number, or lists of them in braces."""
    if isinstance(values, Iterable):
        return "{" + ", ".join(map(cpp_numbers, values)) + "}"
    return repr(values)


def batched(spec: dict[str, Any], copies: int) -> dict[str, Any]:
    """A tensor's entry of the manifest.

    With the whole batch in `shape`, which the manifest gives for one sample.
    """
    first, *others = spec["shape"] or [1]
    shape = [first * copies, *others]
    # No real model shows more than four axes. If the second does not go last, the program says so.
    inferred = [shape[0], *shape[2:], *shape[1:2]]
    return spec | {"shape": shape, "board_shape": spec["board_shape"] or inferred}


def why_no_photos(manifest: dict[str, Any]) -> str:
    """Empty if the program can make the model's input from a photo."""
    steps, inputs = manifest["preprocessing"], manifest["chip_inputs"]
    if not steps:
        return "its samples were tensors, so its preprocessing is unknown"
    shape = inputs[0]["shape"]
    if len(inputs) > 1 or len(shape) != 4 or shape[1] not in MODES:
        return "its input is not one image"
    if (steps["pixel_max"] or 0) > 255:
        return f"its white is {steps['pixel_max']:g}, and this program reads pixels of 8 bits"
    return ""


def decoder_for(manifest: dict[str, Any], parts: Parts) -> Decoder:
    decoding, task = manifest["decoding"] or {}, parts.task
    on_host = Decoder("Floats", why_floats="the model ends with host.py")
    if task.decode:
        why = "the recipe's decode is your own Python"
        return Decoder("Floats", task.class_names, why_floats=why)
    if "head" in decoding:
        return Decoder(decoding["head"].capitalize(), decoding["names"], levels=levels_of(decoding))
    if not isinstance(task, ClassScores | Text):
        unknown = Decoder("Floats", why_floats=f"no decoder fits this {task.name} model")
        return on_host if manifest["host_code"] else unknown

    assert parts.port
    graph = parts.port.graph
    if graph.results[0] not in crossing(graph):
        return on_host
    if not (grid := score_grid(manifest, crossing(graph).index(graph.results[0]), task)):
        return Decoder("Floats", why_floats="the first output has no entry for each photo")
    names = (decoding["characters"] or []) if isinstance(task, Text) else task.class_names
    return Decoder(ANSWERS[task.name], names, grid)


def levels_of(decoding: dict[str, Any]) -> list[YoloLevel]:
    strides = decoding["strides"]
    if decoding["head"] == "yolov5":
        maps = decoding["head_outputs"]
        return list(map(YoloLevel, strides, maps, maps, decoding["anchors"]))
    no_anchors: list[Any] = [[]] * len(strides)
    boxes, classes = decoding["box_outputs"], decoding["class_outputs"]
    return list(map(YoloLevel, strides, boxes, classes, no_anchors))


def score_grid(manifest: dict[str, Any], output: int, task: ClassScores | Text) -> ScoreGrid | None:
    """The task views an empty tensor that lies as the chip's output does. Its strides then tell."""
    spec, chip = manifest["chip_outputs"][output], manifest["chip"]
    shape = spec["shape"]
    stored = torch.empty([*shape[:1], *shape[2:], *shape[1:2]], device="meta")
    scores = stored.movedim(-1, 1) if len(shape) > 1 else stored
    if isinstance(task, ClassScores):
        scores = task.scores_in(scores)
    else:
        scores = step_scores(scores).movedim(2 if len(shape) == 2 else task.class_axis, 1)
    while scores.dim() < 4:
        scores = scores.unsqueeze(2)

    items, classes, rows, columns = scores.shape
    if items * chip["copies"] != chip["batch_size"]:
        return None
    item_step, class_step, row_step, column_step = scores.stride()
    item_step = item_step if items > 1 else scores.numel()
    return ScoreGrid(output, rows, columns, classes, item_step, row_step, column_step, class_step)

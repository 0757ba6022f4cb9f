"""A model's answers as a program reads them: with class names, and on the photo."""

from collections import namedtuple
from typing import Any, Sequence

import numpy as np

from . import decoding, photos

DECODED_TASKS = ("classification", "detection", "segmentation", "text")
BEST_CLASSES = 5
CROPPED_AWAY = -1  # In a mask: the model has not seen this pixel.

# A photo's width and height, the input's, and the photo's `Placement` on the input.
View = namedtuple("View", "photo input spot")


def view_of(photo_size: Sequence[int], manifest: dict) -> View:
    shape = manifest["inputs"][0]["shape"]
    spot = photos.place(photo_size, shape, manifest["preprocessing"]["resize"])
    return View(photo_size, (shape[3], shape[2]), spot)


def stock_answers(task: str, outputs: Sequence[np.ndarray], described: dict) -> list:
    """One for each item of the batch. `described` is the manifest's `decoding`."""
    if task == "detection":
        return decoding.detect(outputs, described["layout"], described["confidence"])
    if task == "segmentation":
        scores = decoding.pixel_scores(outputs[0])
        return list(decoding.best_classes(scores, described["threshold"]))
    if task == "classification":
        return [ranked(row, described["threshold"]) for row in decoding.class_scores(outputs[0])]
    lines = decoding.read_ctc(outputs[0], described["class_axis"], described["blank"])
    if not described["characters"]:
        return [" ".join(map(str, line)) for line in lines]
    return ["".join(described["characters"][number] for number in line) for line in lines]


def ranked(scores: np.ndarray, threshold: float) -> list:
    """The best classes, each with the model's score for it. A single score gives one class."""
    if len(scores) == 1:
        return [(decoding.best_classes(scores[None], threshold)[0], float(scores[0]))]
    best = np.argsort(-scores.astype(float), kind="mergesort")[:BEST_CLASSES]
    return [(number, float(scores[number])) for number in best]


def own_answer(task: str, returned: Any, described: dict) -> Any:
    """What the model's own `decode` returned, in the form of `stock_answers`."""
    if task == "detection":
        rows, extras = decoding.as_rows(returned)
        if len(rows) and extras is not None and (extras.ndim == 2 or extras.shape[-1] == 2):
            rows = np.column_stack([rows, extras.reshape(len(rows), -1)])
        return decoding.best_first(rows, described["confidence"])
    if task == "classification":
        return [(decoding.as_class(returned, described["names"]), None)]
    return decoding.as_mask(returned) if task == "segmentation" else decoding.as_text(returned)


def presented(task: str, answer: Any, names: Sequence[str], view: Any) -> Any:
    """An answer as predict.py gives it. Without a `view`, it stays in the input's pixels."""

    def named(number: Any) -> dict:
        number = int(number)
        return {"class": number, "name": names[number] if 0 <= number < len(names) else str(number)}

    if task == "classification":
        return [dict(named(number), score=score) for number, score in answer]
    if task == "detection":
        return [dict(box_on_photo(row, view), **named(row[5])) for row in answer]
    return mask_on_photo(answer, view) if task == "segmentation" and view else answer


def box_on_photo(row: np.ndarray, view: Any) -> dict:
    box = {"box": on_photo(row[:4], view).flatten().tolist(), "score": float(row[4])}
    if len(row) > 6 and len(row) % 2 == 0:
        box["landmarks"] = on_photo(row[6:], view).tolist()
    return box


def on_photo(values: np.ndarray, view: Any) -> np.ndarray:
    """Pairs of x and y, from the input's pixels to the photo's."""
    points = values.reshape(-1, 2).astype(float)
    if view:
        points = ((points - view.spot[:2]) * view.photo / view.spot[2:]).clip(0, view.photo)
    return points.round(2)


def mask_on_photo(mask: np.ndarray, view: Any) -> np.ndarray:
    """Each pixel of the photo takes the class of the mask's cell under its centre."""
    cells = []
    for axis, count in enumerate(mask.shape[::-1]):  # Across, and then down.
        start, shown, size = view.spot[axis], view.spot[axis + 2], view.photo[axis]
        on_input = start + (np.arange(size) + 0.5) * shown / size
        cells.append(np.floor(on_input * count / view.input[axis]).clip(-1, count).astype(int))
    framed = np.pad(mask.astype(np.int32), 1, "constant", constant_values=CROPPED_AWAY)
    return framed[np.ix_(cells[1] + 1, cells[0] + 1)]

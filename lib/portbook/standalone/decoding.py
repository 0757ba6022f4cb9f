"""From a model's outputs to boxes, classes, masks and text, on the model's input."""

from collections import namedtuple
from typing import Any, Callable, Sequence

import numpy as np

OVERLAP = 0.45  # A box goes if a better one of its class has a higher IoU with it.
MOST_CANDIDATES = 5000  # Of one image. Only the best so many take part in the suppression.

# Every box that a detector proposes: (batch, N, 4) and (batch, N, classes).
Candidates = namedtuple("Candidates", "corners scores")


def as_array(value: Any) -> np.ndarray:
    """From a tensor, an array, a number, or nested lists of those."""
    if isinstance(value, (list, tuple)):
        return np.array([as_array(part) for part in value])
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        is_narrow = value.is_floating_point() and value.element_size() < 4
        return (value.float() if is_narrow else value).numpy()
    return np.asarray(value)


def candidates(outputs: Sequence, layout: str, join: Callable = np.concatenate) -> Candidates:
    """It works on torch's tensors too, if `join` is torch.cat."""
    if "corners" in layout:
        corners, scores = outputs[:2] if layout == "corners, scores" else outputs[1::-1]
        return Candidates(corners, scores[..., None] if scores.ndim == 2 else scores)
    rows = outputs[0].swapaxes(1, 2) if layout == "columns" else outputs[0]
    scores = rows[..., 4:]
    if layout == "rows" and rows.shape[2] > 5:  # YOLOv5's have objectness, and YOLOv8's do not.
        scores = rows[..., 4:5] * rows[..., 5:]
    centre, size = rows[..., :2], rows[..., 2:4]
    return Candidates(join([centre - size / 2, centre + size / 2], 2), scores)


def suppress(corners: np.ndarray, scores: np.ndarray, overlap: float) -> np.ndarray:
    """Non-maximum suppression: the indices of the boxes that stay, the best first."""
    left, top, right, bottom = corners.T
    areas = (right - left) * (bottom - top)
    waiting, kept = np.argsort(-scores, kind="mergesort"), []
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        width = np.minimum(right[best], right[waiting]) - np.maximum(left[best], left[waiting])
        height = np.minimum(bottom[best], bottom[waiting]) - np.maximum(top[best], top[waiting])
        shared = np.maximum(width, 0) * np.maximum(height, 0)
        union = np.maximum(areas[best] + areas[waiting] - shared, 0)  # A box may be inside out.
        waiting = waiting[~(shared > overlap * union)]
    return np.array(kept, np.int64)


def detect(outputs: Sequence[np.ndarray], layout: str, least_score: float) -> list:
    """For each image, rows of x1, y1, x2, y2, score and class, the best first."""
    found = []
    with np.errstate(all="ignore"):  # A broken port may give NaN or infinities.
        for corners, scores in zip(*candidates(outputs, layout)):
            score, label = scores.max(1), scores.argmax(1)  # One class for each box.
            rows = np.column_stack([corners, score, label]).astype(np.float32)
            rows = best_first(rows, least_score)[:MOST_CANDIDATES]
            is_kept = np.zeros(len(rows), bool)
            for number in np.unique(rows[:, 5]):
                (own,) = np.nonzero(rows[:, 5] == number)
                is_kept[own[suppress(rows[own, :4], rows[own, 4], OVERLAP)]] = True
            found.append(rows[is_kept])
    return found


def best_first(rows: np.ndarray, least_score: float) -> np.ndarray:
    rows = rows[rows[:, 4] >= least_score]
    return rows[np.argsort(-rows[:, 4], kind="mergesort")]


def best_classes(scores: np.ndarray, threshold: float) -> np.ndarray:
    """The classes are on axis 1. A single score means class 1 above the threshold."""
    if scores.shape[1] > 1:
        return scores.argmax(1)
    if scores.dtype.kind == "f":
        return (scores[:, 0] > threshold).astype(np.int64)
    return scores[:, 0].astype(np.int64)  # Integers are class numbers already.


def class_scores(output: Any) -> Any:
    """A classifier's output as (batch, classes), also where an axis was squeezed away."""
    return output.reshape(len(output) if output.ndim else 1, -1)


def pixel_scores(output: Any) -> Any:
    """As (batch, classes, height, width)."""
    return output if output.ndim == 4 else output[:, None]


def step_scores(output: Any) -> Any:
    """With three axes, and the batch first. Many recognisers put the steps first."""
    if output.ndim == 2:  # The best class of each step.
        output = output[..., None]
    if output.ndim == 4:
        output = output.reshape(len(output), -1, output.shape[3])
    return output.swapaxes(0, 1) if output.shape[1] == 1 < len(output) else output


def read_ctc(output: np.ndarray, class_axis: int, blank: int) -> list:
    """For each item, the best class of each step, with repeats merged and without the blanks."""
    scores = step_scores(output)
    lines = []
    for steps in scores[..., 0] if output.ndim == 2 else scores.argmax(class_axis):
        is_new = np.append(True, steps[1:] != steps[:-1])
        lines.append(steps[is_new & (steps != blank)].tolist())
    return lines


# What the model's own `decode` returns. Each raises ValueError or TypeError for anything else.


def as_rows(returned: Any) -> tuple:
    """The rows of boxes, and the landmarks or masks that came beside them, or None."""
    if isinstance(returned, tuple) and len(returned) == 2 and np.ndim(returned[0]) == 2:
        return as_rows(returned[0])[0], as_array(returned[1]).astype(np.float32)
    rows = as_array([] if returned is None else returned).astype(np.float32)
    if not rows.size:
        return np.zeros((0, 6), np.float32), None
    if rows.ndim == 3 and len(rows) == 1:  # A batch of one.
        rows = rows[0]
    if rows.ndim != 2 or rows.shape[1] < 6 or (rows[:, 5] != rows[:, 5].round()).any():
        raise ValueError("These are no rows of boxes.")
    return rows, None


def as_class(returned: Any, names: Sequence[str]) -> int:
    if isinstance(returned, str):
        return list(names).index(returned)
    number = as_array(returned).item()
    if number != int(number):
        raise ValueError("A score is no class.")
    return int(number)


def as_mask(returned: Any) -> np.ndarray:
    given = as_array(returned)
    mask = given.reshape(given.shape[-2:]).astype(np.int64)
    if mask.ndim != 2 or (mask != given).any() or mask.min() < 0:
        raise ValueError("These are no class numbers.")
    if given.dtype == np.uint8 and ((mask == 0) | (mask == 255)).all():  # Black and white.
        return mask // 255
    return mask


def as_text(returned: Any) -> str:
    if not isinstance(returned, str):
        raise TypeError("That is no string.")
    return returned


def as_arrays(returned: Any) -> list:
    """Each tensor, array or number in nested lists, tuples and dicts."""
    if isinstance(returned, dict):
        returned = tuple(returned.values())
    is_numbers = isinstance(returned, list) and all(isinstance(x, (int, float)) for x in returned)
    if is_numbers or not isinstance(returned, (list, tuple)):
        return [as_array(returned)]
    return [array for part in returned for array in as_arrays(part)]


def dict_rows(returned: Sequence[dict]) -> np.ndarray:
    """The `decode` for torchvision's detectors, which return finished boxes."""
    return np.column_stack([as_array(returned[0][key]) for key in ("boxes", "scores", "labels")])

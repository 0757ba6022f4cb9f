"""Turn a detector's outputs into boxes, and score boxes against others."""

import contextlib
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..core.findings import Finding, InputError
from ..core.tensors import shape_text, shapes_of
from ..standalone import decoding

if TYPE_CHECKING:
    from pycocotools.coco import COCO


MASK_SIDE = 16  # A box's mask is kept as a grid of this side over the box, in more columns.
MASK_CELLS = MASK_SIDE**2
MOST_DRIFT = 0.1  # Of a box's size: how far its landmarks may move, on average, in a match.


def layout_of(outputs: Sequence[Tensor]) -> str:
    """Which of the layouts in docs/verdict.md a detector's outputs have."""
    first = outputs[0]
    if len(outputs) > 1 and first.shape[:2] == outputs[1].shape[:2]:
        if first.shape[2:] == (4,):
            return "corners, scores"
        if outputs[1].shape[2:] == (4,):
            return "scores, corners"
    if first.dim() != 3 or min(first.shape[1:]) < 5:
        raise InputError(
            f"task is detection, but outputs of shape {shape_text(shapes_of(outputs))} are not"
            " decoded boxes.",
            "Return (batch, N, 5 + classes) as YOLOv5 does, or corners and scores; name your own"
            " post-processing as decode; pick the boxes with outputs; or set task: tensor.",
        )
    # Only the first four values of a box are in pixels.
    columns = first[:, 4:].max() <= 1.5 < first[..., 4:].max()
    return "columns" if columns else "rows"


def other_columns(table: Tensor, layout: str, classes: int | None) -> Finding | None:
    """Landmarks and mask coefficients would be read as more classes."""
    if "corners" in layout or not table.numel():
        return None
    rows = table.transpose(1, 2) if layout == "columns" else table
    width = rows.shape[2]
    class_columns = width - (4 if layout == "columns" else 5)  # In rows, one is objectness.
    is_score = ((rows[..., 4:] >= 0) & (rows[..., 4:] <= 1.001)).flatten(0, 1).all(0)
    if classes and max(1, class_columns) != classes:
        cause = (
            f"The model has {classes} classes, which implies {classes + 5} values for each box, or"
            f" {classes + 4} without objectness; but its output is {shape_text([table.shape])}."
        )
    elif is_score[0] and not is_score.all() and rows.isfinite().all():
        first = 4 + int(is_score.int().argmin())
        cause = f"Each box has {width} values, and value {first} (from 0) is no probability."
    else:
        return None
    message = f"{cause} Landmarks or mask coefficients must not count as classes."
    fix = "Set decode to a function that returns rows of x1, y1, x2, y2, score, class."
    return Finding("head-width", "error", message, fix)


def candidates(outputs: Sequence[Tensor], layout: str = "") -> decoding.Candidates:
    return decoding.candidates(outputs, layout or layout_of(outputs), torch.cat)


def above(boxes: Tensor, threshold: float) -> Tensor:
    return boxes[boxes[:, 4] >= threshold]


def has_match(ours: Tensor, theirs: Tensor) -> Tensor:
    """For each of our boxes, whether one of theirs has its place, class, and landmarks or mask."""
    from torchvision.ops import box_iou

    matches = (box_iou(ours[:, :4], theirs[:, :4]) > 0.5) & (ours[:, 5:6] == theirs[:, 5])
    extras = ours.shape[1] - 6
    if extras and len(ours) and ours.shape[1] == theirs.shape[1]:
        gap = torch.cdist(ours[:, 6:], theirs[:, 6:], p=1)
        if extras == MASK_CELLS:
            areas = ours[:, 6:].sum(1, keepdim=True) + theirs[:, 6:].sum(1)
            matches &= gap <= areas / 3  # That is an IoU of 0.5.
        else:
            size = (ours[:, 2:4] - ours[:, :2]).mean(1, keepdim=True)
            matches &= gap / extras <= MOST_DRIFT * size
    return matches.any(dim=1)


def as_columns(extras: Tensor, rows: Tensor) -> Tensor:
    """Each box's landmarks in a row; or its mask, which covers the input, cut to the box."""
    if len(extras) != len(rows):
        raise ValueError("There is not one for each box.")
    if extras.dim() < 3 or min(extras.shape[-2:]) <= 3:
        return extras.reshape(len(rows), -1)
    cells = []
    for mask, corners in zip(extras.flatten(0, -3), rows[:, :4], strict=True):
        left, top, right, bottom = corners.clamp(min=0).round().long().tolist()
        inside = mask[top : bottom + 1, left : right + 1]
        if not inside.numel():  # The mask is smaller than the input, or the box lies outside.
            inside = mask
        cells.append(functional.adaptive_avg_pool2d((inside > 0.5)[None].float(), MASK_SIDE))
    return torch.stack(cells).flatten(1)


def oddities(corners: Tensor, scores: Tensor, image: Tensor, is_decoded: bool) -> list[Finding]:
    """Boxes and scores in other units than portbook takes them to be in."""
    found: list[Finding] = []

    def report(message: str, fix: str, is_known: bool) -> None:
        found.append(Finding("odd-detections", "error" if is_known else "warning", message, fix))

    if not scores.numel():
        return found
    low, high = float(scores.min()), float(scores.max())
    if low < 0 or high > 1.001:
        message = f"The detector's scores span {low:.3g} to {high:.3g}, so they seem to be logits."
        fix = "Return probabilities, from forward or from decode: end with a sigmoid or a softmax."
        report(message, fix, is_known=not is_decoded)
    elif scores.shape[2] > 1 and (scores.sum(2) - 1).abs().max() < 1e-3:
        share, winner = (scores > 0.5).float().mean((0, 1)).max(0)
        if share > 0.7:
            message = (
                f"Class {int(winner)} wins nearly every box, so it seems to be the background, but"
                " portbook counts it as an object."
            )
            fix = "Leave that column out of the scores after the softmax, in forward or in decode."
            report(message, fix, is_known=scores.shape[1] > 16)  # Fewer may all be objects.
    if corners.abs().max() < 4 and max(image.shape[2:], default=0) >= 32:
        message = f"No box reaches past {corners.max():.2g}, so they are shares of the image."
        report(message, "Return them in the input's pixels, from forward or from decode.", True)
    return found


def map50(
    found: Sequence[Tensor], truth: Sequence[Tensor], subsets: Sequence[Sequence[int]]
) -> list[float]:
    """COCO's mAP at IoU 0.5, on each subset of the images. A true box that scores 0 is ignored."""
    from pycocotools.cocoeval import COCOeval

    present: set[int] = set()
    for boxes in truth:
        present.update(boxes[:, 5].long().tolist())
    classes = sorted(present)
    scores = []
    with contextlib.redirect_stdout(io.StringIO()):
        judge = COCOeval(as_coco(truth, classes), as_coco(found, classes), "bbox")
        judge.params.iouThrs = np.array([0.5])
        judge.params.maxDets = [300]
        judge.params.areaRng = [[0, 1e10]]
        judge.params.areaRngLbl = ["all"]
        judge.evaluate()
        every = judge.evalImgs
        for subset in map(set, subsets):
            judge.evalImgs = [
                evaluation if evaluation and evaluation["image_id"] in subset else None
                for evaluation in every
            ]
            judge.accumulate()
            precision = judge.eval["precision"]
            known = precision[precision > -1]
            scores.append(float(known.mean()) if len(known) else 0.0)
    return scores


def as_coco(images: Sequence[Tensor], classes: list[int]) -> "COCO":
    from pycocotools.coco import COCO

    annotations: list[dict[str, object]] = []
    for image, boxes in enumerate(images):
        for x1, y1, x2, y2, score, label in boxes[:, :6].tolist():
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image,
                "category_id": int(label),
                "score": score,
                "iscrowd": int(score == 0),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": (x2 - x1) * (y2 - y1),
            }
            annotations.append(annotation)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(images))],
        "categories": [{"id": label} for label in classes],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco

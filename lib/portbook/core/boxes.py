"""Turn a detector's outputs into boxes, and score boxes against others."""

import contextlib
import io
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .findings import InputError
from .tensors import shape_text, shapes_of

CONFIDENT = 0.25  # The score from which a box counts as a detection.


def layout_of(outputs: Sequence[Tensor]) -> str:
    """Which of the layouts in docs/recipe.md a detector's outputs have."""
    first = outputs[0]
    if (
        len(outputs) > 1
        and first.shape[:2] == outputs[1].shape[:2]
        and (4,) in (first.shape[2:], outputs[1].shape[2:])
    ):
        return "corners, scores" if first.shape[2:] == (4,) else "scores, corners"
    if first.dim() != 3 or min(first.shape[1:]) < 5:
        raise InputError(
            f"task is detection, but outputs of shape {shape_text(shapes_of(outputs))} are not"
            " decoded boxes.",
            "Return (batch, N, 5 + classes) as YOLOv5 does, or corners and scores; or set task:"
            " tensor.",
        )
    columns = first.shape[1] < first.shape[2] and first[:, 4:].max() <= 1.5 < first[..., 4:].max()
    return "columns" if columns else "rows"


def candidates(outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Corners (batch, N, 4) and class scores (batch, N, classes)."""
    layout = layout_of(outputs)
    if "corners" in layout:
        corners, scores = outputs[:2] if layout == "corners, scores" else outputs[1::-1]
        return corners, scores.reshape(*scores.shape[:2], -1)
    # YOLOv8's have no objectness.
    rows = outputs[0].transpose(1, 2) if layout == "columns" else outputs[0]
    scores = (
        rows[..., 4:5] * rows[..., 5:] if layout == "rows" and rows.shape[2] > 5 else rows[..., 4:]
    )
    centre, size = rows[..., :2], rows[..., 2:4]
    return torch.cat([centre - size / 2, centre + size / 2], dim=2), scores


def detect(outputs: Sequence[Tensor], threshold: float = 0.001) -> list[Tensor]:
    """For each image, rows of x1, y1, x2, y2, score, class, after non-maximum suppression."""
    from torchvision.ops import batched_nms  # Importing torchvision takes seconds.

    found = []
    for corners, scores in zip(*candidates(outputs), strict=True):
        score, label = scores.max(1)  # One class for each box, as on the board.
        score, best = score.topk(min(int((score > threshold).sum()), 5000))
        boxes, label = corners[best], label[best]
        keep = batched_nms(boxes, score, label, iou_threshold=0.6)[:300]
        found.append(torch.cat([boxes, score[:, None], label[:, None]], dim=1)[keep])
    return found


def confident(boxes: Tensor, threshold: float = CONFIDENT) -> Tensor:
    return boxes[boxes[:, 4] > threshold]


def matched(first: Tensor, second: Tensor) -> tuple[int, int]:
    """How many confident boxes of either set have a twin in the other, and how many there are.

    A twin may score a little less, or every box near the threshold would count as lost.
    """
    from torchvision.ops import box_iou

    hits = total = 0
    for ours, theirs in ((first, second), (second, first)):
        ours, theirs = confident(ours), confident(theirs, CONFIDENT - 0.05)
        twins = (box_iou(ours[:, :4], theirs[:, :4]) > 0.5) & (ours[:, 5:] == theirs[:, 5])
        hits, total = hits + int(twins.any(dim=1).sum()), total + len(ours)
    return hits, total


def map50(
    found: Sequence[Tensor], truth: Sequence[Tensor], subsets: Sequence[Sequence[int]]
) -> list[float]:
    """COCO's mAP at IoU 0.5, on each subset of the images.

    True boxes are x1, y1, x2, y2, 1, class.
    """
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    classes = sorted({int(label) for boxes in truth for label in boxes[:, 5]})

    def dataset(images: Sequence[Tensor]) -> COCO:
        rows = [(image, *row) for image, boxes in enumerate(images) for row in boxes.tolist()]
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(len(images))],
            "categories": [{"id": label} for label in classes],
            "annotations": [
                {
                    "id": id,
                    "image_id": image,
                    "category_id": int(label),
                    "score": score,
                    "iscrowd": 0,
                }
                | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
                for id, (image, x1, y1, x2, y2, score, label) in enumerate(rows, start=1)
            ],
        }
        coco.createIndex()
        return coco

    scores = []
    with contextlib.redirect_stdout(io.StringIO()):
        judge = COCOeval(dataset(truth), dataset(found), "bbox")
        judge.params.iouThrs, judge.params.maxDets = np.array([0.5]), [300]
        judge.params.areaRng, judge.params.areaRngLbl = [[0, 1e10]], ["all"]
        judge.evaluate()
        every = judge.evalImgs
        for subset in map(set, subsets):
            judge.evalImgs = [
                image if image and image["image_id"] in subset else None for image in every
            ]
            judge.accumulate()
            precision = judge.eval["precision"]
            scores.append(
                float(precision[precision > -1].mean()) if (precision > -1).any() else 0.0
            )
    return scores

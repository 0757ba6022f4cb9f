"""From the chip's raw outputs to boxes on the original photo.

For Python 3.5 and torch 1.3, or later.

photo = detect.upright(photo)           # a Pillow image, turned as its EXIF data says
pixels = detect.prepare(photo)          # the chip's NHWC input
outputs = ...                           # what CNRT returns for it, in order
detect.boxes_on_photo(outputs, *photo.size)
"""

import json
import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

with open(
    os.path.join(os.path.dirname(os.path.abspath(__file__)), "manifest.json"), encoding="utf-8"
) as file:
    MANIFEST = json.load(file)
CONFIDENCE = (MANIFEST["decoding"] or {}).get("confidence", 0.25)


def to_board(x: Tensor) -> Tensor:
    """The offline model pads every tensor to four axes, and puts the second one last."""
    return x.reshape(list(x.shape) + [1] * (4 - x.dim())).permute(0, 2, 3, 1).contiguous()


def from_board(values: Any, shape: list) -> Tensor:
    n, c, h, w = list(shape) + [1] * (4 - len(shape))
    nhwc = torch.as_tensor(values).float().reshape(-1, h, w, c)
    return nhwc.permute(0, 3, 1, 2).reshape([-1] + shape[1:])


def placement(width: int, height: int) -> tuple:
    """Left, top, width and height of the resized photo on the model's input."""
    rows, columns = MANIFEST["inputs"][0]["shape"][-2:]
    resize = (MANIFEST["preprocessing"] or {}).get("resize", "stretch")
    if resize == "stretch":
        return 0, 0, columns, rows
    if resize == "pad":
        return 0, 0, min(columns, max(1, round(width * rows / height))), rows
    scale = (max if resize == "crop" else min)(columns / width, rows / height)
    width, height = max(1, round(width * scale)), max(1, round(height * scale))
    return (columns - width) // 2, (rows - height) // 2, width, height


def upright(photo: Any) -> Any:
    """The photo as a viewer shows it. Boxes are on this one."""
    # By EXIF orientation, Pillow's number for the turn. Its exif_transpose fails on a mistyped tag.
    turns = {"2": 0, "3": 3, "4": 1, "5": 5, "6": 4, "7": 6, "8": 2}
    photo.load()  # This turns a TIFF.
    turn = turns.get(str(photo.getexif().get(0x112)))
    return photo if turn is None else photo.transpose(turn)


def fitted(photo: Any, fill: float) -> Tensor:
    """The photo's values on the model's input, as (rows, columns, channels)."""
    from PIL import Image

    rows, columns = MANIFEST["inputs"][0]["shape"][-2:]
    left, top, width, height = placement(*photo.size)
    bands = len(photo.getbands())
    canvas = Image.new(photo.mode, (columns, rows), (fill,) * bands if bands > 1 else fill)
    if MANIFEST["preprocessing"]["antialias"]:
        photo = photo.resize((width, height), 2)  # 2 is bilinear.
    else:
        from bilinear import resized

        photo = resized(photo, width, height)
    canvas.paste(photo, (left, top))
    return torch.from_numpy(np.atleast_3d(np.array(canvas))).float()


def unit_pixels(photo: Any, channels: int) -> Tensor:
    """Resized, and scaled so that white is 1."""
    from PIL import Image

    steps = MANIFEST["preprocessing"]
    if photo.mode != "F" and not photo.mode.startswith("I"):
        photo = photo.convert("RGBA") if photo.mode == "P" else photo
        photo = photo.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
        return fitted(photo, steps["padding_value"]) / (steps["pixel_max"] or 255)
    white = steps["pixel_max"] or 65535  # A deep grey, which 8 bits would ruin.
    photo = Image.fromarray(np.asarray(photo).astype(np.float32))
    grey = fitted(photo, steps["padding_value"] / 255 * white) / white
    return torch.cat([grey, grey, grey, torch.ones_like(grey)], 2)[..., :channels]


def prepare(photo: Any) -> Any:
    """A Pillow image as the chip's input, exactly as calibration made it: NHWC, in its type."""
    steps, channels = MANIFEST["preprocessing"], MANIFEST["inputs"][0]["shape"][1]
    if not steps:
        raise ValueError("This model was calibrated on tensors, so their preprocessing is yours.")
    pixels = unit_pixels(upright(photo), channels)
    if steps["channel_order"] == "bgr" and channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    if MANIFEST["chip"]["firstconv"]:  # The chip normalises, and takes four bytes a pixel.
        pixels = (pixels * (steps["pixel_max"] or 255)).round().clamp(0, 255)
        pixels = torch.nn.functional.pad(pixels, [0, 4 - channels])
    else:
        pixels = (pixels - torch.tensor(steps["mean"])) / torch.tensor(steps["std"])
    return pixels[None].numpy().astype(MANIFEST["chip_inputs"][0]["dtype"], order="C")


def nms(boxes: Tensor, scores: Tensor, overlap: float) -> Tensor:
    """The indices of the boxes that no better box overlaps by more than `overlap`, best first."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    waiting, kept = scores.argsort(descending=True), []
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        kept.append(int(best))
        top_left = torch.max(boxes[best, :2], boxes[waiting, :2])
        sides = torch.min(boxes[best, 2:], boxes[waiting, 2:]) - top_left
        shared = sides.clamp(min=0)[:, 0] * sides.clamp(min=0)[:, 1]
        waiting = waiting[shared <= overlap * (areas[best] + areas[waiting] - shared)]
    return torch.tensor(kept, dtype=torch.long)


def corners_and_scores(outputs: list) -> tuple:
    layout = MANIFEST["decoding"]["layout"]
    if layout in ("corners, scores", "scores, corners"):
        corners, scores = outputs[:2] if layout == "corners, scores" else outputs[1::-1]
        return corners, scores.reshape(len(corners), -1)
    rows = outputs[0].t() if layout == "columns" else outputs[0]
    scores = rows[:, 4:5] * rows[:, 5:] if layout == "rows" and rows.size(1) > 5 else rows[:, 4:]
    return torch.cat([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2], 1), scores


def boxes_on_photo(
    outputs: Any,
    width: int,
    height: int,
    confidence: float = CONFIDENCE,
    overlap: float = 0.45,
    item: int = 0,
) -> Tensor:
    """Rows of x1, y1, x2, y2, score and class, in the photo's pixels, for one item of the batch."""
    shapes = [spec["shape"] for spec in MANIFEST["chip_outputs"]]
    outputs = list(map(from_board, outputs, shapes))
    if MANIFEST["host_code"]:
        import host

        with torch.no_grad():
            outputs = host.build()(*outputs)
    corners, scores = corners_and_scores(
        [x[item] for x in ([outputs] if torch.is_tensor(outputs) else outputs)]
    )
    score, label = scores.max(1)
    rows = torch.cat([corners, score[:, None], label[:, None].float()], 1)[score >= confidence]
    if len(rows):
        # So that classes never suppress each other.
        apart = rows[:, 5:] * (2 * rows[:, :4].abs().max() + 1)
        rows = rows[nms(rows[:, :4] + apart, rows[:, 4], overlap)]
        left, top, shown_width, shown_height = placement(width, height)
        rows[:, 0:4:2] = ((rows[:, 0:4:2] - left) * width / shown_width).clamp(0, width)
        rows[:, 1:4:2] = ((rows[:, 1:4:2] - top) * height / shown_height).clamp(0, height)
    return rows

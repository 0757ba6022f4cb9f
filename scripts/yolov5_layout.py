"""Make a narrow YOLOv5, and pickle it under the class names that YOLOv5's own training writes."""

import copy
import sys
import types
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import nn

from portbook.models import yolov5 as y

STRIDES = [8.0, 16.0, 32.0]
# The anchors that YOLOv5 publishes for COCO, which its model YAML files list.
COCO_ANCHORS = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]


def narrow_yolov5(
    names: list[str], anchors: torch.Tensor, release: int = 7, width: int = 8
) -> y.Model:
    """Release 3 has Focus, BottleneckCSP, SPP and Hardswish; 4 brought C3 and SiLU, and 6 SPPF."""

    def conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> y.Conv:
        layer = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
        return y.Conv(
            conv=layer,
            bn=nn.BatchNorm2d(outputs, 1e-3),
            act=nn.SiLU() if release > 3 else nn.Hardswish(),
        )

    def stage(inputs: int, outputs: int, add: bool = False) -> y.Block:
        half = outputs // 2
        deep = nn.Sequential(y.Bottleneck(cv1=conv(half, half), cv2=conv(half, half, 3), add=add))
        if release > 3:
            return y.C3(
                cv1=conv(inputs, half), cv2=conv(inputs, half), cv3=conv(outputs, outputs), m=deep
            )
        bare = {
            "cv2": nn.Conv2d(inputs, half, 1, bias=False),
            "cv3": nn.Conv2d(half, half, 1, bias=False),
        }
        joint = {
            "cv4": conv(outputs, outputs),
            "bn": nn.BatchNorm2d(outputs),
            "act": nn.LeakyReLU(0.1),
        }
        return y.BottleneckCSP(cv1=conv(inputs, half), **bare, **joint, m=deep)

    a, b, c, d, e = (width * 2**level for level in range(5))
    ends = {"cv1": conv(e, d), "cv2": conv(4 * d, e)}
    pools = nn.ModuleList(nn.MaxPool2d(kernel, 1, kernel // 2) for kernel in (5, 9, 13))
    head = y.Detect(
        m=nn.ModuleList(nn.Conv2d(n, 3 * (5 + len(names)), 1) for n in (c, d, e)), f=[17, 20, 23]
    )
    vars(head).update(na=3, no=5 + len(names), strides=STRIDES)
    head.register_buffer("anchors", anchors / torch.tensor(STRIDES).view(3, 1, 1))
    blocks = nn.Sequential(
        conv(3, a, 6, 2) if release > 5 else y.Focus(conv=conv(12, a, 3)),
        *(conv(a, b, 3, 2), stage(b, b, True), conv(b, c, 3, 2), stage(c, c, True)),
        *(conv(c, d, 3, 2), stage(d, d, True), conv(d, e, 3, 2), stage(e, e, True)),
        y.SPPF(**ends, m=pools[0]) if release > 5 else y.SPP(**ends, m=pools),
        *(conv(e, d), nn.Upsample(scale_factor=2), y.Concat(d=1, f=[-1, 6]), stage(e, d)),
        *(conv(d, c), nn.Upsample(scale_factor=2), y.Concat(d=1, f=[-1, 4]), stage(d, c)),
        *(conv(c, c, 3, 2), y.Concat(d=1, f=[-1, 14]), stage(d, d)),
        *(conv(d, d, 3, 2), y.Concat(d=1, f=[-1, 10]), stage(e, e)),
        head,
    )
    for block in blocks:
        vars(block).setdefault("f", -1)
    return y.Model(
        model=blocks, names=names, stride=torch.tensor(STRIDES), yaml={"anchors": COCO_ANCHORS}
    )


def save_as_yolov5(checkpoint: dict[str, Any], path: Path, **options: Any) -> None:
    packages = {name: types.ModuleType(name) for name in ("models", "models.common", "models.yolo")}
    checkpoint = copy.deepcopy(checkpoint)
    models = [value for value in checkpoint.values() if isinstance(value, nn.Module)]
    for block in [
        part for model in models for part in model.modules() if isinstance(part, y.Block)
    ]:
        name = type(block).__name__
        package = packages["models.yolo" if name in ("Model", "Detect") else "models.common"]
        block.__class__ = vars(package).setdefault(
            name, type(name, (nn.Module,), {"__module__": package.__name__})
        )
    with mock.patch.dict(sys.modules, packages):
        torch.save(checkpoint, path, **options)

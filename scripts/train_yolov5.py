"""Train the YOLOv5 case's detector on drawn scenes, in a few minutes."""

import torch
from PIL import ImageOps
from torch import Tensor, nn
from torchvision.ops import box_convert, complete_box_iou_loss
from training import CASES, as_batch, train
from yolov5_layout import STRIDES, narrow_yolov5, save_as_yolov5

from portbook.models import drawings

SIZE = 160
# Fitted to the scenes, unlike COCO's.
ANCHORS = torch.linspace(20, 52, 9).view(3, 3, 1).repeat(1, 1, 2)
torch.manual_seed(0)
model = narrow_yolov5(list(drawings.SHAPES[:3]), ANCHORS)
for head in model.model[-1].m:
    head.bias.data.view(3, -1)[:, 4] = -4  # Few cells hold an object.
FIRST_ROW = torch.tensor([0] + [3 * (SIZE / stride) ** 2 for stride in STRIDES]).cumsum(0).long()


def loss_of(seeds: range) -> Tensor:
    """Each object belongs to the anchor nearest its size, in the cell that holds its centre."""
    images, labels = zip(*map(drawings.scene, seeds), strict=True)
    rows = model(
        as_batch([ImageOps.pad(image, (SIZE, SIZE), color=(114,) * 3) for image in images])
    )
    owner = torch.cat([torch.full([len(label)], index) for index, label in enumerate(labels)])
    truth = torch.cat([torch.from_numpy(label).float() for label in labels])
    boxes = truth[:, 1:] * torch.tensor([160, 120, 160, 120]) + torch.tensor([0, 20, 0, 0])
    anchor = (boxes[:, 2:3] - ANCHORS[..., 0].flatten()).abs().argmin(1)
    stride = torch.tensor(STRIDES)[anchor // 3]
    cells, column, row = (
        (SIZE / stride).long(),
        (boxes[:, 0] // stride).long(),
        (boxes[:, 1] // stride).long(),
    )
    index = FIRST_ROW[anchor // 3] + (anchor % 3 * cells + row) * cells + column
    chosen, present = (
        rows[owner, index],
        torch.zeros(rows.shape[:2]).index_put((owner, index), torch.ones(1)),
    )
    corners = [box_convert(box, "cxcywh", "xyxy") for box in (chosen[:, :4], boxes)]
    entropy = nn.functional.binary_cross_entropy
    objects = entropy(rows[..., 4], present, 1 + 3 * present, reduction="sum") / len(owner) / 4
    classes = entropy(chosen[:, 5:], nn.functional.one_hot(truth[:, 0].long(), 3).float())
    return 2 * complete_box_iou_loss(*corners, reduction="mean") + objects + 2 * classes


train(model, loss_of, steps=1200, batch=12, rate=6e-3)
save_as_yolov5({"epoch": -1, "model": model.half(), "ema": None}, CASES / "best.pt")

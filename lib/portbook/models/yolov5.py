"""YOLOv5, releases 3 to 7, rebuilt from the module tree in a checkpoint.

The checkpoint holds every layer with its settings, so nothing here describes a particular network:
each block only says how its children are wired.
"""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from ..core.findings import Finding


class Block(nn.Module):
    def __init__(self, **parts: object) -> None:
        super().__init__()
        for name, part in parts.items():
            setattr(self, name, part)

    def __getattr__(self, name: str) -> Any:  # The parts are known only at run time.
        return super().__getattr__(name)


class Conv(Block):
    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        if hasattr(self, "bn"):  # A fused checkpoint has none.
            x = self.bn(x)
        return self.act(x)


class Focus(Block):
    def forward(self, x: Tensor) -> Tensor:
        starts = [(0, 0), (1, 0), (0, 1), (1, 1)]
        quarters = [x[:, :, row::2, column::2] for row, column in starts]
        return self.conv(torch.cat(quarters, dim=1))


class Bottleneck(Block):
    def forward(self, x: Tensor) -> Tensor:
        change = self.cv2(self.cv1(x))
        return x + change if self.add else change


class BottleneckCSP(Block):
    def forward(self, x: Tensor) -> Tensor:
        deep = self.cv3(self.m(self.cv1(x)))
        both = torch.cat([deep, self.cv2(x)], dim=1)
        return self.cv4(self.act(self.bn(both)))


class C3(Block):
    def forward(self, x: Tensor) -> Tensor:
        deep = self.m(self.cv1(x))
        return self.cv3(torch.cat([deep, self.cv2(x)], dim=1))


class SPP(Block):
    def forward(self, x: Tensor) -> Tensor:
        narrow = self.cv1(x)
        return self.cv2(torch.cat([narrow, *(pool(narrow) for pool in self.m)], dim=1))


class SPPF(Block):
    def forward(self, x: Tensor) -> Tensor:
        pooled = [self.cv1(x)]
        for _ in range(3):
            pooled.append(self.m(pooled[-1]))
        return self.cv2(torch.cat(pooled, dim=1))


class Concat(Block):
    def forward(self, maps: list[Tensor]) -> Tensor:
        return torch.cat(maps, dim=self.d)


class Detect(Block):
    """Rows of centre x, centre y, width, height (in input pixels), objectness and class scores."""

    anchors: Tensor  # (levels, anchors, 2), in cells.

    def forward(self, maps: list[Tensor]) -> Tensor:
        rows = []
        levels = zip(self.m, maps, self.anchors.unbind(), self.strides, strict=True)
        for head, features, anchors, stride in levels:
            raw = head(features)
            batch, _, height, width = raw.shape
            by_anchor = raw.view(batch, self.na, self.no, height, width)
            cells = by_anchor.permute(0, 1, 3, 4, 2).sigmoid()
            columns = torch.arange(width).type_as(raw)
            lines = torch.arange(height).type_as(raw)
            grids = [columns.expand(height, -1), lines[:, None].expand(-1, width)]
            corner = torch.stack(grids, dim=2)
            centre = (corner + cells[..., :2] * 2 - 0.5) * stride
            size = (cells[..., 2:4] * 2) ** 2 * (anchors * stride).view(1, -1, 1, 1, 2)
            rows.append(torch.cat([centre, size, cells[..., 4:]], dim=4).flatten(1, 3))
        return torch.cat(rows, dim=1)


class Model(Block):
    pretrained_cfg = {"mean": (0.0,), "std": (1.0,)}  # Pixels in 0..1, in the form that timm uses.

    def forward(self, image: Tensor) -> Tensor:
        outputs: list[Tensor] = []
        for block in self.model:  # `f` lists the earlier blocks that feed this one.
            earlier = outputs or [image]
            if isinstance(block.f, int):
                outputs.append(block(earlier[block.f]))
            else:
                outputs.append(block([earlier[index] for index in block.f]))
        return outputs[-1]

    def decoding(self) -> dict[str, Any]:
        """What a host needs to turn the raw maps into boxes."""
        head = self.model[-1]
        pixels = head.anchors * torch.tensor(head.strides).view(-1, 1, 1)
        return {
            "kind": "yolov5",
            "names": self.names,
            "strides": head.strides,
            "anchors": pixels.tolist(),
        }


BLOCKS: dict[str, type[Block]] = {
    block.__name__: block
    for block in (Conv, Focus, Bottleneck, BottleneckCSP, C3, SPP, SPPF, Concat, Detect)
}
BLOCKS["DWConv"] = Conv
BLOCK_SETTINGS = ("add", "d", "na", "nc", "no")
TORCH_LAYERS = """
    Conv2d BatchNorm2d MaxPool2d Upsample ZeroPad2d Identity Dropout SiLU Hardswish LeakyReLU ReLU
    ReLU6 Mish GELU ELU PReLU Sigmoid Tanh ConvTranspose2d
""".split()


def kind_of(saved: object) -> str:
    name = type(saved).__name__
    return {"SyncBatchNorm": "BatchNorm2d", "Swish": "SiLU"}.get(name, name)


def rebuild(saved: object) -> nn.Module:
    """A working module from the inert copy of a pickled one. The weights are loaded afterwards."""
    kind = kind_of(saved)
    settings = vars(saved)
    parts = {key: rebuild(part) for key, part in settings["_modules"].items() if part is not None}
    module: nn.Module
    if kind in ("Sequential", "ModuleList"):
        module = nn.Sequential(*parts.values())
    elif kind in BLOCKS:
        arguments = {key: settings[key] for key in BLOCK_SETTINGS if key in settings}
        module = BLOCKS[kind](**parts, **arguments)
    else:
        layer = getattr(nn, kind)
        accepted = inspect.signature(layer).parameters
        arguments = {key: settings[key] for key in accepted if key in settings}
        if kind.startswith("Conv"):
            arguments["bias"] = settings["_parameters"].get("bias") is not None
        module = layer(**arguments)
    vars(module)["f"] = settings.get("f", -1)
    return module


def from_checkpoint(saved: Any, weights: dict[str, Tensor]) -> tuple[Model, dict[str, Tensor]]:
    """The model for an inert copy of a pickled one, and its weights, which are not loaded yet."""
    blocks = rebuild(vars(saved)["_modules"]["model"])
    head: Any
    head_name, head = list(blocks.named_children())[-1]
    weights = dict(weights)
    prefix = f"model.{head_name}."
    strides = saved.stride.float()
    vars(head)["strides"] = strides.tolist()
    # Up to release 5 this copy, in pixels, is the one that decodes.
    if prefix + "anchor_grid" in weights:
        pixels = weights.pop(prefix + "anchor_grid").float().view(len(strides), -1, 2)
        weights[prefix + "anchors"] = pixels / strides.view(-1, 1, 1)
    head.register_buffer("anchors", torch.zeros(weights[prefix + "anchors"].shape))
    names = getattr(saved, "names", None) or range(getattr(head, "nc", head.no - 5))
    if isinstance(names, dict):
        names = names.values()
    names = [str(name) for name in names]
    model = Model(model=blocks, names=names, yaml=getattr(saved, "yaml", {}))
    return model.eval(), weights


def anchor_findings(model: Model) -> list[Finding]:
    """Training replaces anchors that fit the data badly, and says so only in its log."""
    listed = model.yaml.get("anchors")
    trained = torch.tensor(model.decoding()["anchors"]).flatten()
    if isinstance(listed, list):
        stock = torch.tensor(listed).flatten().float()
        if stock.shape == trained.shape and torch.allclose(stock, trained, rtol=0.01):
            return []
    message = (
        "Training chose other anchors than the model's YAML lists. portbook uses the trained ones."
    )
    fix = "On the board, take the anchors from manifest.json."
    return [Finding("trained-anchors", "note", message, fix)]

"""Whole architectures, with random weights and real BatchNorm statistics, on torch 1.3.1."""

import pytest
import torch
from torch import nn

from portbook.core.tensors import SAME, relative_error, run_model
from tests.helpers import codes, compile_py, ported, smooth_samples, with_statistics

pytestmark = pytest.mark.full
TORCHVISION = [
    "resnet50",
    "resnext50_32x4d",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "efficientnet_b0",
    "shufflenet_v2_x0_5",
    "squeezenet1_1",
    "deeplabv3_mobilenet_v3_large",
    "regnet_y_400mf",
    "googlenet",
    "vit",
]
TIMM = ["convnext_atto", "vit_tiny_patch16_224", "tf_efficientnet_lite0"]


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            conv = nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect")
            return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

        self.down = nn.ModuleList([block(3, 8), block(8, 16), block(16, 32)])
        self.grow = nn.ModuleList(
            [nn.ConvTranspose2d(32, 16, 2, 2), nn.ConvTranspose2d(16, 8, 4, 2, 1)]
        )
        self.up = nn.ModuleList([block(32, 16), block(16, 8)])
        self.out = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([grow(x), skips.pop()], 1))
        return self.out(x)


WARNINGS = {
    "deeplabv3_mobilenet_v3_large": {"unproven-operator"},  # Dilated depthwise convs.
    "vit": {"stored-operand"},  # The position table, and the class token.
    "vit_tiny_patch16_224": {"stored-operand"},
}


def build(name):
    import timm
    import torchvision

    if name == "unet":
        return UNet()
    if name == "vit":
        model = torchvision.models.VisionTransformer(64, 16, 3, 4, 64, 128)
        nn.init.normal_(model.heads.head.weight)  # It starts as zeros.
        return model
    if name in TORCHVISION:
        options = {
            "deeplabv3_mobilenet_v3_large": {"weights_backbone": None},
            "googlenet": {"init_weights": False},
        }
        return torchvision.models.get_model(name, **options.get(name, {}))
    return timm.create_model(name, **({"img_size": 64} if "patch" in name else {}))


@pytest.mark.parametrize("name", ["unet", *TORCHVISION, *TIMM])
def test_the_bundle_matches_the_users_model(name, tmp_path, legacy_python):
    folder = tmp_path / "offline"
    torch.manual_seed(0)
    samples = smooth_samples(1, 3, 64, 64, count=4)
    model = with_statistics(build(name), smooth_samples(1, 3, 64, 64, count=16, seed=1))
    done = ported(model, samples, folder, optimize=False)
    assert set(codes(done.findings)) == WARNINGS.get(name, set())
    first, second = torch.load(folder / "samples.pth", weights_only=False)
    # It reacts to its input.
    assert relative_error(first["chip_outputs"], second["chip_outputs"]) > 10 * SAME
    # The old interpreter is held against the user's own model here, not against portbook's graph.
    for sample in (first, second):
        sample["chip_outputs"] = list(run_model(model, sample["inputs"]))
    torch.save([first, second], folder / "samples.pth", _use_new_zipfile_serialization=False)
    ran = compile_py(legacy_python, folder)
    assert ran.returncode == 0 and "torch 1.3.1" in ran.stdout, ran.stdout

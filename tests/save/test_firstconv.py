"""firstconv, and detect.py's preprocessing, which must be calibration's."""

import json
import random
import runpy
import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from portbook.core.findings import InputError
from portbook.core.samples import Samples
from portbook.preprocessing import bilinear
from portbook.preprocessing.images import open_image, preprocess
from portbook.save.manifest import preprocessing
from portbook.targets.cambricon.bundle.write import SHIPPED
from tests.helpers import Net, ported, recipe_with

KEYS = {"firstconv": True, "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.25, 0.3]}
MEAN, STD = (torch.tensor(KEYS[key]).view(1, 3, 1, 1) for key in ("mean", "std"))
PIXELS = torch.randint(256, (8, 1, 3, 6, 8), generator=torch.Generator().manual_seed(0))
SAMPLES = Samples.of(((x / 255 - MEAN) / STD,) for x in PIXELS)


def two_convs(first=None):
    torch.manual_seed(0)
    return nn.Sequential(first or nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 2, 1))


def test_the_bundle_takes_pixels(tmp_path):
    done = ported(two_convs(), SAMPLES, tmp_path / "offline", extra_traffic=9, **KEYS)
    state, manifest = (
        torch.load(done.folder / "weights.pth", weights_only=False),
        (done.folder / "manifest.json"),
    )
    assert torch.allclose(state["0.input_mean"], 255 * MEAN)
    assert torch.allclose(state["0.input_std"], 255 * STD)
    manifest = json.loads(manifest.read_bytes())
    (spec,) = manifest["chip_inputs"]
    assert (spec["dtype"], spec["board_shape"]) == ("uint8", [1, 6, 8, 4])
    assert manifest["cost"]["model"]["bytes_in"] == 3 * manifest["cost"]["bundle"]["bytes_in"]
    assert torch.load(done.folder / "samples.pth", weights_only=False)[0]["pixels"][0].equal(
        PIXELS[0].byte()
    )
    assert "self[0](input_0)" in (done.folder / "model.py").read_text()
    # Less than half a pixel value never reaches the chip.
    (x,) = SAMPLES[0]
    assert done.port([x + 0.4 / 255 / STD])[0].equal(done.port([x])[0])


@pytest.mark.parametrize(
    ("model", "keys", "words"),
    [
        (two_convs(nn.Conv2d(3, 6, 1, groups=3)), {}, "one group"),
        (Net(lambda m, x: m.rest(x[..., ::2]), rest=two_convs()), {}, "goes to slice"),
        (Net(lambda m, x: m.a(x) + x, a=nn.Conv2d(3, 3, 1)), {}, "goes to add"),
        (two_convs(), {"mean": -0.5}, "within 0..255"),
        (two_convs(), {"mean": 0, "std": 1}, "the samples span"),
    ],
)
def test_it_is_refused_where_the_vendor_refuses_it(model, keys, words):
    with pytest.raises(InputError, match=words):
        ported(model, SAMPLES, **KEYS | keys)
    ported(model, SAMPLES, **KEYS | keys | {"firstconv": False, "optimize": False})


def random_photo(draw, path):
    mode = draw.choice(["RGB", "RGBA", "L", "P", "LA", "I;16"])
    size = draw.randint(5, 40), draw.randint(5, 40)
    values = np.random.default_rng(size).integers(0, 65536, (*size, 4))
    photo = Image.fromarray(values.astype(np.uint8)).convert(mode.replace("I;16", "L"))
    if mode == "I;16":
        photo = Image.fromarray(values[..., 0].astype(np.uint16))
    exif = Image.Exif()
    exif[0x0112] = draw.randint(1, 8)  # Its orientation.
    photo.save(path, exif=exif)


def test_prepare_equals_calibration(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "bilinear", bilinear)  # A bundle has a copy of it.
    draw, path = random.Random(0), tmp_path / "photo.png"
    shutil.copy(SHIPPED / "detect.py", tmp_path)
    for _ in range(150):
        shape = [1, draw.choice([1, 3, 4]), draw.randint(4, 24), draw.randint(4, 24)]
        recipe = recipe_with(
            calibration=str(tmp_path),
            input_shape=shape,
            resize=draw.choice(["crop", "letterbox", "stretch", "pad"]),
            channel_order=draw.choice(["rgb", "bgr"]),
            mean=[draw.random() for _ in range(draw.choice([1, shape[1]]))],
            std=draw.random() + 0.1,
            pixel_max=draw.choice([None, None, 200]),
            antialias=draw.choice([True, False]),
            pad_value=draw.randrange(256),
        )
        dtype = draw.choice(["float32", "float16", "uint8"])
        manifest = {"decoding": None, "preprocessing": preprocessing(recipe)}
        manifest |= {"inputs": [{"shape": shape}], "chip_inputs": [{"dtype": dtype}]}
        manifest |= {"chip": {"firstconv": dtype == "uint8"}}
        (tmp_path / "manifest.json").write_text(json.dumps(manifest))
        random_photo(draw, path)
        with Image.open(path) as photo:
            prepared = runpy.run_path(str(tmp_path / "detect.py"))["prepare"](photo)
        expected = preprocess(open_image(path), recipe).permute(0, 2, 3, 1)
        assert prepared.dtype == dtype and prepared.flags.c_contiguous
        if dtype == "uint8":
            raw = (expected * recipe.std[0] + torch.tensor(recipe.mean)) * (recipe.pixel_max or 255)
            assert prepared.shape[3] == 4
            assert np.abs(prepared[..., : shape[1]] - raw.clamp(0, 255).numpy()).max() < 0.501
        else:
            assert np.array_equal(prepared, expected.numpy().astype(dtype))

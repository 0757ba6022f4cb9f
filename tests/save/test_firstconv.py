"""firstconv: the chip takes raw pixels."""

import json

import pytest
import torch
from torch import nn

from portbook.core.findings import InputError
from portbook.core.samples import Samples
from tests.helpers import Net, ported

KEYS = {"firstconv": True, "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.25, 0.3]}
MEAN, STD = (torch.tensor(KEYS[key]).view(1, 3, 1, 1) for key in ("mean", "std"))
PIXELS = torch.randint(256, (8, 1, 3, 6, 8), generator=torch.Generator().manual_seed(0))
SAMPLES = Samples.of(((x / 255 - MEAN) / STD,) for x in PIXELS)


def two_convs(first=None):
    torch.manual_seed(0)
    return nn.Sequential(first or nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 2, 1))


def test_the_bundle_takes_pixels(tmp_path):
    done = ported(
        two_convs(), SAMPLES, tmp_path / "offline", extra_traffic=9, keep_samples=True, **KEYS
    )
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

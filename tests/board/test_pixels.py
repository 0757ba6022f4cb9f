"""The C++ preprocessing gives the very values that calibration saw."""

import io
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from portbook.preprocessing.images import preprocess
from tests.helpers import recipe_with

pytestmark = pytest.mark.full

RESIZES = ["crop", "letterbox", "stretch", "pad"]  # In the order of config.h, as are the next two.
FORMATS = ["grey", "rgb", "bgr"]
TYPES = {np.float32: 0, np.float16: 1, np.uint8: 6}
# Single pixels, halves that round to even, no change, one axis alone, and Pillow's tall images.
EDGES = [(1, 1), (1, 90), (90, 1), (64, 5), (64, 7), (32, 24), (32, 50), (50, 24), (3, 400)]


@pytest.fixture(scope="module", params=["sanitized", "aarch64"])
def program(request, tmp_path_factory):
    source, program = (
        Path(__file__).with_name("pixels.cpp"),
        tmp_path_factory.mktemp("p") / "pixels",
    )
    if request.param == "aarch64":
        return request.getfixturevalue("arm").link(program, source)
    return [request.getfixturevalue("sanitized").link(program, source, groups=("src", "double"))]


def output_of(command, given):
    done = subprocess.run(command, input=given, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout


def make_case(random, photo_size, size, resize):
    """The bytes for pixels.cpp, and the NHWC values that portbook's own preprocessing gives."""
    form, kind = random.integers(3), list(TYPES)[random.integers(3)]
    channels, order = int(random.choice([1, 3, 3, 4])), str(random.choice(["rgb", "bgr"]))
    keys = {"pixel_max": 1, "mean": [0] * channels, "std": [1] * channels}  # As raw as firstconv's.
    if kind != np.uint8:
        mean, std = random.uniform(0.1, 1, (2, channels)).tolist()
        keys = {"pixel_max": int(random.choice([1, 255])), "mean": mean, "std": std}
    keys |= {"antialias": bool(random.integers(2)), "pad_value": int(random.integers(256))}
    shape = [1, channels, size[1], size[0]]
    recipe = recipe_with(input_shape=shape, resize=resize, channel_order=order, **keys)

    pixels = random.integers(0, 256, (*photo_size[::-1], 3), dtype=np.uint8)
    pixels = pixels[..., 0] if FORMATS[form] == "grey" else pixels
    expected = preprocess(Image.fromarray(pixels), recipe)[0].permute(1, 2, 0).numpy().astype(kind)
    if kind == np.uint8:
        expected = np.pad(expected, [(0, 0), (0, 0), (0, 4 - channels)])

    rows = (pixels[..., ::-1] if FORMATS[form] == "bgr" else pixels).reshape(len(pixels), -1)
    rows = np.pad(rows, [(0, 0), (0, random.integers(2) * 5)])
    numbers = [*photo_size, rows.shape[1], form, *size, channels, RESIZES.index(resize)]
    numbers += [order == "bgr", TYPES[kind], recipe.antialias, recipe.pad_value, recipe.pixel_max]
    numbers += [*(recipe.mean * 4)[:4], *(recipe.std * 4)[:4]]
    return struct.pack("12i9f", *numbers) + rows.tobytes(), expected


def test_every_value_equals_pythons(program):
    random = np.random.default_rng(0)
    sizes = [(edge, (32, 24)) for edge in EDGES] + [((641, 479), (224, 224))]
    sizes += [
        (random.integers(1, 200, 2).tolist(), random.integers(1, 70, 2).tolist())
        for _ in range(100)
    ]
    cases = {
        f"{resize} from {photo} to {size}": make_case(random, photo, size, resize)
        for photo, size in sizes
        for resize in RESIZES
    }
    output = io.BytesIO(
        output_of([*program, "photos"], b"".join(case for case, _ in cases.values()))
    )
    for title, (_, expected) in cases.items():
        other_item, ours = np.frombuffer(output.read(2 * expected.nbytes), expected.dtype).reshape(
            2, *expected.shape
        )
        assert np.array_equal(ours, expected) and not other_item.any(), title


def test_half_precision_rounds_as_pytorch_does(program):
    every = torch.arange(2**16).to(torch.int16).view(torch.half).float()
    finite = every[every.isfinite()].sort().values
    ties = (finite[1:] + finite[:-1]) / 2
    near = [ties.nextafter(ties * factor) for factor in (0, 2)]
    floats = torch.cat([every, ties, *near, torch.tensor([65519.9, 65520, -1e30, 1e-30])])
    output = output_of([*program, "halves"], floats.numpy().tobytes())
    halves = np.frombuffer(output, np.float16, len(floats))
    assert np.array_equal(halves, floats.half().numpy(), equal_nan=True)
    assert np.array_equal(np.frombuffer(output[halves.nbytes :], np.float32), every, equal_nan=True)

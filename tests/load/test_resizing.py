"""`antialias` and `pad_value` give the pixels that the model was trained with."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from portbook.preprocessing.images import preprocess
from tests.helpers import recipe_with


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_without_antialias_it_is_plain_bilinear(seed, dtype):
    random = np.random.default_rng(seed)
    old, new = random.integers(1, 90, (2, 2)).tolist()
    pixels = random.integers(0, 256, old).astype(dtype)
    recipe = recipe_with(input_shape=[1, 1, *new], resize="stretch", antialias=False, pixel_max=1)
    exact = functional.interpolate(torch.tensor(pixels)[None, None].float(), new, mode="bilinear")
    error = (preprocess(Image.fromarray(pixels), recipe) - exact).abs().max()
    assert error < (1 if dtype == np.uint8 else 0.01)


def test_it_rounds_as_opencv_does():
    pixels = (np.arange(35).reshape(5, 7) * 37 % 256).astype(np.uint8)
    recipe = recipe_with(input_shape=[1, 1, 2, 9], resize="stretch", antialias=False, pixel_max=1)
    # From cv2.resize(pixels, (9, 2)) of OpenCV 5.1.
    assert preprocess(Image.fromarray(pixels), recipe)[0, 0].tolist() == [
        [2, 27, 56, 84, 113, 142, 171, 200, 224],
        [10, 34, 63, 92, 121, 149, 178, 207, 232],
    ]


@pytest.mark.parametrize("resize", ["letterbox", "pad"])
def test_the_padding_has_pad_value(resize):
    recipe = recipe_with(input_shape=[1, 3, 8, 16], resize=resize, pad_value=0)
    x = preprocess(Image.new("RGB", (4, 4), "white"), recipe)
    assert x.unique().tolist() == [0, 1] and x.mean() == 0.5

"""Draw an answer on its photo. Boxes get their numbers, since a class's name may need any font."""

from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw

LEAST_SIDE = 320  # A smaller picture is enlarged, so that the numbers fit.


def colour_of(number: int) -> Any:
    return ImageColor.getrgb("hsl({}, 100%, 60%)".format((60 + 137 * number) % 360))


def stretched(x: np.ndarray) -> Image.Image:
    """The last three axes as a picture, from the darkest value to the brightest."""
    planes = x.reshape((-1,) + x.shape[-2:]).astype(float)
    planes = planes[:3] if len(planes) in (3, 4) else planes[[0, 0, 0]]
    planes = (planes - planes.min()) / max(planes.max() - planes.min(), 1e-12)
    return Image.fromarray((255 * planes).round().astype(np.uint8).transpose(1, 2, 0).copy())


def in_colour(photo: Image.Image) -> Image.Image:
    is_deep = photo.mode == "F" or photo.mode.startswith("I")
    return stretched(np.asarray(photo)) if is_deep else photo.convert("RGBA").convert("RGB")


def with_mask(picture: Image.Image, mask: np.ndarray) -> Image.Image:
    """Class 0 is left as it is."""
    pixels = np.array(picture)
    mask = np.asarray(Image.fromarray(mask.astype(np.int32)).resize(picture.size, 0))
    for number in np.unique(mask[mask > 0]):
        pixels[mask == number] = pixels[mask == number] / 2 + np.array(colour_of(number)) / 2
    return Image.fromarray(pixels)


def with_boxes(picture: Image.Image, boxes: list) -> Image.Image:
    scale = max(1, LEAST_SIDE // max(picture.size))
    picture = picture.resize((scale * picture.width, scale * picture.height), 0)
    zoom = max(2, max(picture.size) // 400)
    pen = ImageDraw.Draw(picture)
    for box in boxes:
        x1, y1, x2, y2 = (scale * value for value in box["box"])
        outline = [(x1, y1), (x2, y1), (x2, y2), (x1, y2), (x1, y1)]
        pen.line(outline, colour_of(box["class"]), zoom)
    tags = []  # type: list
    for number, box in enumerate(boxes, 1):
        tag = Image.new("RGB", (6 * len(str(number)) + 2, 12), colour_of(box["class"]))
        ImageDraw.Draw(tag).text((1, 0), str(number), "black")
        tag = tag.resize((zoom * tag.width, zoom * tag.height))
        corner = [scale * value for value in box["box"][:2]]
        tags.append(free_spot(corner, tag.size, picture.size, tags))
        picture.paste(tag, tags[-1])
    return picture


def free_spot(corner: Any, size: Any, whole: Any, taken: list) -> tuple:
    """Left, top, right and bottom of a tag: near this corner, inside, and on no other tag."""
    steps = sorted(np.ndindex(7, 7), key=lambda step: (step[0] - 3) ** 2 + (step[1] - 3) ** 2)
    starts = corner + (np.array(steps) - 3) * size
    spots = [
        (left, top, left + size[0], top + size[1])
        for left, top in starts.clip(0, np.subtract(whole, size).clip(0)).astype(int).tolist()
    ]

    def is_free(a: tuple) -> bool:
        return all(a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1] for b in taken)

    return next(filter(is_free, spots), spots[0])

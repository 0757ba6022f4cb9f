"""Drawn samples with exact labels, so that the demo and the cases need no download."""

import string
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SHAPES = ("disc", "cross", "frame", "square", "ring", "diamond", "triangle", "saltire")


def paint_shape(
    pixels: np.ndarray, shape: int, centre: np.ndarray, radius: float, colour: np.ndarray
) -> None:
    rows, columns = np.indices(pixels.shape[:2])
    x, y = np.abs(columns - centre[0]) / radius, (rows - centre[1]) / radius
    round_, square = np.hypot(x, y), np.maximum(x, abs(y))
    inside = (
        round_ < 1,
        (square < 1) & (np.minimum(x, abs(y)) < 0.3),
        (square < 1) & (square > 0.6),
        square < 0.85,
        (round_ < 1) & (round_ > 0.6),
        x + abs(y) < 1.1,
        (y < 0.8) & (2 * x < y + 1),
        (square < 0.9) & (abs(x - abs(y)) < 0.35),
    )[shape]
    pixels[inside] = colour


def scene(seed: int, width: int = 160, height: int = 120) -> tuple[Image.Image, np.ndarray]:
    """Discs, crosses and frames, with YOLO label rows: class, centre x, centre y, width, height."""
    random = np.random.default_rng(seed)
    pixels = np.full((height, width, 3), random.uniform(0.2, 0.6, 3))
    rows: list[tuple[int, float, float, float]] = []
    for _ in range(5):
        radius, shape = random.uniform(9, 26), int(random.integers(3))
        x, y = centre = random.uniform(radius, [width - radius, height - radius])
        if all(max(abs(x - u), abs(y - v)) > radius + other for _, u, v, other in rows):
            colour = pixels[0, 0] + random.choice([-0.6, 1], 3) * random.uniform(0.15, 0.4, 3)
            paint_shape(pixels, shape, centre, radius, colour)
            rows.append((shape, x, y, radius))
    pixels += random.normal(0, 0.04, pixels.shape)
    labels = np.array(
        [(s, x / width, y / height, 2 * r / width, 2 * r / height) for s, x, y, r in rows]
    )
    return Image.fromarray((pixels.clip(0, 1) * 255).astype(np.uint8)), labels


def page(seed: int, size: int = 128) -> tuple[Image.Image, Image.Image]:
    """Words on noisy paper, and the mask of where they are."""
    random = np.random.default_rng(seed)
    paper = random.uniform(130, 240, 3) + random.normal(0, 8, (size, size, 3))
    image, mask = Image.fromarray(paper.clip(0, 255).astype(np.uint8)), Image.new("L", (size, size))
    pen, ink = ImageDraw.Draw(image), tuple(random.integers(0, 90, 3).tolist())
    for _ in range(2):  # Strokes that are not text.
        pen.line(random.integers(0, size, 4).tolist(), fill=ink)
    top = int(random.integers(2, 20))
    while top < size - 24:
        font = ImageFont.load_default(int(random.integers(12, 22)))
        word = "".join(
            random.choice(list(string.ascii_letters + string.digits), random.integers(3, 8))
        )
        corner = (int(random.integers(2, size // 2)), top)
        pen.text(corner, word, font=font, fill=ink)
        box = pen.textbbox(corner, word, font=font)
        ImageDraw.Draw(mask).rectangle(box, fill=255)
        top = int(box[3] + random.integers(6, 24))
    return image, mask


def write_samples(
    kind: str, folder: Path, calibration: int = 32, evaluation: int = 48
) -> dict[str, str]:
    """Write 'scenes' or 'pages' as a user would keep them, and return the recipe keys for them."""
    folders = {key: folder / key for key in ("calibration", "evaluation", "labels")}
    for path in folders.values():
        path.mkdir(parents=True, exist_ok=True)
    for seed in range(calibration + evaluation):
        if kind == "pages":
            image, mask = page(seed)
            mask.save(folders["labels"] / f"{seed:03}.png")
        else:
            image, rows = scene(seed)
            np.savetxt(folders["labels"] / f"{seed:03}.txt", rows, fmt="%g")
        image.save(
            folders["calibration" if seed < calibration else "evaluation"] / f"{seed:03}.png"
        )
    return {key: str(path) for key, path in folders.items()}

"""Drawn samples with exact labels, so that the demo and the cases need no download."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .recogniser import CHARACTERS

SHAPES = ("disc", "cross", "frame", "square", "ring", "diamond", "triangle", "saltire")


def paint_shape(
    pixels: np.ndarray, shape: int, centre: np.ndarray, radius: float, colour: np.ndarray
) -> None:
    rows, columns = np.indices(pixels.shape[:2])
    x, y = np.abs(columns - centre[0]) / radius, (rows - centre[1]) / radius
    round_, square = np.hypot(x, y), np.maximum(x, abs(y))
    inside = {
        "disc": round_ < 1,
        "cross": (square < 1) & (np.minimum(x, abs(y)) < 0.3),
        "frame": (square < 1) & (square > 0.6),
        "square": square < 0.85,
        "ring": (round_ < 1) & (round_ > 0.6),
        "diamond": x + abs(y) < 1.1,
        "triangle": (y < 0.8) & (2 * x < y + 1),
        "saltire": (square < 0.9) & (abs(x - abs(y)) < 0.35),
    }
    pixels[inside[SHAPES[shape]]] = colour


def scene(seed: int, width: int = 160, height: int = 120) -> tuple[Image.Image, np.ndarray]:
    """Discs, crosses and frames, with YOLO label rows: class, centre x, centre y, width, height."""
    random = np.random.default_rng(seed)
    pixels = np.full((height, width, 3), random.uniform(0.2, 0.6, 3))
    rows: list[tuple[int, float, float, float]] = []
    for _ in range(5):
        radius = random.uniform(9, 26)
        shape = int(random.integers(3))
        x, y = centre = random.uniform(radius, [width - radius, height - radius])
        if all(max(abs(x - u), abs(y - v)) > radius + other for _, u, v, other in rows):
            colour = pixels[0, 0] + random.choice([-0.6, 1], 3) * random.uniform(0.15, 0.4, 3)
            paint_shape(pixels, shape, centre, radius, colour)
            rows.append((shape, x, y, radius))
    pixels += random.normal(0, 0.04, pixels.shape)
    labels = [(s, x / width, y / height, 2 * r / width, 2 * r / height) for s, x, y, r in rows]
    return Image.fromarray((pixels.clip(0, 1) * 255).astype(np.uint8)), np.array(labels)


class Word(NamedTuple):
    text: str
    box: tuple[int, int, int, int]  # Left, top, right, bottom.


def written_page(seed: int, size: int = 128) -> tuple[Image.Image, list[Word]]:
    """Words on noisy paper."""
    random = np.random.default_rng(seed)
    paper = random.uniform(130, 240, 3) + random.normal(0, 8, (size, size, 3))
    image = Image.fromarray(paper.clip(0, 255).astype(np.uint8))
    pen = ImageDraw.Draw(image)
    ink = tuple(random.integers(0, 90, 3).tolist())
    for _ in range(2):  # Strokes that are not text.
        pen.line(random.integers(0, size, 4).tolist(), fill=ink)
    words = []
    top = int(random.integers(2, 20))
    while top < size - 24:
        font = ImageFont.load_default(int(random.integers(12, 22)))
        text = "".join(random.choice(list(CHARACTERS), random.integers(3, 8)))
        corner = (int(random.integers(2, size // 2)), top)
        pen.text(corner, text, font=font, fill=ink)
        left, upper, right, bottom = map(int, pen.textbbox(corner, text, font=font))
        words.append(Word(text, (left, upper, right, bottom)))
        top = int(bottom + random.integers(6, 24))
    return image, words


def page(seed: int, size: int = 128) -> tuple[Image.Image, Image.Image]:
    """A page, and the mask of where its words are."""
    image, words = written_page(seed, size)
    mask = Image.new("L", image.size)
    for word in words:
        ImageDraw.Draw(mask).rectangle(word.box, fill=255)
    return image, mask


def lines_of(seed: int) -> list[tuple[Image.Image, str]]:
    """The whole words of a page, each cut out with a margin, and their texts."""
    image, words = written_page(seed)
    whole = [word for word in words if word.box[2] + 2 <= image.width]
    return [(cut_out(image, word.box), word.text) for word in whole]


def cut_out(image: Image.Image, box: Sequence[float]) -> Image.Image:
    left, top, right, bottom = box[:4]
    return image.crop((left - 2, top - 2, right + 2, bottom + 2))


def write_scene(seed: int, photo: Path, labels: Path) -> None:
    image, rows = scene(seed)
    image.save(photo)
    np.savetxt(labels / f"{photo.stem}.txt", rows, fmt="%g")


def write_page(seed: int, photo: Path, labels: Path) -> None:
    image, mask = page(seed)
    image.save(photo)
    mask.save(labels / photo.name)


def write_words(seed: int, photo: Path, labels: Path) -> None:
    """In ICDAR's form: four corners, then the text."""
    image, words = written_page(seed)
    image.save(photo)
    rows = []
    for text, (left, top, right, bottom) in words:
        rows.append(f"{left},{top},{right},{top},{right},{bottom},{left},{bottom},{text}\n")
    (labels / f"gt_{photo.stem}.txt").write_text("".join(rows), encoding="utf-8")


def write_line(seed: int, photo: Path, labels: Path) -> None:
    lines = lines_of(seed) or lines_of(seed + 5000)  # Another page, if no word fits this one.
    image, text = lines[0]
    image.save(photo)
    with (labels / "lines.csv").open("a", encoding="utf-8") as table:
        table.write(f"{photo.name},{text}\n")


WRITERS = {"scenes": write_scene, "pages": write_page, "words": write_words, "lines": write_line}


def write_samples(
    kind: str, folder: Path, calibration: int = 32, evaluation: int = 100
) -> dict[str, str]:
    """Write drawn samples and their labels, as a user would keep them.

    Args:
        kind: "scenes" with YOLO labels, "pages" with masks, "words" with ICDAR's boxes, or
            "lines" with their texts.
        folder: Where to put them.
        calibration: How many calibration images to draw.
        evaluation: How many evaluation images to draw.

    Returns:
        The recipe keys `calibration`, `evaluation` and `labels`, with their paths.
    """
    paths = {key: folder / key for key in ("calibration", "evaluation", "labels")}
    for path in paths.values():
        path.mkdir(parents=True, exist_ok=True)
    labels = paths["labels"]
    if kind == "lines":
        (labels / "classes.txt").write_text("\n".join(CHARACTERS), encoding="utf-8")
        paths["labels"] = labels / "lines.csv"
        paths["labels"].write_text("file,text\n", encoding="utf-8")
    for seed in range(calibration + evaluation):
        photos = paths["calibration" if seed < calibration else "evaluation"]
        WRITERS[kind](seed, photos / f"{seed:03}.png", labels)
    return {key: str(path) for key, path in paths.items()}

"""What the pictures show, read from matplotlib's own objects and from the pixels."""

import io
import warnings
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

from portbook import Job, views
from portbook.core.samples import Samples
from portbook.tasks import as_task
from portbook.tasks.compare import compare
from portbook.tasks.drawing import shortened
from portbook.views import picture
from tests.helpers import smooth_samples


def drawn_with(names):
    task = replace(as_task("classification"), class_names=names)
    models = {"float": lambda x: (torch.tensor([[0.9, 0.1]]),)}
    return views.predictions(models, smooth_samples(1, 3, 8, 8), ["0"], task).png


@pytest.mark.skipif(not picture.chinese_font(), reason="needs a font with Chinese characters")
def test_chinese_names_are_drawn_with_an_installed_font():
    # With no font, every character is the same empty box.
    assert drawn_with(["苹果", "香蕉"]) != drawn_with(["汽车", "飞机"])


def test_without_a_font_one_picture_says_how_to_get_one(monkeypatch):
    monkeypatch.setattr(picture, "chinese_font", list)
    monkeypatch.setattr(picture, "unsaid", ["Install a font."])
    with warnings.catch_warnings(action="error"):
        drawn_with(["apple", "banana"])
        assert picture.unsaid
        first, second, third = (drawn_with(["苹果", "香蕉"]) for _ in range(3))
    assert first != second == third


def test_shortened_names_stay_distinct():
    random = np.random.default_rng(0)
    for _ in range(200):
        stem = "x" * random.integers(40)
        names = [
            "".join(
                np.insert(list(stem), random.integers(len(stem) + 1), letter) if stem else letter
            )
            for letter in "abc"
        ]
        short = shortened(names, 14)
        assert len(set(short)) == 3
        assert all(len(line) <= 14 for name in short for line in name.splitlines())


@pytest.fixture
def red_photos(tmp_path):
    for folder in ("pear", "apple"):
        (tmp_path / "photos" / folder).mkdir(parents=True)
        Image.new("RGB", (8, 8), "red").save(tmp_path / "photos" / folder / "0.png")
    source = (
        "from torch import nn\ndef net(): return nn.Sequential(nn.Flatten(), nn.Linear(192, 2))"
    )
    (tmp_path / "m.py").write_text(source)
    keys = {"model": f"{tmp_path}/m.py:net", "input_shape": [1, 3, 8, 8]}
    return keys | {"calibration": tmp_path / "photos"}


@pytest.mark.parametrize("order", ["rgb", "bgr"])
def test_a_red_photo_is_drawn_red(red_photos, order):
    job = Job.from_recipe(red_photos, channel_order=order, mean=[0.1, 0.5, 0.9], std=[1, 0.2, 0.3])
    pixels = np.array(Image.open(io.BytesIO(views.show_samples(job.calibration).png)))[..., :3]
    assert (pixels == (255, 0, 0)).all(2).mean() > 0.1
    assert not (pixels == (0, 0, 255)).all(2).any()


def test_folders_of_classes_give_their_names(red_photos):
    photos = red_photos["calibration"]
    job = Job.from_recipe(red_photos, task="classification", evaluation=photos, labels=photos)
    assert job.task.label_text(job.evaluation.labels("pear/0.png")) == "label: pear"


@pytest.fixture
def figures(monkeypatch):
    """Each figure that is saved."""
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda x, *a, **k: (save(x, *a, **k), saved.append(x)))
    return saved


def is_inside(inner, outer):
    return outer.padded(1).contains(*inner.min) and outer.padded(1).contains(*inner.max)


@pytest.mark.parametrize("shape", [(32, 32), (480, 640), (640, 320)])
def test_tags_stay_inside_and_apart_and_the_legend_has_whole_names(figures, shape):
    names = [f"{'未佩戴安全帽的施工人员' * 2}{n}号{'位于脚手架下方' * 2}" for n in range(120)]
    generator, size = torch.Generator().manual_seed(0), torch.tensor(shape).flip(0)
    corners = (torch.rand(12, 2, generator=generator) * 3).floor() / 2 * size  # Many are equal.
    scores, numbers = torch.linspace(0.5, 0.9, 12), torch.arange(12) * 10.0
    rows = torch.column_stack([corners, corners + size / 3, scores, numbers])
    task = replace(as_task("detection"), decode=lambda outputs: outputs[0], class_names=names)
    models = {"float": lambda x: (rows,), "port": lambda x: (rows[:5],)}
    views.predictions(models, smooth_samples(1, 3, *shape, count=1), ["0"], task)
    _, panel, _, legend = figures[0].axes
    assert [text.get_text() for text in panel.texts] == [str(n) for n in range(110, -1, -10)]
    tags = [text.get_window_extent(dpi=figures[0].dpi) for text in panel.texts]
    assert all(is_inside(tag, panel.bbox) for tag in tags)
    assert not any(a.overlaps(b) for a, b in combinations(tags, 2))
    text = "".join(legend.texts[0].get_text().split())
    assert all(f"{n}:{names[n]}" in text for n in range(0, 120, 10))
    assert is_inside(legend.texts[0].get_window_extent(dpi=figures[0].dpi), figures[0].bbox)


def test_the_quoted_range_is_that_of_all_samples():
    samples = Samples.of((torch.full((1, 4), 77.0 if n == 1 else -1.0),) for n in range(40))
    assert "values from -1 to 77" in views.show_samples(samples).reading


def test_a_rung_that_is_not_kept_says_why(figures):
    job = Job.from_recipe({"model": "demo:shapes"})
    views.ladder(job.quantization)
    labels = [label.get_text() for label in figures[0].axes[0].get_yticklabels()]
    dropped = [label for label in labels if "not kept" in label]
    assert dropped and all(label.partition("not kept: ")[2] for label in dropped)


def test_the_pager_is_worst_first():
    generator = torch.Generator().manual_seed(0)
    samples = Samples.of((torch.randn(1, 5, generator=generator) + n,) for n in range(12))
    models = {"float": tuple, "port": lambda x: (x[0].round(),)}
    order = compare(*models.values(), samples, "classification").worst_first
    shown = []
    for reading in views.predictions(models, samples, order, "classification").reading.split(". "):
        shown.append(("are the same" in reading, int(reading.split()[-2])))
    assert shown == sorted(shown) and not shown[0][0] and shown[-1][0]

"""Seeded properties: what is written reads back the same, for recipes and for labels."""

import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from portbook.core.recipe import make_recipe, read_recipe, recipe_text
from portbook.tasks.labels.classes import read_table
from portbook.tasks.labels.tables import read_texts
from portbook.tasks.labels.yolo import read_rows

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)
TROUBLE = " :#,'\"“”‘’[]{}-=`：层é$%&*!|\t\u00a0"
WORDS = st.text(TROUBLE + "ab1", min_size=1, max_size=8)
SHARES = st.floats(0, 1)
KEYS = st.fixed_dictionaries(
    {},
    optional={
        "weights_key": WORDS,
        "cut": st.lists(WORDS, max_size=3),
        "layer_bits": st.dictionaries(WORDS, st.sampled_from([8, 16]), max_size=3),
        "model_args": st.dictionaries(WORDS, WORDS | st.integers() | st.booleans(), max_size=3),
        "mean": st.lists(st.floats(-9, 9), min_size=1, max_size=3),
        "tolerance": SHARES,
        "extra_traffic": SHARES,
        "firstconv": st.booleans(),
    },
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("round_trips")


@seeded
@given(WORDS, KEYS)
def test_a_recipe(folder, name, keys):
    (photos := folder / f"set{name}").mkdir(exist_ok=True)
    recipe = make_recipe({"model": "a:b", "calibration": photos, "import_paths": [photos]} | keys)
    for text in (recipe_text(recipe), recipe_text(recipe, folder)):
        (folder / "recipe.yaml").write_text(text, encoding="utf-8-sig")
        assert read_recipe(folder / "recipe.yaml") == recipe


def write_table(path, rows, delimiter, line_end, encoding="utf-16"):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter, lineterminator=line_end).writerows(rows)


STYLES = st.tuples(st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]))


def test_a_short_table_in_utf_8(folder):
    write_table(folder / "labels.csv", [("file", "label"), ("xaa层0.jpg", 0)], ",", "\n", "utf-8")
    assert read_table(folder / "labels.csv") == [("xaa层0.jpg", 0)]


@seeded
@given(
    st.lists(st.integers(0, 999), min_size=1, max_size=6), st.text("a 层,é'", max_size=4), STYLES
)
def test_a_table_of_classes(folder, classes, name, style):
    rows = [(f"x{name}{index}.jpg", number) for index, number in enumerate(classes)]
    write_table(folder / "labels.csv", [("file", "label"), *rows], *style)
    assert read_table(folder / "labels.csv") == rows


@seeded
@given(st.lists(st.text("ab1 层,;\"'", min_size=1, max_size=6), min_size=1, max_size=5), STYLES)
def test_a_table_of_texts(folder, texts, style):
    rows = [(f"{index}.png", f"a{text}b") for index, text in enumerate(texts)]
    write_table(folder / "texts.csv", [("file", "text"), *rows], *style)
    assert read_texts(folder / "texts.csv", None) == rows


@seeded
@given(
    st.lists(st.tuples(st.integers(0, 79), SHARES, SHARES, SHARES, SHARES), max_size=4),
    st.sampled_from([" ", "  ", "\t"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_yolo_rows(folder, rows, gap, line_end):
    text = "".join(gap.join(map(repr, row)) + line_end for row in rows)
    (folder / "photo.txt").write_bytes(text.encode())
    assert [(row.number, *row.values) for row in read_rows(folder / "photo.txt")] == rows

import re

import pytest

from portbook import Job
from portbook.core.findings import InputError
from portbook.core.recipe import Recipe, keys_in, make_recipe, read_recipe, recipe_text
from tests.helpers import ROOT

CLEAN = "model: m.py:build\ninput_shape: [1, 3, 8, 8]\ntarget: mlu270\noptimize: false\nstd: 0.5\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "m.py").touch()

    def read(content):
        (tmp_path / "r.yaml").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return read_recipe(tmp_path / "r.yaml")

    return read


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.encode("utf-16"),
        "My port\n\n" + CLEAN,
        f"```yaml\n{CLEAN}```\n",
        "Model：m.py:build\nInput-Shape:\t1x3x8x8\nTARGET: MLU270\noptimize: No\nstd: 1/2\n",
    ],
)
def test_a_recipe_as_people_type_it(read, content):
    assert read(content) == read(CLEAN)


def test_paths_count_from_the_file_and_a_written_recipe_reads_back(read, tmp_path):
    recipe = read(CLEAN + "layer_bits: {0: 16, a.b: 8}\n")
    assert recipe.model == f"{tmp_path}/m.py:build" and read(recipe_text(recipe)) == recipe


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"calibraton": "x"}, "Did you mean 'calibration'"),
        ({"int16_share": "lots"}, "int16_share is 'lots'"),
        ({"tolerance": True}, "should be a number"),
        ({"target": "mlu370"}, "one of mlu220"),
        ({"core_number": 16}, r"on mlu220 should be one of \(1, 4\)"),
        ({"layer_bits": {"a": 4}}, "8 or 16"),
        ({"checkpoint": "missing.pth"}, "missing.pth does not exist"),
        ({"std": 0}, "above 0"),
    ],
)
def test_bad_keys_get_their_cause(keys, words):
    with pytest.raises(InputError, match=words):
        Job.from_recipe({"model": "demo:shapes"} | keys)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN + "target: cpu", "twice"),
        ("model: " + "[" * 50, "deeper than 20"),
        ("- a", "not a recipe"),
        ("a: [", "YAML"),
    ],
)
def test_bad_files_get_their_cause(read, content, words):
    with pytest.raises(InputError, match=words):
        read(content)


@pytest.mark.parametrize("name", ["set “A”", "“A”", "a, ‘b’, c", "no\u00a0break", "a\tb"])
def test_a_recipe_in_a_folder_with_odd_characters_reads_back(tmp_path, name):
    (folder := tmp_path / name).mkdir()
    recipe = make_recipe({"model": "a:b", "calibration": folder, "import_paths": [str(folder)]})
    for text in (recipe_text(recipe), recipe_text(recipe, tmp_path)):
        (tmp_path / "r.yaml").write_text(text, encoding="utf-8")
        assert read_recipe(tmp_path / "r.yaml") == recipe


def test_curly_quotes_count_only_around_a_value(read, tmp_path):
    (tmp_path / "set “A”").mkdir()
    recipe = read("model: “m.py:build”\r\ncalibration: set “A”\r\ncut: [‘a’, “b”]  # Two\r\n")
    assert (recipe.calibration, recipe.cut) == (str(tmp_path / "set “A”"), ["a", "b"])


def test_the_recipes_for_common_repositories_are_valid():
    page = (ROOT / "docs/repositories.md").read_text(encoding="utf-8")
    blocks = re.findall(r"(?s)```yaml\n(.*?)```", page)
    assert len(blocks) > 5
    for block in blocks:
        assert Recipe(**{"model": "a:b"} | keys_in(block, "The page")).task

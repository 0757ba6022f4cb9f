"""Text as people save it: UTF-8 and marked files are exact, and a code page is named."""

import codecs
import json

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

import portbook
from portbook.core.findings import InputError
from portbook.core.recipe import make_recipe, read_recipe
from portbook.core.text import decode, noting_code_pages
from portbook.workbook import open_run, stored
from tests import helpers

PROVINCES = "京津沪渝冀豫云辽黑湘皖鲁新苏浙赣鄂桂甘晋蒙陕吉闽贵粤青藏川宁琼"
MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
}


def code_pages(findings):
    return [found.message for found in findings if found.code == "code-page"]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff"), max_size=12))
@example("checkpoint: best猫.pt")
@example('<?xml version="1.0" encoding="gbk"?><name>猫</name>')
def test_utf_8_and_any_file_with_a_mark_are_exact(text):
    with noting_code_pages() as notes:
        assert decode(text.encode()) == text
        for encoding, mark in MARKS.items():
            assert decode(mark + text.encode(encoding)) == text
    assert notes == []


def test_gbk_is_misread_only_where_it_is_valid_utf_8():
    tables = {
        province: f"0.jpg,{province}A12345\n1.jpg,{province}B67890\n" for province in PROVINCES
    }
    misread = [
        province for province, table in tables.items() if decode(table.encode("gbk")) != table
    ]
    assert misread == [province for province in PROVINCES if is_utf_8(province.encode("gbk"))]
    assert len(misread) == 2


def is_utf_8(data):
    return "\ufffd" not in data.decode(errors="replace")


@pytest.mark.parametrize(
    ("folder", "encoding", "named"),
    [
        ("猫", "utf-8", None),
        ("Prüfbilder", "utf-8-sig", None),
        ("校准图片", "utf-16", None),
        ("photos", "utf-16-le", None),
        ("人脸检测的校准图片", "gbk", "gb2312"),
        ("陶喆拍摄的人脸检测校准图片", "gbk", "gb18030"),
        ("Prüfbilder", "cp1252", "1252"),
        ("données été", "cp1252", "1252"),
    ],
)
def test_a_recipe_names_a_folder_in_any_encoding(tmp_path, folder, encoding, named):
    (tmp_path / folder).mkdir()
    text = f"model: timm:resnet18\r\ncalibration: {folder}/\r\ninput_shape: [1, 3, 8, 8]\r\n"
    (tmp_path / "r.yaml").write_bytes(text.encode(encoding))
    job = portbook.Job.from_recipe(tmp_path / "r.yaml")
    assert job.recipe.calibration == str(tmp_path / folder)
    notes = code_pages(next(job.replace(target="cpu").checks(1)))
    assert [named in note for note in notes] == [True] * bool(named)


@pytest.mark.parametrize(("name", "words"), [("图", "as UTF-8"), ("人脸", "code page gb2312")])
def test_a_missing_path_in_a_code_page_gets_a_fix(tmp_path, name, words):
    (tmp_path / "r.yaml").write_bytes(f"model: timm:resnet18\ncalibration: {name}".encode("gbk"))
    with pytest.raises(InputError, match=words):
        read_recipe(tmp_path / "r.yaml")


@pytest.mark.full
def test_the_notebooks_and_the_commands_name_a_recipes_code_page(tmp_path):
    (tmp_path / "r.yaml").write_bytes("# 演示用的模型\nmodel: demo:shapes".encode("gbk"))
    run = open_run(tmp_path / "out", 1, tmp_path / "r.yaml")
    assert code_pages(run.finish().findings)
    printed = helpers.portbook("check", "r.yaml", "--json", cwd=tmp_path).stdout
    assert "code-page" in [found["code"] for found in json.loads(printed)["findings"]]
    log = "检测不到目标".encode("gbk")
    assert "code page gb2312" in helpers.portbook("explain", "-", cwd=tmp_path, stdin=log).text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk"])
def test_a_perfect_reader_of_one_provinces_plates_gets_them_all(tmp_path, encoding):
    characters = PROVINCES + "0123456789ABC"
    plates = [f"沪{'ABC'[number % 3]}{10000 + 2713 * number}" for number in range(32)]
    steps = [
        [step for character in plate for step in (characters.index(character) + 1, 0)]
        for plate in plates
    ]
    x = nn.functional.one_hot(torch.tensor(steps), len(characters) + 1).float()
    model = nn.Linear(x.shape[-1], x.shape[-1], bias=False)
    model.weight.data = 5 * torch.eye(x.shape[-1])
    (tmp_path / "classes.txt").write_text("\n".join(characters), encoding)
    rows = "".join(f"{number}.jpg,{plate}\n" for number, plate in enumerate(plates))
    (tmp_path / "labels.csv").write_text(rows, encoding)
    job = portbook.port(model.eval(), [x], [x], task="text", labels=tmp_path / "labels.csv")
    assert (job.score.original, job.score.samples) == (1, 32)
    named = [
        "labels.csv" in message and "classes.txt" in message
        for message in code_pages(job.findings(1))
    ]
    assert named == [True] * (encoding == "gbk")


@pytest.mark.parametrize("name", ["Nuë Gäbâ-Neçmîré", "Dago 👨‍🔬 ✅"])
def test_a_stored_recipe_is_never_taken_for_a_code_page(tmp_path, name):
    stored.store(tmp_path, make_recipe({"model": "timm:resnet18", "label_column": name}), None)
    assert stored.keys_in(tmp_path)["label_column"] == name

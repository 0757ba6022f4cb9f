"""Without POSIX's modules, through links, and with text in other encodings."""

import os
import subprocess
import sys

import pytest

from portbook.core.findings import InputError
from portbook.core.recipe import make_recipe, read_recipe
from portbook.workbook.stored import StoredRecipe
from tests.helpers import ROOT

# Other packages choose what to import by sys.platform, so only portbook loses these modules.
NO_POSIX = """
import builtins, os, sys
real = builtins.__import__
def without(name, globals=None, *args, **kwargs):
    is_ours = (globals or {}).get("__name__", "").startswith("portbook")
    if is_ours and name in ("fcntl", "pwd", "grp", "resource", "termios", "pty"):
        raise ImportError(name)
    return real(name, globals, *args, **kwargs)
builtins.__import__ = without
from portbook.workbook import open_run
del os.link, os.symlink, os.fork
print(open_run(sys.argv[1], 1).finish())
"""


def test_a_step_runs_without_posix_modules(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", NO_POSIX, tmp_path], text=True)
    assert "Step 1: pass" in printed and (tmp_path / "report.json").exists()


def test_imported_through_a_link_it_blames_the_users_line(tmp_path):
    (tmp_path / "linked").symlink_to(ROOT / "lib")
    case = ROOT / "tests/cases/device_numpy_round_trip.py"
    (tmp_path / "r.yaml").write_text(f"model: {case}:build\ncalibration: {case}:samples")
    done = subprocess.run(
        [sys.executable, "-m", "portbook", "check", tmp_path / "r.yaml"],
        env=os.environ | {"PYTHONPATH": str(tmp_path / "linked")},
        capture_output=True,
        text=True,
    )
    assert f"[host-read] {case}:" in done.stdout and "linked" not in done.stdout


@pytest.mark.parametrize(
    ("folder", "encoding"),
    [
        ("Prüfbilder", "cp1252"),
        ("données été", "cp1252"),
        ("人脸检测的校准图片", "gbk"),
        ("校准图片", "utf-16"),
        ("Prüfbilder", "utf-16-le"),
        ("Prüfbilder", "utf-8-sig"),
    ],
)
def test_a_recipe_names_a_folder_in_any_encoding(tmp_path, folder, encoding):
    (tmp_path / folder).mkdir()
    text = f"model: timm:resnet18\r\ncalibration: {folder}/\r\ninput_shape: [1, 3, 8, 8]\r\n"
    (tmp_path / "r.yaml").write_bytes(text.encode(encoding))
    assert read_recipe(tmp_path / "r.yaml").calibration == str(tmp_path / folder)


def test_a_name_too_short_to_tell_its_code_page_gets_a_fix(tmp_path):
    (tmp_path / "r.yaml").write_bytes("model: timm:resnet18\ncalibration: 图".encode("gbk"))
    with pytest.raises(InputError, match="save the recipe as UTF-8"):
        read_recipe(tmp_path / "r.yaml")


@pytest.mark.parametrize("code", ["bad-input", "cut-off-file"])
def test_an_error_keeps_its_code_as_text(code):
    error = InputError("Two\nlines.", "A fix.", code)
    assert InputError.from_text(str(error)).finding == error.finding


@pytest.mark.parametrize("name", ["Nuë Gäbâ-Neçmîré", "Dago 👨‍🔬 ✅"])
def test_a_stored_recipe_is_never_taken_for_a_code_page(tmp_path, name):
    stored = StoredRecipe(tmp_path / "recipe.yaml")
    stored.write(make_recipe({"model": "timm:resnet18", "label_column": name}))
    assert stored.keys()["label_column"] == name

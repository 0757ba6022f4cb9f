"""A message's advice fits the mistake, and the place where it is shown."""

import subprocess
import sys

import pytest

from portbook import Findings, views
from portbook.core.findings import Finding, InputError, ModelFault
from portbook.core.recipe import make_recipe, read_recipe
from portbook.load import load_model


def fix_for(**keys):
    with pytest.raises(InputError) as raised:
        make_recipe({"model": "torch.nn:Identity"} | keys)
    return raised.value.finding.fix


def test_a_mistyped_path_offers_the_nearest(tmp_path):
    (tmp_path / "weights").mkdir()
    (file := tmp_path / "weights/best.pth").touch()
    assert fix_for(checkpoint=tmp_path / "weights/best.pt") == f"Did you mean {file}?"
    assert fix_for(checkpoint=tmp_path / "wieghts/best.pth") == f"Did you mean {file}?"
    for path in (tmp_path / "zzz", file / "inside"):
        assert "relative to" in (fix := fix_for(checkpoint=path)) and " -p " not in fix


def test_an_argument_of_the_model_is_sent_to_model_args():
    assert "model_args: {num_classes: VALUE}" in fix_for(num_classes=3)


def test_a_missing_argument_is_sent_to_model_args():
    with pytest.raises(InputError, match="in_features(?s:.*)model_args: {num_classes: 3}"):
        load_model(make_recipe({"model": "torch.nn:Linear"}))


def test_a_mistyped_recipe_offers_the_nearest(tmp_path):
    (tmp_path / "recipe.yaml").touch()
    with pytest.raises(InputError, match="Did you mean .*recipe.yaml"):
        read_recipe(tmp_path / "recipe.yml")


def test_an_error_comes_before_any_note():
    found = Findings(Finding(kind, kind, kind) for kind in ("note", "warning", "error"))
    for text in (repr(found), found._repr_html_(), str(ModelFault(*found))):
        assert text.index("error") < text.index("warning") < text.index("note")


def test_the_form_says_what_it_has_emptied():
    form = views.recipe_form({"model": "a.py:build", "checkpoint": "a.pth", "task": "text"})
    model, notice = form.children[:2]
    model.value = "b.py:build"
    assert notice.value == "These were for a.py:build, so they are now empty: checkpoint, task."
    model.value = "a.py:build"
    assert not notice.value


def test_in_a_script_a_missing_package_is_two_lines(tmp_path):
    (tmp_path / "net.py").write_text("import a_missing_package")
    start = "import portbook; job = portbook.Job.from_recipe({'model': 'net.py:build'}); "

    def stderr(script):
        done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
        assert done.returncode == 1
        return done.stderr.decode().splitlines()

    _step, cause, fix = stderr(f"{start}job.save('offline')")
    assert "a_missing_package" in cause and "net.py:1" in cause and fix.startswith("Fix: Install")
    assert stderr("import portbook.core.findings; 1 / 0")[0].startswith("Traceback")

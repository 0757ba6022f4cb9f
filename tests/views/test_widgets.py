import pytest

from portbook import views
from portbook.core.recipe import read_recipe
from tests.helpers import opened, ported


@pytest.fixture(scope="module")
def demo():
    recipe, model, calibration, evaluation = opened(model="demo:shapes", optimize=False)
    return ported(model, calibration, recipe=recipe), evaluation


def test_the_picker_shows_the_layers_figure_and_line(demo):
    choice, text, image = views.layer_picker(demo[0].graph, demo[0].result).children
    first = bytes(image.value)
    choice.value = "head"
    assert "return self.head(" in text.value and bytes(image.value) != first


def test_widening_layers_moves_the_metric(demo):
    choice, text = views.bits_switch(demo[0].graph, demo[0].result, demo[1], "classification").children
    choice.value = choice.options
    assert "Agreement 100.0%" in text.value and "&#x27;head&#x27;: 16" in text.value
    choice.value = ()
    assert "Agreement 100.0%" not in text.value


def test_the_pager(demo):
    models = {"float": demo[0].graph, "$int8$": demo[0].port}
    page, image = views.prediction_pager(models, demo[1], demo[1].names, "classification").children
    page.value = 2
    assert bytes(image.value) == views.predictions(models, demo[1], demo[1].names[1:2], "classification").png


def test_the_form_saves_only_a_valid_recipe_and_overwrites_no_other_file(demo, tmp_path):
    *fields, file, row = views.recipe_form(demo[0].recipe, tmp_path / "r.yaml").children
    (button, status), fields = row.children, {field.description: field for field in fields}
    fields["checkpoint"].value = "<missing>.pth"
    button.click()
    assert "&lt;missing&gt;.pth does not exist" in status.value and not (tmp_path / "r.yaml").exists()
    fields["checkpoint"].value, fields["target"].value = "", "cpu"
    button.click()
    assert read_recipe(tmp_path / "r.yaml").target == "cpu"
    (tmp_path / "mine.yaml").write_text("mine")
    file.value = str(tmp_path / "mine.yaml")
    button.click()
    assert (tmp_path / "mine.yaml").read_text() == "mine"

import pytest
import torch

from portbook import views
from portbook.core.recipe import read_recipe
from portbook.workbook import stored_keys
from tests.helpers import opened, ported, smooth_samples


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
    choice, text = views.bits_switch(
        demo[0].graph, demo[0].result, demo[1], "classification"
    ).children
    choice.value = choice.options
    before, now, _ = text.value.split("<br>")
    assert (
        "Agreement 100.0%" not in before
        and "Agreement 100.0%" in now
        and "&#x27;head&#x27;: 16" in text.value
    )
    choice.value = ()
    assert "Agreement 100.0%" not in text.value


def test_the_pager(demo):
    models = {"float": demo[0].graph, "$int8$": demo[0].port}
    pager = views.prediction_pager(models, demo[1], demo[1].names, "classification")
    buttons, text, image = pager.children
    previous, _, following = buttons.children
    assert previous.disabled
    for button in (following, following, previous):
        button.click()
    assert "2 of 600" in text.value and "the outputs agree to" in text.value
    assert (
        bytes(image.value)
        == views.predictions(models, demo[1], demo[1].names[1:2], "classification").png
    )


@pytest.mark.parametrize(
    ("task", "shape"),
    [
        ("classification", (1, 7)),
        ("classification", (1,)),
        ("segmentation", (1, 1, 4, 4)),
        ("detection", (1, 9, 7)),
        ("tensor", ()),
    ],
)
def test_every_task_draws_where_the_models_differ(task, shape):
    output, samples = (
        torch.rand(shape, generator=torch.Generator().manual_seed(0)),
        smooth_samples(1, 3, 8, 8),
    )
    alike, unlike = (
        views.predictions({"a": lambda x: (output,), "b": other}, samples, ["0"], task).png
        for other in (lambda x: (output,), lambda x: (1 - output,))
    )
    assert alike != unlike


def form_for(recipe):
    *fields, row = views.recipe_form(recipe).children
    (button, status), fields = row.children, {field.description: field for field in fields}

    def save(overwrite=False, **typed):
        for key, value in typed.items():
            fields[key if key in fields else key.replace("_", " ")].value = value
        fields["replace that file, whatever it holds"].value = overwrite
        button.click()
        return status.value

    return save


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "import torch\ndef a(width=3): return torch.nn.Linear(3, width)\nb = a"
    (tmp_path / "m.py").write_text(source)
    return tmp_path / "my_recipe.yaml"


def test_the_form_saves_only_a_recipe_that_runs_and_overwrites_only_its_own(demo, here):
    save = form_for(demo[0].recipe)
    assert "&lt;missing&gt;.pth does not exist" in save(model="m.py", checkpoint="<missing>.pth")
    assert "names no callable" in save(checkpoint="")
    assert "defines no" in save(model="m.py:c")
    assert "no samples" in save(model="m.py:a")
    assert "fails on an input of shape 1x4" in save(input_shape="1, 4") and not here.exists()
    assert "Saved" in save(input_shape="1, 3") and "Saved" in save(target="cpu")
    assert "model: m.py:a" in here.read_text() and read_recipe(here).task == "tensor"

    assert "Saved" in form_for(read_recipe(here))(task="classification")
    assert (read_recipe(here).task, read_recipe(here).target) == ("classification", "cpu")
    (mine := here.with_name("mine.yaml")).write_text("mine")
    assert "exists" in save(save_as="mine.yaml") and mine.read_text() == "mine"
    assert "not a name for a recipe" in save(save_as="best.pt")


def test_the_form_offers_no_other_recipes_file_and_leaves_a_models_keys_behind(here):
    keys = {"model": "m.py:a", "input_shape": [1, 3]}
    assert "Saved" in (save := form_for(keys))(other_keys="model_args: {width: 4}", mean="0.5")
    assert "my_recipe_2.yaml" in form_for(keys | {"model": "m.py:b"})()
    assert "another model" in save(model="m.py:b") and read_recipe(here).model_args == {"width": 4}
    assert "Saved" in save(overwrite=True)
    saved = read_recipe(here)
    assert saved.model.endswith(":b") and (saved.model_args, saved.mean) == ({}, [0])


def test_the_form_keeps_the_users_comments(here):
    assert "Saved" in form_for({})(model="m.py:a", input_shape="1, 3")
    assert "replaced" not in form_for(read_recipe(here))(target="cuda")
    here.write_text(commented := here.read_text() + "# Epoch 41, which the customer accepted.\n")
    assert "Saved" in (save := form_for(read_recipe(here)))() and here.read_text() == commented
    assert "with your edits, is in" in save(target="cpu") and read_recipe(here).target == "cpu"
    assert (here.parent / "replaced/1/my_recipe.yaml").read_text() == commented


def test_the_form_mends_a_path_that_has_gone_stale(here):
    torch.save(torch.nn.Linear(3, 3).state_dict(), old := here.with_name("old.pth"))
    assert "Saved" in form_for({})(model="m.py:a", checkpoint="old.pth", input_shape="1, 3")
    old.rename("new.pth")
    save = form_for(stored_keys("out", "my_recipe.yaml"))
    assert "old.pth does not exist" in save() and "Saved" in save(checkpoint="new.pth")
    assert read_recipe(here).checkpoint.endswith("new.pth")

"""An exercise's answer, typed into its notebook, does what the answer says."""

import re
from itertools import takewhile

import nbformat
import pytest
import torch
from nbclient import NotebookClient
from PIL import Image

from portbook import Job
from portbook.models import demo
from portbook.workbook.driver import KERNEL, NOTEBOOKS, copy_notebooks, own_kernel

MEAN = "torch.tensor([0.4, 0.5, 0.6])"
BUFFER = f'self.register_buffer("mean", {MEAN}, persistent=False)'
# The notebook, a text to replace, the answer, a text in the last cell to run, and in its output.
EXERCISES = [
    (
        "01_load_model",
        "another = nn.Linear(3, 2)",
        "another = nn.Linear(3, 5)",
        "another = ",
        "[class-count]",
    ),
    ("02_check_device", f"self.mean = {MEAN}", BUFFER, "rehearse(Cen", "[rehearsed]"),
    (
        "02_check_device",
        "return (x -",
        "self.mean.to(x.device); return (x -",
        "rehearse(Cen",
        "[discarded-to]",
    ),
    (
        "03_quantize_layers",
        "optimize: bool = None",
        "optimize: bool = False",
        "in_words",
        "through its weights",
    ),
    (
        "04_trace",
        "-x if x.sum() < 0 else x * 1",
        "torch.where(x.sum() < 0, -x, x)",
        "trace_model(Flip",
        "pass",
    ),
]


# The notebook, a text in the last cell that its answer needs, and one in the answer's output.
WRITTEN_OUT = [
    ("05_save_offline", "import board_shape", "[1, 4, 1, 16800]"),
    ("lessons/rungs", "def with_feedback", "It gains nothing."),
    ("cases/ocr_dbnet", "def without_scales", "['ConvTranspose2d', 'ConvTranspose2d']"),
    ("cases/yolov5", "job = Job.from_recipe", "[vendor-scale]"),
    ("cases/albef", "trace_and_save(net", "baked-device"),
]


def up_to(name, last):
    """The notebook's code as far as the first cell with that text."""
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    end = next(index for index, cell in enumerate(cells) if last in cell.source)
    notebook.cells = [
        cell for cell in cells[: end + 1] if "lesson" not in cell.metadata.get("tags", [])
    ]
    return notebook


def last_output(notebook, folder):
    with own_kernel():
        where = {"metadata": {"path": folder}}
        NotebookClient(notebook, kernel_name=KERNEL, allow_errors=True, resources=where).execute()
    texts = (
        output.get("text") or output.get("evalue", "") for output in notebook.cells[-1].outputs
    )
    return " ".join(" ".join(texts).split())


@pytest.mark.full
@pytest.mark.parametrize(("name", "question", "answer", "last", "expected"), EXERCISES)
def test_an_answer_that_changes_a_cell(tmp_path, name, question, answer, last, expected):
    notebook = up_to(name, last)
    (cell,) = [cell for cell in notebook.cells if question in cell.source]
    cell.source = cell.source.replace(question, answer)
    assert expected in last_output(notebook, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize(("name", "last", "expected"), WRITTEN_OUT)
def test_an_answer_that_is_written_out(tmp_path, name, last, expected):
    exercise = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4).cells[-1].source
    notebook = up_to(name, last)
    notebook.cells.append(
        nbformat.v4.new_code_cell(re.search(r"(?s)```python\n(.*?)```", exercise)[1])
    )
    assert expected in last_output(notebook, tmp_path)


def test_every_notebook_has_its_answer_here():
    files = [
        file
        for file in NOTEBOOKS.rglob("*.ipynb")
        if not {"runs", ".ipynb_checkpoints"} & set(file.relative_to(NOTEBOOKS).parts)
    ]
    names = {file.relative_to(NOTEBOOKS).with_suffix("").as_posix() for file in files}
    assert names == {row[0] for row in EXERCISES + WRITTEN_OUT}


def notebook_3(recipe=None):
    """Its cells, and the variables after its imports."""
    cells = nbformat.read(NOTEBOOKS / "03_quantize_layers.ipynb", as_version=4).cells
    names = {"job": Job.from_recipe(recipe or {"model": "demo:shapes"})}
    exec(cells[2].source.partition("run = ")[0], names)
    return cells, names


def source_with(cells, text):
    (source,) = [cell.source for cell in cells if cell.cell_type == "code" and text in cell.source]
    return source


def with_softmax():
    return torch.nn.Sequential(demo.shapes(), torch.nn.Softmax(1))


@pytest.mark.parametrize("model", ["demo:shapes", "tests.test_exercises:with_softmax"])
def test_the_readers_sweep_agrees_with_the_librarys_ranking(model):
    keys = {"calibration": "demo:calibration", "input_shape": [1, 3, 32, 32]}
    cells, names = notebook_3({"model": model} | keys)
    for cell in takewhile(lambda cell: "## Climb the ladder" not in cell.source, cells):
        if cell.cell_type == "code" and "lesson" in cell.metadata.get("tags", []):
            exec(cell.source, names)
    assert names["by_hand"] == pytest.approx(names["estimated"], abs=3.5)


def test_the_check_of_the_readers_function(capsys):
    cells, names = notebook_3()
    answer = re.search(r"(?s)```python\n(.*?)```", cells[-2].source)[1]
    replies = {
        source_with(cells, "Your code goes here"): "Not filled in yet.",
        answer: "Right.",
        answer.replace("dim=(1, 2, 3)", "dim=(0, 2, 3)"): "Not right yet.",
        answer.replace(".round()", ""): "Not right yet.",
        answer.replace(".round() / scale", ".round().to(torch.int8)"): "Not right yet.",
        answer.replace(".round() / scale", ".tolist()"): "Not right yet.",
    }
    for function, reply in replies.items():
        exec(f"{function}\n{source_with(cells, 'yours = ')}", names)
        assert capsys.readouterr().out.startswith(reply)


def test_worse_rounding_fails_notebook_3(monkeypatch):
    """Rounding down still passes the demo's verdict, so only the notebook's figures can tell."""
    monkeypatch.setattr(
        "portbook.quantize.improve.choices.round_with_feedback", lambda steps, *_: steps.floor()
    )
    cells, names = notebook_3()
    assert not names["job"].findings(3).errors
    with pytest.raises(AssertionError, match="the rounded weights|the port's output"):
        exec(source_with(cells, "The demo's figures are as expected"), names)


@pytest.mark.parametrize("seed", [3, 7])
def test_the_lesson_runs_with_another_seed(seed, monkeypatch):
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    names = {"seed": seed}
    for cell in up_to("lessons/rungs", "plt.show()").cells[1:]:
        exec(cell.source, names)
    assert names["results"]["min-max"] < names["results"]["smoothing"] < names["results"]["int16"]


@pytest.mark.parametrize(
    "keys",
    [
        {"resize": "crop", "mean": [0.4, 0.5, 0.6], "std": 0.2, "channel_order": "bgr"},
        {"resize": "letterbox", "input_shape": [1, 1, 16, 24]},
        {"resize": "pad", "input_shape": [2, 4, 16, 64], "channel_order": "bgr"},
        {"antialias": False},
    ],
)
def test_a_photo_by_hand_equals_the_jobs_sample(tmp_path, capsys, keys):
    for seed in range(4):
        demo.picture(seed).resize((50, 37), Image.BICUBIC).save(tmp_path / f"own{seed}.jpg")
    recipe = {"model": "torch.nn:Identity", "calibration": tmp_path, "input_shape": [1, 3, 16, 24]}
    cells = nbformat.read(NOTEBOOKS / "01_load_model.ipynb", as_version=4).cells
    names = {"job": Job.from_recipe(recipe | keys)}
    exec(source_with(cells, "recipe_form").partition("views.recipe_form")[0], names)
    exec(source_with(cells, "by_hand = "), names)
    assert capsys.readouterr().out.startswith("0.png" if "antialias" in keys else "own0.jpg")


def test_no_link_is_dead_after_init(tmp_path):
    for file in copy_notebooks(tmp_path):
        if file.suffix in (".ipynb", ".md"):
            links = re.findall(r"\]\(([\w./-]+\.\w+)[#)]", file.read_text("utf-8"))
            assert [link for link in links if not (file.parent / link).exists()] == []

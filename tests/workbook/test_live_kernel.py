"""The real notebooks, cell by cell in IPython, as people run them: mistakes and all."""

import sys

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from portbook.core.recipe import read_recipe
from portbook.workbook import NOTEBOOKS
from tests.helpers import ROOT
from tests.projects import EDITED_LINE

pytestmark = pytest.mark.usefixtures("no_reload")
RELEASED = ROOT / "tests/released/33bc8fe/notebooks"


class Notebook:
    def __init__(self, shell, capsys, path, parameters):
        self.shell, self.capsys = shell, capsys
        cells = nbformat.read(path, as_version=4).cells
        self.cells = [cell.source for cell in cells if cell.cell_type == "code"]
        self.set(**parameters)

    def set(self, **parameters):
        """As papermill does."""
        lines = "".join(f"{name} = {value!r}\n" for name, value in parameters.items())
        self.cells.insert(1, f"# Parameters\n{lines}")

    def index(self, text):
        return next(index for index, cell in enumerate(self.cells) if text in cell)

    def run(self, start=0, end=None):
        """Returns the cell that stopped, if one did. `printed` has what was shown."""
        self.stopped = self.error = None
        for index, cell in list(enumerate(self.cells))[start:end]:
            outcome = self.shell.run_cell(cell, store_history=True, cell_id=str(index))
            self.error = outcome.error_before_exec or outcome.error_in_exec
            if self.error:
                self.stopped = index
                break
        self.printed = self.capsys.readouterr().out
        assert "Traceback" not in self.printed, self.printed
        return self.stopped


@pytest.fixture
def visit(project, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it.
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))

    def visit(step, folder=NOTEBOOKS, **parameters):
        if step == 1:
            parameters = {"recipe_file": str(project.recipe)} | parameters
        (path,) = folder.glob(f"0{step}_*.ipynb")
        return Notebook(shell, capsys, path, {"out": "out"} | parameters)

    yield visit
    InteractiveShell.clear_instance()


def test_correcting_a_fault_and_running_on_from_the_cell_that_stopped(project, visit):
    project.write_line("x = x.cuda()")
    assert visit(1).run() is None
    second = visit(2)
    stopped = second.run()
    assert f"[hard-coded-device] model.py:{EDITED_LINE}" in second.printed
    assert project.codes() == ["hard-coded-device"]
    project.edit("source", 0)
    assert second.run(stopped) is None
    assert "loaded again" in second.printed and "Step 2: pass" in second.printed
    assert "Net (model.py:build, checkpoint project/w.pth)" in second.printed
    assert project.codes() == ["out-of-date"]  # Step 1 ran on the model with the fault.
    assert visit(5).run() is None and project.manifest()["verdict"] == "pass"


def test_a_released_notebook_says_to_run_from_the_top(project, visit):
    project.write_line("x = x.cuda()")
    visit(1, RELEASED).run()
    second = visit(2, RELEASED)
    stopped = second.run()
    project.edit("source", 0)
    assert second.run(stopped) == stopped and "from the top" in second.printed
    assert "hard-coded-device" not in second.printed
    assert second.run(len(second.cells) - 1) and project.report()["verdict"] != "pass"
    assert second.run() is None and "Step 2: pass" in second.printed


@pytest.mark.parametrize("folder", [NOTEBOOKS, RELEASED], ids=["today", "released"])
@pytest.mark.parametrize("line", ["x = x.view(5, 5)", "import sys; sys.exit()", "x = ("])
def test_a_model_that_raises_leaves_no_pass(project, visit, folder, line):
    visit(1, folder).run()
    project.write_line(line)
    first = visit(1, folder)
    stopped = first.run()
    assert "model.py:" in first.printed and project.report()["verdict"] == "fail"
    project.edit("source", 0)
    assert first.run(stopped if folder == NOTEBOOKS else 0) is None
    assert project.report()["verdict"] == "pass"


@pytest.mark.parametrize("step", [3, 4, 5])
def test_a_later_notebook_alone_names_the_first_cause(project, visit, step):
    visit(1).run()
    project.write_line("x = x.cuda()")
    later = visit(step)
    assert later.run() and f"[hard-coded-device] model.py:{EDITED_LINE}" in later.printed


@pytest.mark.parametrize("folder", [NOTEBOOKS, RELEASED], ids=["today", "released"])
def test_an_exercise_never_touches_the_report(project, visit, folder):
    first = visit(1, folder)
    toy = first.index("another = ")
    first.cells[toy] = first.cells[toy].replace("nn.Linear(3, 2)", "nn.Linear(3, 5)")
    assert first.run() == toy and "class-count" in first.printed
    assert first.run(toy + 1) is None and project.report()["verdict"] == "pass"
    assert first.run(toy) == toy and project.report()["verdict"] == "pass"


def test_a_mistyped_folder_is_named_with_the_demo(visit):
    second = visit(2, out="otu")
    second.run(end=second.index("open_run(") + 1)
    second.run(second.index("run.finish()"))
    assert "ShapeNet (the built-in demo)" in second.printed
    assert "The run folder otu had no recipe" in second.printed


@pytest.mark.parametrize("folder", [NOTEBOOKS, RELEASED], ids=["today", "released"])
def test_a_parameter_is_honoured_or_refused(project, visit, folder):
    visit(1).run()
    third = visit(3, folder, target="cpu")
    third.run(end=third.index("open_run(") + 1)
    assert read_recipe(project.out / "recipe.yaml").target == "cpu"
    third = visit(3, folder, traget="cuda")
    assert third.run() and "Did you mean 'target'" in third.printed


@pytest.mark.parametrize(
    ("step", "keys"),
    [(2, {"cut": ["nothing"]}), (3, {"layer_bits": {"nothing": 16}}), (3, {"int16_share": 2})],
)
def test_a_rejected_value_is_not_stored(project, visit, step, keys):
    visit(1).run()
    before = read_recipe(project.out / "recipe.yaml")
    assert visit(step, **keys).run() and read_recipe(project.out / "recipe.yaml") == before


def test_a_changed_parameter_or_recipe_file_is_taken_up(project, visit):
    first = visit(1)
    first.run()
    project.recipe.write_text(project.recipe.read_text() + "target: cpu\n")
    assert first.run(first.index("run.finish()")) is None and "for ONNX Runtime" in first.printed
    first.cells[1] += "target = 'cuda'"
    first.run(end=2)
    assert first.run(first.index("run.finish()")) is None and "for CUDA" in first.printed
    assert read_recipe(project.out / "recipe.yaml").target == "cuda"
    first.cells[1] += "\nout = 'elsewhere'"
    first.run(end=2)
    assert first.run(first.index("run.finish()")) and "from the top" in first.printed


@pytest.mark.parametrize(
    ("key", "wrong", "right"),
    [("input_shape", [1, 5], [1, 6]), ("model_args", [6], [6, 3]), ("model_args", [5, 3], [6, 3])],
)
def test_a_corrected_parameter_goes_on_from_the_cell_that_stopped(
    project, visit, key, wrong, right
):
    keys = {"model": "torch.nn:Linear", "model_args": [6, 3], "input_shape": [1, 6]}
    first = visit(1, recipe_file=None, **keys | {key: wrong})
    assert (stopped := first.run()) and project.report()["verdict"] == "fail"
    first.cells[1] += f"{key} = {right}"
    first.run(end=2)
    assert first.run(stopped) is None and "Step 1: pass" in first.printed
    assert getattr(read_recipe(project.out / "recipe.yaml"), key) == right


@pytest.mark.parametrize("step", [1, 5])
def test_a_warning_that_build_has_corrected_leaves_the_verdict(project, visit, step):
    project.build_on_gpu()
    visit(1).run()
    notebook = visit(step)
    assert notebook.run() is None and project.codes() == ["hard-coded-device"]
    project.build_on_gpu(False)
    assert notebook.run(notebook.index("run.finish()")) is None and ": pass" in notebook.printed
    assert project.codes() == [] and (step == 1 or project.manifest()["verdict"] == "pass")
    assert step == 5 or project.report()["steps"]["1"]["readings"]


@pytest.mark.parametrize("checkpoint", ["missing.pth", "cut.pth"])
def test_after_a_failed_switch_no_cell_judges_the_earlier_model(project, visit, checkpoint):
    (project.folder / "cut.pth").touch()
    first = visit(1)
    first.run()
    first.cells[1] += f"checkpoint = 'project/{checkpoint}'"
    assert (stopped := first.run())
    assert first.run(first.index("run.finish()")) and "Step 1: pass" not in first.printed
    assert checkpoint == "missing.pth" or visit(2).run()
    first.cells[1] += "\ncheckpoint = None"
    first.run(end=2)
    assert checkpoint == "cut.pth" or first.run(stopped) is None


def test_a_fault_in_a_cell_names_the_cell_and_an_input_error_shows_once(visit):
    shell = (first := visit(1)).shell
    source = (
        "import portbook, torch\nclass Net(torch.nn.Linear):\n def forward(self, x):\n"
        "  return super().forward(x) + torch.rand(2)"
    )
    cell = shell.run_cell(source, store_history=True).execution_count
    shell.run_cell("portbook.port(Net(4, 2), torch.ones(8, 4))")
    assert f"[random-output] cell In[{cell}], line 4" in first.capsys.readouterr().out
    shell.run_cell("portbook.Job.from_recipe({'model': 'torch.nn:Linear'})")
    assert first.capsys.readouterr().out.count("Fix: ") == 1


def test_the_form_is_there_when_a_path_has_gone_stale(project, visit):
    visit(1).run()
    (project.folder / "w.pth").rename(project.folder / "moved.pth")
    first = visit(1, recipe_file=None)
    assert first.run() > first.index("recipe_form") and "w.pth does not exist" in first.printed


def test_the_switch_keeps_exactly_the_chosen_widths(project, visit):
    visit(1).run()
    third = visit(3, int16_share=0.5, min_sqnr_db=60)
    switch = third.index("bits_switch")
    third.cells[switch] = f"switch = {third.cells[switch]}"
    picker = third.index("layer_picker")
    third.cells[picker] = f"picker = {third.cells[picker]}"
    third.run()
    figures = project.report()["steps"]["3"]["figures"]
    searched = {layer["name"]: layer["bits"] for layer in project.report()["layers"]}
    assert sorted(searched.values()) == [8, 16]
    choice, text, button = third.shell.user_ns["switch"].children
    choice.value = (min(searched, key=searched.get),)
    button.click()
    assert project.report()["steps"]["3"]["figures"] == figures != []
    layer, about, _ = third.shell.user_ns["picker"].children
    layer.value = choice.value[0]
    assert "at 16 bits" in about.value
    assert "Kept" in text.value and third.run(third.index("run.finish()")) is None
    visit(5).run()
    assert project.manifest()["layer_bits"] == {name: 24 - bits for name, bits in searched.items()}
    first = visit(1)
    first.run()
    assert "starts anew, without" in first.printed and "layer_bits = {" in first.printed


def test_an_edit_halfway_through_a_notebook_is_followed(project, visit):
    visit(1).run()
    fifth = visit(5)
    saving = fifth.index("run.save()")
    fifth.run(end=saving)
    fifth.shell.run_cell("job.findings()")
    project.write_line("x = x * torch.nan")
    assert fifth.run(saving) == saving and project.codes()[0] == "nan-output"


def test_a_trial_in_a_new_cell_never_touches_the_report(project, visit):
    visit(1).run()
    third = visit(3)
    third.run(end=third.index("print(quantization)") + 1)
    before = project.report()
    third.shell.run_cell("job.quantized(torch.ones(1, 99))")
    third.shell.run_cell("job.replace(layer_bits={'nothing': 16}).score")
    assert project.report() == before


def test_a_later_notebook_takes_up_an_edited_recipe_file_and_keeps_its_own_keys(project, visit):
    visit(1).run()
    visit(3, optimize=False).run(end=4)
    project.recipe.write_text(project.recipe.read_text() + "min_sqnr_db: 90\n")
    fifth = visit(5)
    fifth.run()
    assert "optimize = False, min_sqnr_db = 90" in fifth.printed
    assert project.codes() == ["tolerance-missed"]
    project.recipe.write_text(project.recipe.read_text().replace("min_sqnr_db: 90", ""))
    assert (
        fifth.run(fifth.index("run.finish()")) is None and project.manifest()["verdict"] == "pass"
    )


@pytest.mark.parametrize("out", ["project/recipe.yaml", "project/recipe.yaml/x", None, "project"])
def test_a_folder_that_is_no_run_folder_is_refused(project, visit, out):
    (project.folder / "report.html").write_text("mine")
    assert visit(3, out=out).run() and (project.folder / "report.html").read_text() == "mine"

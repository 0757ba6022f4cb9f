"""The real notebooks, cell by cell in IPython, as people run them: mistakes and all."""

import sys
from contextlib import nullcontext

import nbformat
import papermill
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from portbook.core.recipe import read_recipe
from portbook.workbook import NOTEBOOKS
from portbook.workbook.driver import KERNEL, own_kernel
from tests.projects import EDITED_LINE

pytestmark = pytest.mark.usefixtures("no_reload")


class Notebook:
    def __init__(self, shell, capsys, path, parameters):
        self.shell, self.capsys = shell, capsys
        cells = nbformat.read(path, as_version=4).cells
        self.cells = [cell.source for cell in cells if cell.cell_type == "code"]
        self.set(**parameters)

    def set(self, **parameters):
        """As a reader does, in the cell of parameters."""
        lines = "".join(f"{name} = {value!r}\n" for name, value in parameters.items())
        self.cells[0] += f"\n{lines}"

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

    def visit(step, **parameters):
        if step == 1:
            parameters = {"recipe_file": str(project.recipe)} | parameters
        (path,) = NOTEBOOKS.glob(f"0{step}_*.ipynb")
        return Notebook(shell, capsys, path, {"out": "out"} | parameters)

    yield visit
    InteractiveShell.clear_instance()


def test_a_fault_stops_its_cell_and_a_run_from_the_top_takes_the_correction(project, visit):
    project.write_line("x = x.cuda()")
    assert visit(1).run() is None
    second = visit(2)
    stopped = second.run()
    assert f"[hard-coded-device] model.py:{EDITED_LINE}" in second.printed
    project.edit("source", 0)
    assert second.run(stopped) == stopped and "again from the top" in second.printed
    assert second.run(second.index("run.finish()")) and "loaded: " in second.printed
    assert second.run() is None and "Step 2: pass" in second.printed
    assert "Net (model.py:build, checkpoint project/w.pth)" in second.printed
    assert visit(5).run() is None and project.manifest()["verdict"] == "pass"


@pytest.mark.parametrize("line", ["x = x.view(5, 5)", "import sys; sys.exit()", "x = ("])
def test_a_model_that_raises_leaves_no_pass(project, visit, line):
    visit(1).run()
    project.write_line(line)
    first = visit(1)
    assert first.run() and "model.py:" in first.printed and project.codes() == ["out-of-date"]
    project.edit("source", 0)
    assert first.run() is None and project.report()["verdict"] == "pass"


@pytest.mark.parametrize("step", [3, 4, 5])
def test_a_later_notebook_alone_names_the_first_cause(project, visit, step):
    visit(1).run()
    project.write_line("x = x.cuda()")
    later = visit(step)
    assert later.run() and f"[hard-coded-device] model.py:{EDITED_LINE}" in later.printed


def test_an_exercise_never_touches_the_report(project, visit):
    first = visit(1)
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


def test_the_readers_own_variables_and_cells_are_no_parameters(project, visit):
    first = visit(1)
    first.cells.insert(1, "# Parameters\nresize = 'stretch'\nlearning_rate = 0.1\n")
    first.cells.insert(first.index("open_run(") + 1, "mean = 0.3265")
    assert first.run() is None
    assert read_recipe(project.out / "recipe.yaml") == read_recipe(project.recipe)


@pytest.mark.parametrize(
    ("given", "words"), [({"firstconv": False}, ""), ({"firstcon": 1}, "mean")]
)
@pytest.mark.full
def test_papermill_gives_any_key_and_a_readers_cell_gives_none(tmp_path, given, words):
    notebook = nbformat.read(NOTEBOOKS / "04_trace.ipynb", as_version=4)
    own = nbformat.v4.new_code_cell("# Parameters\nmean = 0.3265\n")
    notebook.cells[2:] = [own, notebook.cells[2]]
    fails = pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'firstconv'")
    with own_kernel(), fails if words else nullcontext():
        papermill.execute_notebook(notebook, None, given, kernel_name=KERNEL, cwd=tmp_path)
    if not words:
        stored = (tmp_path / "runs/demo/recipe.yaml").read_text()
        assert "firstconv: false" in stored and "0.3265" not in stored


def test_a_value_that_is_no_recipes_is_not_stored(project, visit):
    visit(1).run()
    before = project.report(), read_recipe(project.out / "recipe.yaml")
    assert visit(3, int16_share=2).run()
    assert (project.report(), read_recipe(project.out / "recipe.yaml")) == before


def test_the_opening_cell_says_what_a_parameter_overrides(project, visit):
    project.recipe.write_text(project.recipe.read_text() + "target: cpu\n")
    first = visit(1, target="cuda")
    first.run(end=first.index("open_run(") + 1)
    assert "parameters override target in recipe.yaml.\n" in first.printed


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


@pytest.mark.full
def test_the_switch_keeps_exactly_the_chosen_widths(project, visit):
    visit(1).run()
    third = visit(3, int16_share=0.5, min_sqnr_db=45)
    switch = third.index("bits_switch")
    third.cells[switch] = f"switch = {third.cells[switch]}"
    third.run()
    figures = project.report()["steps"]["3"]["figures"]
    searched = {layer["name"]: layer["bits"] for layer in project.report()["layers"]}
    assert sorted(searched.values()) == [8, 16]
    choice, text, button = third.shell.user_ns["switch"].children
    choice.value = (min(searched, key=searched.get),)
    button.click()
    assert project.report()["steps"]["3"]["figures"] == figures != []
    assert "Kept" in text.value and third.run(third.index("run.finish()")) is None
    visit(1).run()
    project.recipe.write_text(project.recipe.read_text() + "min_sqnr_db: 20\n")
    assert visit(5).run() is None
    assert project.manifest()["layer_bits"] == {name: 24 - bits for name, bits in searched.items()}


def test_an_edit_halfway_through_a_notebook_is_refused(project, visit):
    visit(1).run()
    fifth = visit(5)
    saving = fifth.index("run.save()")
    fifth.run(end=saving)
    fifth.shell.run_cell("job.findings()")
    project.write_line("x = x * torch.nan")
    assert fifth.run(saving) == saving and "loaded: " in fifth.printed
    assert "model.py" in fifth.printed and not (project.out / "offline").exists()
    assert fifth.run() == saving and project.codes() == ["nan-output"]


def test_a_trial_in_a_new_cell_never_touches_the_report(project, visit):
    visit(1).run()
    third = visit(3)
    third.run(end=third.index("print(quantization)") + 1)
    before = project.report()
    third.shell.run_cell("job.quantized(torch.ones(1, 99))")
    third.shell.run_cell("job.replace(layer_bits={'nothing': 16}).score")
    assert project.report() == before


@pytest.mark.parametrize("out", ["project/recipe.yaml", "project/recipe.yaml/x", None, "project"])
def test_a_folder_that_is_no_run_folder_is_refused(project, visit, out):
    (project.folder / "report.html").write_text("mine")
    assert visit(3, out=out).run() and (project.folder / "report.html").read_text() == "mine"

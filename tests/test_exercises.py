"""An exercise's answer, typed into its notebook, does what the answer says."""

import nbformat
import pytest
from nbclient import NotebookClient

from portbook.workbook.driver import KERNEL, NOTEBOOKS, own_kernel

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


@pytest.mark.full
@pytest.mark.parametrize(("name", "question", "answer", "last", "expected"), EXERCISES)
def test_the_answer(tmp_path, name, question, answer, last, expected):
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells = cells[
        : next(index for index, cell in enumerate(cells) if last in cell.source) + 1
    ]
    (cell,) = [cell for cell in notebook.cells if question in cell.source]
    cell.source = cell.source.replace(question, answer)
    with own_kernel():
        where = {"metadata": {"path": tmp_path}}
        NotebookClient(notebook, kernel_name=KERNEL, allow_errors=True, resources=where).execute()
    shown = " ".join(
        output.get("text") or output.get("evalue", "") for output in notebook.cells[-1].outputs
    )
    assert expected in " ".join(shown.split())

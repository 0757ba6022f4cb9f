"""Run the five notebooks headless, through papermill."""

import json
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.files import write_text
from ..core.findings import Findings, InputError
from ..core.folders import files_in, replacing_folder, write_plan
from ..core.keys import Recipe
from ..core.running.source import PACKAGE
from ..save.folder import filled_in, read_manifest, refuse_other_files
from ..save.offline import plan_offline
from ..targets import compiled_files, target_for
from . import stored
from .baseline import against_baseline
from .folder import (
    CACHE,
    RECIPE,
    SAVED_RECIPE,
    figures_in,
    is_marked,
    plan_run,
    refuse_foreign,
    stored_report,
)
from .opening import STAGING
from .page import write_report
from .report import BASELINE_STEP, STEPS, Entry, Report, read_report
from .run import ONE_JOB

if TYPE_CHECKING:
    from jupyter_client.manager import AsyncKernelManager

NOTEBOOKS = PACKAGE / "notebooks"  # Where a wheel installs them.
if not NOTEBOOKS.is_dir():
    NOTEBOOKS = PACKAGE.parents[1] / "notebooks"  # At the top of a checkout.
KERNEL = "portbook-run"


@contextmanager
def own_kernel(**variables: str) -> Iterator[None]:
    """A kernel of this very interpreter: the user's `python3` kernel may be another one."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-P",
            "-m",
            "ipykernel_launcher",
            "-f",
            "{connection_file}",
            "--log-level=CRITICAL",
            "--HistoryManager.enabled=False",
            "--InteractiveShellApp.ignore_cwd=True",
        ]
        spec = {"argv": command, "display_name": "portbook", "language": "python"}
        write_text(Path(folder, "kernels", KERNEL, "kernel.json"), json.dumps(spec))
        before = dict(os.environ)
        os.environ.update(variables, JUPYTER_PATH=folder)
        # libtorch's own warnings would pass the notebook by, and land on the terminal.
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
        logging.disable(logging.CRITICAL)
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)
            os.environ.clear()
            os.environ.update(before)


@contextmanager
def running_kernel() -> Iterator["AsyncKernelManager"]:
    """One kernel for all five notebooks, which then share their imports and their job."""
    from jupyter_client.manager import AsyncKernelManager
    from jupyter_core.utils import run_sync

    clients = []

    class Manager(AsyncKernelManager):
        def client(self, **options: Any) -> Any:  # papermill closes no client of a lent kernel.
            clients.append(super().client(**options))
            return clients[-1]

    manager = Manager(kernel_name=KERNEL)
    try:
        yield manager
    finally:
        for client in clients:
            client.stop_channels()
        if manager.has_kernel:
            run_sync(manager.shutdown_kernel)()


def run_notebook(
    step: int, stage: Path, out: Path, timeout: int, kernel: "AsyncKernelManager"
) -> bool:
    """False if the notebook found a fault that ends the port."""
    import nbformat

    name = STEPS[step]
    executed = stage / "notebooks" / f"{name}.ipynb"
    notebook = nbformat.read(NOTEBOOKS / executed.name, as_version=4)
    # These cells redo slowly, for a reader, what the library does.
    cells = notebook.cells
    notebook.cells = [cell for cell in cells if "lesson" not in cell.metadata.get("tags", [])]
    path = str(executed).replace("{", "{{").replace("}", "}}")  # Braces are placeholders there.
    if has_fault := not execute(notebook, name, timeout, kernel, path, {"out": str(out)}):
        notebook.cells = [nbformat.v4.new_code_cell("run.finish()")]  # It writes the report.
        execute(notebook, name, timeout, kernel)
    # It should open again in any Jupyter.
    notebook = nbformat.read(executed, as_version=4)
    notebook.metadata.kernelspec.name = "python3"
    nbformat.write(notebook, executed)
    # Ask the report, since papermill counts a cell that calls sys.exit() as a success.
    report = stored_report(stage)
    if not report.all.errors and (has_fault or not report.is_finished(step)):
        raise stopped(f"{name} ended before its verdict.", "Look for a call of sys.exit().")
    return report.is_finished(step)


def execute(
    notebook: Any,
    name: str,
    timeout: int,
    kernel: "AsyncKernelManager",
    path: str | None = None,
    parameters: dict[str, str] | None = None,
) -> bool:
    """False if a cell raised ModelFault. Any other failure raises InputError."""
    import papermill  # It takes a second to import, and the notebooks themselves never need it.
    from nbclient.exceptions import CellTimeoutError, DeadKernelError

    progress_bar: dict[str, object] | bool = False
    if sys.stderr.isatty():
        progress_bar = {"desc": name, "leave": False, "unit": "cell"}
    try:
        papermill.execute_notebook(
            notebook,
            path,
            parameters,
            kernel_name=KERNEL,
            km=kernel,
            progress_bar=progress_bar,
            execution_timeout=timeout,
            start_timeout=300,
            request_save_on_cell_execute=False,
        )
    except DeadKernelError:
        raise stopped(f"The kernel died in {name}.", "It may have run out of memory.") from None
    except CellTimeoutError:
        message = f"A cell of {name} timed out: it gave no result in {timeout} seconds."
        raise stopped(message, "If the model is just slow, raise --timeout.") from None
    except papermill.PapermillExecutionError as error:
        if error.ename == "InputError":
            raise InputError.from_text(error.evalue) from None
        if error.ename != "ModelFault":
            message = f"{name} stopped with {error.ename}: {error.evalue.strip()[:400]}"
            raise stopped(message, "Run that notebook in JupyterLab to see where.") from None
        return False
    return True


def stopped(message: str, fix: str) -> InputError:
    return InputError(message, f"{fix} The results in the run folder are unchanged.", "stopped")


def run_workbook(
    recipe: Recipe,
    out: str | Path,
    baseline: str | Path | None = None,
    timeout: int = 3600,
    source: Path | None = None,
) -> Report:
    """Port a model by running the five notebooks, as `portbook run` does.

    Args:
        recipe: What to port.
        out: The run folder. Its results are replaced all at once, or not at all.
        baseline: An earlier run's report.json, to compare with.
        timeout: In seconds, for each cell.
        source: The recipe's file. The run folder remembers it.

    Returns:
        The report. Its `all` has the findings and the verdict.
    """
    out = Path(out).expanduser().absolute()
    target_for(recipe)  # Before a kernel starts, it refuses keys that do not suit the target.
    earlier = read_report(Path(baseline)) if baseline else None
    with replacing_folder(out) as stage:
        refuse_foreign(out)
        refuse_other_files(out / "offline")
        file = source.absolute() if source else None
        if file == out / RECIPE:
            file = stored.origin_of(out).file
        prepare(stage, out)
        write_text(stage / RECIPE, stored.text_for(recipe, file))
        with own_kernel(**{STAGING: str(stage), ONE_JOB: "1"}), running_kernel() as kernel:
            for step in STEPS:
                print(f"[{step}/5] {STEPS[step]}", file=sys.stderr, flush=True)
                if not run_notebook(step, stage, out, timeout, kernel):
                    break
        report = stored_report(stage)
        if earlier:
            earlier.findings.pop(BASELINE_STEP, None)
            report.findings[BASELINE_STEP] = against_baseline(report, earlier, recipe.tolerance)
            report.entries[BASELINE_STEP] = Entry(recipe.digest(BASELINE_STEP))
        plan_results(stage, out, recipe, report, file)
    return report


def prepare(stage: Path, out: Path) -> None:
    """Give a new run the earlier one's cache, and the decoding that notebook 5 builds with."""
    (stage / "notebooks").mkdir()
    with suppress(OSError):  # The cache is disposable.
        shutil.copytree(out / CACHE, stage / CACHE)
    for name in filled_in(out / "offline"):
        (stage / "offline" / name).parent.mkdir(parents=True)
        shutil.copyfile(out / "offline" / name, stage / "offline" / name)


def plan_results(stage: Path, out: Path, recipe: Recipe, report: Report, file: Path | None) -> None:
    """Plan how a finished run replaces the one in `out`. If it has failed, offline/ stays."""
    has_got_worse = bool(report.findings.get(BASELINE_STEP, Findings()).errors)
    if read_manifest(stage / "offline") and not has_got_worse:
        plan_offline(stage / "offline", out / "offline", compiled_files())
        offline = stage / "offline"
    else:
        shutil.rmtree(stage / "offline", ignore_errors=True)
        (stage / SAVED_RECIPE).unlink(missing_ok=True)
        offline = out / "offline"
        if 5 in report.entries and not report.describes(read_manifest(offline)):
            report.entries[5].finished = False
    write_report(stage, target_for(recipe), report, offline=offline)
    if stored.holds(out, recipe, file):  # The user may have written comments in it.
        (stage / RECIPE).unlink()
    notebooks = [f"notebooks/{name}.ipynb" for name in STEPS.values()]
    plan_run(stage, out, [*notebooks, *figures_in(out)], stored.with_lost_widths(out, recipe))


def default_folder(recipe: Recipe, source: Path | None) -> Path:
    """runs/NAME; or runs/NAME-2 and so on, where that holds the run of another recipe."""
    name = Path(recipe.model.replace(".py:", "-").replace(":", "-")).name
    name = source.stem if source else name.replace("demo-shapes", "demo")
    folder = Path("runs", name)
    for number in count(2):
        if not holds_another(folder.absolute(), recipe, source):
            break
        folder = Path("runs", f"{name}-{number}")
    if folder.name != name:
        print(f"runs/{name} is another recipe's, so this run goes to {folder}.", file=sys.stderr)
    return folder


def holds_another(folder: Path, recipe: Recipe, source: Path | None) -> bool:
    if not is_marked(folder) or (source and source.samefile(folder / RECIPE)):
        return False
    if file := stored.origin_of(folder).file:
        return not source or file.resolve() != source.resolve()
    # Earlier releases did not note the file, but import_paths has its folder.
    there = stored.recipe_in(folder)
    return not there or (there.model, there.import_paths) != (recipe.model, recipe.import_paths)


def copy_notebooks(folder: str | Path) -> list[Path]:
    """Copy the notebooks, cases and recipes. A different file in the way moves to replaced/N/."""
    names = [name for name in files_in(NOTEBOOKS) if "runs" not in Path(name).parts]
    with replacing_folder(Path(folder)) as stage:
        for name in names:
            (stage / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(NOTEBOOKS / name, stage / name)
        write_plan(stage, {})
    return [Path(folder, name) for name in names]

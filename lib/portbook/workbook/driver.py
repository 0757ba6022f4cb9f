"""Run the five notebooks headless, through papermill."""

import json
import logging
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.files import replacing, write_text
from ..core.findings import InputError
from ..core.keys import Recipe
from ..core.recipe import recipe_text
from ..core.source import PACKAGE
from .baseline import against_baseline
from .folder import HEADER, staging
from .report import BASELINE_STEP, STEPS, Report, read_report, write_report
from .run import STAGING

# Inside the package when installed from a wheel, and at the top of a checkout.
NOTEBOOKS = (
    PACKAGE / "notebooks" if (PACKAGE / "notebooks").is_dir() else PACKAGE.parents[1] / "notebooks"
)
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
        ]
        command += ["--HistoryManager.enabled=False", "--InteractiveShellApp.ignore_cwd=True"]
        spec = {"argv": command, "display_name": "portbook", "language": "python"}
        write_text(Path(folder, "kernels", KERNEL, "kernel.json"), json.dumps(spec))
        # libtorch's own warnings would pass the notebook by, and land on the terminal.
        variables |= {
            "JUPYTER_PATH": folder,
            "TORCH_CPP_LOG_LEVEL": os.environ.get("TORCH_CPP_LOG_LEVEL", "ERROR"),
        }
        before = dict(os.environ)
        os.environ.update(variables)
        logging.disable(logging.CRITICAL)
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)
            os.environ.clear()
            os.environ.update(before)


def run_notebook(name: str, stage: Path, out: Path, timeout: int) -> bool:
    """False if the notebook found a fault that ends the port."""
    import nbformat
    import papermill  # It takes a second to import, and the notebooks themselves never need it.
    from nbclient.exceptions import CellTimeoutError, DeadKernelError

    executed, kept = (
        stage / "notebooks" / f"{name}.ipynb",
        "The results in the run folder are unchanged.",
    )
    blank = nbformat.read(NOTEBOOKS / executed.name, as_version=4)
    bar = sys.stderr.isatty() and {"desc": name, "leave": False, "unit": "cell"}
    options = {
        "execution_timeout": timeout,
        "start_timeout": 300,
        "request_save_on_cell_execute": False,
    }
    try:
        # papermill reads braces in a path as placeholders.
        path = str(executed).replace("{", "{{").replace("}", "}}")
        papermill.execute_notebook(
            blank, path, {"out": str(out)}, kernel_name=KERNEL, progress_bar=bar, **options
        )
    except DeadKernelError:
        raise InputError(
            f"The kernel died in {name}.", f"It may have run out of memory. {kept}", "stopped"
        ) from None
    except CellTimeoutError:
        message = f"A cell of {name} timed out: it gave no result in {timeout} seconds."
        raise InputError(
            message, f"If the model is just slow, raise --timeout. {kept}", "stopped"
        ) from None
    except papermill.PapermillExecutionError as error:
        if error.ename == "InputError":
            raise InputError(*error.evalue.split("\nFix: ", 1)) from None
        if error.ename != "ModelFault":
            cause = f"{error.ename}: {error.evalue.strip()[:400]}"
            fix = f"Run that notebook in JupyterLab to see where. {kept}"
            raise InputError(f"{name} stopped with {cause}", fix, "stopped") from None
        return False
    finally:
        # It should open again in any Jupyter. A full disk may have cut it off.
        with suppress(OSError, ValueError):
            notebook = nbformat.read(executed, as_version=4)
            notebook.metadata.kernelspec.name = "python3"
            nbformat.write(notebook, executed)
    return True


def run_workbook(
    recipe: Recipe, out: str | Path, baseline: str | Path | None = None, timeout: int = 3600
) -> Report:
    """Port a model into the folder `out`. `timeout` is in seconds, for each cell."""
    out, earlier = (
        Path(out).expanduser().absolute(),
        read_report(Path(baseline)) if baseline else None,
    )
    with staging(out) as stage, own_kernel(**{STAGING: str(stage)}):
        write_text(stage / "recipe.yaml", HEADER + recipe_text(recipe))
        (stage / "notebooks").mkdir()
        for step, name in STEPS.items():
            started = time.perf_counter()
            print(
                f"[{step}/5] {name}",
                end="\n" if sys.stderr.isatty() else " ",
                file=sys.stderr,
                flush=True,
            )
            try:
                went_on = run_notebook(name, stage, out, timeout)
            finally:
                if not sys.stderr.isatty():
                    print(f"({time.perf_counter() - started:.0f} s)", file=sys.stderr, flush=True)
            if not went_on:
                break
        report = read_report(stage / "report.json")
        if earlier:
            earlier.findings.pop(BASELINE_STEP, None)
            report.findings[BASELINE_STEP] = against_baseline(report, earlier, recipe.tolerance)
            write_report(stage, recipe, report)
    return report


def copy_notebooks(folder: str | Path) -> list[Path]:
    """Copy the notebooks, cases and recipes.

    Nothing is copied if a different file is in the way.
    """
    skipped = {"runs", "__pycache__", ".ipynb_checkpoints"}
    names = [file.relative_to(NOTEBOOKS) for file in sorted(NOTEBOOKS.rglob("*")) if file.is_file()]
    copies = {
        Path(folder, name): NOTEBOOKS / name for name in names if not skipped & set(name.parts)
    }
    for copy, original in copies.items():
        if copy.exists() and copy.read_bytes() != original.read_bytes():
            raise InputError(f"{copy} exists, and is not portbook's own.", "Name a new folder.")
    for copy, original in copies.items():
        with replacing(copy) as new:
            shutil.copyfile(original, new)
    return list(copies)

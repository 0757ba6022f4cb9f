"""Open a step in a run folder, and run the checks that need no folder."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.findings import InputError
from ..core.keys import Recipe
from ..core.recipe import DEMO, make_recipe, read_keys, read_recipe, refuse_unknown
from ..job import Job
from ..quantize.vendor.firstconv import pixels_for
from .folder import finish_move, locked, refuse_foreign
from .kernel import follow, injected_parameters, stop_following
from .report import Report
from .run import Run
from .stored import StoredRecipe

STAGING = "PORTBOOK_STAGING"  # Where the notebooks write until the whole run is done.
ONE_JOB = "PORTBOOK_ONE_JOB"  # Set where the five notebooks run in one kernel, one after another.
shared_jobs: list[Job] = []


def run_folder(out: str | Path) -> Path:
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"out is {out!r}, which is no folder's name.", 'Write out = "runs/mine".')
    return Path(os.environ.get(STAGING) or out).expanduser().absolute()


def open_run(out: str | Path, step: int, recipe: str | Path | None = None, **keys: Any) -> Run:
    """Start a step in a run folder.

    Args:
        out: The run folder.
        step: The notebook's number, from 1 to 5.
        recipe: A recipe file. Without one, the recipe is the keys alone, if they name a model; or
            the folder's; or else the demo's.
        keys: Recipe keys. Those that are not None change the recipe from here on.

    Returns:
        The run, which holds the job and records what it finds.
    """
    stop_following()
    parameters = {"out": out, "recipe_file": recipe, **keys}
    # papermill passes on a parameter that the notebook lacks. Any recipe key is honoured.
    injected = injected_parameters()
    injected.pop("out", None)
    injected_file = injected.pop("recipe_file", None)
    recipe = recipe or injected_file
    refuse_unknown(injected)
    changes = {key: value for key, value in (injected | keys).items() if value is not None}

    folder = run_folder(out)
    refuse_foreign(folder, but_recipe=True)
    if (folder / ".next").exists():
        with locked(folder):
            finish_move(folder)
    source = Path(recipe).expanduser().absolute() if recipe else None
    stored = StoredRecipe(folder / "recipe.yaml", source)
    is_first = not stored.path.exists()
    chosen = choose_recipe(stored, changes)
    run = Run(folder, chosen, step, job_for(chosen), stored, str(out))
    run.own_job.source = source
    run.fell_back = is_first and not source and "model" not in changes
    run.is_headless = bool(os.environ.get(ONE_JOB))
    if is_first or source or changes:
        store(run)
    run.in_kernel = follow(run, parameters)
    return run


def choose_recipe(stored: StoredRecipe, changes: Mapping[str, object]) -> Recipe:
    if stored.source:
        return read_recipe(stored.source, **changes)
    if "model" in changes:
        return make_recipe(changes)
    if not stored.path.exists():
        return make_recipe({**DEMO, **changes})
    stored.follow_origin()
    try:
        return make_recipe({**stored.keys(), **changes})
    except InputError as error:
        fix = f"Keys from earlier runs of any notebook stay in {stored.path}; edit them there."
        raise InputError(error.finding.message, f"{error.finding.fix} {fix}") from None


def store(run: Run) -> None:
    """Write the run's recipe, and withdraw what ran under another."""
    earlier = None
    with suppress(InputError):
        earlier = make_recipe(run.stored.keys())
    # Another model's keys would be no help.
    if earlier and earlier != run.recipe and earlier.model == run.recipe.model:
        run.stored.earlier = earlier
    run.stored.write(run.recipe)
    if earlier != run.recipe and (run.folder / "report.json").exists():
        run.withdraw_outdated()


def job_for(recipe: Recipe) -> Job:
    if not os.environ.get(ONE_JOB):
        return Job(recipe)
    if not shared_jobs or shared_jobs[0].recipe != recipe:
        shared_jobs[:] = [Job(recipe)]
    return shared_jobs[0]


def stored_keys(out: str | Path, recipe: str | Path | None = None) -> dict[str, Any]:
    """Read a recipe's keys, whether or not they still work.

    Args:
        out: A run folder, whose stored recipe is read.
        recipe: A recipe file to read instead.

    Returns:
        The keys. Empty if there is no file, or it cannot be read.
    """
    try:
        if recipe:
            return read_keys(Path(recipe).expanduser())
        return StoredRecipe(run_folder(out) / "recipe.yaml").keys()
    except InputError:
        return {}


def check_recipe(recipe: Recipe) -> Report:
    """Run steps 1, 2 and 4, as `portbook check` does. It writes no run folder.

    Args:
        recipe: What to check.

    Returns:
        The findings by step. Unlike a run, it goes on after an error where that is of any use.
    """
    job = Job(recipe)
    started = time.perf_counter()
    report = Report(job.by_step((1, 2, 4), go_on=True))
    if job.has("graph"):
        # These refuse keys of step 3 that do not suit the model.
        job.graph.pinned(recipe.layer_bits)
        pixels_for(job.graph, job.graph.fitting(job.calibration), recipe)
        report.findings[2] += job.batch_check
    report.title = job.title
    report.seconds["check"] = round(time.perf_counter() - started, 2)
    return report

"""Open a step in a run folder, and run the checks that need no folder."""

import os
import time
from functools import partial
from pathlib import Path
from typing import Any

from ..core.files import locked
from ..core.findings import InputError
from ..core.keys import FIRST_USED_IN, Recipe
from ..core.recipe import read_keys, read_recipe, refuse_unknown
from ..job import Job
from .folder import finish_move, refuse_foreign
from .kernel import close_open_step, follow_cells, injected_parameters
from .legacy import Run
from .report import Report
from .run import FROM_THE_TOP, ONE_JOB
from .stored import StoredRecipe

STAGING = "PORTBOOK_STAGING"  # Where the notebooks write until the whole run is done.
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
    close_open_step()
    folder = run_folder(out)
    refuse_foreign(folder, but_recipe=True)
    if (folder / ".next").exists():
        with locked(folder):
            finish_move(folder)
    parameters = {"out": out, "recipe_file": recipe, **keys}
    stored = StoredRecipe(folder / "recipe.yaml")
    is_first = not stored.path.exists()
    earlier = stored.recipe()
    chosen = recipe_for(stored, parameters)
    run = Run(folder, chosen, step, job_for(chosen), stored, str(out))
    run.own_job.source = stored.file
    if is_first and not stored.source and "model" not in stored.changes:
        run.whereabouts = (
            f"The run folder {out} had no recipe, so this is the demo, not your model."
        )
    if not stored.holds(earlier) and (folder / "report.json").exists():
        run.withdraw_outdated()
    follow_cells(run, parameters, partial(reopen, run))
    return run


def recipe_for(stored: StoredRecipe, parameters: dict[str, Any]) -> Recipe:
    """The recipe that a notebook's parameters ask for. The run folder keeps it."""
    if os.environ.get(ONE_JOB):  # The user's file may have been edited since the run began.
        return read_recipe(stored.path)
    # papermill passes on a parameter that the notebook lacks. Any recipe key is honoured.
    given = injected_parameters() | parameters
    file = given.pop("recipe_file") or injected_parameters().get("recipe_file")
    del given["out"]
    refuse_unknown(given)
    stored.source = Path(file).expanduser().absolute() if file else None
    stored.changes = {key: value for key, value in given.items() if value is not None}
    earlier = stored.recipe()
    recipe = stored.asked_for()
    stored.write(recipe)
    stored.earlier = None
    if earlier and not stored.holds(earlier) and earlier.model == recipe.model:
        name_dropped_keys(earlier, recipe)
        # Never go back to another checkpoint or other samples: later notebooks would judge those.
        stored.earlier = earlier if earlier.digest(1) == recipe.digest(1) else None
    return recipe


def name_dropped_keys(earlier: Recipe, recipe: Recipe) -> None:
    """Those that later notebooks had set, such as the widths that notebook 3 has kept."""
    later_keys = set(FIRST_USED_IN) - recipe.model_fields_set
    if dropped := earlier.model_dump(include=later_keys, exclude_defaults=True):
        keys = ", ".join(f"{key} = {value!r}" for key, value in dropped.items())
        print(f"The recipe starts anew, without {keys}. To keep them, add them to your recipe.")


def reopen(run: Run, parameters: dict[str, Any]) -> None:
    """Take up the parameters as they are now."""
    if str(parameters["out"]) != run.out:
        raise InputError("The parameter out has changed since this step was opened.", FROM_THE_TOP)
    recipe = recipe_for(run.stored, parameters)
    run.own_job.source = run.stored.file
    run.whereabouts = f"The run folder is {run.out}."
    run.take_up(recipe, reload=True)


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
        report.findings[2] += job.limits + job.batch_check
    report.title = job.title
    report.seconds["check"] = round(time.perf_counter() - started, 2)
    return report

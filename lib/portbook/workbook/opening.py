"""Open a step in a run folder, and run the checks that need no folder."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.findings import Findings, InputError, ModelFault
from ..core.folders import finish_replacing
from ..core.keys import FIRST_USED_IN, Recipe
from ..core.recipe import make_recipe, read_keys, read_recipe, refuse_unknown
from ..job import Job
from ..save.folder import read_manifest
from ..targets import TARGETS, target_for
from ..targets.cambricon.board.jobs import board_trip
from . import stored
from .folder import CACHE, RECIPE, SAVED_RECIPE, read_record, refuse_foreign, stored_report
from .page import write_report
from .parameters import undeclared_parameters
from .report import OPENING_STEP, STEPS, Report
from .run import ONE_JOB, Run, outdated_steps, refuse_failed_switch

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
        The run, which holds the job and writes the report.
    """
    folder = run_folder(out)
    if os.environ.get(ONE_JOB):  # The user's file may have been edited since the run began.
        if not shared_jobs:
            shared_jobs.append(job_in(folder, read_recipe(folder / RECIPE)))
        return Run(folder, step, shared_jobs[0], str(out))
    finish_replacing(folder)
    refuse_foreign(folder, but_recipe=True)
    injected, _ = undeclared_parameters()
    recipe = recipe or injected.pop("recipe_file", None)
    file = Path(recipe).expanduser().absolute() if recipe else None
    given = {key: value for key, value in (injected | keys).items() if value is not None}
    may_switch = step == 1 or bool(file) or bool(given.keys() - FIRST_USED_IN.keys())
    may_switch |= stored.is_file_edited(folder)
    if not may_switch:
        refuse_failed_switch(folder)
    is_demo = not (folder / RECIPE).exists() and not file and "model" not in given
    earlier = stored.recipe_in(folder)
    try:
        chosen = choose_recipe(folder, None if file == folder / RECIPE else file, given)
    except InputError as error:
        if may_switch:
            mark_report(folder, earlier, earlier, Findings([error.finding]))
        raise
    mark_report(folder, earlier, chosen, Findings())
    return Run(folder, step, job_in(folder, chosen), str(out), is_demo)


def job_in(folder: Path, recipe: Recipe) -> Job:
    return Job(recipe, source=stored.origin_of(folder).file, cache=folder / CACHE)


def choose_recipe(folder: Path, file: Path | None, given: dict[str, Any]) -> Recipe:
    """The recipe that a notebook's parameters ask for. The run folder keeps it."""
    refuse_unknown(given)
    keys = stored.starting_keys(folder, file, given)
    try:
        recipe = make_recipe(keys | given)
        target_for(recipe)
    except InputError as error:
        if not (folder / RECIPE).exists():
            raise
        source = file or stored.origin_of(folder).file or "parameters"
        fix = f"The keys come from {source}, and from earlier runs, in {folder / RECIPE}."
        raise InputError(error.finding.message, f"{error.finding.fix} {fix}") from None
    if not file and "model" not in given:
        file = stored.origin_of(folder).file
    in_file = read_keys(file) if file and file.is_file() else {}
    in_folder = keys if (folder / RECIPE).exists() else {}
    sources = dict.fromkeys(stored.overridden(in_folder, given, recipe), "the run folder's recipe")
    sources |= dict.fromkeys(stored.overridden(in_file, given, recipe), file.name if file else "")
    if sources:
        names = ", ".join(f"{key} in {source}" for key, source in sources.items())
        print(f"This notebook's parameters override {names}.")
    stored.store(folder, recipe, file)
    return recipe


def mark_report(
    folder: Path, earlier: Recipe | None, recipe: Recipe | None, errors: Findings
) -> None:
    """Say in the stored report which steps are out of date, and whether a recipe was refused.

    Its results stay, so nothing is lost if the user undoes the change.
    """
    report = stored_report(folder)
    before = report.out_of_date, report.findings.pop(OPENING_STEP, Findings())
    # An earlier release has recorded no files, so only a change of keys shows.
    if recipe and ("loaded" in read_record(folder) or recipe != earlier):
        report.out_of_date = [step for step in outdated_steps(folder, recipe) if step in STEPS]
    if errors:
        report.findings[OPENING_STEP] = errors
    if before != (report.out_of_date, errors):
        name = recipe.target if recipe else ""
        write_report(folder, TARGETS.get(name, TARGETS["mlu220"]), report)


def open_saved(out: Path) -> Run:
    """Open a run folder to measure the bundle in it. This changes no file.

    The recipe that the bundle was saved with comes first, since a later run may have other keys.
    """
    folder = out.absolute()
    finish_replacing(folder)
    if not (folder / RECIPE).is_file():
        raise InputError(f"{out} is not a run folder.", "Use one that `portbook run` wrote.")
    manifest = read_manifest(folder / "offline")

    def opened(name: str) -> Run:
        keys = stored.keys_in(folder, name)
        # A bundle keeps the resizing that it was saved with, whatever the default is now.
        keys.setdefault("resize", (manifest.get("preprocessing") or {}).get("resize"))
        return Run(folder, 5, Job(make_recipe(keys)), str(out))

    with suppress(InputError, ModelFault):
        run = opened(SAVED_RECIPE)
        with board_trip(run.job, run.offline):
            return run
    try:
        return opened(RECIPE)
    except InputError as error:
        raise InputError(error.finding.message, f"Correct it in {out / RECIPE}.") from None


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
        return stored.keys_in(run_folder(out))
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
        report.findings[2] += Findings(job.limits + job.batch_check).under(recipe.accept)
    report.title = job.title
    report.seconds["check"] = round(time.perf_counter() - started, 2)
    return report

"""The run folder, the report, and the driver that runs the notebooks headless."""

from .driver import NOTEBOOKS, run_workbook
from .kernel import refuse_other_parameters
from .legacy import Run
from .opening import check_recipe, open_run, stored_keys

__all__ = [
    "NOTEBOOKS",
    "Run",
    "check_recipe",
    "open_run",
    "refuse_other_parameters",
    "run_workbook",
    "stored_keys",
]

"""The run folder, the report, and the driver that runs the notebooks headless."""

from .driver import NOTEBOOKS, run_workbook
from .opening import check_recipe, open_run, stored_keys
from .parameters import injected_keys, refuse_other_parameters
from .run import Run

__all__ = [
    "NOTEBOOKS",
    "Run",
    "check_recipe",
    "injected_keys",
    "open_run",
    "refuse_other_parameters",
    "run_workbook",
    "stored_keys",
]

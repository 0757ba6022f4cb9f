"""The run folder, the report, and the driver that runs the notebooks headless."""

from .driver import NOTEBOOKS, run_workbook
from .run import Run, open_run
from .steps import check_recipe

__all__ = ["NOTEBOOKS", "Run", "check_recipe", "open_run", "run_workbook"]

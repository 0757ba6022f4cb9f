"""Follow a live kernel, where people run cells again and in any order, and edit files between."""

import ast
import copy
import re
import traceback
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

from IPython import get_ipython
from IPython.core.error import InputRejected
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell

from ..core.findings import InputError, nearest
from .run import Run

Reopen = Callable[[dict[str, Any]], None]  # Takes the parameters as they are now.
INJECTED = "# Parameters\n"  # How papermill's cell of parameters begins.


def injected_parameters() -> dict[str, Any]:
    """What papermill was given with -p."""
    if not (shell := get_ipython()):
        return {}
    cells = [cell for cell in shell.user_ns.get("In", []) if cell.startswith(INJECTED)]
    if not cells:
        return {}
    names = re.findall(r"(?m)^(\w+) = ", cells[-1])
    return {name: shell.user_ns[name] for name in names if name in shell.user_ns}


def refuse_other_parameters() -> None:
    """Raise InputError if papermill was given a parameter that this notebook does not declare.

    papermill itself only warns, and then ignores the parameter.
    """
    if not (given := injected_parameters()):
        return
    declared = re.findall(r"(?m)^(\w+): \w+ = ", "\n".join(get_ipython().user_ns["In"]))
    for name in given:
        if name not in declared:
            raise InputError(f"{name!r} is no parameter of this notebook.", nearest(name, declared))


class CellRefused(InputError, InputRejected):
    """IPython shows this, and does not run the cell."""


class Cells(ast.NodeTransformer):
    """Tells a run when a cell of its step starts or fails. IPython shows it each cell's code.

    A cell is the step's if it reads the run, its job or its recipe. So an exercise on a toy model
    never touches the report.
    """

    def __init__(
        self, shell: InteractiveShell, run: Run, parameters: Mapping[str, object], reopen: Reopen
    ) -> None:
        self.shell = shell
        self.run = run
        self.reopen = reopen
        self.objects = [run, run.recipe, run.own_job]
        self.parameters = copy.deepcopy(dict(parameters))
        # Those that came from a variable of the same name, which the user may set again.
        self.variables = [
            name for name in parameters if shell.user_ns.get(name, ...) is parameters[name]
        ]
        self.cell = ""
        self.seen: set[str] = set()
        self.belongs_to_step = True  # Of the running cell, which now is the one that opens the run.
        self.last_failed = False

    def before(self, info: ExecutionInfo) -> None:
        self.cell = info.cell_id or info.raw_cell or ""
        self.belongs_to_step = False

    def visit(self, tree: ast.AST) -> ast.AST:
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        read = {id(self.shell.user_ns.get(name)) for name in names}
        if "open_run" in names or read.isdisjoint(map(id, self.objects)):
            return tree
        is_retry = self.last_failed or (self.cell in self.seen and id(self.run) in read)
        try:
            self.follow_parameters()
            self.run.start_cell(self.cell, is_retry)
        except InputError as error:
            raise CellRefused(error.finding.message, error.finding.fix) from None
        self.seen.add(self.cell)
        self.belongs_to_step = True
        return tree

    def after(self, outcome: ExecutionResult | None) -> None:
        if not self.belongs_to_step or outcome is None:
            return
        error = outcome.error_in_exec
        self.last_failed = False
        if isinstance(error, Exception) and self.stops_the_step(error):  # Ctrl-C is no Exception.
            self.last_failed = True
            self.run.stop(error)

    def stops_the_step(self, error: Exception) -> bool:
        """Whether it arose in this run's work, and not in the cell itself or in another job."""
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        ours = [
            frame for frame in frames if frame.f_globals.get("__name__", "").startswith("portbook.")
        ]
        return any(self.run.owns(frame.f_locals) for frame in ours)

    def follow_parameters(self) -> None:
        now = dict(self.parameters)
        for name in self.variables:
            # Released notebooks go on to use `calibration` and `model` for other things.
            value = self.shell.user_ns.get(name, now[name])
            if isinstance(value, str | PathLike | int | float | list | tuple | dict | None):
                now[name] = value
        if now != self.parameters and not self.run.refusal:
            self.reopen(now)
            self.parameters = copy.deepcopy(now)


def followers() -> list[Cells]:
    shell = get_ipython()
    return (
        [transformer for transformer in shell.ast_transformers if isinstance(transformer, Cells)]
        if shell
        else []
    )


def close_open_step() -> None:
    """If the next one cannot be opened, the later cells must not go on with this one."""
    for cells in followers():
        message = "The step could not be opened, so `run` and `job` still hold the earlier one."
        cells.run.refusal = InputError(message, "Correct the error, and run again from that cell.")


def follow_cells(run: Run, parameters: Mapping[str, object], reopen: Reopen) -> None:
    if not (shell := get_ipython()):
        return
    for cells in followers():
        cells.run.refusal = None  # It may serve another folder.
        shell.ast_transformers.remove(cells)
        shell.events.unregister("pre_run_cell", cells.before)
        shell.events.unregister("post_run_cell", cells.after)
    cells = Cells(shell, run, parameters, reopen)
    shell.ast_transformers.append(cells)
    shell.events.register("pre_run_cell", cells.before)
    shell.events.register("post_run_cell", cells.after)

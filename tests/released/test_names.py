"""What a release offered keeps working. Add to names.txt, and never take from it."""

import inspect
import pkgutil

import papermill
import pytest
import typer

import portbook
from portbook.cli import app
from portbook.core.recipe import Recipe
from tests.helpers import ROOT

RELEASED = [line.split() for line in (ROOT / "tests/released/names.txt").read_text().splitlines()]


def written(parameter):
    """As in names.txt: stars before the name, and = after it if there is a default."""
    stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
    return stars + parameter.name + ("" if parameter.default is parameter.empty else "=")


@pytest.mark.parametrize("line", RELEASED, ids=lambda line: line[0])
def test_names_and_arguments_stay(line):
    name, *arguments = line
    if name == "recipe":
        # Released copies of notebook 1 read a variable for each of these fields, so one more would
        # stop them. A new key belongs in a subclass.
        assert set(arguments) == set(Recipe.model_fields)
    elif name == "keys":
        assert set(arguments) <= set(portbook.Recipe.model_fields)
    elif name == "command":
        command = typer.main.get_command(app).commands[arguments[0]]
        assert set(arguments[1:]) <= {option for own in command.params for option in own.opts}
    elif name.endswith(".ipynb"):
        assert set(arguments) <= set(papermill.inspect_notebook(ROOT / "notebooks" / name))
    else:
        found = pkgutil.resolve_name(f"portbook.{name}".replace(".:", ":"))
        now = (
            [written(parameter) for parameter in inspect.signature(found).parameters.values()]
            if arguments
            else []
        )
        assert now[: len(arguments)] == arguments
        assert all(new.endswith("=") for new in now[len(arguments) :])

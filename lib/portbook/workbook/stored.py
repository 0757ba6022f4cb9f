"""The recipe that a run folder keeps for its notebooks."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.files import write_text
from ..core.findings import InputError
from ..core.keys import Recipe
from ..core.recipe import make_recipe, read_keys, recipe_text
from ..core.stamps import Stamp
from ..core.text import read_text
from .folder import HEADER, refuse_foreign
from .kernel import FROM_THE_TOP

ORIGIN = re.compile(r"(?m)^# From (.+), when its keys had the digest \w+\.\n")


def origin_line(file: Path) -> str:
    keys = read_keys(file)
    return f"# From {file}, when its keys had the digest {Stamp(sorted(keys.items()))}.\n"


def contents(path: Path | None) -> bytes | None:
    if path and path.is_file():
        return path.read_bytes()
    return None


@dataclass
class StoredRecipe:
    path: Path
    source: Path | None = None  # The user's recipe file, if the step was opened from one.
    earlier: Recipe | None = None  # To go back to, if a changed key is rejected.
    is_taken_back: bool = False

    def __post_init__(self) -> None:
        self.source_then = contents(self.source)
        self.written = contents(self.path)
        self.origin = ""
        if self.source and self.source != self.path:
            self.origin = origin_line(self.source)

    def follow_origin(self) -> None:
        """The later notebooks read this copy, and must not pass over an edit of the user's file."""
        if not (found := ORIGIN.search(read_text(self.path, limit_mb=1))):
            return
        self.origin = found[0]
        file = Path(found[1])
        if file.is_file() and origin_line(file) != self.origin:
            message = f"{file} has changed since notebook 1 read it."
            raise InputError(message, "Run notebook 1 again.")

    def write(self, recipe: Recipe) -> None:
        refuse_foreign(self.path.parent)
        write_text(self.path, HEADER + self.origin + recipe_text(recipe))
        self.written = contents(self.path)
        self.is_taken_back = False

    def take_back(self) -> bool:
        """Store the earlier recipe again. False if there is none, or that is done already."""
        if not self.earlier or self.is_taken_back:
            return False
        self.write(self.earlier)
        self.is_taken_back = True
        return True

    def in_force(self, recipe: Recipe, step: int) -> Recipe:
        """`recipe`, with what other notebooks have changed for later steps.

        Refuses other changes.
        """
        if contents(self.source) != self.source_then:
            raise InputError(f"{self.source} has changed since this step was opened.", FROM_THE_TOP)
        if contents(self.path) == self.written:
            return recipe
        stored = make_recipe(self.keys())
        if stored.digest(step) != recipe.digest(step):
            raise InputError(f"{self.path} has changed since this step was opened.", FROM_THE_TOP)
        self.written = contents(self.path)
        self.earlier = None
        return stored

    def keys(self) -> dict[str, Any]:
        return read_keys(self.path)

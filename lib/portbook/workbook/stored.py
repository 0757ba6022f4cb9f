"""The recipe that a run folder keeps for its notebooks, and where its keys come from."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.files import write_text
from ..core.findings import InputError
from ..core.keys import Recipe
from ..core.recipe import DEMO, make_recipe, read_keys, read_recipe, recipe_text
from ..core.stamps import Stamp
from ..core.text import read_text
from .folder import HEADER, refuse_foreign

# Folders from release c04e1df have only the first line.
ORIGIN = re.compile(
    r"(?m)^# From (.+), when its keys had the digest (\w+)\.\n(?:# They were (.+)\n)?"
)


def digest_of(keys: dict[str, Any]) -> str:
    return str(Stamp(sorted(keys.items())))


def as_texts(keys: dict[str, Any]) -> dict[str, str]:
    return {key: repr(value) for key, value in keys.items()}


def origin_lines(file: Path) -> str:
    keys = read_keys(file)
    first = f"# From {file}, when its keys had the digest {digest_of(keys)}.\n"
    return f"{first}# They were {json.dumps(as_texts(keys))}\n"


@dataclass
class StoredRecipe:
    """`source` and `changes` are what the notebook's parameters ask for."""

    path: Path
    source: Path | None = None
    changes: Mapping[str, object] = field(default_factory=dict)
    origin: str = ""  # The comment on the user's recipe file, for the next `write`.
    earlier: Recipe | None = None  # To go back to, if a changed key is rejected.

    def keys(self) -> dict[str, Any]:
        return read_keys(self.path)

    def recipe(self) -> Recipe | None:
        """None if there is none, or it no longer works."""
        with suppress(InputError):
            return make_recipe(self.keys())
        return None

    def holds(self, recipe: Recipe | None) -> bool:
        stored = self.recipe()
        return bool(stored and recipe and stored.digest(5) == recipe.digest(5))

    def text(self) -> str:
        return read_text(self.path, limit_mb=1) if self.path.is_file() else ""

    @property
    def file(self) -> Path | None:
        """The user's recipe file that the stored one comes from."""
        found = ORIGIN.search(self.text())
        return Path(found[1]) if found else None

    def asked_for(self) -> Recipe:
        """The recipe of a notebook that opens its step. A file or a model starts it anew."""
        if self.source and self.source != self.path:
            recipe = read_recipe(self.source, **self.changes)
            self.origin = origin_lines(self.source)
            return recipe
        if "model" in self.changes:
            self.origin = ""
            return make_recipe(self.changes)
        if not self.path.exists():
            return make_recipe({**DEMO, **self.changes})
        return self.current(self.changes)

    def current(self, changes: Mapping[str, object] | None = None) -> Recipe:
        """The stored recipe, with whatever has been edited in the user's file since."""
        keys = self.keys()
        found = ORIGIN.search(self.text())
        self.origin = found[0] if found else ""
        if found and (file := Path(found[1])).is_file() and digest_of(read_keys(file)) != found[2]:
            keys = with_edits(keys, json.loads(found[3] or "{}"), read_keys(file))
            changes = {**self.changes, **(changes or {})}  # A parameter overrides the file.
            self.origin = origin_lines(file)
        try:
            return make_recipe({**keys, **(changes or {})})
        except InputError as error:
            fix = f"Keys from earlier runs of any notebook stay in {self.path}; edit them there."
            raise InputError(error.finding.message, f"{error.finding.fix} {fix}") from None

    def write(self, recipe: Recipe) -> None:
        """Only if that changes something, so that a user's own file stays as it is."""
        has_origin = self.origin in self.text() if self.origin else not self.file
        if not self.holds(recipe) or not has_origin:
            refuse_foreign(self.path.parent)
            write_text(self.path, HEADER + self.origin + recipe_text(recipe))


def with_edits(
    stored: dict[str, Any], before: dict[str, str], now: dict[str, Any]
) -> dict[str, Any]:
    """Keys that notebooks have set stay, unless the file has changed them, or names a new model."""
    after = as_texts(now)
    edited = {key for key in before | after if before.get(key) != after.get(key)}
    if "model" in edited:
        return now
    kept = {key: value for key, value in stored.items() if key not in edited}
    return kept | {key: value for key, value in now.items() if key in edited}

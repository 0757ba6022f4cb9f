"""The recipe that a run folder keeps for its notebooks, and where its keys come from."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..core.findings import InputError
from ..core.keys import FIRST_USED_IN, Recipe
from ..core.recipe import DEMO, absolute_paths, make_recipe, read_keys, recipe_text
from ..core.stamps import Stamp
from ..core.text import read_text
from ..core.typed_yaml import map_strings
from .folder import MARK, RECIPE, read_record, refuse_foreign, update_folder

Keys = dict[str, Any]
HEADER = f"{MARK} To repeat the run: portbook run recipe.yaml\n"
# Folders from release c04e1df have only the first line.
ORIGIN = re.compile(
    r"(?m)^# From (.+), when its keys had the digest (\w+)\.\n(?:# They were (.+)\n)?"
)


class Origin(NamedTuple):
    """The user's recipe file that a stored recipe comes from, as it was then."""

    file: Path | None = None
    digest: str = ""
    texts: Mapping[str, str] = {}  # The repr of each key's value.


def origin_now(file: Path | None) -> Origin:
    if not file or not file.is_file():
        return Origin()
    keys = read_keys(file)
    texts = {key: repr(value) for key, value in keys.items()}
    return Origin(file, str(Stamp(sorted(keys.items()))), texts)


def origin_of(folder: Path) -> Origin:
    path = folder / RECIPE
    if not path.is_file() or not (found := ORIGIN.search(read_text(path, limit_mb=1))):
        return Origin()
    move = partial(moved_path, read_record(folder).get("folder"), folder)
    return Origin(Path(move(found[1])), found[2], json.loads(found[3] or "{}"))


def is_file_edited(folder: Path) -> bool:
    """Whether the user's recipe file has other keys than when the folder took them."""
    then = origin_of(folder)
    with suppress(InputError):
        return origin_now(then.file).digest not in ("", then.digest)
    return True


def moved_path(old: str | None, folder: Path, text: str) -> str:
    """If a path is gone, and the run folder was `old` before: the path that has moved with it."""
    path = re.sub(r"(?i)(?<=\.py):[\w.]+$", "", text)
    if not old or not os.path.isabs(path) or os.path.exists(path):
        return text
    with suppress(ValueError):  # On Windows, for another drive.
        moved = os.path.normpath(folder / os.path.relpath(path, old))
        if os.path.exists(moved):
            return moved + text.removeprefix(path)
    return text


def keys_in(folder: Path, name: str = RECIPE) -> Keys:
    move = partial(moved_path, read_record(folder).get("folder"), folder)
    return map_strings(move, read_keys(folder / name))


def before_move(folder: Path, recipe: Recipe) -> Recipe:
    """This recipe, with the paths that it had before the project moved."""
    then, now = read_keys(folder / RECIPE), keys_in(folder)
    same = [key for key in now if now[key] == getattr(recipe, key, None)]
    return recipe.model_copy(update={key: then[key] for key in same})


def recipe_in(folder: Path) -> Recipe | None:
    """None if there is none, or it no longer works."""
    with suppress(InputError):
        return make_recipe(keys_in(folder))
    return None


def current_keys(folder: Path) -> Keys:
    """The stored keys, with whatever has been edited in the user's file since."""
    keys, then = keys_in(folder), origin_of(folder)
    now = origin_now(then.file)
    if not now.file or now.digest == then.digest:
        return keys
    edited = {key for key, _ in then.texts.items() ^ now.texts.items()}
    in_file = read_keys(now.file)
    if in_file.get("model") != keys.get("model") and "model" in edited:
        return in_file
    unedited = {key: value for key, value in keys.items() if key not in edited}
    return unedited | {key: value for key, value in in_file.items() if key in edited}


def starting_keys(folder: Path, file: Path | None, given: Keys) -> Keys:
    """The keys that a notebook's parameters, `given`, apply to.

    A recipe file or a model starts them anew. But for the same model and target as before, the
    keys of the later steps stay.
    """
    if not file and "model" not in given:
        return current_keys(folder) if (folder / RECIPE).exists() else dict(DEMO)
    keys = read_keys(file) if file else {}
    with suppress(InputError):
        stored = current_keys(folder)
        model = absolute_paths(keys | given, Path.cwd()).get("model")
        target = stored.get("target", Recipe.model_fields["target"].default)
        is_same = model == stored.get("model") and given.get("target", target) == target
        if is_same and origin_of(folder).file == file:
            return keys | {key: stored[key] for key in FIRST_USED_IN if key in stored}
    return keys


def overridden(keys: Keys, given: Keys, recipe: Recipe) -> list[str]:
    """Those of `keys` to which the parameters, `given`, give another value."""
    found = []
    for key in sorted(keys.keys() & given.keys()):
        with suppress(InputError):  # A value that no longer works is another one.
            own = make_recipe(recipe.model_dump(exclude_unset=True) | {key: keys[key]})
            if getattr(own, key) == getattr(recipe, key):
                continue
        found.append(key)
    return found


def text_for(recipe: Recipe, file: Path | None) -> str:
    origin, lines = origin_now(file), HEADER
    if origin.file:
        lines += f"# From {origin.file}, when its keys had the digest {origin.digest}.\n"
        lines += f"# They were {json.dumps(origin.texts)}\n"
    return lines + recipe_text(recipe)


def holds(folder: Path, recipe: Recipe, file: Path | None) -> bool:
    """Whether the folder's recipe is this one, and from this file as it is now."""
    stored = recipe_in(folder)
    has_keys = bool(stored and stored.digest(5) == recipe.digest(5))
    then, now = origin_of(folder), origin_now(file)
    return has_keys and then.file == file and (not now.file or then.digest == now.digest)


def with_lost_widths(folder: Path, recipe: Recipe) -> list[str]:
    """The folder's recipe, if a notebook has kept widths there that this recipe lacks."""
    with suppress(InputError):
        widths = keys_in(folder).get("layer_bits")
        is_kept = widths is not None and repr(widths) != origin_of(folder).texts.get("layer_bits")
        if is_kept and widths != recipe.model_dump(exclude_unset=True).get("layer_bits"):
            return [RECIPE]
    return []


def store(folder: Path, recipe: Recipe, file: Path | None) -> None:
    """Write the folder's recipe.

    Only if that changes something, so that a user's own file stays as it is.
    """
    if not holds(folder, recipe, file):
        refuse_foreign(folder)
        files = {RECIPE: text_for(recipe, file)}
        update_folder(folder, files, users=with_lost_widths(folder, recipe))

"""YAML as people type it, within limits of size and nesting."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import yaml

from .findings import InputError

MAX_NESTING = 20
MAX_VALUES = 100_000
MAX_KEYS = 2000
TOO_LARGE = f"nests deeper than {MAX_NESTING} levels or has over {MAX_VALUES:,} values"
# Around a whole value. Inside one, as in the folder `set “A”`, curly quotes are text.
CURLY_VALUE = re.compile(r"(?m)((?:: |^ *- |[\[{,]) *)[“‘]([^“”‘’\n]*)[”’](?= *(?:[,:\]}#]|\r?$))")


def parse_yaml(text: str, what: str, as_text: bool = False) -> Any:
    """With `as_text`, every value stays as it was typed: the name 1.10 is no number."""
    try:
        check_size(text, what)
        root = yaml.compose(text, yaml.SafeLoader)
        pairs = root.value if isinstance(root, yaml.MappingNode) else []
        for key, count in Counter(key_name(key.value) for key, _ in pairs).items():
            if count > 1:
                raise InputError(f"{what} gives {key!r} twice.", "Keep one of them.")
        return yaml.load(text, yaml.BaseLoader if as_text else yaml.SafeLoader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        fix = "Write one `key: value` on each line, with a space after the colon."
        fix += " Indent a line only if it belongs to the key above."
        raise InputError(f"{what} is not valid YAML{place}: {problem}.", fix) from None


def check_size(text: str, what: str) -> None:
    """While reading, so that a large file is refused early."""
    depth = at_top = 0
    for count, event in enumerate(yaml.parse(text)):
        if depth == 1 and isinstance(event, yaml.NodeEvent):  # A key, or its value.
            at_top += 1
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_NESTING or count > MAX_VALUES:
            raise InputError(f"{what} {TOO_LARGE}.", "Check that it is the right file.")
        if at_top > 2 * MAX_KEYS:
            message = f"{what} has over {MAX_KEYS:,} keys."
            raise InputError(message, "Check that it is the right file.")
        if isinstance(event, yaml.AliasEvent) and depth > 1:  # These can expand without bound.
            message = f"{what} has an alias inside a list or mapping."
            raise InputError(message, "Write the value out.")


def map_strings(change: Callable[[str], Any], value: Any) -> Any:
    """With each string changed, at any depth of lists and mappings."""
    if type(value) is dict:
        return {key: map_strings(change, item) for key, item in value.items()}
    if type(value) is list:
        return [map_strings(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def key_name(key: object) -> str:
    return str(key).strip().lower().replace("-", "_").replace(" ", "_")


def tidy_yaml(text: str) -> str:
    """Undo what editors do to typed YAML: tabs, wide colons, curly quotes, a fence."""
    text = text.replace("\u00a0", " ").replace("\u200b", "").replace("\t", "  ")
    text = re.sub(r"(?m)^(\w+) *(?:：|=|:(?=\S)) *", r"\1: ", text)
    text = CURLY_VALUE.sub(r"\1'\2'", text)
    return re.sub(r"(?m)^([ ,;]+|```\w*)$", "", text)


def without_title(text: str, keys: Collection[str], what: str) -> str:
    """A first line with no colon is a title, unless it begins like one of these keys."""
    if not (title := re.match(r"\s*(\w[^:\n]*)\n\s*[\w -]+:", text)):
        return text
    start = re.split(r"[\s=]+", title[1])
    for words in (start[:2], start[:1]):
        for key in difflib.get_close_matches(key_name(" ".join(words)), keys, n=1, cutoff=0.8):
            message = f"{what} begins with {title[1].strip()!r}, which may be a key or a title."
            raise InputError(message, f"For the key, write `{key}: VALUE`. Put # before a title.")
    return f"{text[: title.start(1)]}# {text[title.start(1) :]}"

"""YAML as people type it, within limits of size and nesting."""

import re
from typing import Any

import yaml

from .findings import InputError

MAX_NESTING = 20


def parse_yaml(text: str, what: str) -> Any:
    try:
        depth = 0
        for count, event in enumerate(yaml.parse(text)):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(
                event, yaml.CollectionEndEvent
            )
            if depth > MAX_NESTING or count > 100_000:
                raise InputError(
                    f"{what} nests deeper than {MAX_NESTING} levels or has over 100,000 values."
                )
            # Nested aliases can expand without bound.
            if isinstance(event, yaml.AliasEvent) and depth > 1:
                raise InputError(
                    f"{what} has an alias inside a list or mapping.", "Write the value out."
                )
        root = yaml.compose(text, yaml.SafeLoader)
        keys = (
            [key_name(key.value) for key, _ in root.value]
            if isinstance(root, yaml.MappingNode)
            else []
        )
        if twice := [key for key in set(keys) if keys.count(key) > 1]:
            raise InputError(f"{what} gives {twice[0]!r} twice.", "Keep one of them.")
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        fix = "Write one `key: value` on each line, with a space after the colon."
        raise InputError(f"{what} is not valid YAML{place}: {problem}.", fix) from None


def key_name(key: object) -> str:
    return str(key).strip().lower().replace("-", "_").replace(" ", "_")


def tidy_yaml(text: str) -> str:
    """Undo what editors do to typed YAML: tabs, wide colons, curly quotes, a title, a fence."""
    text = text.replace("\u00a0", " ").replace("\u200b", "").replace("\t", "  ")
    text = re.sub(r"(?m)^(\w+) *(?:：|=|:(?=\S)) *", r"\1: ", text)
    text = re.sub(r"(?<=[ \[])[“‘]([^“”‘’\n]*)[”’]", r"'\1'", text)
    text = re.sub(r"(?m)^([ ,;]+|```\w*)$", "", text)
    return re.sub(r"\A(\s*)(\w[^:\n]*\n\s*\w+:)", r"\1# \2", text)

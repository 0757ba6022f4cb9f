"""Finds the templates of generated files, by their path in the package."""

import jinja2

from ..core.running.source import PACKAGE

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(PACKAGE),
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)

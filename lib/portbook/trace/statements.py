"""What a line of the model is for: to count the turns of a loop, or only to check and report."""

import ast
import linecache
import re
from functools import lru_cache

from ..core.running.source import Place

REPORTS = re.compile(r"(?i)(\w+\.)*(print|_?assert|warn\w*|_?log(ger|ging)(\.\w+)*|add_scalar)")


@lru_cache(maxsize=32)
def nodes_of(source: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source)))
    except SyntaxError:  # A notebook's cell.
        return []


def nodes_at(place: Place) -> list[ast.AST]:
    return nodes_of("".join(linecache.getlines(place.file or "")))


def covers(node: ast.expr | ast.stmt, place: Place) -> bool:
    return node.lineno <= (place.line or 0) <= (node.end_lineno or 0)


def counts_a_loop(place: Place) -> bool:
    """Whether it says how often a loop runs. `q, k, v = (... for ...)` can only run thrice."""
    nodes = nodes_at(place)
    unpacked: set[ast.AST] = set()
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple | ast.List):
            unpacked.update(getattr(node.value, "generators", ()))
    loops = [node for node in nodes if isinstance(node, ast.For | ast.comprehension)]
    heads = [loop.iter for loop in loops if loop not in unpacked]
    heads += [node.test for node in nodes if isinstance(node, ast.While)]
    return any(covers(head, place) for head in heads)


def only_reports(place: Place) -> bool:
    """Whether it asserts, raises, logs or keeps a statistic, and so changes no output."""
    nodes = nodes_at(place)
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    read = {node.attr for node in attributes if isinstance(node.ctx, ast.Load)}

    def is_idle(node: ast.AST) -> bool:
        if isinstance(node, ast.If):
            return all(map(is_idle, node.body + node.orelse))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            return bool(REPORTS.fullmatch(ast.unparse(node.value.func)))
        if isinstance(node, ast.Assign):
            return all(isinstance(x, ast.Attribute) and x.attr not in read for x in node.targets)
        return isinstance(node, ast.Assert | ast.Raise)

    statements = [node for node in nodes if isinstance(node, ast.stmt) and covers(node, place)]
    # Of several on one line, all count. The definitions and loops around it do not.
    start = max((node.lineno for node in statements), default=0)
    here = [node for node in statements if node.lineno == start]
    return bool(here) and all(map(is_idle, here))

"""int16 for the worst layers, where int8 seems to miss the tolerance."""

from collections.abc import Mapping

from ...core.tensors import Tensors
from ...graph.plan import Plan
from ..observe import RangesAt
from ..rank import harm_by_layer
from .choices import widen
from .referee import Referee


def allowed(referee: Referee, worst_first: list[str], pins: Mapping[str, int]) -> list[str]:
    """As many of the worst layers as the recipe's share has room for, beside the pinned ones."""
    share = referee.recipe.int16_share
    room = int(share * len(referee.graph.layers) + 1e-9) - list(pins.values()).count(16)
    return [name for name in worst_first if name not in pins][: max(0, room)]


def choose_wide_layers(
    referee: Referee,
    ranges: RangesAt,
    narrow: Plan,
    worst_first: list[str],
    pins: Mapping[str, int],
) -> list[str]:
    """Ever more of them, until the tolerance is met or the recipe's share is spent."""
    free = allowed(referee, worst_first, pins)
    count = 0
    while count < len(free):
        bits = dict.fromkeys(free[:count], 16) | dict(pins)
        if referee.meets(widen(referee.graph, ranges, narrow, bits, True)):
            break
        count = max(2, 2 * count)
    return free[:count]


def is_within_reach(
    referee: Referee, ranges: RangesAt, few: list[Tensors], pins: Mapping[str, int], narrow: Plan
) -> bool:
    """Whether the tolerance seems met, if need be with all the int16 that the recipe allows."""
    graph = referee.graph
    if referee.meets(widen(graph, ranges, narrow, pins, True)):
        return True
    if not allowed(referee, graph.layers, pins):
        return False
    harm = harm_by_layer(graph, narrow, few, referee.task)
    worst_first = sorted(harm, key=lambda name: -harm[name].total)
    bits = dict.fromkeys(allowed(referee, worst_first, pins), 16) | dict(pins)
    return referee.meets(widen(graph, ranges, narrow, bits, True))

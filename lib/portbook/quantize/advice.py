"""What would make a port pass. Each change is tried before it is named."""

import json
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..core.findings import ModelFault, line_text
from ..core.keys import Recipe
from ..core.running.source import Place
from ..core.samples import Samples
from ..graph import Graph
from ..graph.bill import cost_words
from ..graph.cost import costs_by_layer, sizes_of, total
from ..graph.plan import Port
from ..tasks import Task
from ..tasks.score import Score
from .checks.verdict import Fix, misses, passes
from .improve.choices import widen
from .layerwise import ranked
from .port import make_port
from .result import Quantization

SEARCHED = 48  # Samples.
MOST_TRIALS = 10  # Then the search ends with the round that it is in.
WIDE_DB = 45  # A wide layer that alone leaves the output less has too large a range.


def fewest(names: list[str], passes: Callable[[list[str]], bool]) -> list[str]:
    """As few of these layers as must be wide.

    `names` are worst first, and pass together. Each bisection finds one that is needed.
    """
    needed: list[str] = []
    tried: dict[frozenset[str], bool] = {frozenset(): False}

    def is_enough(count: int) -> bool:
        chosen = names[:count] + needed
        if frozenset(chosen) not in tried:
            tried[frozenset(chosen)] = passes(chosen)
        return tried[frozenset(chosen)]

    while names and len(tried) <= MOST_TRIALS:
        names = names[: bisect_left(range(len(names)), True, key=is_enough)]
        needed[:0], names = names[-1:], names[:-1]
    return names + needed


@dataclass
class Advisor:
    graph: Graph
    calibration: Samples
    recipe: Recipe
    task: Task
    result: Quantization
    evaluation: Samples
    score_of: Callable[[Samples, Port], Score]  # As the verdict takes it.
    quantized_by: Callable[[Recipe], Quantization]

    def passes(self, port: Port, samples: Samples | None = None) -> bool:
        return passes(partial(self.score_of, samples or self.evaluation), port, self.recipe)

    def fix(self) -> Fix:
        fix = self.by_key() or self.by_widths()
        return Fix(fix) if fix else self.lost_range()

    def by_key(self) -> str:
        """The first of the user's own restrictions without which the port passes."""
        recipe = self.recipe
        changes: dict[str, dict[str, Any]] = {}
        if recipe.vendor_checkpoint:
            words = "Give the float weights as checkpoint in place of vendor_checkpoint"
            changes[words] = {"vendor_checkpoint": None}
        elif not recipe.optimize:
            changes["Set optimize: true"] = {"optimize": True}
        elif recipe.extra_traffic is not None and "extra_traffic" in self.graph.target.keys:
            changes["Leave extra_traffic out"] = {"extra_traffic": None}
        if self.result.half and not recipe.vendor_checkpoint:
            changes = {"Set half_input: false": {"half_input": False}} | changes
        for words, keys in changes.items():
            with suppress(ModelFault):  # The user's metric has no number for any of its ports.
                result = self.quantized_by(recipe.model_copy(update=keys))
                port = make_port(self.graph, result)
                score = result.score if result.arithmetic.simulation_decides else None
                if not misses(score or self.score_of(self.evaluation, port), recipe):
                    return f"{words}; that passed with {self.cost_of(port)}"
        return ""

    def by_widths(self) -> str:
        """The fewest wide layers that pass, beside those that are pinned."""
        wide = self.result.arithmetic.widths[1]
        pins = self.graph.pinned(self.recipe.layer_bits)
        layers = sorted(self.result.layers, key=lambda layer: layer.narrow_rank)
        names = [layer.name for layer in layers if pins.get(layer.name) != wide]

        def port_with(chosen: list[str]) -> Port:
            return make_port(self.graph, start, pins | dict.fromkeys(chosen, wide))

        for half in dict.fromkeys([self.result.half, False]):
            narrow = self.result.lean or self.result.narrow
            start = replace(self.result, narrow=narrow, bits={}, half=half)
            if chosen := self.search(names, port_with):
                bits = json.dumps(pins | dict.fromkeys(chosen, wide), ensure_ascii=False)
                also = "" if half == self.result.half else " and half_input: false"
                cost = self.cost_of(port_with(chosen))
                return f"Set layer_bits: {bits}{also}; that passed with {cost}"
        return ""

    def search(self, names: list[str], port_with: Callable[[list[str]], Port]) -> list[str]:
        """On a few samples, and then confirmed on all. Empty if all these layers are not enough."""
        if not names or not self.passes(port_with(names)):
            return []
        few = replace(self.evaluation.spread(SEARCHED), held_out_from=None)
        if len(few) == len(self.evaluation):
            return fewest(names, lambda some: self.passes(port_with(some)))
        chosen = fewest(names, lambda some: self.passes(port_with(some), few))
        while len(chosen) < len(names) and not self.passes(port_with(chosen)):
            chosen += [name for name in names if name not in chosen][: 2 * len(chosen) or 1]
        return chosen

    def cost_of(self, port: Port) -> str:
        if port.bill:
            return f"{cost_words(port.bill.as_json())} (counted)"
        costs = costs_by_layer(self.graph, sizes_of(self.graph))
        wide = [name for name, weights in port.plan.weights.items() if weights.bits > 8]
        share = sum(costs[name].multiply_adds for name in wide) / total(costs).multiply_adds
        return f"{share:.1%} of the multiply-adds in float (counted)"

    def lost_range(self) -> Fix:
        """No widths pass, so name the layer that is worst even when all are wide."""
        graph, result, wide = self.graph, self.result, self.result.arithmetic.widths[1]
        bits = dict.fromkeys(graph.layers, wide)
        plan = widen(graph, result.ranges, result.narrow, bits, result.optimized)
        few = list(graph.fitting(self.calibration).spread(16).batches(graph.separable))
        worst = min(ranked(graph, plan, few, self.task), key=lambda layer: layer.rank, default=None)
        text = f"layer_bits cannot help: the port fails even with {wide} bits in every layer"
        if not worst or worst.alone_db > WIDE_DB:
            return Fix(text)
        place: Place = graph.places[worst.name]
        line = f" ({line_text(place.file, place.line, full_path=False)})" if place.file else ""
        part = "weights" if worst.weights_db < worst.inputs_db else "input"
        text += (
            f". The range of the {part} of {worst.name}{line} is too wide for {wide} bits. Run this"
            " layer in float. Near the model's start: compute up to this line outside the model,"
            " and pass the result to forward. Near its end: set cut to the module before this layer"
        )
        return Fix(text, place)

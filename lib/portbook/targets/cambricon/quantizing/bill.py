"""Count the chip's work for each frame, with the bundle and with the model alone."""

import torch
from torch import fx

from ....graph import Graph
from ....graph.bill import Bill, Counts
from ....graph.cost import costs_by_layer, frames_in, sizes_of
from ....graph.plan import Plan
from ..torch13.cut import crossing

FIRSTCONV_CHANNELS = 4  # The chip takes RGBA, whatever the model has (inferred).


def bill_of(model: Graph, bundle: Graph, plan: Plan) -> Bill:
    work = counts_of(bundle, plan.half)
    if plan.pixels:
        work.bytes_in = bundle.example[0].shape[2:].numel() * FIRSTCONV_CHANNELS
    wide = [name for name, weights in plan.weights.items() if weights.bits == 16]
    return Bill(counts_of(model, half=False), work, wide)


def counts_of(graph: Graph, half: bool) -> Counts:
    sizes = sizes_of(graph)

    def bytes_of(nodes: list[fx.Node]) -> int:
        count = 0
        for node in nodes:
            dtype = node.meta.get("dtype", torch.float32)
            count += sizes[node] * (2 if half and dtype.is_floating_point else dtype.itemsize)
        return count // frames_in(graph)

    inputs = graph.nodes.find_nodes(op="placeholder")
    return Counts(costs_by_layer(graph, sizes), bytes_of(inputs), bytes_of(crossing(graph)))

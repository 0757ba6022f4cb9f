"""Embedding tables in int8, with a scale for each row. They are most of a language model's size."""

import torch
from torch import Tensor, nn

from ...core.tensors import sqnr
from ...graph.graph import operator_name
from ...graph.plan import Port, scale_for

LARGE = 2**14  # Values. A smaller table saves nothing that counts.
TIED_DB = 25  # The least SQNR at which a layer's integers serve as the table that it is tied to.


def looked_up(integers: Tensor, steps: Tensor, ids: Tensor) -> Tensor:
    return nn.functional.embedding(ids, integers).float() * nn.functional.embedding(ids, steps)


def looked_up_in_layer(integers: Tensor, steps: Tensor, gains: Tensor, ids: Tensor) -> Tensor:
    """A linear layer's integers are stored transposed."""
    rows = integers.index_select(1, ids.reshape(-1)).t().reshape(*ids.shape, len(integers))
    return rows.float() * nn.functional.embedding(ids, steps) * gains


def round_tables(port: Port) -> None:
    """Let the port's graph look its ids up in integers."""
    graph = port.graph
    for node in list(graph.nodes.nodes):
        source = node.args[0] if operator_name(node) == "embedding" else None
        if not source or source.op != "get_attr" or graph.constants[source.target].numel() < LARGE:
            continue
        table = graph.constants[source.target]
        if table.dtype != torch.float32 or not table.isfinite().all():
            continue
        node.target, parts = looked_up_in_layer, tied_parts(port, table)
        if not parts:
            scale = scale_for(table.abs().amax(1, keepdim=True), 127)
            node.target, parts = looked_up, [(table * scale).round_().to(torch.int8), 1 / scale]
        stored = []
        for number, part in enumerate(parts):
            graph.constants[name := f"{source.target}_int8_{number}"] = part
            with graph.nodes.inserting_before(node):
                stored.append(graph.nodes.create_node("get_attr", name))
            stored[-1].meta |= source.meta
        node.args, node.kwargs = (*stored, node.args[1]), {}
        if not source.users:
            graph.nodes.erase_node(source)


def tied_parts(port: Port, table: Tensor) -> list[Tensor]:
    """From an int8 layer that has this table as its weights, so that the file holds them once."""
    assert port.original
    for name, weights in port.plan.weights.items():
        if weights.bits == 8 and port.original.modules[name].weight.equal(table):
            # Equalization may have divided the layer's columns by these.
            gains = (table.norm(dim=0) / port.graph.modules[name].weight.norm(dim=0)).nan_to_num(1)
            if sqnr(table, weights.values * gains) >= TIED_DB:
                integers = (weights.values * weights.scale[:, None]).round().to(torch.int8)
                return [integers.t().contiguous(), 1 / weights.scale[:, None], gains]
    return []

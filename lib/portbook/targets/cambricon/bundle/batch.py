"""The batch that an offline model takes, and whether the model is still itself at that batch."""

from itertools import cycle, islice

import torch
from torch import nn

from ....core.findings import Finding, Findings, InputError, first_line
from ....core.keys import Recipe
from ....core.running.departure import Steps
from ....core.running.source import Place, failing_line, return_line
from ....core.samples import Samples, batch_size, probes, rows_of, stack
from ....core.tensors import (
    SAME,
    call_model,
    fresh_copy,
    relative_error,
    run_copy,
    shape_text,
    shapes_of,
)
from ....graph import Graph


def copies_for(recipe: Recipe, graph: Graph) -> int:
    """How many times the graph's own example fits into the offline model's input."""
    if graph.any_batch:
        return recipe.board_batch
    if recipe.board_batch not in (1, batch_size(graph.example)):
        is_given = "batch_size" in recipe.model_fields_set
        asked = "batch_size is" if is_given else "input_shape asks for a batch of"
        shapes = shape_text(shapes_of(graph.example))
        message = f"{asked} {recipe.board_batch}, but the model works only on the shape {shapes}."
        fix = "Set batch_size: 1, or let forward take its batch size from the input."
        raise InputError(message, fix)
    return 1


def mixing_line(model: nn.Module, samples: Samples) -> Place:
    """The first line that mixes the items of a batch. Empty if none does, or if it takes none."""
    a, b = (next(rows_of(sample)) for sample in probes(samples, count=2, shapes=0))
    runs = []
    for rows in [a], [a, a], [b, b], [a, b]:
        copy, batch = fresh_copy(model), [x.clone() for x in stack(rows)]
        try:
            with torch.no_grad(), Steps(copy, fewest_axes=0) as steps:
                call_model(copy, batch)
        except Exception:  # The model may refuse another batch size in any way.
            return Place()
        runs.append(steps.taken)
    for one, both_a, both_b, mixed in zip(*runs, strict=False):
        # Where items stay apart, the sums over a batch add up.
        is_pooled = one.sums.allclose(both_a.sums) and not both_a.sums.allclose(both_b.sums)
        gap = (both_a.sums + both_b.sums - 2 * mixed.sums).abs().max()
        if is_pooled or gap > SAME * mixed.sums[1]:
            return mixed.place
    return Place()


def check_batch(recipe: Recipe, model: nn.Module, graph: Graph, samples: Samples) -> Findings:
    """Run the model at the offline model's batch, and compare it with the graph."""
    model_batch = batch_size(graph.example)
    is_other = model_batch and recipe.board_batch not in (1, model_batch) and not graph.separable
    if is_other and any(place := mixing_line(model, samples)):
        message = (
            f"This line mixes the items of a batch, so at a batch of {recipe.board_batch} each"
            " answer would depend on the others."
        )
        fix = "Leave axis 0 out of that reduction, or set batch_size: 1."
        return Findings([Finding("batch-differs", "error", message, fix, *place)])
    copies = copies_for(recipe, graph)
    if not graph.any_batch and model_batch > 1:
        message = f"The model cannot run on single items, so the offline batch is {model_batch}."
        is_ignored = "batch_size" in recipe.model_fields_set and recipe.batch_size != model_batch
        fix = f"Set batch_size: {model_batch}, or let forward take its batch size from the input."
        return Findings([Finding("fixed-batch", "error" if is_ignored else "note", message, fix)])
    if copies == 1:
        return Findings()
    rows = [next(rows_of(sample)) for sample in graph.fitting(samples).spread(copies)]
    batch = stack(list(islice(cycle(rows), copies)))
    place = return_line(model.forward)
    try:
        error = relative_error(run_copy(model, batch), graph(batch))
        if error <= SAME:
            return Findings()
        outcome = f"takes another path, and differs from the bundle by {error:.0%}"
    except Exception as failure:  # The model may refuse this batch size in any way.
        outcome = f"fails ({first_line(failure)})"
        place = failing_line(failure)
    message = f"At the offline model's batch of {copies}, the model {outcome}."
    fix = "Set batch_size: 1, or let forward treat every batch size alike."
    return Findings([Finding("batch-differs", "error", message, fix, *place)])

"""Suggest a cut for a model that cannot be captured."""

import contextlib
import json
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from ....core.findings import Finding, InputError
from ....core.tensors import Flat, Tensors, fresh_copy, run_model
from ....graph.front import fewest_names
from ....graph.graph import LAYER_KINDS


def with_cut_advice(failure: Finding, model: nn.Module, samples: list[Tensors]) -> Finding:
    """If the export fails only after the last layer, a cut is the simplest fix."""
    exported, ran = (finished_modules(model, samples[0], export) for export in (True, False))
    modules = dict(model.named_modules())
    layers = [name for name in ran if isinstance(modules[name], LAYER_KINDS)]
    if not layers or not set(layers) <= set(exported) or "" in exported:
        return failure
    # For each layer, the largest module around it that the export got through.
    largest = [
        min((outer for outer in exported if is_within(name, outer)), key=len) for name in layers
    ]
    try:
        names = fewest_names(model, list(dict.fromkeys(largest)), samples)
    except InputError:  # One of them returns no tensor.
        return failure
    fix = (
        "All layers come before that line, so leave it to the host: write"
        f" cut: {json.dumps(names, ensure_ascii=False)}"
    )
    return replace(failure, fix=fix) if names else failure


def is_within(name: str, outer: str) -> bool:
    return name == outer or name.startswith(f"{outer}.")


def finished_modules(model: nn.Module, sample: Tensors, in_export: bool) -> list[str]:
    """The names of those that return, in one run or in one export, which may fail."""
    model, finished = fresh_copy(model), list[str]()

    def note(name: str, *_: Any) -> None:
        finished.append(name)

    for name, module in model.named_modules():
        module.register_forward_hook(partial(note, name))
    # The advice is optional, and the model may fail on it in any way.
    with contextlib.suppress(Exception), torch.no_grad():
        if in_export:
            torch.export.export(Flat(model), tuple(x.clone() for x in sample), strict=False)
        else:
            run_model(model, sample)
    return finished

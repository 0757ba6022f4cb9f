"""Find what makes two calls on one input differ: state, randomness, the rest of the batch."""

import random
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from types import FrameType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..core.findings import Finding, Findings, some
from ..core.running.seeds import seeded
from ..core.running.source import Place, assignment_line, is_model_code
from ..core.running.standin import Redirect
from ..core.samples import Samples, probes
from ..core.tensors import (
    Tensors,
    flatten,
    fresh_copy,
    relative_error,
    run_model,
)
from ..core.torch_private import HOLDERS, BatchNorm, own_buffers, write_count

NOISE = 1e-5  # Two runs of one computation differ by less than this.
LONGEST_STREAM = 34  # Calls. A model may act only on every 30th or 32nd frame.


class Held:
    """A tensor as it is now. It equals another if that is the same tensor, not written to since."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.version = write_count(tensor)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Held):
            return False
        return self.tensor is other.tensor and self.version == other.version


Snapshot = int | float | list[Held | int]  # Of an attribute: its number, or its tensors and length.


class Attribute(NamedTuple):
    module: str
    name: str


class Call(NamedTuple):
    outputs: Tensors
    changed: list[Attribute]


def state_of(module: nn.Module) -> dict[str, Snapshot]:
    """The module's own attributes and buffers, as they are now."""
    state: dict[str, Snapshot] = {}
    for name, value in (vars(module) | own_buffers(module)).items():
        if name in HOLDERS:
            continue
        if isinstance(value, int | float):
            state[name] = value
        else:
            length = [len(value)] if isinstance(value, list | deque) and value else []
            state[name] = [*map(Held, flatten(value)), *length]
    return state


def watched_call(model: nn.Module, inputs: Tensors, seed: int = 0) -> Call:
    """Run the model, and note which of its attributes that changes."""
    before = {name: state_of(module) for name, module in model.named_modules()}
    with seeded(seed), Redirect():
        outputs = run_model(model, inputs)
    changed = []
    for name, module in model.named_modules():
        if name not in before:
            continue
        for attribute, value in state_of(module).items():
            if value != before[name].get(attribute, []):
                changed.append(Attribute(name, attribute))
    return Call(outputs, changed)


def line_that_changes(watched: Callable[[], object], model: nn.Module, inputs: Tensors) -> Place:
    """Step through the model as a debugger would, to the line after which `watched()` differs."""
    found: list[Place] = []

    def enter(frame: FrameType, event: str, argument: object) -> Callable | None:
        line = frame.f_lineno

        def step(frame: FrameType, event: str, argument: object) -> Callable | None:
            nonlocal line
            if not found and watched() != start:
                found.append(Place(frame.f_code.co_filename, line))
            line = frame.f_lineno
            return step

        if found or not is_model_code(frame.f_code.co_filename):
            return None
        return step

    debugger = sys.gettrace()
    try:
        with seeded(), Redirect():
            start = watched()
            sys.settrace(enter)
            run_model(model, inputs)
    finally:
        sys.settrace(debugger)
    return found[0] if found else Place()


def random_state() -> object:
    """A value that changes whenever PyTorch, Python or NumPy draws a random number."""
    of_torch = torch.get_rng_state().numpy().tobytes()
    numpy_position = np.random.get_state()[2:]  # type: ignore[index]
    return of_torch, random.getstate(), numpy_position


def batch_statistics(model: nn.Module) -> Findings:
    """A BatchNorm with no running statistics takes the batch's, in eval mode too."""
    norms = []
    for name, module in model.named_modules():
        if isinstance(module, BatchNorm) and module.running_mean is None:
            norms.append(name)
    if not norms:
        return Findings()
    message = (
        f"BatchNorm without running statistics ({some(norms)}) uses those of the batch, so an"
        " answer depends on the other items of its batch."
    )
    fix = (
        "Set track_running_stats=True, and run training samples through it in train mode. If"
        " every batch has one item, nn.InstanceNorm2d(channels, affine=True) is the same."
    )
    owner, _, attribute = norms[0].rpartition(".")
    while attribute.isdigit() and owner:  # In a Sequential.
        owner, _, attribute = owner.rpartition(".")
    place = assignment_line(model.get_submodule(owner), attribute)._replace(module=norms[0])
    return Findings([Finding("batch-statistics", "warning", message, fix, *place)])


def check_state(model: nn.Module, *groups: Samples) -> Findings:
    """An offline model is a pure function. Report where this one is not.

    Args:
        model: It is run as copies, and not changed.
        groups: Sets of samples. A few run as a stream, and each on a fresh copy too.

    Returns:
        The lines that draw random numbers, mix the items of a batch, or keep state that changes a
        result. A cache that changes none is healthy.
    """
    stream = probes(*groups, count=3, shapes=1)
    first = stream[0]
    fresh = [watched_call(fresh_copy(model), sample) for sample in stream]
    reseeded = watched_call(fresh_copy(model), first, seed=1)
    if relative_error(fresh[0].outputs, reseeded.outputs) > NOISE:
        message = "This line draws random numbers in eval mode, so two runs on one input differ."
        fix = "Draw them only if self.training; functional.dropout needs training=self.training."
        place = line_that_changes(random_state, fresh_copy(model), first)
        return Findings([Finding("random-output", "error", message, fix, *place)])
    loud = tuple(x * 100 if x.is_floating_point() else x for x in first)  # For a running maximum.
    with suppress(Exception):  # The model may refuse it in any way.
        fresh.append(watched_call(fresh_copy(model), loud))
        stream.append(loud)
    findings = batch_statistics(model)
    call, rewritten = run_stream(model, stream, fresh)
    is_wrong = call or reads_a_counter(model, first, fresh[0])
    if is_wrong:
        which = f"call {call}" if call else "a late call"
        message = (
            f"The output depends on earlier calls: in a stream, {which} differs from"
            " that of a fresh model. A saved model keeps nothing between calls."
        )
        fix = "Pass the state in as an input and return it as an output. Compute a cache anew."
        found = Finding("cached-state", "error", message, fix)
    else:
        message = "That changes no result, since portbook records a fresh copy."
        fix = "A trace of your own, made after one call, would hold it as a constant."
        found = Finding("cached-state", "note", message, fix)
    # What every call writes is no cache. It is a record, such as a saved attention map.
    for attribute in [each for each in fresh[0].changed if is_wrong or each not in rewritten]:
        place = line_that_stores(attribute, model, first)
        if not any((known.file, known.line) == place[:2] for known in findings):
            text = f"forward stores {attribute.name!r}. {message}"
            findings.append(replace(found, message=text, **place._asdict()))
    if is_wrong and not findings.errors:  # It lies in a list of numbers, say, or in no module.
        findings.append(found)
    return findings


def run_stream(
    model: nn.Module, stream: list[Tensors], fresh: list[Call]
) -> tuple[int | None, list[Attribute]]:
    """Run one copy over the samples, again and again while it goes on changing.

    Returns the first call, from 1, whose output is not the `fresh` one; or what the last changed.
    """
    copy = fresh_copy(model)
    for index in range(LONGEST_STREAM):
        try:
            call = watched_call(copy, stream[index % len(stream)])
        except Exception:  # It may fail in any way. A fresh copy has run this sample.
            return index + 1, []
        if relative_error(fresh[index % len(stream)].outputs, call.outputs) > NOISE:
            return index + 1, []
        if index > len(stream) and not call.changed:
            break
    return None, call.changed


def reads_a_counter(model: nn.Module, inputs: Tensors, fresh: Call) -> bool:
    """Whether the output changes if what every call writes is far ahead, as after a long run."""
    if not fresh.changed:
        return False
    copy = fresh_copy(model)
    watched_call(copy, inputs)  # A cache is written once.
    for module, name in watched_call(copy, inputs).changed:
        owner = copy.get_submodule(module)
        if type(value := getattr(owner, name)) in (int, float, Tensor):
            setattr(owner, name, value * 10**6)
    with suppress(Exception):  # Then the stream has been the only test.
        return relative_error(fresh.outputs, watched_call(copy, inputs).outputs) > NOISE
    return False


def line_that_stores(attribute: Attribute, model: nn.Module, inputs: Tensors) -> Place:
    copy = fresh_copy(model)
    owner = copy.get_submodule(attribute.module)
    place = line_that_changes(lambda: state_of(owner).get(attribute.name, []), copy, inputs)
    return place._replace(module=attribute.module or None)

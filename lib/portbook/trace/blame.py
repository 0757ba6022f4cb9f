"""Find the line that makes a trace wrong, and the lines that do so for other inputs."""

import math
from dataclasses import replace
from itertools import zip_longest

from torch import Tensor, nn

from ..core.findings import Finding, first_line, some, where
from ..core.running.departure import Step, Steps, first_departure
from ..core.running.source import Place, failing_line, traced_line
from ..core.samples import varying_axes
from ..core.tensors import Flat, Tensors, fresh_copy, run_model, shape_text, shapes_of
from .conversions import Conversion
from .program import EXPORT
from .recorder import Recorder, run_trace


class Stepped(Flat):
    """Returns the sums of every call's result, so that a trace of it can be followed."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.steps = Steps(self.model)

    def forward(self, *inputs: Tensor) -> Tensors:
        with self.steps:
            super().forward(*inputs)
        return tuple(step.sums for step in self.steps.taken)


def trace_failed(
    recorder: Recorder, model: nn.Module, example: Tensors, error: Exception
) -> Finding:
    cause = first_line(error)
    if culprit := first_data(recorder.conversions(model, example, varying_axes([example]))):
        return culprit.finding("error", f"{recorder.name} stops with {cause}")
    message = f"{recorder.name} cannot record and save the model: {cause}"
    fix = "Keep forward to PyTorch's own operators, with no backward hooks."
    if "requires grad as a constant" in message:
        fix = (
            "This line uses weights that the model does not own. Keep layers in an"
            " nn.ModuleList and parameters in an nn.ParameterList, or .detach() the tensor."
        )
    return Finding("trace-failed", "error", message, fix, *failing_line(error))


def blame(
    recorder: Recorder, model: nn.Module, traced_on: Tensors, sample: Tensors, error: float
) -> Finding:
    """Why the trace is wrong on `sample`."""
    other_shape = shapes_of(sample) != shapes_of(traced_on)
    if other_shape:
        where_tried = f"On a sample of shape {shape_text(shapes_of(sample))}"
    elif sample is traced_on:
        where_tried = "On its own example"
    else:
        where_tried = "On another sample"
    outcome = "fails, or gives another shape" if math.isinf(error) else f"is wrong by {error:.0%}"
    evidence = f"{where_tried}, the trace {outcome}."

    free_axes = varying_axes([traced_on, sample])
    in_traced = recorder.conversions(model, traced_on, free_axes)
    in_failing = recorder.conversions(model, sample, free_axes)
    if culprit := first_difference(in_traced, in_failing) or first_data(in_traced):
        finding = culprit.finding("error", evidence)
    elif recorder is EXPORT and other_shape and math.isinf(error):
        fix = "Resize or pad every input to one shape."
        cause = "An operator, such as an LSTM, limits torch.export's trace to some sizes."
        finding = Finding("frozen-shape", "error", f"{cause} {evidence}", fix)
    else:
        return trace_differs(departure(recorder, model, traced_on, sample), evidence)
    if finding.code == "frozen-shape" and other_shape and not any(map(any, free_axes)):
        return replace(finding, code="frozen-batch")  # Only axis 0 differs.
    return finding


def first_difference(traced: list[Conversion], failing: list[Conversion]) -> Conversion | None:
    """The first Python value that differs between two samples."""
    for in_traced, in_failing in zip_longest(traced, failing):
        if in_traced != in_failing:
            return in_traced or in_failing
    return None


def first_data(seen: list[Conversion]) -> Conversion | None:
    return next((conversion for conversion in seen if conversion.function == "data"), None)


def trace_differs(place: Place, evidence: str) -> Finding:
    message = "The trace gives other outputs than the model."
    if any(place):
        message += " The difference starts here."
    fix = (
        "Look there and just before for what the tracer cannot see: .data, a new Tensor or"
        " Parameter made from a result, compiled code, state, or a test of is_tracing() or"
        " is_exporting()."
    )
    return Finding("trace-differs", "error", f"{message} {evidence}", fix, *place)


def departure(recorder: Recorder, model: nn.Module, traced_on: Tensors, sample: Tensors) -> Place:
    """The first call for which the trace and the model get different results on `sample`."""
    eager = Stepped(fresh_copy(model))
    stepped = Stepped(fresh_copy(model))
    try:
        run_model(eager, sample)
        traced = recorder.trace(stepped, traced_on, varying_axes([traced_on, sample]))
        sums = run_trace(traced, sample)
    except Exception as error:  # If the trace fails in any way, the text holds the original line.
        return traced_line(str(error))
    pairs = zip(stepped.steps.taken, sums, strict=True)
    steps = [Step(step.place, step_sums) for step, step_sums in pairs]
    return first_departure(eager.steps.taken, steps)


def remarks(seen: list[Conversion], blamed: list[Finding]) -> list[Finding]:
    """What the tracer warns about, on the lines that no sample has shown to be wrong."""
    findings = []
    harmless = []
    done = {Place(finding.file, finding.line) for finding in blamed}
    values_first = sorted(seen, key=lambda conversion: not conversion.freezes_values)
    for conversion in values_first:
        line = Place(conversion.place.file, conversion.place.line)
        if line in done or conversion.only_splits:
            continue
        done.add(line)
        if conversion.freezes_values:
            evidence = "Your samples do not show it, but an input with other values will."
            findings.append(conversion.finding("error", evidence))
        elif conversion.is_loop:
            findings.append(conversion.finding("note", "The saved files refuse another length."))
        else:
            harmless.append(where(conversion.finding("note", "")))
    if harmless:
        message = (
            f"The tracer's warnings about {some(harmless)} are harmless for your samples' shapes: "
            "those lines read only sizes or constants, or they only check or log."
        )
        findings.append(Finding("tracer-warnings", "note", message))
    return findings

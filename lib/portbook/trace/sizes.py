"""The ranges of sizes for a trace's files, and the model's lines that have narrowed them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from torch import nn

from ..core.findings import Finding, Findings
from ..core.running.source import return_line
from ..core.samples import varying_axes
from ..core.tensors import SAME, Tensors, shape_text, shapes_of
from ..core.torch_private import script_name
from ..graph.ranges import Ranges, guards_of
from ..graph.search import Search, Trials, WrongSize
from ..graph.traced import PROGRAM_FILE, SCRIPT_FILE, Trace
from .blame import first_difference
from .conversions import Conversion
from .guards import guard_program, guarded_script
from .program import EXPORT
from .recorder import Recording, run_trace
from .script import SCRIPT


def limit_sizes(trace: Trace, model: nn.Module, recordings: dict[str, Recording]) -> Findings:
    """Give each of the trace's files its ranges, and make it refuse other sizes."""
    trials, findings = Trials(model, trace.where_right().samples), Findings()
    guards = guards_of(trace.program) if trace.program else None
    for file in sorted(recordings):  # The program first.
        recording = recordings[file]
        is_frozen = any(each.freezes_a_size for each in recording.seen)
        search = Search(trials, partial(run_trace, recording.module), guards, is_frozen)
        # TorchScript follows every axis by itself, also where export has had to fix the batch.
        is_free = file == SCRIPT_FILE and not is_frozen
        if is_free:
            search.guards = None
        ranges = trials.spans
        try:
            if max(trace.errors) <= SAME:
                ranges = search.ranges(every_axis=is_free)
                findings += narrowing_lines(search, ranges, trace.input_names)
        except WrongSize as wrong:
            findings += [] if trace.findings.errors else [between_samples(trials, wrong.inputs)]
        trace.ranges[file] = ranges
        trace.search = search
        if file == PROGRAM_FILE and trace.program:
            guard_program(trace.program, ranges, trace.input_names)
        else:
            trace.module = guarded_script(trace.module, ranges, trace.input_names)
    # One finding for each line, though both files may have frozen it.
    return Findings({(each.file, each.line, each.severity): each for each in findings}.values())


def differing_line(model: nn.Module, first: Tensors, second: Tensors) -> Conversion | None:
    """The first at which a size becomes another Python value for these two inputs."""
    recorder = SCRIPT if script_name("trace") else EXPORT
    free_axes = varying_axes([first, second])
    seen = [recorder.conversions(model, inputs, free_axes) for inputs in (first, second)]
    return first_difference(*([each for each in one if each.freezes_a_size] for one in seen))


def narrowing_lines(search: Search, ranges: Ranges, names: Sequence[str]) -> list[Finding]:
    notes = []
    for axis, inputs in search.beyond.items():
        if line := differing_line(search.trials.model, search.trials.example, inputs):
            evidence = f"So axis {axis.number} of {names[axis.input]} takes only {ranges[axis]}."
            note = line.finding("note", evidence)
            is_batch = note.code == "frozen-shape" and search.trials.is_batch(axis)
            notes.append(replace(note, code="frozen-batch") if is_batch else note)
    return notes


def between_samples(trials: Trials, inputs: Tensors) -> Finding:
    """The error for inputs at which a file is wrong, though no range can leave them out."""
    evidence = (
        f"Your samples lie on both sides of {shape_text(shapes_of(inputs))}, where that is wrong."
    )
    if line := differing_line(trials.model, trials.example, inputs):
        return line.finding("error", evidence)
    message = f"The recording has frozen a size. {evidence}"
    fix = "Resize or pad every input to one shape."
    return Finding("frozen-shape", "error", message, fix, *return_line(trials.model.forward))

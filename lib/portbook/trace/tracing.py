"""Record the user's float model, and keep each recording that gives the model's outputs."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from torch import Tensor, nn
from torch.export import ExportedProgram

from ..core.findings import Finding, Findings, InputError, ModelFault, some
from ..core.running.copies import deep_copy
from ..core.running.memory import free_copies, share_weights
from ..core.running.source import Place, return_line
from ..core.running.standin import OnDevice, move_weights, stand_in, to_cpu
from ..core.samples import Samples, batch_size, largest_of, stack, varying_axes
from ..core.tensors import (
    SAME,
    Tensors,
    nested_outputs,
    output_names,
    relative_error,
    run_copy,
    shapes_only,
)
from ..core.torch_private import is_script, refuse_broken
from ..graph.exporting import Axes, quietly
from ..graph.traced import Trace, examples_of
from .blame import blame, remarks, trace_failed
from .conversions import Conversion, Sizes
from .program import EXPORT
from .recorder import Recorder, Recording, difference, run_trace
from .script import SCRIPT, reloaded
from .sizes import limit_sizes


class MixedDevices(RuntimeError):
    """What a GPU would raise."""


@dataclass
class Trial:
    """One recorder's attempt at a model."""

    recorder: Recorder
    samples: list[Tensors]
    recording: Recording | None = None
    errors: list[float] = field(default_factory=list)  # One for each sample.
    fault: Finding | None = None  # Why there is no recording, or why it is wrong.


def trace_model(model: nn.Module, *groups: Samples) -> Trace:
    """Record the model with torch.export and with TorchScript, and compare each with the model.

    Args:
        model: It is recorded as a copy, and not changed.
        groups: Sets of samples. One of the usual shape is recorded. A few more, and those of other
            shapes, verify the recording.

    Returns:
        The trace. One right recording is enough; with none, its findings hold an error. A model
        that cannot be recorded at all raises ModelFault.
    """
    examples = examples_of(model, *groups)
    samples = examples.samples
    exported = try_recorder(EXPORT, model, export_examples(samples), samples, groups)
    scripted = try_recorder(SCRIPT, model, [(samples[0], varying_axes(samples))], samples, groups)
    # Where both are as good, the lines are TorchScript's, as in users' baselines.
    best, other = sorted([scripted, exported], key=shortcomings)
    if exported.fault and best.fault and best.fault.code == "installation":
        raise InputError(exported.fault.message, exported.fault.fix, "installation")
    if not best.recording:
        assert best.fault
        raise ModelFault(best.fault)
    frozen = best.recording.findings
    if best.fault:
        findings = Findings([best.fault])
        if best.fault.code in ("data-attribute", "frozen-value", "trace-differs"):
            # The constants hold the example's values, so a buffer does not help.
            frozen = Findings(finding for finding in frozen if finding.code != "tensor-constant")
    else:
        findings = Findings(left_out(other))
        if best is scripted:
            findings += check_moved(best.recording.module, best.samples[-1])
    seen = [sized_by_values(each, exported) for each in best.recording.seen]
    findings += Findings(remarks(seen, findings.errors)).errors
    names = examples.input_names, examples.output_names
    trace = Trace(best.samples, *names, best.recording.module, best.errors, findings)
    recordings = {best.recorder.file: best.recording}
    # Export may also have frozen a value that TorchScript follows.
    is_as_good = not exported.fault and frozen_lines(exported) <= frozen_lines(best)
    if exported.recording and (exported is best or is_as_good):
        trace.program = exported.recording.saved
        recordings[EXPORT.file] = exported.recording
    findings += limit_sizes(trace, model, recordings)
    for module in (trace.module, best.recording.module):  # Saving a script has copied its weights.
        share_weights(module.parameters(), model)
    result = shapes_only(nested_outputs(model, samples[0]))
    findings += remarks(seen, findings) + flattened(model, result) + frozen
    return trace


def sized_by_values(conversion: Conversion, exported: Trial) -> Conversion:
    """To a tracer, `len(x[x > 0])` is a size like any other. Export knows better, and stops."""
    fault = exported.fault
    if (
        fault
        and "data-dependent" in fault.message
        and conversion.place[:2] == (fault.file, fault.line)
    ):
        return replace(conversion, of_values=True)
    return conversion


def frozen_lines(trial: Trial) -> set[Place]:
    seen = trial.recording.seen if trial.recording else []
    return {Place(*each.place[:2]) for each in seen if each.freezes_values}


def shortcomings(trial: Trial) -> tuple[bool, bool, bool]:
    is_broken = bool(trial.fault and trial.fault.code == "installation")
    return bool(trial.fault), not trial.recording, is_broken


def export_examples(samples: list[Tensors]) -> list[tuple[Tensors, Axes]]:
    """What to export with, the most general first. Export fixes any axis whose size is 1."""
    example = samples[0]
    free_axes = varying_axes(samples)
    if any(x.shape[axis] < 2 for x, axes in zip(example, free_axes, strict=True) for axis in axes):
        example = largest_of(samples)
    examples = [(example, free_axes)]
    if batch_size(example):
        examples.insert(0, (stack([example, example]), [[0, *axes] for axes in free_axes]))
    return examples


def try_recorder(
    recorder: Recorder,
    model: nn.Module,
    examples: list[tuple[Tensors, Axes]],
    samples: list[Tensors],
    groups: tuple[Samples, ...],
) -> Trial:
    """The first recording that is right. If none is, the last one, with its fault."""
    for example, free_axes in examples:
        trial = Trial(recorder, list(samples))
        try:
            trial.recording = recorder.record(model, example, free_axes)
        except Exception as error:  # A recorder fails in many ways, and the other one may not.
            failure = error
            continue
        share_weights(trial.recording.module.parameters(), model)
        free_copies(model)
        verify(trial, model, groups)
        if max(trial.errors) <= SAME:
            return trial
    if trial.recording:
        wrong = next(index for index, share in enumerate(trial.errors) if share > SAME)
        trial.fault = blame(recorder, model, example, trial.samples[wrong], trial.errors[wrong])
        return trial
    try:
        refuse_broken(recorder.name, lambda layer, inputs: recorder.record(layer, inputs, [[0]]))
        trial.fault = trace_failed(recorder, model, example, failure)
    except InputError as error:
        trial.fault = error.finding
    return trial


def verify(trial: Trial, model: nn.Module, groups: tuple[Samples, ...]) -> None:
    assert trial.recording
    module = trial.recording.module
    trial.errors = [difference(model, module, sample) for sample in trial.samples]
    if max(trial.errors) > SAME or not trial.recording.seen:
        return
    # The model reads values in Python, so any other sample may take another branch.
    reads_values = any(conversion.freezes_values for conversion in trial.recording.seen)
    for sample in chain(*groups) if reads_values else with_other_sizes(trial, model):
        if (error := difference(model, module, sample)) > SAME:
            trial.samples.append(sample)
            trial.errors.append(error)
            return


def with_other_sizes(trial: Trial, model: nn.Module) -> Iterator[Tensors]:
    """Inputs of the usual shape for which a size differs, as that of `x[x > 0]` may."""
    usual = trial.samples[0]
    with Sizes() as sizes:
        run_copy(model, usual)
    if not sizes.follow_values:
        return
    for factor in (0, 8, -1):
        inputs = tuple(x * factor if x.is_floating_point() or not factor else x for x in usual)
        with suppress(Exception):  # The model may refuse these values in any way.
            run_copy(model, inputs)
            yield inputs


def left_out(trial: Trial) -> list[Finding]:
    """Why this recorder's file is missing, when the other's is right."""
    fault = trial.fault
    if not fault:
        return []
    message = f"{trial.recorder.file} is left out, and the port goes on. {fault.message}"
    # Users' programs may load that file, and correcting the model's line brings it back.
    if trial.recorder is SCRIPT and fault.code != "installation":
        return [replace(fault, severity="warning", message=message)]
    return [Finding("file-left-out", "note", message, "", fault.file, fault.line, fault.module)]


def flattened(model: nn.Module, result: object) -> list[Finding]:
    """Say so if the trace returns its tensors in another form than the model's `result`."""
    if isinstance(result, Tensor):
        return []
    if isinstance(result, tuple | list) and all(isinstance(x, Tensor) for x in result):
        return []
    kind = "a dict" if isinstance(result, Mapping) else "nested"
    names = [repr(name) for name in output_names(result)]
    message = (
        f"The output is {kind}, which a tracer refuses or C++ reads badly. portbook's trace"
        f" returns its tensors flat, in this order: {some(names, limit=12)}."
    )
    fix = "Return a tuple, or take the names in that order from manifest.json."
    return [Finding("dict-output", "note", message, fix, *return_line(model.forward))]


def check_moved(module: Any, inputs: Tensors) -> list[Finding]:
    """Do what a C++ program will: load the trace, move it to another device, and run it."""
    try:
        moved = rehearse_trace(module, inputs)
    except MixedDevices:
        message = "Moved to another device, the trace still has a tensor on the CPU."
    except RuntimeError as error:
        last = str(error).strip().rpartition("\n")[2]
        message = f"The trace is untried on another device: its rehearsal stopped ({last})."
        fix = "The stand-in device may be the cause. On a GPU, set build_cpp: true to be sure."
        return [Finding("rehearsal-stopped", "warning", message, fix)]
    else:
        error_share = relative_error(run_trace(module, inputs), moved)
        if error_share <= SAME:
            return []
        message = f"Moved to another device, the trace's outputs are off by {error_share:.2g}."
    fix = "Correct the lines that step 2 names, and keep .cpu() and scripted code out of forward."
    return [Finding("trace-unmovable", "error", message, fix)]


def rehearse_trace(module: Any, inputs: Tensors) -> Tensors:
    """Move a copy of a trace to the stand-in device, and run it there.

    Args:
        module: A TorchScript module, such as `open_archive` returns, or an ExportedProgram.
        inputs: One sample, on the CPU.

    Returns:
        The flat outputs, back on the CPU. If devices mix, it raises RuntimeError as a GPU would.
    """
    with quietly():
        if isinstance(module, ExportedProgram):
            module = module.module()
        module = reloaded(module) if is_script(module) else deep_copy(module)
    clashes: list[Tensor] = []
    move_weights(module)
    # The interpreter drops the text of exceptions from Python, so note the clash and raise
    # afterwards.
    with stand_in(clashes.append):
        outputs = run_trace(module, tuple(map(OnDevice, inputs)))
    if clashes:
        raise MixedDevices(
            "Expected all tensors to be on the same device, but found at least two devices, the"
            " stand-in and cpu"
        )
    return to_cpu(outputs)

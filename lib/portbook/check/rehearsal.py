"""Run the model on the stand-in device, and trace each clash of devices back to its line."""

import dis
import linecache
import re
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from ..core.findings import Finding, Findings, first_line
from ..core.running.departure import Step, Steps, first_departure
from ..core.running.gpu import has_gpu, in_float32, is_full
from ..core.running.seeds import seeded
from ..core.running.source import Place, assignment_line, calling_frame, failing_line, running_line
from ..core.running.standin import DEVICE, OnDevice, Redirect, stand_in, to_cpu
from ..core.samples import Samples
from ..core.tensors import (
    SAME,
    Tensors,
    call_model,
    flatten,
    fresh_copy,
    relative_error,
    run_copy,
    run_model,
)
from ..core.torch_private import HOLDERS, OpOverload, TorchDispatchMode, tree_leaves
from ..graph.capture import ForTarget

# The methods that can take a tensor's values off the device.
READS = "cpu to numpy __array__ tolist item __int__ __float__ __index__".split()


class Causes(TorchDispatchMode):
    """Knows, for each tensor on the CPU, why it is there; and which tensors depend on the input."""

    def __init__(self) -> None:
        super().__init__()
        self.why = WeakTensorKeyDictionary()
        self.from_input = WeakTensorKeyDictionary()

    def __torch_dispatch__(
        self, func: OpOverload, types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        operands = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        for tensor in flatten(result):
            if any(x in self.from_input for x in operands):
                self.from_input[tensor] = True
            if not isinstance(tensor, OnDevice) and tensor not in self.why:
                inherited = (self.why[x] for x in operands if x in self.why and x.dim())
                self.why[tensor] = next(inherited, None) or made_on_cpu()
        return result


def made_on_cpu() -> Finding:
    message = "This line makes or takes a tensor on the CPU, which then meets those on the device."
    fix = (
        "Use self.register_buffer(..., persistent=False), or move it to the device of"
        " an input x with .type_as(x)."
    )
    return Finding("fixed-device", "error", message, fix, *running_line())


def plain_attributes(model: nn.Module) -> dict[Tensor, Finding]:
    """Each tensor that `model.to(device)` has left on the CPU, with the attribute to blame."""
    found: dict[Tensor, Finding] = {}
    for name, module in model.named_modules():
        for attribute, value in vars(module).items():
            if attribute in HOLDERS:
                continue
            if layers := layers_in(value):
                together = nn.ModuleList(layers)
                held = (*together.parameters(), *together.buffers())
                fix = (
                    "Put these layers in an nn.ModuleList or nn.ModuleDict. Their weights were"
                    " never saved in a checkpoint, so train and save again."
                )
            else:
                held = flatten(value)
                fix = (
                    f"Write self.register_buffer({attribute!r}, ..., persistent=False), which keeps"
                    " checkpoints valid."
                )
            left_behind = [tensor for tensor in held if not isinstance(tensor, OnDevice)]
            if not left_behind:
                continue
            message = (
                f"The attribute {attribute!r} is neither a parameter nor a buffer, so"
                " .to(device) leaves it on the CPU, and forward then mixes devices."
            )
            place = assignment_line(module, attribute)._replace(module=name or None)
            finding = Finding("plain-attribute", "error", message, fix, *place)
            found |= dict.fromkeys(left_behind, finding)
    return found


def layers_in(value: object) -> list[nn.Module]:
    """The modules in a plain dict, list or tuple."""
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return []
    return [item for item in value if isinstance(item, nn.Module)]


def result_is_dropped() -> bool:
    """Whether the model's running call is a statement of its own, such as `x.to(device)`."""
    frame = calling_frame()
    if not frame:
        return False
    code = list(dis.get_instructions(frame.f_code))
    later = (step for step in code if step.offset > frame.f_lasti and step.opname != "CALL")
    following = next(later, None)
    # POP_TOP is the instruction that throws a result away.
    if not following or following.opname != "POP_TOP" or not following.positions:
        return False
    lines = range(following.positions.lineno or 0, (following.positions.end_lineno or 0) + 1)
    moves = [instruction for instruction in code if instruction.argval in ("to", "cuda")]
    return any(move.positions and move.positions.lineno in lines for move in moves)


class Moves(TorchFunctionMode):
    """Watches the calls that move values between the device and the CPU."""

    def __init__(self, causes: Causes, findings: list[Finding]) -> None:
        super().__init__()
        self.causes = causes
        self.findings = findings

    def __torch_function__(
        self, func: Callable, types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        if not args:
            return result
        name = getattr(func, "__name__", "")
        tensor = args[0]
        if name in ("to", "cuda") and not isinstance(tensor, nn.Parameter) and result_is_dropped():
            self.note_dropped_move(name, tensor, was_there_already=result is tensor)
        elif name in READS and isinstance(tensor, OnDevice) and not isinstance(result, OnDevice):
            self.note_read(name, tensor)
        return result

    def note_dropped_move(self, method: str, tensor: Tensor, was_there_already: bool) -> None:
        message = f"The result of .{method}() is thrown away. Only a module is moved in place."
        fix = f"Assign it: x = x.{method}(...)."
        finding = Finding("discarded-to", "error", message, fix, *running_line())
        self.causes.why[tensor] = finding
        if was_there_already:
            finding = replace(finding, severity="warning")
        self.findings.append(finding)

    def note_read(self, method: str, tensor: Tensor) -> None:
        place = running_line()
        if method in ("numpy", "__array__"):
            message = "NumPy cannot read a tensor that is on the device."
            fix = "Use torch in place of NumPy, such as torch.clamp for np.clip."
            self.findings.append(Finding("host-read", "error", message, fix, *place))
        elif tensor in self.causes.from_input and place.file:
            message = (
                "This line copies data to the CPU. The device must stop and wait, and a trace "
                "cannot follow values into Python or NumPy."
            )
            fix = "Use tensor operations, such as torch.where, or move this work out of forward."
            # Step 4, or the capture, shows whether it harms.
            self.findings.append(Finding("host-read", "note", message, fix, *place))


def rehearse(model: nn.Module, samples: Samples, target: ForTarget) -> Findings:
    """Find what would go wrong after `model.to(device)`, on a stand-in device.

    Args:
        model: It is run as a copy, and not changed.
        samples: Only the first is run.
        target: For cuda the model itself moves, so a clash of devices is an error, and a real
            GPU is tried too if there is one. For the others a clash is a note.

    Returns:
        Each clash with the line that causes it; or, if there is none, how the outputs compare
        with the CPU's.
    """
    inputs = samples[0]
    copy = fresh_copy(model)
    causes = Causes()
    found: list[Finding] = []
    outputs: Tensors = ()

    def note_clash(tensor: Tensor) -> None:
        found.append(causes.why.get(tensor) or made_on_cpu())

    with stand_in(note_clash) as redirect:
        try:
            copy.to(DEVICE)
            causes.why.update(plain_attributes(copy))
            moved = [OnDevice(x.clone()) for x in inputs]
            causes.from_input.update(dict.fromkeys(moved, True))
            with seeded(), causes, Moves(causes, found):
                outputs = to_cpu(flatten(call_model(copy, moved)))
        except Exception as error:  # The model or the stand-in may fail in any way.
            why = first_line(error)
            message = f"The rehearsal stopped early ({why}). The stand-in device may be the cause."
            found.append(Finding("rehearsal-stopped", "note", message, "", *failing_line(error)))
    named_gpus = [hard_coded_device(place) for place in redirect.lines]
    clashes = [on_target(chosen_at_start(finding), target) for finding in found]
    findings = Findings(named_gpus + clashes)
    if outputs and all((found.code, found.severity) == ("host-read", "note") for found in findings):
        with seeded(), Redirect():
            expected = run_copy(model, inputs)
        if not target.rules and has_gpu():
            findings += on_real_gpu(model, inputs, expected)
        findings.append(compared(model, inputs, relative_error(expected, outputs)))
    return findings


def hard_coded_device(place: Place) -> Finding:
    message = (
        "This line asks for a GPU by name, so the model runs on no other device, and cannot be"
        " traced on a CPU."
    )
    fix = "Use the device of an input x: write .type_as(x), or .to(x.device)."
    return Finding("hard-coded-device", "error", message, fix, *place)


def on_target(finding: Finding, target: ForTarget) -> Finding:
    """Capture turns stray tensors into buffers, and the model itself then never moves."""
    if not target.rules or finding.severity == "note":
        return finding
    if finding.code == "host-read":  # The capture shows whether that matters.
        return replace(finding, severity="warning")
    message = f"{finding.message} That does not affect this port, whose graph holds the tensor."
    return replace(finding, severity="note", message=message)


def compared(model: nn.Module, inputs: Tensors, error_share: float) -> Finding:
    if error_share < SAME:
        message = "On a stand-in device, the model gives the CPU's outputs."
        return Finding("rehearsed", "note", message)
    place = departure(model, inputs)
    message = (
        f"On a stand-in device, the model gives outputs {error_share:.1g} away from the CPU's."
        " The port follows the CPU."
    )
    fix = "Look near this line for code such as `if x.is_cuda`. Use the same code on every device."
    return Finding("rehearsal-differs", "warning", message, fix, *place)


def departure(model: nn.Module, inputs: Tensors) -> Place:
    """The first line whose result on the stand-in is not the CPU's."""
    here = fresh_copy(model)
    there = fresh_copy(model)
    copies = [x.clone() for x in inputs]
    with torch.no_grad(), seeded(), Redirect(), Steps(here) as on_cpu:
        call_model(here, copies)
    with stand_in(lambda tensor: None):
        there.to(DEVICE)
        moved = [OnDevice(x.clone()) for x in inputs]
        with seeded(), Steps(there) as on_device:
            call_model(there, moved)
    steps = [Step(step.place, to_cpu(step.sums)) for step in on_device.taken]
    return first_departure(on_cpu.taken, steps)


def chosen_at_start(finding: Finding) -> Finding:
    """A device chosen by `cuda.is_available()` clashes only because this machine has no GPU."""
    is_clash = finding.code in ("fixed-device", "plain-attribute")
    if not is_clash or not finding.file or not finding.line:
        return finding
    line = linecache.getline(finding.file, finding.line)
    source = "".join(linecache.getlines(finding.file))
    uses_variable = re.search(r"(\.to\(|device *=) *(self\.)?device\b", line, re.IGNORECASE)
    if not uses_variable or "cuda.is_available" not in source:
        return finding
    message = (
        "This tensor goes to a device that was chosen at start-up, and does not follow the model."
        " That works in Python on one GPU, but not in a trace or on another device."
    )
    return replace(finding, severity="warning", message=message)


def on_real_gpu(model: nn.Module, inputs: Tensors, expected: Tensors) -> list[Finding]:
    try:
        with seeded(), in_float32():
            outputs = run_model(fresh_copy(model).cuda(), [x.cuda() for x in inputs])
    except Exception as error:  # The user's forward may raise anything.
        if is_full(error):
            message = "The GPU has too little free memory to run the model."
            return [Finding("rehearsal-stopped", "note", message)]
        message = f"The model fails on this machine's GPU: {first_line(error)}"
        fix = "Pass this message to `portbook explain`."
        return [Finding("gpu-failed", "error", message, fix, *failing_line(error))]
    difference = relative_error(expected, outputs)
    message = f"Measured on this machine's GPU, the outputs differ by {difference:.0e}."
    if difference < 10 * SAME:  # A GPU adds in another order.
        return [Finding("ran-on-gpu", "note", message)]
    fix = "Look for a test of is_cuda, autocast, or a choice between nearly equal values."
    return [Finding("rehearsal-differs", "warning", message, fix)]

"""The model's first run, which shows whether it and its samples fit together."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from ..core.answers import predict
from ..core.findings import Finding, InputError, ModelFault, first_line, some
from ..core.samples import Samples
from ..core.source import failing_line
from ..core.standin import Redirect
from ..core.tensors import (
    Tensors,
    flatten,
    fresh_copy,
    nested_outputs,
    output_names,
    run_model,
    shape_text,
    shapes_of,
)
from .arguments import arguments_of


def try_model(model: nn.Module, *groups: Samples, task: str = "tensor") -> dict[str, Tensor]:
    """Read every sample, and run a copy of the model on it. Returns the first one's outputs."""
    outputs = first_outputs(model, groups[0], task)
    roles = ("calibration ", "evaluation ") if len(groups) == 2 else [""] * len(groups)
    for role, samples in zip(roles, groups, strict=True):
        if samples is not groups[0]:
            first_outputs(model, samples, task)
        run_all(model, samples, f"{role}sample")
    return outputs


def first_outputs(model: nn.Module, samples: Samples, task: str) -> dict[str, Tensor]:
    name = samples.names[0]
    result = run_alone(model, checked(samples, name), f"sample {name}", likely_fix(model, samples))
    if not (outputs := flatten(result)):
        message = f"The model returns {type(result).__name__}, with no tensor."
        raise InputError(message, "Return tensors from forward.")
    if any(output.isnan().any() for output in outputs):
        raise ModelFault(nan_output([name], samples, "sample"))
    if task != "tensor" and (answers := len(predict(task, outputs))) > 1 and samples.labels:
        message = (
            f"Each sample has one label, but the model gives {answers} answers for sample {name}."
        )
        fix = "Make every sample a batch of one, and put the batch first in the output."
        raise InputError(message, fix)
    return dict(zip(output_names(result), outputs, strict=True))


def run_all(model: nn.Module, samples: Samples, role: str) -> None:
    copy, with_nan = fresh_copy(model), []
    for name in samples.names:
        sample, outputs = checked(samples, name), None
        with suppress(Exception), Redirect():
            outputs = run_model(copy, sample)
        if outputs is None:  # Earlier samples may be to blame, which step 2 reports.
            fix = "Other samples work. Remove this one, or correct that line."
            outputs = flatten(run_alone(model, sample, f"{role} {name}", fix))
        if any(output.isnan().any() for output in outputs):
            with_nan.append(name)
    if with_nan:
        raise ModelFault(nan_output(with_nan, samples, role))


def checked(samples: Samples, name: str) -> Tensors:
    sample = samples.read(name)
    if not all(torch.isfinite(tensor).all() for tensor in sample):
        fix = "Remove it, or correct how it is made."
        raise InputError(f"Sample {name} holds NaN or infinity.", fix)
    if samples.labels:
        samples.labels(name)
    return sample


def run_alone(model: nn.Module, sample: Tensors, name: str, fix: str) -> object:
    try:
        with Redirect():  # Step 2 reports a hard-coded .cuda().
            return nested_outputs(model, sample)
    except Exception as error:
        file, line, _ = failing_line(error)
        place = f" ({file}:{line})" if file else ""
        shapes = shape_text(shapes_of(sample))
        message = (
            f"The model fails on an input of shape {shapes} ({name}): {first_line(error)}{place}"
        )
        raise InputError(message, fix) from None


def nan_output(names: list[str], samples: Samples, role: str) -> Finding:
    message = f"The float model's output holds NaN for {role} {names[0]}"
    message += f" and {len(names) - 1} more of the {len(samples)}." if names[1:] else "."
    fix = "Look for a division by zero, or a log or root of a negative value; check the samples."
    return Finding("nan-output", "error", message, fix)


def likely_fix(model: nn.Module, samples: Samples) -> str:
    given, taken = len(samples.input_names), arguments_of(model)
    if given > len(taken) > 0:
        return (
            f"Each sample has {given} tensors, and forward takes {some(taken)}. "
            "Leave labels out of the samples."
        )
    return (
        "If that line is right, the samples do not fit it: check input_shape, and that they have "
        "a batch axis and the types that forward expects."
    )

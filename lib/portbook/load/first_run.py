"""The model's first run, which shows whether it and its samples fit together."""

from contextlib import suppress
from functools import partial

import torch
from torch import Tensor, nn

from ..core.findings import Finding, InputError, ModelFault
from ..core.running.known import Known
from ..core.running.progress import counted
from ..core.running.standin import Redirect
from ..core.samples import Samples
from ..core.tensors import (
    Tensors,
    flatten,
    fresh_copy,
    output_names,
    run_model,
    shape_text,
    shapes_of,
)
from ..tasks import Task, as_task
from .failures import cause_and_line, forward_fix, sample_fix
from .task import cpu_outputs, fit_task, float_outputs


def try_model(
    model: nn.Module, *groups: Samples, task: str | Task = "tensor", known: Known | None = None
) -> dict[str, Tensor]:
    """Read every sample, and run a copy of the model on it.

    Args:
        model: It is not changed.
        *groups: The calibration samples, and then the evaluation samples, if there are any.
        task: A task or its name, which the outputs must suit.
        known: It keeps the outputs, for later steps.

    Returns:
        The outputs for the first sample, by name.

    Raises:
        InputError: If the model, the samples and the task do not fit together.
        ModelFault: If an output holds NaN or infinity.
    """
    first = first_outputs(model, groups[0])
    roles = ["sample"] * len(groups)
    if len(groups) == 2:
        roles = ["calibration sample", "evaluation sample"]
    for role, samples in zip(roles, groups, strict=True):
        if samples is not groups[0]:
            first_outputs(model, samples)
        run_all(model, samples, role, known)
    task = fit_task(as_task(task), model, *groups)
    for samples in groups:
        check_answers(task, next(float_outputs(model, samples, count=1)), samples)
    return first


def check_answers(task: Task, outputs: Tensors, samples: Samples) -> None:
    if task.has_answers and not task.decode and task.output_names[0] == "loss":
        fix = "Leave the labels out of the samples, so that forward returns its scores."
        fix += " If forward needs labels, set the recipe's outputs to the scores."
        raise InputError("The model's first output is its loss, which holds no answer.", fix)
    count = len(task.answers(outputs))
    if count > 1 and samples.labels:
        name = samples.names[0]
        message = (
            f"Each sample has one label, but the model gives {count} answers for sample {name}."
        )
        fix = "Make every sample a batch of one, and put the batch first in the output."
        raise InputError(message, fix)


def first_outputs(model: nn.Module, samples: Samples) -> dict[str, Tensor]:
    name = samples.names[0]
    result = run_alone(model, samples, name, "sample")
    if not (outputs := flatten(result)):
        message = f"The model returns {type(result).__name__}, with no tensor."
        raise InputError(message, "Return tensors from forward.")
    return dict(zip(output_names(result), outputs, strict=True))


def run_all(model: nn.Module, samples: Samples, role: str, known: Known | None) -> None:
    run = partial(run_model, fresh_copy(model))
    with_nan = []
    for name in counted(samples.names):
        sample = checked(samples, name)
        outputs = None
        with suppress(Exception), Redirect():  # Whatever it raises is reported below.
            outputs = known(run, sample) if known else run(sample)
        if outputs is None:  # Earlier samples may be to blame, which step 2 reports.
            fix = "Other samples work. Remove this one, or correct that line."
            if samples.shapes[name] != samples.shapes[samples.names[0]]:
                fix += " If this is a DataLoader's smaller last batch, set drop_last=True."
            outputs = flatten(run_alone(model, samples, name, role, fix))
        if not all(map(is_usable, outputs)):
            with_nan.append(name)
    if with_nan:
        raise ModelFault(nan_output(with_nan, samples, role))


def is_usable(output: Tensor) -> bool:
    """Minus infinity beside numbers is a mask. Anything else that is not finite is no answer."""
    if not output.is_floating_point() or not output.numel():
        return True
    return bool(output.max().isfinite())


def checked(samples: Samples, name: str) -> Tensors:
    sample = samples.read(name)
    if not all(torch.isfinite(tensor).all() for tensor in sample):
        fix = "Remove it, or correct how it is made."
        raise InputError(f"Sample {name} holds NaN or infinity.", fix)
    if samples.labels:
        samples.labels(name)
    return sample


def run_alone(model: nn.Module, samples: Samples, name: str, role: str, fix: str = "") -> object:
    """Run the model on one sample, and explain a failure.

    `fix` serves unless the error shows a more exact one.
    """
    sample = checked(samples, name)
    try:
        return cpu_outputs(model, sample)
    except InputError:
        raise
    except Exception as error:  # The user's forward may raise anything.
        shapes = shape_text(shapes_of(sample))
        message = (
            f"The model fails on an input of shape {shapes} ({role} {name}):"
            f" {cause_and_line(error)}"
        )
        exact = forward_fix(model, samples.input_names, sample, error)
        raise InputError(message, exact or fix or sample_fix(error)) from None


def nan_output(names: list[str], samples: Samples, role: str) -> Finding:
    message = f"The float model's output holds NaN or infinity for {role} {names[0]}"
    if len(names) > 1:
        message += f" and {len(names) - 1} more of the {len(samples)}"
    fix = "Look for a division by zero, or a log or root of a negative value; check the samples."
    return Finding("nan-output", "error", f"{message}.", fix)

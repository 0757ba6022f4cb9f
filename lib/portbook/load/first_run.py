"""The model's first run, which shows whether it and its samples fit together."""

from torch import Tensor, nn

from ..core.answers import predict
from ..core.findings import Finding, InputError, ModelFault, first_line, some
from ..core.samples import Samples
from ..core.source import failing_line
from ..core.standin import Redirect
from ..core.tensors import flatten, nested_outputs, output_names, shape_text, shapes_of
from .arguments import arguments_of


def try_model(model: nn.Module, *groups: Samples, task: str = "tensor") -> dict[str, Tensor]:
    """Read every sample, and run a copy of the model on one of each group.

    Returns the named outputs.
    """
    for samples in groups:
        for name, sample in zip(samples.names, samples, strict=True):
            if not all(tensor.isfinite().all() for tensor in sample):
                raise InputError(
                    f"Sample {name} holds NaN or infinity.", "Remove it, or correct how it is made."
                )
            if samples.labels:
                samples.labels(name)
    results = [run_once(model, samples, task) for samples in groups]
    return results[0]


def run_once(model: nn.Module, samples: Samples, task: str) -> dict[str, Tensor]:
    try:
        with Redirect():  # Notebook 2 reports a hard-coded .cuda().
            result = nested_outputs(model, samples[0])
    except Exception as error:
        file, line, _ = failing_line(error)
        message = (
            f"The model fails on an input of shape {shape_text(shapes_of(samples[0]))}:"
            f" {first_line(error)}"
        )
        raise InputError(
            message + (f" ({file}:{line})" if file else ""), likely_fix(model, samples)
        ) from None
    if not (outputs := flatten(result)):
        raise InputError(
            f"The model returns {type(result).__name__}, with no tensor.",
            "Return tensors from forward.",
        )
    if any(output.isnan().any() for output in outputs):
        fix = (
            "Look for a division by zero, or a log or root of a negative value; check the samples'"
            " range."
        )
        raise ModelFault(Finding("nan-output", "error", "The float model's output holds NaN.", fix))
    if task != "tensor" and (answers := len(predict(task, outputs))) > 1 and samples.labels:
        message = (
            f"Each sample has one label, but the model gives {answers} answers for sample"
            f" {samples.names[0]}."
        )
        raise InputError(
            message, "Make every sample a batch of one, and put the batch first in the output."
        )
    return dict(zip(output_names(result), outputs, strict=True))


def likely_fix(model: nn.Module, samples: Samples) -> str:
    given, taken = len(samples.input_names), arguments_of(model)
    if given > len(taken) > 0:
        return (
            f"Each sample has {given} tensors, and forward takes {some(taken)}. Leave labels out of"
            " the samples."
        )
    return "Check input_shape, and that the samples have the shapes and types that forward expects."

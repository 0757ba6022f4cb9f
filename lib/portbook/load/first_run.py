"""The model's first run, which shows whether it and its samples fit together."""

from torch import Tensor, nn

from ..core.answers import predict
from ..core.findings import Finding, InputError, ModelFault, first_line
from ..core.samples import Samples
from ..core.source import failing_line
from ..core.standin import Redirect
from ..core.tensors import flatten, nested_outputs, output_names, shape_text, shapes_of


def try_model(model: nn.Module, *groups: Samples, task: str = "tensor") -> dict[str, Tensor]:
    """Read every sample, and run a copy of the model on one of each group. Returns the named outputs."""
    for samples in groups:
        for name, sample in zip(samples.names, samples, strict=True):
            if not all(tensor.isfinite().all() for tensor in sample):
                raise InputError(f"Sample {name} holds NaN or infinity.", "Remove it, or correct how it is made.")
            if samples.labels:
                samples.labels(name)
    for sample in (samples[0] for samples in reversed(groups)):
        try:
            with Redirect():  # Notebook 2 reports a hard-coded .cuda().
                result = nested_outputs(model, sample)
        except Exception as error:
            file, line, _ = failing_line(error)
            message = f"The model fails on an input of shape {shape_text(shapes_of(sample))}: {first_line(error)}"
            fix = "Check input_shape, and that the samples have the shapes and types that forward expects."
            raise InputError(message + (f" ({file}:{line})" if file else ""), fix) from None
    if not (outputs := flatten(result)):
        raise InputError(f"The model returns {type(result).__name__}, with no tensor.", "Return tensors from forward.")
    if any(output.isnan().any() for output in outputs):
        fix = "Look for a division by zero, or a log or root of a negative value; check the samples' range."
        raise ModelFault(Finding("nan-output", "error", "The float model's output holds NaN.", fix))
    if task != "tensor":
        predict(task, outputs)
    return dict(zip(output_names(result), outputs, strict=True))

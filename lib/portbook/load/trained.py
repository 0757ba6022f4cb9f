"""Turn what PyTorch's training tools leave in a checkpoint back into a plain model's weights."""

import re
from collections.abc import Mapping

from torch import Tensor, nn

from ..core.findings import Finding, ModelFault
from ..core.torch_private import BatchNorm

# The first tensor that pruning, spectral_norm or weight_norm keeps in place of `NAME`.
WRAPPED = re.compile(r"(.*?)(?:(\w+)_(?:orig|g)|parametrizations\.(\w+)\.original0?)")
OBSERVER = re.compile(r"(^|\.)(weight_fake_quant|activation_post_process)\.")


def spectral(weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """A transposed conv has its outputs second. The right axis gives the largest singular value."""
    axes = [axis for axis, size in enumerate(weight.shape[:2]) if size == len(u)]
    return weight / max(u @ weight.transpose(0, axis).reshape(len(u), -1) @ v for axis in axes)


def normalised(length: Tensor, direction: Tensor) -> Tensor:
    return direction * length / direction.square().sum_to_size(length.shape).sqrt()


def plain_weights(saved: dict[str, Tensor], wanted: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A state dict without parametrizations.

    With the weights that `torch.nn.utils` would compute, unless the model does so itself.
    """
    if any(map(WRAPPED.fullmatch, wanted)):
        return saved
    plain = dict(saved)
    for match in filter(None, map(WRAPPED.fullmatch, saved)):
        name = match[1] + (match[2] or match[3])
        new = f"{match[1]}parametrizations.{match[3]}."
        forms = {
            (f"{name}_orig", f"{name}_mask"): Tensor.mul,
            (f"{name}_orig", f"{name}_u", f"{name}_v"): spectral,
            (f"{name}_g", f"{name}_v"): normalised,
            (f"{new}original", f"{new}0._u", f"{new}0._v"): spectral,
            (f"{new}original0", f"{new}original1"): normalised,
        }
        for keys, compute in forms.items():
            if plain.keys() >= set(keys):
                plain[name] = compute(*(plain.pop(key).float() for key in keys))  # type: ignore[operator]
    return plain


def without_fake_quantizers(weights: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Quantization-aware training adds observers, and moves each BatchNorm into its conv."""
    state = model.state_dict()
    if any(map(OBSERVER.search, state)):
        message = "The model has the fake quantizers of PyTorch's quantization-aware training."
        fix = "Build the model without fusing and without prepare_qat. Keep the same checkpoint."
        raise ModelFault(Finding("torch-quantized", "error", message, fix))
    zero_points = [name for name in weights if name.endswith(".zero_point")]
    if not all(map(OBSERVER.search, zero_points)) and "zero_point" not in "".join(state):
        message = "The checkpoint holds int8 weights from PyTorch's own quantization."
        fix = "Use the checkpoint from before convert(), which has the float weights."
        raise ModelFault(Finding("torch-quantized", "error", message, fix))
    if not any(map(OBSERVER.search, weights)):
        return weights
    plain = {name: x for name, x in weights.items() if not OBSERVER.search(name)}
    conv = ""
    for name, module in model.named_modules():
        if isinstance(module, BatchNorm):
            inside = re.compile(rf"(?<![^.]){re.escape(conv)}\.bn\.")
            plain = {inside.sub(f"{name}.", key): x for key, x in plain.items()}
        elif hasattr(module, "weight"):
            conv = name
    return plain

"""Load a checkpoint strictly. Say what made it fit, or name the cause when it does not."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..core.findings import Finding, Findings, InputError, ModelFault, some
from ..core.tensors import shape_text
from ..core.torch_private import Conv
from .configs import config_hint, follow_pickled
from .pickles import read_checkpoint
from .trained import WRAPPED, plain_weights, without_fake_quantizers
from .weights import AVERAGED, Match, match_weights, splits, tensors_in, unwrapped

VENDOR_KEYS = [
    "scale",
    "quantized_mode",
    "use_symmetry",
    "quantized_by_channel",
    "scale_weight_per_channel",
    "input_mean",
    "input_std",
]
LEARNED = re.compile(r"weight|bias|running_mean|running_var|gamma|beta")
CLASS_COUNTS = ("nc", "num_classes", "n_classes", "n_class", "num_labels")
TABLES = re.compile(r"inv_freq|grid|anchor|mean|std|window")  # Computed, and never learned.
TRAINING_ONLY = re.compile(r"(?i)loss|criterion|optim|metric|scaler|sched|\bstate\.\d|exp_avg")
ADDED_LAYER = re.compile(r"(?i)\.weight$|lora|adapter")


class Gaps(NamedTuple):
    """The names of the tensors in which a checkpoint and a model differ."""

    missing: list[str]  # From the checkpoint.
    misfits: list[str]  # In both, with different shapes.
    unused: list[str]  # Learned tensors that the model does not use.
    inside: list[str]  # Those of `unused` that lie inside the model's own parts.
    ignored: list[str]  # The checkpoint's other entries, such as an optimizer's state.


class ClassCounts(NamedTuple):
    argument: str  # The model's word for its class count.
    in_model: int
    in_checkpoint: int


def tensors_of(checkpoint: object, path: str | Path) -> dict[str, Tensor]:
    saved = dict(tensors_in(checkpoint))
    if not saved:
        fix = "Save the weights with torch.save(model.state_dict(), path)."
        raise InputError(f"{path} holds no tensors.", fix, "bad-checkpoint")
    return saved


def load_weights(
    model: nn.Module,
    path: str | Path,
    key: str | None = None,
    vendor: bool = False,
    known: Mapping[str, Tensor] | None = None,
    class_argument: str | None = None,
    accept: Collection[str] = (),
) -> Findings:
    """Put a checkpoint's weights into a model, without running any code in the file.

    Args:
        model: It is changed in place. A pickled model's class names replace numbers.
        path: A file from `torch.save`, or safetensors.
        key: Which set of weights to take, if the file holds several.
        vendor: Whether to accept a file that the vendor's quantizer wrote.
        known: Tensors from elsewhere, which the checkpoint may lack.
        class_argument: For a fix: the argument that sets the model's number of classes. "" if it
            has none, and None for the model's own word.
        accept: The codes of errors that are returned, and not raised.

    Returns:
        What made the weights fit.

    Raises:
        ModelFault: If the weights do not fill the model.
    """
    checkpoint = read_checkpoint(Path(path))
    saved = tensors_of(checkpoint, path)
    if key and not any(name.startswith(key + ".") for name in saved):
        tops = list(dict.fromkeys(map(top_part, saved)))
        fix = f"Set weights_key to one of: {some(tops, 8)}."
        raise InputError(f"{path} has no weights under {key!r}.", fix)
    saved = without_fake_quantizers(plain_weights(saved, model.state_dict()), model)
    match = match_weights(saved, model.state_dict(), key)
    match.weights = {**(known or {}), **match.weights}
    match.class_argument = class_argument
    quantized = vendor_layers(match.weights)
    if quantized and not vendor:
        message = f"The vendor's quantizer wrote this file: {len(quantized)} layers carry scales."
        fix = "To simulate it, set vendor_checkpoint to it. To quantize again, use the float file."
        raise ModelFault(Finding("vendor-quantized", "error", message, fix))
    for layer in quantized:
        drop_vendor_tensors(model, match.weights, layer)
    found = fill(model, match, config_hint(checkpoint)).or_stop(accept)
    return Findings(found + follow_pickled(model, checkpoint, match.prefix)).or_stop(accept)


def drop_vendor_tensors(model: nn.Module, weights: dict[str, Tensor], layer: str) -> None:
    for suffix in VENDOR_KEYS:
        weights.pop(f"{layer}.{suffix}", None)
    bias = f"{layer}.bias"
    if bias in weights and bias not in model.state_dict() and not weights[bias].any():
        del weights[bias]  # The vendor's loader adds a bias of zeros.


def fill(model: nn.Module, match: Match, hint: str = "") -> Findings:
    """Load the matched weights. Say what that took, or what is wrong. `hint` is on a config."""
    state = model.state_dict()
    wanted = {name: value for name, value in state.items() if isinstance(value, Tensor)}
    found = {name: match.weights[name] for name in wanted if name in match.weights}
    gaps = load_what_fits(model, wanted, match)
    faults = mismatches(model, wanted, match, gaps)
    faults[:1] = [replace(first, fix=f"{first.fix} {hint}".strip()) for first in faults[:1]]
    if broken := [name for name, tensor in found.items() if is_broken(name, tensor)]:
        message = f"{len(broken)} tensors of the checkpoint hold NaN or infinity: {some(broken)}."
        fix = "Training diverged or overflowed. Use an earlier checkpoint."
        faults.append(Finding("nan-weights", "error", message, fix, module=owner(broken[0])))
    rivals = [several_weights(match)] if match.rivals else []
    if faults:
        return Findings(faults + rivals)

    done = [f"Loaded all {len(wanted)} tensors"]
    if match.prefix:
        done.append(f"found under the prefix {match.prefix!r}")
    if any(tensor.dtype in (torch.half, torch.bfloat16) for tensor in found.values()):
        done.append("converted from half precision")
    if gaps.ignored:
        done.append(f"ignored {len(gaps.ignored)} other entries ({some(gaps.ignored, 3)})")
    return Findings([Finding("checkpoint-loaded", "note", "; ".join(done) + "."), *rivals])


def load_what_fits(model: nn.Module, wanted: Mapping[str, Tensor], match: Match) -> Gaps:
    weights = match.weights
    in_both = [name for name in wanted if name in weights]
    misfits = [name for name in in_both if weights[name].shape != wanted[name].shape]
    fitting = {name: tensor for name, tensor in weights.items() if name not in misfits}
    result = model.load_state_dict(fitting, strict=False)

    filled = {wanted[name].data_ptr() for name in wanted if name not in result.missing_keys}
    missing = []
    for name in result.missing_keys:
        if name not in wanted or name in misfits or name.endswith("num_batches_tracked"):
            continue
        if wanted[name].data_ptr() not in filled:  # A tied weight is saved once.
            missing.append(name)

    modules = dict(model.named_modules())
    unused, inside, ignored = [], [], []
    parts = {top_part(name) for name in wanted}
    for name in result.unexpected_keys:
        holder = modules.get(owner(name) or "")
        # GPT-2 calls its causal mask a bias.
        is_mask = (
            name.endswith("bias") and weights[name].dim() != 1 and not is_varied(weights[name])
        )
        if LEARNED.search(name) and not is_mask:
            # Inside the model's own parts they mean another architecture; a spare part may be a
            # training head.
            is_learned, is_inside = True, top_part(name) in parts or top_part(name).isdigit()
        else:  # Such as lora_A. A constant that the model builds itself has an attribute.
            is_built = hasattr(holder, name.rpartition(".")[2]) or TABLES.search(name)
            is_learned = not is_built and is_varied(weights[name])
            is_inside = isinstance(holder, nn.Linear | Conv)
        if not is_learned or TRAINING_ONLY.search(name):
            ignored.append(name)
            continue
        unused.append(name)
        inside += [name] if is_inside else []
    for name, tensor in match.elsewhere.items():
        is_learned = not match.is_named and is_addition(name, tensor, modules, wanted)
        (unused if is_learned else ignored).append(name)
    return Gaps(missing, misfits, unused, inside, ignored)


def is_addition(
    name: str, tensor: Tensor, modules: Mapping[str, nn.Module], wanted: Mapping[str, Tensor]
) -> bool:
    """Whether a tensor beside the model's weights was learned with them, as an adapter is."""
    endings = [unwrapped(ending) for _, ending in splits(name)]
    is_copy = any(getattr(wanted.get(ending), "shape", None) == tensor.shape for ending in endings)
    if is_copy or TRAINING_ONLY.search(name) or AVERAGED.search(name) or not is_varied(tensor):
        return False
    holders = [modules.get(owner(ending) or "?") for ending in endings]
    is_at_a_layer = any(isinstance(holder, nn.Linear | Conv) for holder in holders)
    return is_at_a_layer or (tensor.dim() > 1 and bool(ADDED_LAYER.search(name)))


def is_varied(tensor: Tensor) -> bool:
    """Whether a tensor's values are irregular.

    As learned values are, unlike a counter, a mask or a table of indices.
    """
    return tensor.is_floating_point() and len(tensor.unique()) > 3


def several_weights(match: Match) -> Finding:
    taken = match.prefix.removesuffix(".")
    others = [prefix.removesuffix(".") for prefix in match.rivals]
    opening = "The checkpoint holds several sets of weights"
    if match.is_averaged:
        message = f"{opening}. Took {taken!r}, the averaged (EMA) ones, over {some(others)}."
        fix = f"For another set, write weights_key: {others[0]}"
        return Finding("several-weights", "note", message, fix)
    message = f"{opening}: {some([taken, *others])}."
    fix = f"Name the trained one, as in weights_key: {others[-1]}. Otherwise {taken} is taken."
    return Finding("several-weights", "error", message, fix)


def is_broken(name: str, tensor: Tensor) -> bool:
    """Infinity is a fault in a learned tensor, and usual in an attention mask."""
    is_learned = LEARNED.search(name.rpartition(".")[2])
    return bool(tensor.isnan().any() or (is_learned and tensor.isinf().any()))


def top_part(name: str) -> str:
    return name.partition(".")[0]


def owner(name: str) -> str | None:
    return name.rpartition(".")[0] or None


def mismatches(
    model: nn.Module, wanted: Mapping[str, Tensor], match: Match, gaps: Gaps
) -> list[Finding]:
    """The errors that the gaps amount to, each named by its likely cause."""
    if fused := fused_batchnorm(gaps):
        return [fused]
    findings = []
    if gaps.misfits:
        findings.append(other_shapes(model, wanted, match, gaps.misfits))
    if gaps.missing:
        findings.append(missing_weights(model, len(wanted), match, gaps))
    elif gaps.inside:
        message = (
            f"The checkpoint has {len(gaps.inside)} weights of layers that the model lacks:"
            f" {some(gaps.inside)}."
        )
        fix = "Build the architecture that was trained; this one is smaller."
        module = owner(gaps.inside[0])
        findings.append(Finding("unused-weights", "error", message, fix, module=module))
    elif gaps.unused and not findings:
        message = (
            f"The model does not use {len(gaps.unused)} of the checkpoint's learned tensors:"
            f" {some(gaps.unused)}."
        )
        fix = "Build the model that was trained. Only a part for training alone may be left out."
        if set(gaps.unused) <= match.elsewhere.keys() and match.prefix:
            fix += f" If these are such a part, write weights_key: {match.prefix[:-1]}."
        findings.append(Finding("unused-weights", "error", message, fix))
    return findings


def fused_batchnorm(gaps: Gaps) -> Finding | None:
    """Fusing takes a BatchNorm's tensors away, and gives its conv a bias."""

    def has_bias(names: list[str]) -> bool:
        return any(name.endswith(".bias") for name in names)

    def all_of_batchnorm(names: list[str]) -> bool:
        norms = {owner(name) for name in names if name.endswith("running_var")}
        return bool(norms) and all(owner(name) in norms for name in names)

    if all_of_batchnorm(gaps.missing) and has_bias(gaps.unused):
        cause = "The checkpoint has BatchNorm fused into its convs, and the model does not"
        fix = "Use an unfused checkpoint, or fuse the model before loading."
    elif all_of_batchnorm(gaps.unused) and has_bias(gaps.missing):
        cause = "The model has BatchNorm fused into its convs, and the checkpoint does not"
        fix = "Use an unfused checkpoint, or fuse the model only after loading."
    else:
        return None
    message = f"{cause}: {some(gaps.missing)} missing."
    return Finding("fused-batchnorm", "error", message, fix, module=owner(gaps.missing[0]))


def missing_weights(model: nn.Module, total: int, match: Match, gaps: Gaps) -> Finding:
    missing = gaps.missing
    message = (
        f"{len(missing)} of the model's {total} tensors are missing from the file: {some(missing)}."
    )
    if gaps.unused:
        message += f" It has {some(gaps.unused)} instead."
    elif match.elsewhere and len(missing) > total / 2:
        message += f" It has {some(list(match.elsewhere))} instead."
    fix = (
        "Build the architecture that was trained. With strict=False these layers would stay random."
    )
    buffers = dict(model.named_buffers())
    if all(name in buffers and not LEARNED.search(name) for name in missing):
        fix = "If these buffers are constants added after training, give them persistent=False."
    if any(map(WRAPPED.fullmatch, missing)):
        fix = (
            "Build the model without pruning, spectral_norm and weight_norm; portbook converts"
            " the weights. Or use exactly those of training."
        )
    return Finding("missing-weights", "error", message, fix, module=owner(missing[0]))


def other_shapes(
    model: nn.Module, ours: Mapping[str, Tensor], match: Match, misfits: list[str]
) -> Finding:
    """Another width changes the last misfit's inputs. Only another class count changes its outputs.

    The layers before it may differ too, as in YOLOv8, whose class branch grows with its classes.
    """
    kinds = (nn.Linear, nn.Conv2d)
    layers = [key for key, module in model.named_modules() if isinstance(module, kinds)]
    theirs, last = match.weights, misfits[-1]
    is_layer = (owner(last) or "") in layers and ours[last].dim() and theirs[last].dim()
    only_outputs = all(theirs[name].shape[1:] == ours[name].shape[1:] for name in misfits)
    other_outputs = is_layer and len(ours[last]) != len(theirs[last])
    is_classes = other_outputs and (only_outputs or owner(misfits[0]) != layers[0])
    name = misfits[0]
    if is_classes:
        name = next(misfit for misfit in misfits if owner(misfit) == owner(last))
    shapes = (
        f"{name} is {shape_text([theirs[name].shape])} in the checkpoint and"
        f" {shape_text([ours[name].shape])} in the model"
    )
    if not is_classes:
        message = f"{len(misfits)} tensors have another shape: {shapes}."
        fix = "Build the model with the widths and input channels that it was trained with."
        return Finding("weight-shapes", "error", message, fix, module=owner(name))
    counts = class_counts(model, name, len(ours[name]), len(theirs[name]))
    trained = counts.in_checkpoint
    message = (
        f"The checkpoint has {trained} classes (outputs) and the model has {counts.in_model}:"
        f" {shapes}."
    )
    argument = counts.argument if match.class_argument is None else match.class_argument
    example = f", for example with model_args: {{{argument}: {trained}}}" if argument else ""
    fix = f"Build the model for {trained}{example}."
    return Finding("class-count", "error", message, fix, module=owner(name))


def class_counts(model: nn.Module, name: str, ours: int, theirs: int) -> ClassCounts:
    """`ours` and `theirs` count the outputs of the tensor `name`. YOLOv5's has `na` per class."""
    steps = name.split(".")
    for depth in reversed(range(len(steps))):  # From the layer outward.
        settings = vars(model.get_submodule(".".join(steps[:depth])))
        for key in CLASS_COUNTS:
            count = settings.get(key)
            if isinstance(count, int) and (ours == count or "na" in settings):
                more_classes = (theirs - ours) // settings.get("na", 1)
                return ClassCounts(key, in_model=count, in_checkpoint=count + more_classes)
    return ClassCounts("num_classes", in_model=ours, in_checkpoint=theirs)


def vendor_layers(weights: Mapping[str, Tensor]) -> list[str]:
    suffix = ".quantized_mode"
    return [name.removesuffix(suffix) for name in weights if name.endswith(suffix)]


def read_vendor_scales(model: nn.Module, path: str | Path) -> dict[str, dict[str, Tensor]]:
    """Read what the vendor's quantizer added to a checkpoint.

    Args:
        model: Its layers give the names. It is not changed.
        path: A checkpoint that the vendor's quantizer wrote.

    Returns:
        By layer, the added tensors under the vendor's own keys, such as `scale`.
    """
    saved = tensors_of(read_checkpoint(Path(path)), path)
    weights = match_weights(saved, model.state_dict()).weights
    if not (layers := vendor_layers(weights)):
        message = f"{path} has no scales from the vendor's quantizer."
        raise InputError(message, "Set checkpoint to this file instead.")
    scales = {}
    for layer in layers:
        keys = [key for key in VENDOR_KEYS if f"{layer}.{key}" in weights]
        scales[layer] = {key: weights[f"{layer}.{key}"] for key in keys}
    return scales

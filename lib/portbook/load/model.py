"""Build the model that a recipe names."""

import inspect
import re
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..core.findings import Finding, Findings, InputError, first_line, nearest
from ..core.keys import Recipe
from ..core.recipe import TORCHSCRIPT_FIX
from ..core.running.copies import deep_copy
from ..core.running.source import Place, return_line
from ..core.running.standin import Redirect
from ..core.torch_private import BatchNorm, Dropout, is_script, uncompiled
from ..models import demo, yolov5, yolov5_edits
from .arguments import flags_that_are_on, set_constants
from .checkpoint import fill, load_weights
from .code import find_callable, user_code
from .configs import PREFIX, config_hint, model_arguments
from .outputs import keep_outputs
from .pickles import Inert, read_checkpoint
from .untrained import UNTRAINED, Draws, are_meant
from .weights import Match, tensors_in

CLASSES = re.compile(
    r"(?i)^nc$|class(?!ifier|_names)|cls|(n|num)_?(labels|out)|out(put)?_?(dim|ch|features)"
)


class Loaded(NamedTuple):
    """A model, and what there is to know about how it was loaded."""

    model: nn.Module
    findings: Findings


def load_model(recipe: Recipe, given: nn.Module | None = None) -> Loaded:
    """Build the recipe's model, and load its checkpoint.

    Args:
        recipe: It names the model, its arguments and its checkpoint.
        given: A model to copy, in place of building the recipe's.

    Returns:
        The `model`, in eval mode, in float32 and on the CPU; and `findings` on what was done.
    """
    checkpoint = recipe.vendor_checkpoint or recipe.checkpoint
    hub, _, name = recipe.model.partition(":")
    findings, draws = Findings(), Draws()
    known: dict[str, Tensor] = {}
    class_argument: str | None = ""
    build: Any = None
    with nullcontext() if checkpoint or given is not None else draws:
        if given is not None:
            model, findings = copy_of(given)
        elif recipe.model == "yolov5":
            model, findings = load_yolov5(recipe)
            checkpoint = recipe.vendor_checkpoint
            # A file for the chip may leave these out, since the host decodes.
            known = {key: x for key, x in model.named_buffers() if key.endswith(".anchors")}
        elif hub in ("timm", "torchvision"):
            model = hub_model(hub, name, model_arguments(recipe), pretrained=not checkpoint)
            class_argument = None
        elif hub == "demo":
            if name != "shapes":
                raise InputError(f"There is no demo called {name!r}.", "Write model: demo:shapes.")
            model = demo.shapes()
        else:
            model, findings, build = own_model(recipe)
            class_argument = next(filter(CLASSES.search, inspect.signature(build).parameters), "")
    untrained = draws.left_in(model)
    if are_meant(untrained, model, build):
        message = "The weights are random. Your callable sets their seed, so they count as meant."
        findings.append(Finding("no-checkpoint", "note", message, "", *return_line(build)))
        untrained = []
    model.float()
    if checkpoint:
        vendor = bool(recipe.vendor_checkpoint)
        key = None if vendor else recipe.weights_key
        model.train()  # This takes an adapter out of its layer, and .eval() merges the loaded one.
        options = key, vendor, known, class_argument, recipe.accept
        findings += load_weights(model, checkpoint, *options)
    model.eval()
    flags = [flag for flag in flags_that_are_on(model) if flag not in recipe.forward_args]
    for flag in flags:
        message = f"forward's argument {flag} is True by default. portbook passes False."
        findings.append(Finding("training-mode", "note", message, "", *return_line(model.forward)))
    model = as_called(model, dict.fromkeys(flags, False) | recipe.forward_args, recipe.outputs)
    vars(model)[UNTRAINED] = untrained
    findings += without_nested_tensors(model)
    return Loaded(model, findings)


def as_called(model: nn.Module, constants: dict[str, object], outputs: list[str]) -> nn.Module:
    """A copy that follows forward_args and outputs. The user's callable may keep the original."""
    model = deep_copy(model)
    if constants:
        set_constants(model, constants)
    if outputs:
        keep_outputs(model, outputs)
    return model


def without_nested_tensors(model: nn.Module) -> list[Finding]:
    """In eval mode, an encoder packs a padded batch into a nested tensor, which nothing records."""
    notes = []
    for name, module in model.named_modules():
        if isinstance(module, nn.TransformerEncoder) and module.use_nested_tensor:
            module.use_nested_tensor = module.enable_nested_tensor = False
            message = (
                "This encoder runs as in training, with no nested tensors. So its output at a"
                " padded position is not zero, as it may be in PyTorch's eval mode."
            )
            notes.append(Finding("rewritten", "note", message, module=name or None))
    return notes


def refuse_script(model: object, what: str) -> None:
    if is_script(model):
        message = f"{what} a TorchScript module, not an nn.Module with its Python code."
        raise InputError(message, TORCHSCRIPT_FIX)
    if not isinstance(model, nn.Module):
        return
    for name, part in model.named_modules():
        if is_script(part):
            message = f"The model's {name} is a TorchScript module, whose layers cannot be ported."
            raise InputError(message, f"Build that part without torch.jit. {TORCHSCRIPT_FIX}")


def copy_of(model: nn.Module) -> Loaded:
    refuse_script(model, "The model is")
    if not isinstance(model, nn.Module):
        message = f"The model is a {type(model).__name__}, not an nn.Module with its Python code."
        raise InputError(message, "Pass the model that you train, with its weights loaded.")
    model = deep_copy(unwrapped(model)).cpu()
    return Loaded(model, Findings(training_mode(model, Place())))


def unwrapped(model: nn.Module) -> nn.Module:
    """The network inside torch.compile, DataParallel, or a holder with no forward of its own."""
    model = uncompiled(model)
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return model.module
    has_forward = "forward" in vars(model) or type(model).forward is not nn.Module.forward
    children = list(model.children())
    if len(children) == 1 and not has_forward:  # As ultralytics' YOLO.
        return children[0]
    return model


def own_model(recipe: Recipe) -> tuple[nn.Module, Findings, Any]:
    """Build the user's model. Also returns their callable."""
    with Redirect() as cuda:
        build = find_callable(recipe.model, recipe.import_paths)
        model = deep_copy(build) if isinstance(build, nn.Module) else built(build, recipe)
    refuse_script(model, f"{recipe.model} returned")
    if not isinstance(model, nn.Module):
        message = f"{recipe.model} returned {type(model).__name__}, not a model."
        raise InputError(message, "Return an nn.Module.")
    model = unwrapped(model)
    place = Place() if inspect.isclass(build) else return_line(build)
    findings = Findings(training_mode(model, place))
    if cuda.lines:
        message = "Building the model asks for a GPU by name. portbook built it on the CPU instead."
        fix = "Leave the device out here, and move the finished model with .to(device)."
        findings.append(Finding("hard-coded-device", "note", message, fix, *cuda.lines[0]))
    return model, findings, build


def built(build: Callable[..., object], recipe: Recipe) -> object:
    arguments = model_arguments(recipe)
    try:
        with user_code(f"Calling {recipe.model.rpartition(':')[2]}()"):
            return build(**arguments) if isinstance(arguments, dict) else build(*arguments)
    except InputError as error:
        if not recipe.checkpoint or PREFIX in str(recipe.model_args):
            raise
        fix = f"{error.finding.fix} {config_hint(read_checkpoint(Path(recipe.checkpoint)))}"
        raise InputError(error.finding.message, fix.strip(), error.finding.code) from None


def training_mode(model: nn.Module, place: Place) -> list[Finding]:
    """Asked before the first run, which in training mode overwrites BatchNorm's statistics."""
    for name, module in model.named_modules():
        if module.training and isinstance(module, BatchNorm | Dropout):
            message = (
                f"The model is in training mode and holds a {type(module).__name__} layer, which a"
                " trace would keep in that mode always. portbook called .eval() on its own copy."
            )
            fix = "In your own programs, call .eval() before you trace or run the model."
            return [Finding("training-mode", "note", message, fix, place.file, place.line, name)]
    return []


def hub_model(hub: str, name: str, arguments: Any, pretrained: bool) -> nn.Module:
    import torchvision  # These two take seconds to import, and most recipes need neither.

    if hub == "timm":
        import timm

        names = timm.list_models()
        build = timm_model
    else:
        names = torchvision.models.list_models()
        build = torchvision_model
    if name.partition(".")[0] not in names and ":" not in name:
        raise InputError(f"{hub} has no model {name!r}.", nearest(name, names))
    try:
        with user_code(f"Building {hub}:{name}"):
            return build(name, arguments, pretrained)
    except InputError as error:
        fix = "Check model_args. If the weights cannot be downloaded, name a local checkpoint."
        raise InputError(error.finding.message, fix) from None


def timm_model(name: str, arguments: dict[str, Any], pretrained: bool) -> nn.Module:
    """Build a model of timm.

    With ImageNet's class names, if it has the hub's own weights for those classes.
    """
    import timm

    arguments = {"pretrained": pretrained} | arguments
    model = timm.create_model(name, **arguments)
    if pretrained and arguments["pretrained"] and getattr(model, "num_classes", 0) == 1000:
        describe = timm.data.ImageNetInfo("imagenet-1k").index_to_description
        vars(model)["names"] = [describe(index).partition(",")[0] for index in range(1000)]
    return model


def torchvision_model(name: str, arguments: dict[str, Any], pretrained: bool) -> nn.Module:
    """Build a model of torchvision. With its class names, if it has the default weights."""
    from torchvision import models

    defaults = {"weights": "DEFAULT" if pretrained else None}
    if "weights_backbone" in inspect.signature(models.get_model_builder(name)).parameters:
        defaults["weights_backbone"] = None
    model = models.get_model(name, **defaults | arguments)
    if pretrained and "weights" not in arguments:
        vars(model)["names"] = models.get_model_weights(name).DEFAULT.meta.get("categories", [])
    return model


def load_yolov5(recipe: Recipe) -> Loaded:
    if not recipe.checkpoint:
        raise InputError("model: yolov5 is built from its checkpoint.", "Add checkpoint: best.pt.")
    saved = read_checkpoint(Path(recipe.checkpoint))
    holder = saved if isinstance(saved, dict) else {"model": saved}
    usual_keys = [recipe.weights_key] if recipe.weights_key else ["ema", "model"]
    keys = [key for key in usual_keys if isinstance(holder.get(key), Inert)]
    fix = (
        "Set checkpoint to the best.pt or last.pt that YOLOv5's training wrote; a bare state dict"
        " has no architecture."
    )
    if not keys:
        message = f"{recipe.checkpoint} holds no pickled YOLOv5 model."
        raise InputError(message, fix, "bad-checkpoint")
    best, *others = keys
    try:
        parts = vars(holder[best])["_modules"]
        pickled = parts.get("module", holder[best])  # Inside DataParallel, if any.
        edits = yolov5_edits.check_edits(pickled, best).or_stop(recipe.accept)
        model, weights = yolov5.from_checkpoint(pickled, dict(tensors_in(pickled)))
    except (AttributeError, KeyError, TypeError) as error:
        message = f"{recipe.checkpoint} is not a YOLOv5 model ({first_line(error)})."
        raise InputError(message, fix, "bad-checkpoint") from None
    edits += yolov5_edits.check_width(model, has_decode=bool(recipe.decode)).or_stop()
    match = Match(f"{best}.", weights, [f"{key}." for key in others], {}, is_averaged=best == "ema")
    findings = fill(model, match).or_stop(recipe.accept)
    return Loaded(model, Findings(findings + edits + yolov5.anchor_findings(model)))

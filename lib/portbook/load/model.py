"""Build the model that a recipe names."""

import inspect
import re
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from ..core.findings import Finding, Findings, InputError, first_line
from ..core.keys import IN_MEMORY, Recipe
from ..core.recipe import TORCHSCRIPT_FIX
from ..core.running.copies import deep_copy
from ..core.running.source import Place, return_line
from ..core.running.standin import Redirect
from ..core.tensors import flush_subnormals
from ..core.torch_private import BatchNorm, Dropout, is_script, uncompiled
from ..models import demo, yolov5, yolov5_edits
from .arguments import flags_that_are_on, set_constants
from .checkpoint import fill, load_weights
from .code import find_callable, user_code
from .configs import PREFIX, config_hint, model_arguments
from .hubs import HUBS, hub_model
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
    draws = Draws()
    with nullcontext() if checkpoint or given is not None else draws:
        model, findings, build = (
            build_model(recipe) if given is None else (*copy_of(given, True), None)
        )
    untrained = draws.left_in(model)
    if build is not None and are_meant(untrained, model, build):
        message = "The weights are random. Your callable sets their seed, so they count as meant."
        findings.append(Finding("no-checkpoint", "note", message, "", *return_line(build)))
        untrained = []
    model.float()
    if recipe.vendor_checkpoint or (checkpoint and recipe.model != "yolov5"):
        findings += load_checkpoint(model, recipe, build)
    model, notes = as_called(model, recipe)
    vars(model)[UNTRAINED] = untrained
    return Loaded(model, Findings(findings + notes))


def build_model(recipe: Recipe) -> tuple[nn.Module, Findings, Any]:
    """Also returns the user's callable, if the recipe names one."""
    hub, _, name = recipe.model.partition(":")
    if recipe.model == "yolov5":
        return *load_yolov5(recipe), None
    if hub in HUBS:
        pretrained = not (recipe.vendor_checkpoint or recipe.checkpoint)
        return hub_model(hub, name, model_arguments(recipe), pretrained), Findings(), None
    if hub != "demo":
        return own_model(recipe)
    if name != "shapes":
        raise InputError(f"There is no demo called {name!r}.", "Write model: demo:shapes.")
    return demo.shapes(), Findings(), None


def load_checkpoint(model: nn.Module, recipe: Recipe, build: Any) -> Findings:
    vendor = recipe.vendor_checkpoint
    key = None if vendor else recipe.weights_key
    known = {}
    if recipe.model == "yolov5":  # A file for the chip may leave these out, since the host decodes.
        known = {name: x for name, x in model.named_buffers() if name.endswith(".anchors")}
    parameters = inspect.signature(build).parameters if build is not None else {}
    unnamed = None if recipe.model.partition(":")[0] in HUBS else ""
    class_argument = next(filter(CLASSES.search, parameters), unnamed)
    model.train()  # This takes an adapter out of its layer, and .eval() merges the loaded one.
    path = vendor or recipe.checkpoint or ""
    return load_weights(model, path, key, bool(vendor), known, class_argument, recipe.accept)


def as_called(model: nn.Module, recipe: Recipe) -> Loaded:
    """A copy that follows forward_args and outputs. The user's callable may keep the original."""
    model.eval()
    model = deep_copy(model, lazily=recipe.model == IN_MEMORY)  # That one is a copy already.
    notes = without_nested_tensors(model) + without_subnormals(model)
    flags = [flag for flag in flags_that_are_on(model) if flag not in recipe.forward_args]
    for flag in flags:
        message = f"forward's argument {flag} is True by default. portbook passes False."
        notes.append(Finding("training-mode", "note", message, "", *return_line(model.forward)))
    if constants := dict.fromkeys(flags, False) | recipe.forward_args:
        set_constants(model, constants)
    if recipe.outputs:
        keep_outputs(model, recipe.outputs)
    return Loaded(model, Findings(notes))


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


def without_subnormals(model: nn.Module) -> list[Finding]:
    """Weight decay leaves them. They change no output, and can make a pass 30 times as slow."""
    tensors = [x for x in (*model.parameters(), *model.buffers()) if not nn.parameter.is_lazy(x)]
    count = sum(map(flush_subnormals, tensors))
    message = f"{count:,} weights below 1e-38 became 0, since a CPU is slow on such values."
    return [Finding("rewritten", "note", message)] if count else []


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


def copy_of(model: nn.Module, lazily: bool = False) -> Loaded:
    refuse_script(model, "The model is")
    if not isinstance(model, nn.Module):
        message = f"The model is a {type(model).__name__}, not an nn.Module with its Python code."
        raise InputError(message, "Pass the model that you train, with its weights loaded.")
    model = deep_copy(unwrapped(model), lazily).cpu()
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

"""The targets, one folder for each kind. CONTRIBUTING.md shows how to add one."""

from ..core.findings import InputError
from ..core.keys import Recipe
from .cambricon import Cambricon
from .interface import Target
from .libtorch import Libtorch
from .onnxruntime import OnnxRuntime

__all__ = ["TARGETS", "Target", "target_for"]
TARGETS: dict[str, Target] = {
    "mlu220": Cambricon("MLU220", core_counts=(1, 4)),
    "mlu270": Cambricon("MLU270", core_counts=(1, 4, 16)),
    "cuda": Libtorch(),
    "cpu": OnnxRuntime(),
}


def target_for(recipe: Recipe) -> Target:
    """The recipe's target. Raises InputError if there is no such one, or a key does not suit it."""

    def refusal(reason: str) -> InputError:
        return InputError(f"In the recipe, {reason}.", "Correct that value.")

    if not (target := TARGETS.get(name := recipe.target)):
        raise refusal(f"target should be one of {', '.join(TARGETS)}, not {name!r}")
    for key, allowed in target.keys.items():
        if allowed and getattr(recipe, key) not in allowed:
            values = tuple(filter(None, allowed))
            raise refusal(f"{key} on {name} should be one of {values}, not {getattr(recipe, key)}")
    narrow, wide = target.arithmetic.widths
    if set(recipe.layer_bits.values()) - {narrow, wide}:
        raise refusal(f"layer_bits on {name} should be {narrow} or {wide}")
    if recipe.vendor_checkpoint and "vendor_checkpoint" not in target.keys:
        raise refusal("vendor_checkpoint needs an MLU target")
    return target


def compiled_files() -> list[str]:
    """The patterns of every target, since a folder may hold the port for another one."""
    return [pattern for target in TARGETS.values() for pattern in target.compiled]

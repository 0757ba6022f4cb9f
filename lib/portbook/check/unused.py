"""Say which keys of a recipe have no effect.

One recipe may serve several targets, so it is no error.
"""

from collections.abc import Collection

from ..core.findings import Finding, Findings
from ..core.keys import FIRST_USED_IN, TARGET_KEYS, Recipe


def unused_keys(recipe: Recipe, step: int, target_keys: Collection[str]) -> Findings:
    """A note for each key that this step would read first, and has no use for."""
    reasons: dict[str, str] = {}

    def idle(keys: str, reason: str) -> None:
        reasons.update(dict.fromkeys(keys.split(), reason))

    if recipe.vendor_checkpoint or not recipe.optimize:
        reason = "with a vendor_checkpoint" if recipe.vendor_checkpoint else "with optimize: false"
        idle("int16_share int16_work extra_traffic", reason)
    idle(" ".join(sorted(TARGET_KEYS.difference(target_keys))), f"on {recipe.target}")
    if not recipe.reads_images:
        scaling = "" if recipe.firstconv else "mean std pixel_max"  # The chip applies these.
        resizing = "resize antialias pad_value"
        idle(f"{resizing} channel_order {scaling}", "on samples that are tensors already")
    elif recipe.resize in ("crop", "stretch"):
        idle("pad_value", f"with resize: {recipe.resize}")
    if recipe.metric:
        idle("min_sqnr_db", "with a metric")
    if not recipe.checkpoint:
        idle("weights_key", "without a checkpoint")
    if recipe.model in ("yolov5", "demo:shapes"):
        idle("model_args", f"with model: {recipe.model}")
    if recipe.task in ("tensor", "text", "embedding", "image"):
        idle("threshold", f"with task: {recipe.task}")
    if not recipe.labels or recipe.task not in ("classification", "text"):
        idle("label_column", "without a table of labels")
    given = recipe.model_dump(exclude_defaults=True, exclude_unset=True)
    keys = [key for key in reasons if key in given and FIRST_USED_IN.get(key, 1) == step]
    return Findings(
        Finding("unused-key", "note", f"{key} has no effect {reasons[key]}.") for key in keys
    )

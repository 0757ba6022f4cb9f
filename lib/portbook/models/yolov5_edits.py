"""Find where a pickled YOLOv5 is not the stock one, although its classes have the stock names."""

from collections.abc import Iterator
from typing import Any

from ..core.findings import Finding, Findings, some
from .yolov5 import TORCH_LAYERS, Model, kind_of

# The layers that each stock forward calls. A fused Conv has no bn.
PARTS = {
    "Conv": "conv bn act",
    "DWConv": "conv bn act",
    "Focus": "conv",
    "Bottleneck": "cv1 cv2",
    "BottleneckCSP": "cv1 cv2 cv3 cv4 bn act m",
    "C3": "cv1 cv2 cv3 m",
    "SPP": "cv1 cv2 m",
    "SPPF": "cv1 cv2 m",
    "Concat": "",
    "Detect": "m anchors anchor_grid",
}
OPTIONAL = ("bn", "anchor_grid")
LAYER_TENSORS = "weight bias running_mean running_var num_batches_tracked"
PROFILED = ("total_ops", "total_params")  # Buffers that counting the FLOPs leaves behind.
STOCK_SETTINGS = """
    arguments training i f type np add d na nc nl no grid anchor_grid stride inplace export dynamic
    onnx_dynamic forward strides
""".split()


def check_edits(pickled: Any, key: str) -> Findings:
    """Report where a checkpoint's model differs from stock YOLOv5.

    `key` is the checkpoint's entry that holds this inert copy of a model.
    """
    own_code = own_code_fix(pickled, key)
    blocks = vars(pickled)["_modules"]["model"]
    edits = [
        *other_parts(pickled, "", ["model"], own_code),
        *edits_in(blocks, "model", own_code),
        *other_wiring(vars(blocks)["_modules"], own_code),
    ]
    if edits:
        return first_of_each(edits)
    message = (
        "The model is rebuilt from its blocks' class names, with YOLOv5's stock forward for each. A"
        " pickle holds no code, so it cannot show a changed forward, such as another box formula."
    )
    fix = f"If you changed one, do not trust this port. {own_code}"
    return Findings([Finding("stock-forward", "note", message, fix)])


def own_code_fix(pickled: Any, key: str) -> str:
    module = type(pickled).origin
    kind = type(pickled).__name__
    lines = [f"model: {module}:{kind}", f"model_args: {{cfg: checkpoint:{key}.yaml}}"]
    if module.startswith("models."):  # Only a checkout has that package.
        lines.append("import_paths: [YOUR_CHECKOUT]")
    return (
        f"Build the model with your training code: write `{'`, `'.join(lines)}`, and the keys task,"
        " resize and input_shape. docs/repositories.md has whole recipes."
    )


def first_of_each(findings: list[Finding]) -> Findings:
    """One edit of a class shows in all of its blocks."""
    firsts: dict[str, Finding] = {}
    for finding in findings:
        firsts.setdefault(finding.message, finding)
    unknown_first = sorted(firsts.values(), key=lambda finding: finding.code != "unknown-block")
    return Findings(unknown_first[:3])


def check_width(model: Model, has_decode: bool) -> Findings:
    head = model.model[-1]
    classes = getattr(head, "nc", len(model.names))
    if head.no == 5 + classes:
        return Findings()
    message = (
        f"Detect gives {head.no} values for each box, where its {classes} classes imply"
        f" {5 + classes}. The others may be landmarks, and the pickle does not say how to decode"
        " them: portbook passes all values after the box through a sigmoid."
    )
    if has_decode:
        return Findings([Finding("head-width", "note", message)])
    fix = (
        "Set decode to a function that returns rows of x1, y1, x2, y2, score, class from these"
        " columns."
    )
    return Findings([Finding("head-width", "error", message, fix)])


def edits_in(saved: Any, name: str, fix: str) -> Iterator[Finding]:
    kind = kind_of(saved)
    if kind in PARTS:
        yield from other_parts(saved, name, PARTS[kind].split(), fix)
        yield from other_settings(saved, name, fix)
    elif kind in TORCH_LAYERS:
        yield from other_parts(saved, name, LAYER_TENSORS.split(), fix)
    elif kind not in ("Sequential", "ModuleList"):
        message = f"The checkpoint uses the block {kind}, which no YOLOv5 detector (3 to 7) has."
        yield Finding("unknown-block", "error", message, fix, module=name)
        return
    for key, part in vars(saved)["_modules"].items():
        if part is not None and (kind not in PARTS or key in PARTS[kind].split()):
            yield from edits_in(part, f"{name}.{key}", fix)


def other_parts(saved: Any, name: str, stock: list[str], fix: str) -> Iterator[Finding]:
    """Also a layer with no weights, such as a channel shuffle, is there to be called."""
    kind = kind_of(saved)
    held = vars(saved)["_modules"] | vars(saved)["_parameters"] | vars(saved)["_buffers"]
    idle = ("NoneType", "Identity", "Dropout", "Dropout2d")
    expected = (*stock, *PROFILED)
    added = [key for key in held if key not in expected and kind_of(held[key]) not in idle]
    lacking = []
    if kind in PARTS:
        lacking = [key for key in stock if key not in (*held, *OPTIONAL)]
    if added:
        message = f"This {kind} was edited: it holds {some(added)}, which YOLOv5's own never uses."
        yield Finding("edited-block", "error", message, fix, module=name or None)
    elif lacking:
        message = f"This {kind} was edited: it lacks {some(lacking)}, which YOLOv5's own has."
        yield Finding("edited-block", "error", message, fix, module=name)


def other_settings(saved: object, name: str, fix: str) -> Iterator[Finding]:
    if added := [key for key in vars(saved) if key[0] != "_" and key not in STOCK_SETTINGS]:
        message = (
            f"This {kind_of(saved)} has the settings {some(added)}, which YOLOv5's own does not"
            " read. So its forward was changed."
        )
        yield Finding("edited-block", "error", message, fix, module=name)


def other_wiring(blocks: dict[str, object], fix: str) -> Iterator[Finding]:
    """In a stock model, every block leads to the Detect at its end."""
    names = list(blocks)
    head = blocks[names[-1]]
    if kind_of(head) != "Detect":
        if kind_of(head) in PARTS or kind_of(head) in TORCH_LAYERS:
            message = f"The checkpoint ends in {kind_of(head)}, not in YOLOv5's Detect."
            yield Finding("unknown-block", "error", message, fix)
        return
    needed = {len(names) - 1}
    for index, block in reversed(list(enumerate(blocks.values()))):
        if index not in needed:
            continue
        sources = vars(block).get("f", -1)
        if isinstance(sources, int):
            sources = [sources]
        for source in sources:  # A negative one counts back from this block.
            needed.add(source if source >= 0 else index + source)
    if spare := [f"model.{name}" for index, name in enumerate(names) if index not in needed]:
        message = f"Nothing that {some(spare)} computes reaches Detect, so forward was edited."
        yield Finding("edited-block", "error", message, fix, module=spare[0])

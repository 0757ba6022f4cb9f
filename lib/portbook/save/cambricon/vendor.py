"""Drive the vendor's compiler, and read the description that it writes beside an offline model."""

import re
from dataclasses import dataclass
from pathlib import Path

from ...core.files import read_text
from ...core.findings import Finding, Findings, InputError
from ...core.programs import run_vendor_python
from ...core.tensors import shape_text
from ..folder import list_compiled, read_manifest


@dataclass
class Twins:
    functions: int
    inputs: list[list[int]]  # NHWC shapes.
    outputs: list[list[int]]
    types: list[str]  # Of the inputs, then the outputs.


def read_twins(path: str | Path) -> Twins:
    text = read_text(Path(path))
    if not (count := re.search(r"Function number:\s*(\d+)", text)):
        raise InputError(
            f"{path} is not a twins file.", "Name the .cambricon_twins file that the SDK wrote."
        )
    tensors = re.findall(
        r"(Input|Output) #\d+.*?Shape\(dim\):([\d ]+).*?Data type:\s*(\w+)", text, re.DOTALL
    )
    inputs, outputs = (
        [list(map(int, t[1].split())) for t in tensors if t[0] == side]
        for side in ("Input", "Output")
    )
    return Twins(int(count[1]), inputs, outputs, [kind for _, _, kind in tensors])


def compile_offline(folder: str | Path, vendor_python: str | None) -> tuple[Findings, str]:
    """Check the bundle in the SDK's interpreter and compile it there.

    Returns the log of a failure, if any.
    """
    folder = Path(folder)
    later = "In the SDK's environment, run: python compile.py --mode offline"
    ready = Finding(
        "ready-to-compile", "note", "The bundle is ready for the vendor's compiler.", later
    )
    if not vendor_python:
        return Findings([ready]), ""
    for mode in ("cpu", "offline"):
        done = run_vendor_python(vendor_python, [folder / "compile.py", "--mode", mode])
        # Notebook 2 has warned of that.
        if done.returncode and "needs the SDK's own Python" in done.stdout:
            message = (
                "compile.py --mode cpu passes in vendor_python, which lacks the SDK and so compiled"
                " nothing."
            )
            return Findings([Finding("reloaded", "note", message), ready]), ""
        if done.returncode:
            last = (done.stdout.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
            message = f"compile.py --mode {mode} failed in vendor_python: {last[:300]}"
            (folder / "compile.log").write_text(done.stdout, encoding="utf-8")
            list_compiled(folder)
            failed = Finding("compile-failed", "error", message, "offline/compile.log has it all.")
            return Findings([failed]), done.stdout
    findings = check_twins(folder)
    list_compiled(folder)
    return findings, ""


def check_twins(folder: Path) -> Findings:
    path = folder / "model.cambricon_twins"
    if not path.exists():
        message = "The SDK wrote model.cambricon and no twins file, so its shapes are unconfirmed."
        return Findings(
            [Finding("twins-differ", "warning", message, "Print them with CNRT on the board.")]
        )
    twins, manifest = read_twins(path), read_manifest(folder)
    if twins.functions != 1:
        message = (
            f"The offline model has {twins.functions} functions, not one: an operator runs on the"
            " CPU (inferred)."
        )
        fix = "Rewrite the unproven operators, or cut before them."
        return Findings([Finding("split-model", "error", message, fix)])
    for side, listed in (("inputs", twins.inputs), ("outputs", twins.outputs)):
        promised = [spec["board_shape"] for spec in manifest[f"chip_{side}"]]
        if None not in promised and promised != listed:
            message = (
                f"The offline model's {side} are {shape_text(listed)}; the manifest says"
                f" {shape_text(promised)}."
            )
            return Findings(
                [Finding("twins-differ", "error", message, "Do not deploy it; check batch_size.")]
            )
    message = (
        "The SDK wrote model.cambricon: one function, the manifest's shapes, types"
        f" {', '.join(twins.types)}."
    )
    return Findings([Finding("compiled", "note", message)])

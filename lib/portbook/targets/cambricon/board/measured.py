"""A verdict from a board's outputs: hold them to the simulation, and keep them in the manifest."""

import math
from pathlib import Path

from ....core.findings import Finding, Findings
from ....core.folders import replacing_folder, write_plan
from ....core.verdict import without_forecast
from ....save.folder import MANIFEST, as_written, is_measured, is_same_model, read_manifest
from ....save.manifest import README, agrees, write_verdict
from ....save.parts import Parts
from ....tasks.score import Score
from ..bundle.write import README_TEMPLATE
from .measure import inputs_stamp
from .vectors import MOST_LIMIT

# Two roundings of one model have about the same error. Twice or half of it is more than rounding.
TWICE_DB = 6
ONE_OPERATOR_DB = 34  # 2%, the error that the vendor accepts for one operator.
EXACT_DB = 60  # Above this, the chip's own float type decides, and that is only inferred.
FIND_THE_LAYER = (
    "Check that model.cambricon is from this bundle. If it was not, measure again with `portbook"
    " measure RUN OUT`. If it is, `python compile.py --mode layerwise` on a card names the first"
    " layer that differs. The SDK's sigmoid, tanh, softmax and small average pools are"
    " approximate, and a cut before them avoids that"
)
TRY_INT16 = "Try 16 bits for the worst layers in layer_bits"
OF_A_BOARD = ("ready-to-compile", "measured", "board-differs")  # A new measurement replaces these.


def against_simulation(measured: Score) -> Findings:
    """An error if the board's outputs are not this bundle's, however good their metric is."""
    board = measured.details["board"]
    simulations = [board[key] for key in ("simulated_db", "saved_db") if board.get(key)]
    differences = []
    for output, *simulated in zip(measured.outputs, *simulations, strict=False):
        is_worse = output.plain_db < min(min(simulated) - TWICE_DB, ONE_OPERATOR_DB)
        is_better = min(output.plain_db, EXACT_DB) > max(simulated) + TWICE_DB
        # One changed integer moves an SQNR by any amount.
        if output.changed is None and (is_worse or is_better):
            differences.append(
                f"On the board, {output.name} has an SQNR of {output.plain_db:.1f} dB, where the"
                f" simulation has {simulated[0]:.1f} dB."
            )
    if not differences and board.get("median_distance", 0) > MOST_LIMIT:
        differences.append(f"The board is {board['median_distance']:.0%} off its simulation.")
    findings = Findings([Finding("measured", "note", f"On the board: {measured}")])
    for difference in differences:
        message = f"{difference} Rounding does not explain that. The board may hold another model."
        findings.append(Finding("board-differs", "error", message, f"{FIND_THE_LAYER}."))
    return findings


def with_measurement(before: Findings, found: Findings) -> Findings:
    """`found` takes the place of all findings on the simulated score, or on an earlier board's."""
    others = [finding for finding in without_forecast(before) if finding.code not in OF_A_BOARD]
    return Findings(others + found)


def saved_findings(folder: Path, reported: Findings | None) -> Findings:
    """The findings behind a manifest's verdict. Up to 88e3ddc, only the report lists them."""
    manifest = read_manifest(folder)
    if "findings" not in manifest and reported is not None:
        return reported
    if "findings" in manifest or manifest.get("verdict") == "pass":
        return Findings(Finding(**finding) for finding in manifest.get("findings", []))
    message = f"An earlier portbook gave this bundle the verdict {manifest.get('verdict')!r}."
    return Findings([Finding("out-of-date", "warning", message, "To see why, save it again.")])


def record_measurement(folder: Path, findings: Findings, score: Score) -> None:
    """Give the manifest and the README of a saved bundle this verdict."""
    with replacing_folder(folder) as new:
        earlier = as_written(folder)
        write_verdict(folder, new, findings, score, README_TEMPLATE)
        replaced = {name: earlier.get(name, "") for name in (README, MANIFEST)}
        write_plan(new, replaced, last=[MANIFEST])


def earlier_measurement(parts: Parts, new: Path, simulated: Score) -> Score | None:
    """The earlier files' measured score, if `new` is the same bundle, judged in the same way."""
    old, now = read_manifest(parts.earlier or new), read_manifest(new)
    if not is_measured(old) or not is_same_model(old, now):
        return None
    is_alike = all(agrees(old[key], now[key]) for key in ("preprocessing", "decoding"))
    if old["task"] != now["task"] or not is_alike:
        return None
    score = Score.from_json(old["metrics"])
    if (score.name, score.samples) != (simulated.name, simulated.samples):
        return None
    samples = inputs_stamp(parts.samples)
    if score.details["board"].get("samples", samples) != samples:  # 88e3ddc did not note them.
        return None
    if not math.isclose(score.original or 0, simulated.original or 0, abs_tol=1e-3):
        return None
    score.details["board"]["saved_db"] = [output.plain_db for output in simulated.outputs]
    return score

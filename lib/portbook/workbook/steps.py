"""The checks of steps 1, 2 and 4, with no notebook."""

import time

from ..check import check_operators, check_state, probe_host, rehearse, unreached_layers
from ..core.findings import Findings, ModelFault
from ..core.keys import Recipe
from ..graph import capture
from ..load import load_model, load_samples, try_model
from ..save import check_onnx
from ..trace import trace_model
from .report import Report


def check_recipe(recipe: Recipe) -> Report:
    """Unlike a run, this goes on after an error wherever the later checks still mean something."""
    report, started, chip = Report({1: Findings()}), time.perf_counter(), recipe.chip
    try:
        model, report.findings[1] = load_model(recipe)
        calibration, evaluation, notes = load_samples(recipe, model)
        report.findings[1] += notes
        try_model(model, calibration, evaluation, task=recipe.task)
    except ModelFault as fault:
        report.findings[1] += fault.findings
        return report
    found = report.findings[2] = probe_host(recipe).findings
    found += rehearse(model, calibration, chip) + check_state(model, calibration, evaluation)
    # With these, a capture or a trace could only fail again, further from the cause.
    if not any(finding.code in ("hard-coded-device", "random-output") for finding in found.errors):
        try:
            found += unreached_layers(model, calibration, chip)
            graph = capture(
                model, calibration, evaluation, target=chip, cut=recipe.cut, task=recipe.task
            )
            graph.refuse_unknown(recipe.layer_bits)
            found += graph.findings + check_operators(graph, chip)[1] + check_onnx(graph, chip)
        except ModelFault as fault:
            found += fault.findings
        try:
            report.findings[4] = trace_model(model, calibration, evaluation).findings
        except ModelFault as fault:
            report.findings[4] = fault.findings
    report.seconds["check"] = round(time.perf_counter() - started, 2)
    return report

"""The MLU220's arithmetic, simulated, beside the vendor's plain min-max."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from portbook import quantize
from portbook.core.recipe import make_recipe
from portbook.core.tensors import run_model
from portbook.graph import capture
from portbook.graph.plan import Plan, apply_layer
from tests.helpers import ROOT, hub_keys

VENDORS = {"resnet18": 0.852, "resnet50": 0.878, "vit": 0.90}  # Agreement under plain min-max.
TARGETS = {"resnet18": 0.985, "resnet50": 0.985, "vit": 0.96}
MODELS = ["resnet18", "resnet50", "yolov5n", "vit"]


def step_3(case, **keys):
    recipe = make_recipe(case.keys | keys)
    assert not quantize.check_samples(case.model, case.calibration, case.evaluation, recipe)
    graph = capture(case.model, case.calibration, target=recipe.chip, task=recipe.task)
    result = quantize.quantize(graph, case.calibration, recipe)
    return graph, result, quantize.make_port(graph, result)


def scored(case, title, port):
    score = case.score(port)
    print(f"{title}: {score} {score.sqnr_db:.1f} dB, boxes {score.boxes}")
    return score


def print_ladder(result):
    for rung in result.rungs:
        print(f"  {rung.name}: {rung.sqnr_db:.1f} dB, {rung.extra_traffic:.1%}, kept: {rung.kept}")
    print(f"  {result.bill}")


@pytest.mark.parametrize("name", MODELS)
def test_accuracy_for_5_percent_more_traffic(subject, timed, name):
    case = subject(name)
    _, one_pass = timed(lambda: [run_model(case.model, x) for x in case.calibration.batches()])
    (graph, result, port), seconds = timed(lambda: step_3(case, extra_traffic=0.05, int16_share=0))
    print(f"\n{name}: step 3 takes {seconds:.0f} s, or {seconds / one_pass:.1f} float passes")
    print_ladder(result)
    score = scored(case, f"{name}, 5% more traffic", port)
    # half_input changes no choice, so the same result serves.
    scored(case, f"{name}, half_input", quantize.make_port(graph, replace(result, half=True)))
    assert result.bill.extra_traffic <= 0.05
    if name == "yolov5n":
        assert score.original == pytest.approx(0.515, abs=0.01) and score.loss <= 0.007
    else:
        assert score.agreement >= TARGETS[name]
    assert name != "resnet50" or seconds <= 15 * one_pass


@pytest.mark.parametrize("name", MODELS)
def test_accuracy_for_nothing(subject, name):
    case = subject(name)
    _, result, port = step_3(case, extra_traffic=0, int16_share=0)
    score = scored(case, f"\n{name}, no more traffic", port)
    assert result.bill.extra_traffic == 0
    assert score.agreement > VENDORS.get(name, 0.9)


def test_resnet18_with_every_adapter_that_helps(subject):
    case = subject("resnet18")
    _, result, port = step_3(case, extra_traffic=1, int16_share=0)
    score = scored(case, f"\nresnet18, {result.bill.extra_traffic:.0%} more traffic", port)
    assert score.agreement > 0.972  # A trial's, with no added operators.


@pytest.mark.parametrize("name", ["resnet18", "yolov5n"])
def test_the_default_recipe(subject, name):
    case = subject(name)
    _, result, port = step_3(case)
    print()
    print_ladder(result)
    score = scored(case, f"{name}, by default", port)
    assert score.loss <= 0.01
    assert name != "resnet18" or result.bill.extra_traffic <= 0.05


@pytest.mark.parametrize("name", MODELS)
def test_the_vendors_min_max(subject, name):
    case = subject(name)
    score = scored(case, f"\n{name}, min-max", step_3(case, optimize=False)[2])
    if name == "yolov5n":
        assert score.ported == pytest.approx(0.497, abs=0.01)
    else:
        assert score.agreement == pytest.approx(VENDORS[name], abs=0.025)


def test_ranking_against_a_sweep(subject, timed):
    case = subject("resnet50")
    recipe, photos = make_recipe(case.keys | {"optimize": False}), case.calibration.spread(8)
    graph, batches = capture(case.model, photos, target=recipe.chip), list(photos.batches())
    result = quantize.quantize(graph, photos, recipe)

    def sweep():
        expected, noise = [graph(batch)[0] for batch in batches], []
        for name in graph.layers:
            plan, values = (
                Plan({name: result.narrow.grids[name]}),
                result.narrow.weights[name].values,
            )

            def one(other, x, name=name, values=values):
                layer = graph.modules[other]
                return apply_layer(layer, x, values, layer.bias) if other == name else layer(x)

            pairs = zip(batches, expected, strict=True)
            noise.append(
                sum(
                    float((graph.run(batch, plan.round, one)[0] - y).square().sum())
                    for batch, y in pairs
                )
            )
        return np.argsort(np.argsort(-np.array(noise))) + 1

    true, seconds = timed(sweep)
    ours = np.array([layer.rank for layer in result.layers])
    faster, shared = seconds / result.seconds["rank_layers"], int(((true <= 5) & (ours <= 5)).sum())
    correlation = np.corrcoef(true, ours)[0, 1]
    print(
        f"\nranking: {faster:.1f}x faster, rank correlation {correlation:.2f}, {shared} of the"
        " worst 5"
    )
    assert faster >= 10 and correlation >= 0.9 and shared >= 4


# Not ru_maxrss: a child starts with its parent's, which here is larger than its own.
PEAK = """
from portbook import graph, quantize
from tests.helpers import opened
recipe, model, samples, _ = opened(**{keys!r})
quantize.quantize(graph.capture(model, samples, target=recipe.chip), samples, recipe)
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def test_memory_with_ten_times_the_samples(data, tmp_path):
    for copy in range(10):
        for photo in (data / "imagenet/calibration").iterdir():
            (tmp_path / f"{copy}-{photo.name}").symlink_to(photo)
    keys = hub_keys(data, "resnet18")
    scripts = [PEAK.format(keys=keys), PEAK.format(keys=keys | {"calibration": str(tmp_path)})]
    few, many = (
        int(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)) for script in scripts
    )
    print(f"\npeak memory: {few / 1024:.0f} MB with 64 samples, {many / few:.2f}x that with 640")
    assert many <= 1.2 * few

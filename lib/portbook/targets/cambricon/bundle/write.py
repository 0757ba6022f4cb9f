"""The bundle for the Cambricon SDK: source, weights in the vendor's format, samples and scripts."""

import io
import shutil
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from itertools import combinations, islice
from operator import truediv
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn

from ....core.files import write_json
from ....core.findings import Finding
from ....core.keys import Recipe
from ....core.samples import batch_size, rows_of
from ....core.stamps import Stamp
from ....core.tensors import Tensors, alone, flatten, shapes_of
from ....graph import Graph
from ....graph.plan import Port, hooks_for
from ....graph.traced import Examples
from ....save.folder import Manifest
from ....save.made_up import made_up
from ....save.parts import ENOUGH_BYTES, Parts
from ....standalone.importing import importing_from
from ....tasks.outputs import distance
from ..board.vectors import limits_for
from ..quantizing.scales import Scales
from ..torch13.cut import crossing
from .batch import copies_for
from .border import tensor_specs
from .head import head_keys
from .operators import operator_list
from .shipped import checks
from .source import held_by, host_source, model_source, part_of

SHIPPED = Path(__file__).with_name("shipped")
CANDIDATES = 8  # Of made-up inputs.
README_TEMPLATE = "targets/cambricon/bundle/templates/README.md.jinja"


def save_for_old_torch(value: Any, path: Path) -> None:
    torch.save(value, path, _use_new_zipfile_serialization=False)


def state_of(
    graph: Graph, nodes: Sequence[fx.Node], scales: dict[str, Scales]
) -> dict[str, Tensor]:
    modules, buffers = held_by(graph, nodes)
    state = OrderedDict((buffer, graph.constants[name]) for name, buffer in buffers.items())
    for name, module in modules.items():
        state |= module.state_dict(prefix=f"{name}.")
        if name in scales:
            bits, of_input, of_weight = scales[name]
            state[f"{name}.scale"] = torch.tensor([float(of_input), float(of_weight)])
            state[f"{name}.quantized_mode"] = torch.tensor([bits // 8], dtype=torch.int32)
    return OrderedDict((key, alone(tensor)) for key, tensor in state.items())


def chip_state(port: Port) -> dict[str, Tensor]:
    graph, nodes = port.graph, part_of(port.graph, host=False)
    state = state_of(graph, nodes, port.scales)
    if port.plan.half:
        modules, buffers = held_by(graph, nodes)
        tables = [f"{name}.weight" for name in modules if isinstance(modules[name], nn.Embedding)]
        for key in [*tables, *buffers.values()]:
            state[key] = state[key].half() if state[key].is_floating_point() else state[key]
    if pixels := port.plan.pixels:  # The open quantizer's keys. The legacy one's are inferred.
        state[f"{graph.layers[0]}.input_mean"] = alone(pixels.mean)
        state[f"{graph.layers[0]}.input_std"] = alone(pixels.std)
    return state


def bundle_stamp(recipe: Recipe, port: Port) -> str:
    """Of all that the offline model is compiled from."""
    settings = recipe.target, recipe.core_number, recipe.half_input, copies_for(recipe, port.graph)
    return str(Stamp(model_source(port.graph, port.plan.half), chip_state(port), settings))


def saved_sample(port: Port, inputs: Tensors) -> dict[str, Any]:
    """One input, with all that compile.py compares."""
    graph, plan, border = port.graph, port.plan, crossing(port.graph)
    layers: dict[str, list] = {}

    def at_layer(name: str, x: Tensor) -> Tensor:
        y = graph.modules[name](x)
        layers.setdefault(name, []).append(checks.fingerprint(y))
        return y

    has_host = any(node.meta["host"] for node in graph.nodes.nodes)
    with torch.no_grad():
        tensors = {
            "inputs": inputs,
            "chip_outputs": graph.values(inputs, border, None, at_layer),
            "outputs": graph(inputs) if has_host else [],
            "simulated": graph.values(plan.as_fed(inputs), border, *hooks_for(graph, plan)),
        }
    if plan.pixels:
        tensors["pixels"] = [plan.pixels.of(inputs[0]).to(torch.uint8)]
    return {key: [alone(x) for x in group] for key, group in tensors.items()} | {"layers": layers}


def as_tests(port: Port, samples: Iterable[Tensors], count: int) -> list[dict[str, Any]]:
    """So many of those that the bundle takes, as samples.pth holds them."""
    graph, saved = port.graph, []
    for sample in islice((x for x in samples if graph.accepts(shapes_of(x))), count):
        saved.append(saved_sample(port, next(rows_of(sample)) if graph.separable else sample))
        if sum(x.nbytes for x in flatten(saved[:2])) > ENOUGH_BYTES:
            break
    return saved


def chosen_tests(parts: Parts) -> list[dict[str, Any]]:
    """The two made-up inputs whose outputs differ most, beside the board's limit for them.

    A board that ignores its input then fails.
    """
    assert parts.port
    if parts.recipe.keep_samples:
        return as_tests(parts.port, parts.tests, 2)
    tests = as_tests(parts.port, made_up(parts, parts.tests[0]), CANDIDATES)

    def contrast(pair: Sequence[dict[str, Any]]) -> float:
        first, second = (test["simulated"] for test in pair)
        return max(map(truediv, map(distance, first, second), limits_for(pair)))

    return list(max(combinations(tests, 2), key=contrast, default=tests))


def check_real_samples(folder: Path, parts: Parts, manifest: Manifest) -> list[Finding]:
    """What `compile.py --mode cpu` does, on samples that the folder does not hold."""
    assert parts.port
    samples, state = as_tests(parts.port, parts.examples.samples, 2), chip_state(parts.port)
    with importing_from(folder), torch.no_grad(), redirect_stdout(io.StringIO()):
        try:
            checks.check_on_cpu(manifest, state, samples)
            checks.check_arithmetic(manifest["chip"], state, samples[0])
        except checks.Failure as failure:
            message = f"The bundle fails on your samples: {failure}"
            return [Finding("reload-failed", "error", message, "Do not deploy it.")]
    return []


def write_bundle(folder: Path, parts: Parts, manifest: Manifest) -> None:
    """Write the files, and describe them in the manifest."""
    assert parts.port
    recipe, port, samples = parts.recipe, parts.port, parts.examples.samples
    graph = port.graph
    copies = copies_for(recipe, graph)
    (folder / "model.py").write_text(model_source(graph, port.plan.half), encoding="utf-8")
    save_for_old_torch(chip_state(port), folder / "weights.pth")
    for script in ("compile.py", "checks.py", "narrow.py", "reading.py", "twins.py"):
        shutil.copyfile(SHIPPED / script, folder / script)
    on_host = [node for node in graph.nodes.nodes if node.meta["host"]]
    if on_host:
        (folder / "host.py").write_text(host_source(graph), encoding="utf-8")
        save_for_old_torch(state_of(graph, part_of(graph, host=True), {}), folder / "host.pth")

    saved = chosen_tests(parts)
    save_for_old_torch(saved, folder / "samples.pth")
    write_json(folder / "operators.json", operator_list(port, recipe, saved[0]["inputs"]))
    manifest |= describe(recipe, port, saved[0], copies)
    manifest["needs"].append("torch")
    manifest |= {"host_code": "host.py" if on_host else None, "stamp": manifest["chip"]["stamp"]}
    if described := manifest["decoding"]:
        described |= head_keys(graph, samples, described)


def describe(recipe: Recipe, port: Port, sample: dict[str, Any], copies: int) -> dict[str, Any]:
    graph = port.graph
    assert graph.target.rules and port.bill
    chip = {
        "core_version": recipe.target.upper(),
        "batch_size": copies if graph.any_batch else batch_size(graph.example) or 1,
        "copies": copies,  # Of a saved sample, in one batch.
        "core_number": recipe.core_number,
        "half_input": recipe.half_input,
        "function": "subnet0",
        "firstconv": bool(port.plan.pixels),
        "quantized": True,
        "stamp": bundle_stamp(recipe, port),
        "stored_operands": list(held_by(graph, part_of(graph, host=False))[1].values()),
    }
    operators = [
        {"name": found.operator, "form": found.form, "standing": found.level, "uses": len(places)}
        for found, places in graph.target.rules.uses(graph).items()
    ]
    return {
        "chip": chip,
        **tensor_specs(port, sample, copies, recipe.half_input),
        "operators": operators,
        "cost": port.bill.as_json(),
    }


def too_large_for_half(examples: Examples) -> list[Finding]:
    findings, columns = [], zip(*examples.samples, strict=True)
    for name, column in zip(examples.input_names, columns, strict=True):
        if any(x.is_floating_point() and x.half().isinf().any() for x in column):
            message = f"{name} holds values past 65504, which half_input makes infinite."
            fix = "Set half_input: false, or scale that input."
            findings.append(Finding("half-overflow", "error", message, fix))
    return findings

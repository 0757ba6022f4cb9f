"""Load this bundle, simulate the chip's arithmetic, and compare with the saved outputs.

For compile.py, on Python 3.5 and later. It needs only torch.
"""

from typing import Any, Callable, Iterator

import torch
from torch import Tensor
from torch.nn import Module

LEVELS = {1: 127, 2: 32767}  # By quantized_mode: int8, int16.
SAME = 1e-3  # Float results may differ by this share of the largest value.
# compile.py's exit statuses. The SDK may end the process with any other.
OTHER_FAULT, NO_SDK, SPLIT = 3, 4, 5  # No operator causes the first two.
DEPARTS = "departs from"  # In each sentence on which layer differs first.
SEARCHING = "Looking for the first operator that fails. Each step compiles once."
SEE_REPORT = "failure.txt has all this, with the versions, for a bug report."


class Failure(Exception):
    """A check that failed, in words."""

    status = OTHER_FAULT


def as_list(outputs: Any) -> list:
    return list(outputs) if isinstance(outputs, (tuple, list)) else [outputs]


def build() -> Any:
    import model

    return model.build()


def layers_of(net: Module) -> list:
    kinds = (torch.nn.Conv2d, torch.nn.Linear)
    return [(name, layer) for name, layer in net.named_modules() if isinstance(layer, kinds)]


def check_scales(name: str, state: dict) -> None:
    scale, mode = state.get(name + ".scale"), state.get(name + ".quantized_mode")
    if scale is None or mode is None or name + ".weight" not in state:
        message = "weights.pth has no scale or no weight for {}, so it is not this model's."
        raise Failure(message.format(name))
    usable = scale.shape == (2,) and bool(torch.isfinite(scale).all()) and float(scale.min()) > 0
    if not usable or int(mode) not in LEVELS:
        message = "{} has an unusable scale {} or mode {}."
        raise Failure(message.format(name, scale.tolist(), mode.tolist()))
    largest = float(state[name + ".weight"].abs().max())
    if largest > 1e-30 and abs(largest * float(scale[1]) / LEVELS[int(mode)] - 1) > 1e-3:
        raise Failure("The weight scale of {} does not fit its weights.".format(name))


def float_model(state: dict) -> Module:
    """Load strictly and check every scale. The vendor's loader does neither."""
    net, weights = build().float(), dict(state)
    net.float_type = torch.float32  # The CPU of torch 1.3 has no half precision.
    for name, _ in layers_of(net):
        check_scales(name, state)
        for key in ("scale", "quantized_mode", "input_mean", "input_std"):
            weights.pop(name + "." + key, None)
    try:
        net.load_state_dict(weights, strict=True)
    except RuntimeError as error:
        raise Failure("weights.pth does not fit model.py. {}".format(error)) from None
    return net


def simulated_model(state: dict) -> Module:
    """The chip's arithmetic on the CPU: it rounds inputs and weights, except depthwise ones."""
    net = float_model(state)
    for name, layer in layers_of(net):
        if name + ".input_mean" in state:  # firstconv
            mean, std = state[name + ".input_mean"], state[name + ".input_std"]
            layer.register_forward_pre_hook(lambda _, xs, m=mean, s=std: (xs[0] - m) / s)
        if not 1 < getattr(layer, "groups", 1) == layer.weight.size(0) or layer.weight.size(1) > 1:
            scale, levels = state[name + ".scale"], LEVELS[int(state[name + ".quantized_mode"])]
            layer.weight.data = rounded(layer.weight.data, scale[1], levels)
            layer.register_forward_pre_hook(
                lambda _, xs, s=scale[0], n=levels: rounded(xs[0], s, n)
            )
    return net


def chip_inputs(chip: dict, sample: dict) -> list:
    """A sample's inputs.

    In the type that the chip takes. With firstconv they are raw pixels, as floats.
    """
    inputs = [x.float() for x in sample["pixels"]] if chip["firstconv"] else sample["inputs"]
    return [x.half() if chip["half_input"] and x.is_floating_point() else x for x in inputs]


def rounded(x: Tensor, scale: Tensor, levels: int) -> Tensor:
    return (x * scale).round().clamp(-levels - 1, levels) / scale


def pieces(expected: Tensor, actual: Tensor) -> Iterator:
    """In double precision, a piece at a time: a large output would not fit whole."""
    for want, got in zip(expected.reshape(-1).split(2**20), actual.cpu().reshape(-1).split(2**20)):
        want, got = want.double(), got.double()
        yield want.masked_fill(torch.isinf(want), 0), (want - got).masked_fill(want == got, 0)


def largest_error(expected: Tensor, actual: Tensor) -> float:
    if expected.shape != actual.shape:
        return float("inf")
    if not expected.numel():
        return 0.0
    by_piece = [[x.abs().max() for x in pair] for pair in pieces(expected, actual)]
    largest, gap = torch.tensor(by_piece).t()
    return float(gap.max()) / max(float(largest.max()), 1e-12)


def mean_error(expected: Tensor, actual: Tensor) -> float:
    if expected.shape != actual.shape:
        return float("inf")
    size, gap = torch.tensor([[x.norm() for x in pair] for pair in pieces(expected, actual)]).t()
    return float(gap.norm()) / max(float(size.norm()), 1e-12)


def compare(what: str, expected: list, actual: Any, measure: Callable, limit: float) -> None:
    errors = [measure(a, b) for a, b in zip(expected, as_list(actual))]
    if len(expected) != len(as_list(actual)) or not all(error <= limit for error in errors):
        raise Failure("{} are off by {}; the limit is {}.".format(what, errors, limit))
    print("{} are within {:.1e}".format(what, max(errors)))


def fingerprint(y: Tensor) -> list:
    """Three numbers that nearly any change to a layer's output moves: its size, and two sums."""
    values = y.reshape(-1)
    ramp = torch.linspace(-1, 1, len(values))
    size = float(values.abs().mean())
    return [size, float(values.mean()), float((values * ramp).mean())]


def run_with_fingerprints(net: Module, inputs: list) -> tuple:
    """The outputs, and each layer's name and fingerprint in the order in which they ran."""
    found, hooks = [], []
    for name, layer in layers_of(net):
        hook = layer.register_forward_hook(
            lambda _, xs, y, n=name: found.append((n, fingerprint(y)))
        )
        hooks.append(hook)
    outputs = as_list(net(*inputs))
    for hook in hooks:
        hook.remove()
    return outputs, found


def departure(found: list, saved: dict) -> str:
    """A sentence on the first layer whose output is not the saved one."""
    waiting = {name: list(calls) for name, calls in saved.items()}
    for name, actual in found:
        expected = waiting[name].pop(0) if waiting.get(name) else actual
        if not all(abs(a - b) <= SAME * expected[0] for a, b in zip(expected, actual)):
            return "{} is the first layer that {} the saved model.".format(name, DEPARTS)
    return "No conv or linear layer {} the saved model, so look at what follows.".format(DEPARTS)


def check_on_cpu(manifest: dict, state: dict, samples: list) -> None:
    net = float_model(state)
    for sample in samples:
        outputs, found = run_with_fingerprints(net, sample["inputs"])
        try:
            what = "The chip's outputs, in float,"
            compare(what, sample["chip_outputs"], outputs, largest_error, SAME)
        except Failure as failure:
            raise Failure("{} {}".format(failure, departure(found, sample["layers"]))) from None
        if manifest["host_code"]:
            import host

            finished = host.build()(*(sample["chip_outputs"] + sample["inputs"]))
            compare("The host's outputs", sample["outputs"], finished, largest_error, SAME)


def check_arithmetic(chip: dict, state: dict, sample: dict) -> None:
    """At the offline model's batch and input type, with rounding as on the chip."""
    copies = min(chip["copies"], 16)
    inputs = [x.float() if x.is_floating_point() else x for x in chip_inputs(chip, sample)]
    inputs = [torch.cat([x] * copies) for x in inputs] if copies > 1 else inputs
    outputs = as_list(simulated_model(state)(*inputs))
    for exact, judged, actual in zip(sample["chip_outputs"], sample["simulated"], outputs):
        if not actual.is_floating_point() or not mean_error(exact, judged) < 1:
            continue  # One rounding that falls the other way can change these wholly.
        last = actual[-len(judged) :] if copies > 1 else actual
        # Another CPU rounds a few values the other way, which costs about what quantizing does.
        limit = SAME + 4 * mean_error(exact, judged)
        compare("The simulated outputs", [judged], last, mean_error, limit)

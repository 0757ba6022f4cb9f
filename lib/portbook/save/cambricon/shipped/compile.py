"""Check this bundle, run it on a Cambricon MLU, or compile it to an offline model.

For Python 3.5 and later.

    python compile.py --mode cpu        compare with the saved outputs; needs only torch
    python compile.py --mode offline    write model.cambricon; needs the SDK, and no card
    python compile.py --mode layerwise  run each layer on the card, and name the first that departs
    python compile.py --mode fused      run the compiled graph on the card

The SDK's calls follow its published examples. portbook's authors have run them only against a test
double.
"""

import argparse
import json
import os
import sys
from typing import Any, Callable, Iterator

import torch
from torch import Tensor
from torch.nn import Module

HERE = os.path.dirname(os.path.abspath(__file__))
sys.path.insert(0, HERE)
sys.dont_write_bytecode = True
LEVELS = {1: 127, 2: 32767}  # By quantized_mode: int8, int16.
SAME = 1e-3  # Float results may differ by this share of the largest value.
ONE_LAYER = 0.02  # The error that the vendor accepts for one operator.
WHOLE_MODEL = 0.1  # Roundings that fall the other way add up over many layers.


def read(name: str) -> Any:
    return torch.load(os.path.join(HERE, name), map_location="cpu")


def as_list(outputs: Any) -> list:
    return list(outputs) if isinstance(outputs, (tuple, list)) else [outputs]


def build() -> Any:
    import model

    return model.build()


def layers_of(net: Module) -> list:
    kinds = (torch.nn.Conv2d, torch.nn.Linear)
    return [(name, layer) for name, layer in net.named_modules() if isinstance(layer, kinds)]


def float_model(state: dict, quantized: bool = True) -> Module:
    """Load strictly and check every scale. The vendor's loader does neither."""
    net, weights = build(), dict(state)
    needing_scales = layers_of(net) if quantized else []
    for name, _ in needing_scales:
        scale, mode = (
            weights.pop(name + ".scale", None),
            weights.pop(name + ".quantized_mode", None),
        )
        if scale is None or mode is None or name + ".weight" not in weights:
            sys.exit(
                "weights.pth has no scale or no weight for {}, so it is not this model's.".format(
                    name
                )
            )
        usable = (
            scale.shape == (2,) and bool(torch.isfinite(scale).all()) and float(scale.min()) > 0
        )
        if not usable or int(mode) not in LEVELS:
            sys.exit(
                "{} has an unusable scale {} or mode {}.".format(
                    name, scale.tolist(), mode.tolist()
                )
            )
        largest = float(weights[name + ".weight"].abs().max())
        if largest > 1e-30 and abs(largest * float(scale[1]) / LEVELS[int(mode)] - 1) > 1e-3:
            sys.exit("The weight scale of {} does not fit its weights.".format(name))
    try:
        net.load_state_dict(weights, strict=True)
    except RuntimeError as error:
        sys.exit("weights.pth does not fit model.py. {}".format(error))
    return net


def simulated_model(state: dict) -> Module:
    """The chip's arithmetic on the CPU: inputs and weights are rounded, but for depthwise convs."""
    net = float_model(state)
    for name, layer in layers_of(net):
        if not 1 < getattr(layer, "groups", 1) == layer.weight.size(0) or layer.weight.size(1) > 1:
            scale, levels = state[name + ".scale"], LEVELS[int(state[name + ".quantized_mode"])]
            layer.weight.data = rounded(layer.weight.data, scale[1], levels)
            layer.register_forward_pre_hook(
                lambda _, xs, s=scale[0], n=levels: rounded(xs[0], s, n)
            )
    return net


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
    largest, gap = torch.tensor(
        [[x.abs().max() for x in own] for own in pieces(expected, actual)]
    ).t()
    return float(gap.max()) / max(float(largest.max()), 1e-12)


def mean_error(expected: Tensor, actual: Tensor) -> float:
    if expected.shape != actual.shape:
        return float("inf")
    size, gap = torch.tensor([[x.norm() for x in own] for own in pieces(expected, actual)]).t()
    return float(gap.norm()) / max(float(size.norm()), 1e-12)


def compare(what: str, expected: list, actual: Any, measure: Callable, limit: float) -> None:
    errors = [measure(a, b) for a, b in zip(expected, as_list(actual))]
    if len(expected) != len(as_list(actual)) or not all(error <= limit for error in errors):
        sys.exit("FAIL: {} are off by {}; the limit is {}.".format(what, errors, limit))
    print("{} are within {:.1e}".format(what, max(errors)))


def check_on_cpu(manifest: dict, state: dict, samples: list) -> None:
    net = float_model(state, manifest["chip"]["quantized"])
    for sample in samples:
        outputs = as_list(net(*sample["inputs"]))
        compare(
            "The chip's outputs, in float,", sample["chip_outputs"], outputs, largest_error, SAME
        )
        if manifest["host_code"]:
            import host

            finished = host.build()(*(sample["chip_outputs"] + sample["inputs"]))
            compare("The host's outputs", sample["outputs"], finished, largest_error, SAME)
        if "layout" in (manifest["decoding"] or {}) and len(sample["inputs"]) == 1:
            import detect

            height, width = sample["inputs"][0].shape[-2:]
            found = detect.boxes_on_photo([detect.to_board(x) for x in outputs], width, height)
            print("detect.py finds {} boxes".format(len(found)))


def check_arithmetic(chip: dict, state: dict, sample: dict) -> None:
    """At the offline model's batch and input type, with rounding as on the chip."""
    copies = min(chip["copies"], 16)
    inputs = [torch.cat([x] * copies) for x in sample["inputs"]] if copies > 1 else sample["inputs"]
    if chip["half_input"]:
        inputs = [x.half().float() if x.is_floating_point() else x for x in inputs]
    net = simulated_model(state) if chip["quantized"] else float_model(state, False)
    outputs = as_list(net(*inputs))
    for exact, judged, actual in zip(sample["chip_outputs"], sample["simulated"], outputs):
        if not actual.is_floating_point() or not mean_error(exact, judged) < 1:
            continue  # One rounding that falls the other way can change these wholly.
        last = actual[-len(judged) :] if copies > 1 else actual
        # Another CPU rounds a few values the other way, which costs about what quantizing does.
        limit = SAME + 4 * mean_error(exact, judged)
        compare("The simulated outputs", [judged], last, mean_error, limit)


def sdk() -> tuple:
    try:
        import torch_mlu.core.mlu_model as ct
        import torch_mlu.core.mlu_quantize as mq
    except ImportError as error:
        sys.exit(
            "This mode needs the SDK's own Python, with Neuware's PyTorch 1.3 ({}).".format(error)
        )
    return ct, mq


def has_card(ct: Any) -> bool:
    try:
        if hasattr(ct, "device_count"):
            return ct.device_count() > 0
        # With no card, reading raises.
        return float((torch.ones(1).to(ct.mlu_device()) + 1).cpu()) == 2
    except RuntimeError:
        return False


def departing_layer(net: Module, simulated: Module, inputs: list, device: Any) -> tuple:
    """Run on the card. Each layer's simulated twin gets its input, so errors do not pile up."""
    twins, departed, hooks = dict(layers_of(simulated)), [], []
    for name, layer in net.named_modules():
        if name in twins:

            def check(_: Module, xs: tuple, y: Tensor, name: str = name) -> None:
                error = mean_error(twins[name](xs[0].cpu().float()), y)
                if not error <= ONE_LAYER:
                    departed.append(
                        "{} is the first layer that departs from the simulation, by {:.1%}".format(
                            name, error
                        )
                    )

            hooks.append(layer.register_forward_hook(check))
    outputs = net(*[x.to(device) for x in inputs])
    for hook in hooks:
        hook.remove()
    return departed[0] if departed else None, outputs


def run_on_mlu(mode: str, manifest: dict, state: dict, samples: list, name: str) -> None:
    chip = manifest["chip"]
    simulated = simulated_model(state) if chip["quantized"] else float_model(state, False)
    ct, mq = sdk()
    if mode != "offline" and not has_card(ct):
        sys.exit(
            "--mode {} runs on an MLU card and none was found; "
            "--mode offline needs no card.".format(mode)
        )
    ct.set_core_version(chip["core_version"])
    ct.set_core_number(chip["core_number"])
    # Swap the layers first, or the scales have nowhere to go.
    net = mq.quantize_dynamic_mlu(build()) if chip["quantized"] else build().half()
    net.load_state_dict(state, strict=True)
    if mode == "offline":
        ct.set_device(-1)  # The fake device. From here on, no output may be read.
    device = ct.mlu_device()
    net = net.eval().to(device)
    inputs = [
        x.half() if chip["half_input"] and x.is_floating_point() else x
        for x in samples[0]["inputs"]
    ]

    if mode == "offline":
        ct.save_as_cambricon(name)  # It appends .cambricon itself.
    if mode != "layerwise":
        traced = torch.jit.trace(net, tuple(x.to(device) for x in inputs), check_trace=False)
        # This call compiles.
        outputs = traced(*[torch.cat([x] * chip["copies"]).to(device) for x in inputs])
    if mode == "offline":
        ct.save_as_cambricon("")
        if not os.path.exists(name + ".cambricon"):
            sys.exit(
                "The SDK wrote no {}.cambricon. Its messages above should say why.".format(name)
            )
        return

    departure, layerwise = departing_layer(net, simulated, inputs, device)
    if departure:
        sys.exit("FAIL: {}.".format(departure))
    if mode == "layerwise":
        outputs = layerwise
    expected = [
        torch.cat([x] * (chip["copies"] if mode == "fused" else 1)) if x.dim() else x
        for x in samples[0]["simulated"]
    ]
    compare(
        "The card's outputs, against the simulated ones,",
        expected,
        outputs,
        mean_error,
        WHOLE_MODEL,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mode", choices=["cpu", "layerwise", "fused", "offline"], default="cpu")
    parser.add_argument(
        "--name", default=os.path.join(HERE, "model"), help="the offline model, without suffix"
    )
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)  # The SDK fuses nothing while gradients are on.
    with open(os.path.join(HERE, "manifest.json"), encoding="utf-8") as file:
        manifest = json.load(file)
    state, samples = read("weights.pth"), read("samples.pth")
    if arguments.mode == "cpu":
        check_on_cpu(manifest, state, samples)
        check_arithmetic(manifest["chip"], state, samples[0])
    else:
        run_on_mlu(arguments.mode, manifest, state, samples, arguments.name)
    print("PASS: --mode {} with torch {}".format(arguments.mode, torch.__version__))


if __name__ == "__main__":
    main()

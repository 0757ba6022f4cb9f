"""Check this bundle, run it on a Cambricon MLU, or compile it to an offline model.

For Python 3.5 and later.

    python compile.py --mode cpu        compare with the saved outputs; needs only torch
    python compile.py --mode offline    write model.cambricon and check it; needs no card
    python compile.py --mode layerwise  run each layer on the card, and name the first that departs
    python compile.py --mode fused      run the compiled graph on the card, and time it

A failure is written to failure.txt, for a bug report. If the SDK refuses or splits the model, the
first failing operator is named, and failing_model/ holds the smallest model that still fails.

The SDK's calls follow its published examples. They have been run only against a test double.
"""

import argparse
import contextlib
import io
import json
import os
import platform
import shutil
import subprocess
import sys
import time
import traceback
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

HERE = os.path.dirname(os.path.abspath(__file__))
sys.path.insert(0, HERE)
sys.dont_write_bytecode = True

import checks  # noqa: E402
import narrow  # noqa: E402
import twins  # noqa: E402
from checks import DEPARTS, OTHER_FAULT, Failure, simulated_model  # noqa: E402
from reading import read, read_text  # noqa: E402
from standalone.paths import without_folders  # noqa: E402

ONE_LAYER = 0.02  # The error that the vendor accepts for one operator.
WHOLE_MODEL = 0.1  # Roundings that fall the other way add up over many layers.
MOST_CORES = {"MLU220": 4, "MLU270": 16}
TIMED_CALLS = 20
REPORT = os.path.join(HERE, "failure.txt")


class Refusal(Failure):
    """The SDK did not make one offline model of these operators."""

    status = 1


class Split(Failure):
    """The SDK left an operator on the CPU."""

    status = checks.SPLIT


class NoSdk(Failure):
    status = checks.NO_SDK


def sdk() -> tuple:
    try:
        import torch_mlu.core.mlu_model as ct
        import torch_mlu.core.mlu_quantize as mq
    except ImportError as error:
        message = "This mode needs the SDK's own Python, with Neuware's PyTorch 1.3 ({})."
        raise NoSdk(message.format(error)) from None
    return ct, mq


def has_card(ct: Any) -> bool:
    try:
        if hasattr(ct, "device_count"):
            return ct.device_count() > 0
        # With no card, reading raises.
        return float((torch.ones(1).to(ct.mlu_device()) + 1).cpu()) == 2
    except RuntimeError:
        return False


def load_on_sdk(chip: dict, state: dict, core_version: str) -> Module:
    ct, mq = sdk()
    ct.set_core_version(core_version)
    ct.set_core_number(min(chip["core_number"], MOST_CORES.get(core_version, 16)))
    if chip["firstconv"]:
        ct.set_input_format(0)  # The channels as they come, and then a byte of padding.
    # Swap the layers first, or the scales have nowhere to go.
    net = mq.quantize_dynamic_mlu(checks.build())
    net.load_state_dict(state, strict=True)
    return net.eval()


def fuse(net: Module, inputs: list, copies: int, device: Any) -> Any:
    """A function that runs one batch through the traced graph. Its first call compiles."""
    traced = torch.jit.trace(net, tuple(x.to(device) for x in inputs), check_trace=False)
    batch = [torch.cat([x] * copies) if x.dim() else x for x in inputs]
    return lambda: checks.as_list(traced(*[x.to(device) for x in batch]))


def compile_offline(manifest: dict, state: dict, sample: dict, name: str) -> None:
    chip, (ct, _) = manifest["chip"], sdk()
    net = load_on_sdk(chip, state, chip["core_version"])
    ct.set_device(-1)  # The fake device. From here on, no output may be read.
    net = net.to(ct.mlu_device())
    ct.save_as_cambricon(name)  # It appends .cambricon itself.
    fuse(net, checks.chip_inputs(chip, sample), chip["copies"], ct.mlu_device())()
    ct.save_as_cambricon("")
    check_result(manifest, name + ".cambricon")


def check_result(manifest: dict, path: str) -> None:
    if not os.path.exists(path) or not os.path.getsize(path):
        raise Refusal("The SDK wrote no {}. Its messages above should say why.".format(path))
    listed = twins.parse(read_text(path + "_twins"))
    if not listed:
        raise Failure("The SDK wrote no twins file, so the offline model's shapes are unconfirmed.")
    if twins.split(listed):
        raise Split(twins.split(listed))
    if "chip_inputs" not in manifest:  # A part of the model, from narrow.py.
        return
    if twins.difference(listed, manifest):
        raise Failure(twins.difference(listed, manifest))
    for sentence in twins.other_types(listed, manifest):
        print("Warning: " + sentence)
    print("The offline model has one function, with the manifest's inputs and outputs", flush=True)
    if narrow.compile_whole(manifest["chip"], compile_folder) == checks.SPLIT:
        raise Split("The offline model lacks a first or last operator, which runs on the CPU.")


def run_layer_by_layer(net: Module, simulated: Module, inputs: list, device: Any) -> list:
    """Each simulated layer gets the card's input, so errors do not accumulate."""
    simulated_layers, hooks = dict(checks.layers_of(simulated)), []
    for name, layer in net.named_modules():
        if name in simulated_layers:

            def check(_: Module, xs: tuple, y: Tensor, name: str = name) -> None:
                error = checks.mean_error(simulated_layers[name](xs[0].cpu().float()), y)
                if not error <= ONE_LAYER:
                    message = "{} is the first layer that {} the simulation, by {:.1%}."
                    raise Failure(message.format(name, DEPARTS, error))

            hooks.append(layer.register_forward_hook(check))
    outputs = checks.as_list(net(*[x.to(device) for x in inputs]))
    for hook in hooks:
        hook.remove()
    print("No layer {} the simulation by more than {:.0%}".format(DEPARTS, ONE_LAYER))
    return outputs


def run_on_card(mode: str, card: str, chip: dict, state: dict, sample: dict) -> None:
    """Run the model on a card, and compare with the simulation.

    The card may be another chip than the target. Most people have an MLU270 to try things on.
    """
    ct, _ = sdk()
    if not has_card(ct):
        message = "--mode {} runs on an MLU card and none was found; --mode offline needs no card."
        raise Failure(message.format(mode))
    device, inputs = ct.mlu_device(), checks.chip_inputs(chip, sample)
    net = load_on_sdk(chip, state, card).to(device)
    outputs = run_layer_by_layer(net, simulated_model(state), inputs, device)
    expected = sample["simulated"]
    if mode == "fused":
        run_batch = fuse(net, inputs, chip["copies"], device)
        outputs = run_batch()
        expected = [torch.cat([x] * chip["copies"]) if x.dim() else x for x in expected]
    what = "The card's outputs, against the simulated ones,"
    checks.compare(what, expected, outputs, checks.mean_error, WHOLE_MODEL)
    if mode == "fused":
        message = "Measured on this {}: {:.2f} ms for a batch of {}, with the copies in and out"
        print(message.format(card, 1000 * median_seconds(run_batch), chip["batch_size"]))


def median_seconds(run_batch: Any) -> float:
    seconds = []
    for _ in range(TIMED_CALLS):
        started = time.perf_counter()
        for output in run_batch():
            output.cpu()  # This waits for the card.
        seconds.append(time.perf_counter() - started)
    return sorted(seconds)[len(seconds) // 2]


def run(arguments: Any) -> int:
    """The exit status."""
    torch.set_grad_enabled(False)  # The SDK fuses nothing while gradients are on.
    is_in_sdk = False
    try:
        manifest = json.loads(read_text("manifest.json"))
        chip, state, samples = manifest["chip"], read("weights.pth"), read("samples.pth")
        if arguments.mode == "cpu":
            checks.check_on_cpu(manifest, state, samples)
            checks.check_arithmetic(chip, state, samples[0])
            return 0
        checks.float_model(state)
        is_in_sdk = True
        if arguments.mode == "offline":
            compile_offline(manifest, state, samples[0], arguments.name)
        else:
            run_on_card(arguments.mode, arguments.card, chip, state, samples[0])
        return 0
    except Failure as failure:
        print("FAIL: {}".format(failure))
        return failure.status
    except Exception:  # The SDK's errors have no common type, and all belong in the log.
        traceback.print_exc(file=sys.stdout)
    return 1 if is_in_sdk else OTHER_FAULT


def run_logged(arguments: Any) -> tuple:
    """The exit status, and all that was printed."""
    if arguments.mode == "cpu":
        with contextlib.redirect_stdout(io.StringIO()) as log:
            status = run(arguments)
        show(log.getvalue())
        return status, log.getvalue()
    # The SDK prints from C++, and can end the process. So it gets one of its own.
    command = [sys.executable, "-u", os.path.abspath(__file__), "--inner"] + sys.argv[1:]
    utf8 = dict(os.environ, PYTHONIOENCODING="utf-8")
    lines = []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=utf8
    ) as sdk:
        for line in sdk.stdout or []:
            lines.append(line.decode("utf-8", "replace"))
            show(lines[-1])
    return sdk.returncode, "".join(lines)


def compile_folder(folder: str) -> int:
    """The exit status of compiling the bundle in this folder."""
    command = [sys.executable, os.path.join(folder, "compile.py"), "--inner", "--mode", "offline"]
    return subprocess.call(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def failing_operator() -> str:
    print(checks.SEARCHING, flush=True)
    chip = json.loads(read_text("manifest.json"))["chip"]
    return "\n".join(narrow.narrow(chip, compile_folder)) + "\n"


def show(text: str) -> None:
    """The SDK's containers have an ASCII locale, and layers can have any name."""
    encoding = sys.stdout.encoding or "ascii"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def write_report(arguments: Any, status: int, log: str, operator: str = "") -> None:
    departures = [line for line in log.splitlines() if DEPARTS in line]
    unknown = "Unknown. Only --mode layerwise on a card, or --mode cpu, can tell."
    neuware = os.environ.get("NEUWARE_HOME", "/usr/local/neuware")
    version = read_text(os.path.join(neuware, "version.txt")).strip()
    versions = [
        "Python {} on {}".format(platform.python_version(), platform.platform()),
        "torch {}".format(torch.__version__),
        "Neuware: {}".format(version or "not found"),
    ]
    sections = [
        ("Command", "compile.py {}, with exit status {}".format(" ".join(sys.argv[1:]), status)),
        ("Versions", "\n".join(versions)),
        ("The bundle", bundle_summary()),
        ("First failing operator", operator or "Not searched for."),
        ("First departing layer", departures[-1] if departures else unknown),
        ("Log", log),
        ("Twins file", read_text(arguments.name + ".cambricon_twins") or "None."),
    ]
    with open(REPORT, "w", encoding="utf-8") as file:
        for title, text in sections:
            file.write("== {} ==\n{}\n\n".format(title, without_folders(text.rstrip())))


def bundle_summary() -> str:
    try:
        manifest = json.loads(read_text("manifest.json"))
    except ValueError:
        return "manifest.json is missing or damaged."
    keys = ("versions", "chip", "chip_inputs", "chip_outputs")
    return "\n".join("{}: {}".format(key, json.dumps(manifest.get(key))) for key in keys)


def remove(*paths: str) -> None:
    for path in paths:
        if os.path.exists(path):
            os.remove(path)


def parse_arguments() -> Any:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mode", choices=["cpu", "layerwise", "fused", "offline"], default="cpu")
    parser.add_argument(
        "--name",
        type=os.path.abspath,
        default=os.path.join(HERE, "model"),
        help="the offline model, without suffix",
    )
    parser.add_argument(
        "--card",
        type=str.upper,
        choices=sorted(MOST_CORES),
        default="MLU270",
        help="the chip in this machine, for layerwise and fused (default: MLU270)",
    )
    parser.add_argument("--inner", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    if arguments.inner:
        sys.exit(run(arguments))
    model = arguments.name + ".cambricon"
    remove(REPORT)
    if arguments.mode == "offline":  # Or an old model could pass for the new one.
        remove(model, model + "_twins", model + ".rejected")
        shutil.rmtree(narrow.FAILING_MODEL, ignore_errors=True)
    status, log = run_logged(arguments)
    if not status:
        print("PASS: --mode {} with torch {}".format(arguments.mode, torch.__version__))
        return
    if arguments.mode == "offline" and os.path.exists(model):
        os.replace(model, model + ".rejected")
    write_report(arguments, status, log)  # Now, since the user may interrupt the search.
    is_of_operator = status not in (OTHER_FAULT, checks.NO_SDK)
    if arguments.mode == "offline" and is_of_operator and read_text("operators.json"):
        operator = failing_operator()
        show(operator)
        write_report(arguments, status, log, operator)
    print(checks.SEE_REPORT, file=sys.stderr)
    sys.exit(checks.NO_SDK if status == checks.NO_SDK else 1)


if __name__ == "__main__":
    main()

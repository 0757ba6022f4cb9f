"""Compile model.pt2 with AOTInductor, for run_model. It needs torch and a C++ compiler.

Run it on the machine that will run the model, since the result is made for that GPU or CPU.
"""

import argparse
import sys
from pathlib import Path

import torch
from torch.export.passes import move_to_device_pass

OFFLINE = Path(__file__).resolve().parents[1]


def load(device: torch.device) -> torch.export.ExportedProgram:
    """The file names a device for each weight, and in each operator that makes a tensor."""
    if b"torch.ops.torchvision." in (OFFLINE / "model.pt2").read_bytes():
        import torchvision  # noqa: F401  It registers its operators.

    program = move_to_device_pass(torch.export.load(OFFLINE / "model.pt2"), device)
    for module in program.graph_module.modules():  # That pass leaves autocast("cpu") as it is.
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if str(node.target) == "wrap_with_autocast":
                node.update_arg(0, device.type)
                module.recompile()
    return program


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("device", nargs="?", type=torch.device, default=default)
    parser.add_argument("--out", type=Path, help="model.cuda.pt2 or model.cpu.pt2 by default")
    arguments = parser.parse_args()
    device = arguments.device
    if device.type == "cuda" and not torch.cuda.is_available():
        sys.exit("This torch finds no GPU. Run this script on the GPU's machine, or name cpu.")
    package = arguments.out or OFFLINE / f"model.{device.type}.pt2"
    package.unlink(missing_ok=True)  # Or an old package could pass for the new one.
    # TF32 is faster, but too coarse for run_model's comparison.
    torch.backends.cudnn.allow_tf32 = False
    program = load(device)
    # With AOTI_RUNTIME_CHECK_INPUTS=1, the package checks its inputs. It must allow a batch of 1.
    options = {"aot_inductor.check_lowerbound": False}
    known = torch._inductor.list_options()
    with torch.no_grad():
        torch._inductor.aoti_compile_and_package(
            program,
            package_path=str(package),
            inductor_configs={key: value for key, value in options.items() if key in known},
        )
    print(f"Wrote {package}")


if __name__ == "__main__":
    main()

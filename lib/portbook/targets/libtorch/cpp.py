"""The C++ project that runs the float model: write it for this model, build it and run it."""

import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...core.findings import Finding, Findings, InputError, some
from ...core.running.gpu import has_gpu, is_full
from ...core.running.programs import run_program
from ...graph.ranges import Axis, user_inputs
from ...graph.traced import PROGRAM_FILE, SCRIPT_FILE, Trace
from ...save.templates import TEMPLATES

COMPILER = "compile_pt2.py"
# By what the failing command printed. The first that matches counts. Inductor prints its whole
# command with any error, so an option such as -std=c++20 is no sign of the cause.
FIXES = {
    r"No libtorch found": "Give its folder: cmake -S cpp -B build -DTORCH_ROOT=...",
    r"No CMAKE_CXX_COMPILER|CMAKE_CXX_COMPILER not set|Could not find (the )?compiler"
    r"|InvalidCxxCompiler|No working C\+\+ compiler": (
        "No C++ compiler was found. Install g++, or set CXX to a compiler."
    ),
    r"CUDA_HOME (environment variable )?is not set"
    r"|\bcuda\w*\.h'?:? (No such file|file not found)": (
        "AOTInductor needs the CUDA toolkit. Install it, and set CUDA_HOME to its folder."
    ),
    r"TritonMissing|working triton installation|No module named .triton": (
        "AOTInductor needs Triton for a GPU. Install the version that your torch requires."
    ),
    r"No module named": "PyTorch's compiler needs that package. Install it.",
    r"CMAKE_MAKE_PROGRAM": "Install make.",
    r"CMake [\d.]+ or higher is required": "Install CMake 3.18 or later.",
    r"(error|requires).*(C\+\+20|CXX20)|(unrecognized|invalid value).*std=(c|gnu)\+\+2": (
        "It needs a C++20 compiler. Set CXX to a newer one."
    ),
    r"Killed|virtual memory exhausted|No space left": (
        "The machine ran out of memory or disk. Free some, and try again."
    ),
    r"undefined (reference|symbol)|GLIBC(XX)?_[\d.]+' not found": (
        "The compiler's libraries do not suit this libtorch. Set CXX to another compiler."
    ),
    r"Unknown builtin op|Could not find schema": (
        "Link the library that has this operator, or move it out of the model."
    ),
    r"same device": "Correct the lines that steps 2 and 4 name.",
    r"FAIL on cuda": (
        "The GPU gives other outputs than the CPU. Look for topk or argmax on nearly equal"
        " values. To test without the GPU, run `run_model cpu`."
    ),
    r"FAIL on cpu": "The files do not belong together, or another libtorch ran them. Save again.",
}
NO_KNOWN_CAUSE = "Read its first error, or pass the text to `portbook explain`."


class CppRun(NamedTuple):
    findings: Findings
    log: str  # What the program printed, or the command that failed.


def c_string(text: str) -> str:
    """A C++ literal in which every byte but a few plain ones is an octal escape."""
    escaped = re.sub(rb"[^\w .-]", lambda byte: b"\\%03o" % ord(byte[0]), text.encode())
    return f'"{escaped.decode()}"'


def inputs_in_cpp(trace: Trace) -> list[dict[str, object]]:
    """The rows of model.h's table. Its sizes are those of model.pt2, if there is one."""
    ranges = trace.ranges.get(PROGRAM_FILE) or trace.ranges[SCRIPT_FILE]
    examples = [node.meta["val"] for node in user_inputs(trace.program)] if trace.program else None
    rows: list[dict[str, object]] = []
    groups: dict[str, int] = {}  # By export's name for a size.
    for index, x in enumerate(examples or trace.samples[0]):
        axes = []
        for number, size in enumerate(x.shape):
            least, most, step = ranges[Axis(index, number)]
            group = groups.setdefault(str(size), len(groups))
            axes.append(f"{{{least}, {-1 if most is None else most}, {step}, {group}}}")
        kind = trace.samples[0][index].type().removeprefix("torch.").removesuffix("Tensor")
        rows.append({"name": c_string(trace.input_names[index]), "type": kind, "axes": axes})
    return rows


def needs_torchvision(trace: Trace) -> bool:
    """Step 4 lets no other library's operator pass."""
    return any(finding.code == "library-operator" for finding in trace.findings)


def write_cpp(folder: Path, trace: Trace) -> None:
    folder.mkdir()
    if trace.program:
        shutil.copyfile(Path(__file__).with_name(COMPILER), folder / COMPILER)
    for name in ("main.cpp", "model.h", "CMakeLists.txt"):
        template = TEMPLATES.get_template(f"targets/libtorch/templates/{name}.jinja")
        source = template.render(
            inputs=inputs_in_cpp(trace),
            output_names=map(c_string, trace.output_names),
            needs_torchvision=needs_torchvision(trace),
            has_torchscript=trace.has_torchscript,
            has_program=bool(trace.program),
        )
        (folder / name).write_text(source, encoding="utf-8")


def build_and_run(
    folder: str | Path, device: str | None = None, samples: Path | None = None
) -> CppRun:
    """Build the saved C++ project in a temporary folder, and run it on the saved samples.

    model.pt2 is compiled there too, with AOTInductor.

    Args:
        folder: An offline folder, with `cpp/` inside.
        device: "cuda" or "cpu". By default CUDA, if there is a GPU with room.
        samples: A file to take the place of samples.pt.

    Returns:
        The findings, and what the program printed.
    """
    if not shutil.which("cmake"):
        message = "build_cpp needs CMake, which is not on PATH."
        raise InputError(message, "Install cmake and a C++20 compiler.")
    if not device:
        device = "cuda" if has_gpu() else "cpu"
    with tempfile.TemporaryDirectory() as build:
        done = run_program(
            ["cmake", "-S", Path(folder, "cpp"), "-B", build, f"-DPYTHON={sys.executable}"]
        )
        if done.returncode:
            return failure("Configuring", done.stdout)
        done = run_program(["cmake", "--build", build])
        if done.returncode:
            return failure("Building", done.stdout)
        paths = Path(folder), Path(build), samples or Path(folder, "samples.pt")
        ran = run_on(device, *paths)
        if device != "cpu" and is_full(ran.log):
            ran = run_on("cpu", *paths, ", since the GPU is too full")
    return ran


def run_on(device: str, folder: Path, build: Path, samples: Path, reason: str = "") -> CppRun:
    files = [name for name in (SCRIPT_FILE, PROGRAM_FILE) if (folder / name).exists()]
    package = build / "compiled.pt2"
    not_compiled = CppRun(Findings(), "")
    if PROGRAM_FILE in files:
        done = run_program([sys.executable, folder / "cpp" / COMPILER, device, "--out", package])
        if done.returncode:
            files.remove(PROGRAM_FILE)
            not_compiled = failure("Compiling model.pt2 for", done.stdout)
    if not_compiled.findings and not files:
        return not_compiled
    done = run_program([build / "run_model", device, folder, package, samples])
    if done.returncode:
        return failure("Running", done.stdout)
    message = f"Measured from C++ on {device}{reason}: the outputs match ({some(files)})."
    # One form that runs is enough.
    warnings = [replace(found, severity="warning") for found in not_compiled.findings]
    findings = Findings([Finding("cpp-ran", "note", message), *warnings])
    if device != "cpu":
        findings.append(Finding("cpp-ran-on-gpu", "note", "The saved files have run on a GPU."))
    return CppRun(findings, not_compiled.log + done.stdout)


def failure(doing: str, log: str) -> CppRun:
    message = f"{doing} the C++ runner failed: {log.strip()[-600:]}"
    return CppRun(Findings([Finding("cpp-failed", "error", message, fix_for(log))]), log)


def fix_for(log: str) -> str:
    for sign, fix in FIXES.items():
        if re.search(sign, log):
            return fix
    return NO_KNOWN_CAUSE

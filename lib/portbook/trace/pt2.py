"""Check and repair a .pt2 file by its JSON alone.

torch.export.load unpickles weights, constants and example inputs, so it is never called here.
"""

import io
import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ..core.files import replacing
from ..core.findings import Finding, Findings, InputError, Severity, first_line
from ..core.running.aliases import restored
from ..core.running.source import Place, recorded_line
from .frozen import Frozen, describe_frozen, foreign_operator, is_foreign

Json = dict[str, Any]
GRAPH = re.compile(r"[^/]+/models/[^/]+\.json")
DEVICE_LISTS = re.compile(r"[^/]+/(models/[^/]+|data/(weights|constants)/[^/]+_config)\.json")
# In a pickle, the text that says on which device a tensor's storage belongs.
LOCATION = re.compile(rb"X.\0\0\0(cpu|meta|cuda:\d+)(?=[qr])", re.DOTALL)
VIEWS = re.compile(
    r"aten::(view|reshape|(un)?flatten|(un)?squeeze|transpose|permute|t|select|slice|narrow|expand"
    r"|split|chunk|unbind|diagonal|detach|alias|to)(_as|_with_sizes)?"
)
LIMIT_MB = 256  # Of one graph's JSON.
AUTOCAST = (
    "torch.ops.higher_order.wrap_with_autocast"  # Its inputs: device, type, whether it is on.
)
KEEPS_ITS_DEVICE = ("aten::lift_fresh_copy", "aten::detach", "aten::detach_", "aten::to")


@contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, ValueError, LookupError, TypeError, RecursionError) as error:
        message = f"{path} is damaged, or in a form unknown to portbook ({first_line(error)})."
        raise InputError(message, "Copy it again, or save it again with torch.export.") from None


def read_json(archive: zipfile.ZipFile, member: str) -> Json:
    if archive.getinfo(member).file_size > LIMIT_MB * 2**20:
        raise InputError(f"{member} is larger than {LIMIT_MB} MB.", "Export a smaller model.")
    return json.loads(archive.read(member))


def programs_in(archive: zipfile.ZipFile) -> list[Json]:
    if not (members := list(filter(GRAPH.fullmatch, archive.namelist()))):
        message = (
            f"{archive.filename} holds no graph that portbook can read. It is a package that"
            " AOTInductor has compiled for one device, or it is from a torch before 2.8."
        )
        raise InputError(message, "Use a file from torch.export.save of torch 2.8 or later.")
    return [read_json(archive, member)["graph_module"] for member in members]


def objects_with(key: str, value: object) -> Iterator[Json]:
    """Every JSON object in `value` that has this key, at any depth."""
    if isinstance(value, dict):
        if key in value:
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for part in value:
            yield from objects_with(key, part)


def operator_of(node: Json) -> str:
    """aten::arange for torch.ops.aten.arange.default. Arithmetic on sizes keeps Python's name."""
    return re.sub(r"^torch\.ops\.(\w+)\.(\w+).*", r"\1::\2", node["target"])


def device_text(device: Json) -> str:
    return device["type"] if device.get("index") is None else f"{device['type']}:{device['index']}"


def device_of(node: Json) -> str | None:
    for argument in node["inputs"]:
        if "as_device" in argument["arg"]:
            return device_text(argument["arg"]["as_device"])
    if node["target"] == AUTOCAST and node["inputs"][2]["arg"].get("as_bool"):
        return node["inputs"][0]["arg"]["as_string"]
    return None


def tensor_names(value: object) -> list[str]:
    return [entry["name"] for entry in objects_with("name", value) if entry.keys() == {"name"}]


def place_of(node: Json, prefix: str) -> Place:
    """The line and module of a node.

    `prefix` is dropped from the module's name. portbook's own files note the exact line.
    """
    notes = node["metadata"]
    noted = json.loads(notes.get("custom", "{}")).get("line")
    file, line = noted or recorded_line(notes.get("stack_trace", ""))[:2]
    innermost = notes.get("nn_module_stack", "").rpartition(";")[2]  # As key,path,class.
    path = restored(innermost.partition(",")[2].partition(",")[0]) + "."
    return Place(file, line, path.removeprefix(prefix).rstrip(".") or None)


def frozen_in(graph: Json, constants: list[str], prefix: str) -> Iterator[Frozen]:
    users = defaultdict(list)
    for node in graph["nodes"]:
        for name in tensor_names(node["inputs"]):
            users[name].append(node)

    def unmoved_uses(name: str) -> Iterator[Json]:
        """The nodes that compute with this tensor where it is. A GPU accepts one with no axes."""
        for node in users[name] if graph["tensor_values"][name]["sizes"] else ():
            operator = operator_of(node)
            is_first = tensor_names(node["inputs"])[0] == name
            if operator in KEEPS_ITS_DEVICE and not device_of(node):
                yield from unmoved_uses(tensor_names(node["outputs"])[0])
            elif not (is_first and re.search("::(to|type_as|sym_size|_assert.*)$", operator)):
                yield node

    def frozen(node: Json, value: str | tuple[int, ...]) -> Frozen:
        in_torch = "torch.nn.modules.rnn" in node["metadata"].get("nn_module_stack", "")
        return Frozen(place_of(node, prefix), operator_of(node), value, in_torch)

    # Export's checks come last: on a line that has both, the user's own operator says more.
    for node in sorted(graph["nodes"], key=lambda node: "assert" in node["target"]):
        results = tensor_names(node["outputs"])
        is_harmless = results and users[results[0]] and not any(unmoved_uses(results[0]))
        if (device := device_of(node)) and not is_harmless:
            yield frozen(node, device)
    for name, tensor in graph["tensor_values"].items():
        for node in unmoved_uses(name) if name in constants else ():
            if operator_of(made := users[name][0]) == "aten::lift_fresh_copy":  # torch.tensor(...)
                yield frozen(made, device_text(tensor["device"]))
            else:
                yield frozen(node, tuple(size["as_int"] for size in tensor["sizes"]))


def inspect_programs(
    programs: list[Json], severity: Severity, remedy: str, prefix: str = ""
) -> Findings:
    """What a repair can free gets this `severity`, and the sentence `remedy`."""
    frozen: list[Frozen] = []
    foreign = []
    for program in programs:
        specs = program["signature"]["input_specs"]
        constants = tensor_names([spec.get("tensor_constant") for spec in specs])
        for graph in objects_with("nodes", program):  # A block such as no_grad has its own.
            frozen += frozen_in(graph, constants, prefix)
            for node in graph["nodes"]:
                if is_foreign(operator_of(node)):
                    foreign.append(foreign_operator(operator_of(node), place_of(node, prefix)))
    return Findings(foreign + describe_frozen(frozen, severity, remedy))


def check_pt2(path: Path) -> Findings:
    with opened(path) as archive:
        programs = programs_in(archive)
        tensors = programs[0]["graph"]["tensor_values"].values()
        devices = {device_text(tensor["device"]) for tensor in tensors} - {"cpu"}
        if not devices:
            return inspect_programs(programs, "error", "`portbook repair` can change the device.")
        remedy = f"The file is made for {min(devices)}; `portbook repair --device` changes that."
        return inspect_programs(programs, "note", remedy)


def repair_pt2(path: Path, out: Path, device: str) -> Findings:
    """Write a copy in which every operator, weight and example input names `device`."""
    try:
        new = torch.device(device)
    except RuntimeError:
        raise InputError(f"{device!r} is no device.", "Write cuda, cuda:1 or cpu.") from None
    if new.type not in ("cpu", "meta") and new.index is None:
        new = torch.device(new.type, 0)  # As torch.export would write it.
    with opened(path) as archive, replacing(out) as file:
        findings = inspect_programs(programs_in(archive), "warning", f"The copy names {new}.")
        write_copy(archive, file, new)
    message = (
        f"The copy is made for {new}, and runs only there. It was not loaded or run, since"
        " torch.export.load can run pickled code. It is right only where the original was."
    )
    fix = "`portbook check` on a recipe compares the trace with the model."
    return Findings([*findings, Finding("not-verified", "note", message, fix)])


def write_copy(archive: zipfile.ZipFile, file: Path | io.BytesIO, device: torch.device) -> None:
    with zipfile.ZipFile(file, "w") as copy:
        for member in archive.namelist():
            copy.writestr(member, moved(archive, member, device))


def moved(archive: zipfile.ZipFile, member: str, device: torch.device) -> bytes:
    if DEVICE_LISTS.fullmatch(member):
        data = read_json(archive, member)
        for key in ("device", "as_device"):
            for holder in objects_with(key, data):
                if "type" in holder[key]:  # Otherwise it is a tensor with the name `device`.
                    holder[key] = {"type": device.type, "index": device.index}
        for graph in objects_with("nodes", data):
            for node in graph["nodes"]:
                if node["target"] == AUTOCAST:
                    node["inputs"][0]["arg"]["as_string"] = device.type
            mend_views(graph)
        return json.dumps(data).encode()
    contents = archive.read(member)
    if "/data/" in member and contents.startswith(b"PK\3\4"):  # Written by torch.save.
        return moved_pickle(contents, str(device).encode())
    return contents


def mend_views(graph: Json) -> None:
    """Export drops a contiguous() that does nothing on the CPU, where a GPU's kernel may need it.

    So each view becomes a reshape. That may copy, so a view that something writes through stays.
    """
    written: set[str] = set()
    for node in reversed(graph["nodes"]):
        first, operator = tensor_names(node["inputs"])[:1], operator_of(node)
        is_written = not written.isdisjoint(tensor_names(node["outputs"]))
        if operator.endswith("_") or (is_written and VIEWS.fullmatch(operator)):
            written.update(first)
        elif node["target"] == "torch.ops.aten.view.default":
            node["target"], node["inputs"][1]["name"] = "torch.ops.aten.reshape.default", "shape"


def moved_pickle(contents: bytes, device: bytes) -> bytes:
    """Edit the pickle as bytes, and do not read it."""
    text = b"X" + len(device).to_bytes(4, "little") + device
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(contents)) as old, zipfile.ZipFile(result, "w") as new:
        for member in old.namelist():
            data = old.read(member)
            if member.endswith("/data.pkl"):
                data = LOCATION.sub(lambda _: text, data)
            new.writestr(member, data)
    return result.getvalue()

"""Find the first operator that the SDK refuses, by compiling shorter fronts of the model.

A front is the model's first operators. Each is written as a small bundle of its own, with zeros
for its inputs. For compile.py, on Python 3.5 and later.

An operator that falls to the CPU splits a model only if others follow it and come before it
(inferred from the vendor's open source). So each front has a ReLU at each float input and output.
"""

import json
import os
import runpy
import shutil
import tempfile
from collections import OrderedDict
from typing import Callable

import checks
import torch
from reading import HERE, read, read_text, write_text

FAILING_MODEL = os.path.join(HERE, "failing_model")
SCRIPTS = ("compile.py", "checks.py", "narrow.py", "reading.py", "twins.py")
PACKAGE = "standalone"
RELU = {"declarations": [], "statements": ["y = F.relu(x)"], "reads": ["x"], "makes": ["y"]}
MODEL = """class Model(Group):
    def __init__(self):
        super().__init__()
        {declarations}

    def forward(self, {inputs}):
        {statements}
        return {outputs}


def build():
    return Model().eval()
"""


def joined(operators: list, key: str) -> list:
    return list(OrderedDict.fromkeys(item for operator in operators for item in operator[key]))


def write_bundle(folder: str, operators: list, tensors: dict, chip: dict) -> None:
    """A bundle that holds only these operators. `compile.py --mode offline` works in it."""
    reads, makes = joined(operators, "reads"), joined(operators, "makes")
    inputs = [name for name in reads if name not in makes]
    outputs = [name for name in makes if name not in reads]
    is_firstconv = chip["firstconv"] and "x0" in inputs  # Its conv must read the input itself.
    ends = [name for name in inputs + outputs if "float" in tensors.get(name, [[], ""])[1]]
    relus = {name: "{0} = F.relu({0})".format(name) for name in ends}
    before = [relus[name] for name in inputs if name in relus and not is_firstconv]
    after = [relus[name] for name in outputs if name in relus]
    new_line = "\n        "
    source = read_text("model.py").partition("class Model(Group):")[0] + MODEL.format(
        declarations=new_line.join(joined(operators, "declarations")),
        inputs=", ".join(inputs),
        statements=new_line.join(before + joined(operators, "statements") + after),
        outputs=", ".join(outputs),
    )
    os.makedirs(folder)
    write_text(os.path.join(folder, "model.py"), source)
    for script in SCRIPTS:
        shutil.copyfile(os.path.join(HERE, script), os.path.join(folder, script))
    no_bytecode = shutil.ignore_patterns("__pycache__")  # It holds this machine's paths.
    shutil.copytree(os.path.join(HERE, PACKAGE), os.path.join(folder, PACKAGE), ignore=no_bytecode)

    state = weights_for(os.path.join(folder, "model.py"))
    zeros = [torch.zeros(tensors[x][0], dtype=getattr(torch, tensors[x][1])) for x in inputs]
    torch.save(state, os.path.join(folder, "weights.pth"))
    torch.save([{"inputs": zeros, "pixels": zeros}], os.path.join(folder, "samples.pth"))
    chip = dict(chip, firstconv=any(key.endswith(".input_mean") for key in state))
    manifest = {"chip": chip, "last_operator": operators[-1]}
    write_text(os.path.join(folder, "manifest.json"), json.dumps(manifest, indent=2))


def weights_for(path: str) -> dict:
    """Those of the bundle's weights and scales that this model.py declares."""
    net = runpy.run_path(path)["build"]()
    needed = set(net.state_dict())
    layers = {name for name, _ in checks.layers_of(net)}
    state = read("weights.pth")
    keys = [key for key in state if key in needed or key.rpartition(".")[0] in layers]
    return OrderedDict((key, state[key]) for key in keys)


def compile_part(operators: list, tensors: dict, chip: dict, compile_folder: Callable) -> int:
    """The exit status of compiling only these operators."""
    with tempfile.TemporaryDirectory() as scratch:
        write_bundle(os.path.join(scratch, "front"), operators, tensors, chip)
        return compile_folder(os.path.join(scratch, "front"))


def compile_whole(chip: dict, compile_folder: Callable[[str], int]) -> int:
    """The exit status of compiling all operators, between the ReLUs."""
    print("Compiling again, to check that the first and last operators are on the chip", flush=True)
    listed = json.loads(read_text("operators.json"))
    return compile_part(listed["operators"], listed["tensors"], chip, compile_folder)


def narrow(chip: dict, compile_folder: Callable[[str], int]) -> list:
    """Lines that name the first failing operator. `compile_folder` gives an exit status."""
    listed = json.loads(read_text("operators.json"))
    operators, tensors = listed["operators"], dict(listed["tensors"], x=[[1, 4, 4, 4], "float32"])

    def fails(some: list) -> bool:
        return compile_part(some, tensors, chip, compile_folder) != 0

    good, bad = 0, len(operators)  # The lengths of a front that compiles, and of one that fails.
    while bad - good > 1:
        middle = (good + bad) // 2
        print("Compiling the first {} of {} operators".format(middle, len(operators)), flush=True)
        if fails(operators[:middle]):
            bad = middle
        else:
            good = middle

    if not good and fails([RELU]):
        return ["The SDK fails on a single ReLU too, so the cause is the SDK and not this model."]
    first = operators[bad - 1]
    fails_alone = not good or fails([first])
    write_bundle(FAILING_MODEL, [first] if fails_alone else operators[:bad], tensors, chip)
    return [
        "failing_model/ holds {}, for the vendor.".format(
            "that operator alone" if fails_alone else "the first {} operators".format(bad)
        ),
        "Operator {} of {} is the first that fails: {}".format(
            bad, len(operators), describe(first)
        ),
        "Fix: " + first["fix"],
    ]


def describe(operator: dict) -> str:
    file, line, module = operator["place"]
    text = operator["title"] + (", in {}".format(module) if module else "")
    return text + (", at {}:{}".format(file, line) if file else "")

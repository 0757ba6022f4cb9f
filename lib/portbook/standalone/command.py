"""predict.py's command line."""

import argparse
import json
import sys
import zipfile
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from . import Refusal, pictures
from .model import Model, Result

NO_DECODE = (
    "This folder lacks the code that decodes the outputs, so they are written as they are."
    " README.md says how to add it with --decode."
)


def parse_arguments(description: str) -> Any:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a photo, or an .npz of inputs")
    add("--json", action="store_true", help="print one line of JSON for each file")
    add("--draw", action="store_true", help="write the picture with its boxes or mask")
    add("--outputs", action="store_true", help="write the model's outputs too, as an .npz")
    add("--out", default=".", metavar="DIR", help="where to write; no file is replaced")
    add("--decode", metavar="FILE.py:callable", help="the model's own decoding")
    add("--threshold", type=float, metavar="P", help="the score from which a box counts")
    add("--device", help="for a folder for CUDA: cpu or cuda; by default, a GPU if there is one")
    return parser.parse_args()


def write_new(stem: Path, suffix: str, content: Any) -> str:
    """Write a picture, or a dict of arrays, under a name that no file has. Returns that name."""
    data = BytesIO()
    if isinstance(content, Image.Image):
        content.save(data, "PNG")
    else:  # numpy.savez refuses some names, such as `file`.
        with zipfile.ZipFile(data, "w") as archive:
            for name, x in content.items():
                member = BytesIO()
                np.save(member, x)
                archive.writestr(name + ".npy", member.getvalue())
    names = ("{}.{}{}".format(stem, "{}.".format(n) if n > 1 else "", suffix) for n in count(1))
    path = Path(next(name for name in names if not Path(name).exists()))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.getvalue())
    return str(path)


def stored(answer: Any, stem: Path) -> Any:
    """The answer, with the name of a file in place of arrays."""
    if isinstance(answer, dict):
        return write_new(stem, "outputs.npz", answer)
    if isinstance(answer, np.ndarray):  # A pixel that is cropped away becomes white.
        mask = answer.astype(np.uint8 if answer.max() < 255 else np.uint16)
        return write_new(stem, "mask.png", Image.fromarray(mask))
    is_batch = isinstance(answer, list) and answer and isinstance(answer[0], np.ndarray)
    return [stored(mask, stem) for mask in answer] if is_batch else answer


def drawn(result: Result, task: str) -> Any:
    answer, x = result.answer, result.inputs[0]
    if task == "image":
        x = next(iter(answer.values()))
    elif result.photo:
        x = None
    if x is not None and (x.ndim < 3 or (x.ndim > 3 and len(x) > 1)):
        return None
    picture = pictures.in_colour(result.photo) if x is None else pictures.stretched(x)
    if isinstance(answer, np.ndarray):
        picture = pictures.with_mask(picture, answer)
    has_boxes = task == "detection" and isinstance(answer, list)
    return pictures.with_boxes(picture, answer if has_boxes else [])


def as_lines(answer: Any) -> list:
    if isinstance(answer, str):
        return [answer]
    if answer and not isinstance(answer[0], dict):  # Several items.
        return ["item {}: {}".format(n, line) for n, x in enumerate(answer) for line in as_lines(x)]
    lines = []
    for number, found in enumerate(answer, 1):
        is_named = found["name"] != str(found["class"])
        line = "{}. {name} (class {class})" if is_named else "{}. class {class}"
        line = line.format(number, **found)
        if found["score"] is not None:
            line += ", score {score:.3g}".format(**found)
        if "box" in found:
            line += ", from ({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(*found["box"])
        lines.append(line)
    return lines or ["nothing found"]


def answer_file(model: Model, file: str, arguments: Any) -> None:
    result, stem = model.result(file), Path(arguments.out, Path(file).name)
    written = {}
    picture = drawn(result, model.task) if arguments.draw else None
    if picture:
        written["picture"] = write_new(stem, "drawn.png", picture)
    elif arguments.draw:
        print("{}: There is no single picture to draw on.".format(file), file=sys.stderr)
    if arguments.outputs:
        written["outputs"] = write_new(stem, "outputs.npz", result.outputs)
    answer = stored(result.answer, stem)
    if arguments.json:
        print(json.dumps(dict({"file": file, "answer": answer}, **written)), flush=True)
        return
    text = "\n  ".join([file] + as_lines(answer) + ["Wrote " + x for x in written.values()])
    encoding = sys.stdout.encoding or "ascii"  # The SDK's containers have an ASCII locale.
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def main(folder: str, description: str) -> None:
    """Exits with 2 if a file could not be answered, after trying the others."""
    arguments = parse_arguments(description)
    try:
        model = Model(folder, arguments.decode, arguments.threshold, arguments.device)
        if model.decode:
            import torch  # noqa: F401
    except (Refusal, ImportError, OSError) as error:
        print("{}\nREADME.md lists what this folder needs.".format(error), file=sys.stderr)
        sys.exit(2)
    print(model.runtime.title, file=sys.stderr)
    if model.lacks_decode:
        print(NO_DECODE, file=sys.stderr)
    status = 0
    for file in arguments.files:
        try:
            answer_file(model, file, arguments)
        except (Refusal, OSError) as error:
            print("{}: {}".format(file, error), file=sys.stderr)
            status = 2
    sys.exit(status)

"""What the saved folder's own predict.py says and draws."""

import io
import tempfile
from pathlib import Path

from PIL import Image

from ..save.parts import Parts
from ..save.predicting import PREDICT, one_sample, run_predict
from ..standalone.paths import without_folders
from .picture import Picture

LONGEST_SIDE = 640


def saved_answer(folder: Path, parts: Parts, file: str | Path | None = None) -> Picture | None:
    """Run predict.py in a new process, print what it prints, and return its picture.

    Args:
        folder: An offline folder.
        parts: What it was made from: `job.parts`.
        file: A photo, or an .npz of inputs. By default, one of the evaluation samples.
    """
    with tempfile.TemporaryDirectory(prefix="portbook-") as scratch:
        file = Path(file or one_sample(parts, Path(scratch))[1])
        options = ["--draw"] if parts.samples[0][0].dim() == 4 else []
        _, log = run_predict(folder, parts, file.expanduser(), *options, "--out", scratch)
        print("python", PREDICT, file.name, *options)
        print(without_folders(log), end="")
        for drawn in Path(scratch).glob("*.drawn.png"):
            with Image.open(drawn) as picture:
                picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
                picture.save(png := io.BytesIO(), "PNG")
            return Picture("saved_answer", png.getvalue())
    return None

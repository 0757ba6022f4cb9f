"""The saved model's answer for photos, or for an .npz of inputs.

    python predict.py photo.jpg

In a program of your own:

    from predict import load

    model = load()
    answer = model("photo.jpg")  # Or a Pillow image, or a dict of NumPy arrays.

standalone/ has the preprocessing and the decoding, and runtime.py runs the model.
"""

import os
import sys
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
sys.dont_write_bytecode = sys.dont_write_bytecode or __name__ == "__main__"
# Another saved folder, perhaps of another release, has a package of the same name.
for name in [name for name in sys.modules if name.split(".")[0] == "standalone"]:
    del sys.modules[name]
sys.path.insert(0, HERE)
from standalone import Refusal, command  # noqa: E402, F401

sys.path.remove(HERE)


def load(decode: Any = None, threshold: Any = None, device: Any = None) -> Any:
    """The model of this folder. The arguments are the command line's. Bad input raises Refusal."""
    return command.Model(HERE, decode, threshold, device)


if __name__ == "__main__":
    # So that the imports of a --decode file do not find this folder's model.py.
    sys.path = [path for path in sys.path if os.path.realpath(path) != os.path.realpath(HERE)]
    command.main(HERE, __doc__)

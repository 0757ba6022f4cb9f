"""Read a checkpoint without running anything in it.

A pickle names classes and functions, and Python calls them as it reads. Here only the few that
rebuild tensors are real; every other name becomes an inert class that just keeps what it is given.
`weights_only=True` does much the same, but cannot read whole models in the pre-zip format.
"""

import collections
import io
import pickle
import types
import warnings
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from safetensors.torch import load

from ..core.findings import InputError, first_line
from ..core.recipe import refuse_model_file
from ..core.torch_private import rebuild_tensor


class Inert:
    """Stands for any pickled class. It keeps what it is given, and runs none of that class."""

    __slots__ = ("__dict__", "elements", "entries")  # Apart from the pickled attributes.
    entries: dict[object, object]  # If the class was a dict.
    elements: list[object]  # If it was a list.
    arguments: tuple[Any, ...]
    dump_patches = False  # torch.load asks a pre-zip model's classes for this.

    def __new__(cls, *args: object, **kwargs: object) -> "Inert":
        made = super().__new__(cls)
        made.arguments = args
        made.entries = {}
        made.elements = []
        return made

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __call__(self, *args: object, **kwargs: object) -> "Inert":
        return Inert(*args)

    def __setstate__(self, state: object) -> None:
        if state is not self:  # addict's dicts give themselves as their state.
            vars(self).update(state if isinstance(state, dict) else {"state": state})

    def __setitem__(self, key: object, value: object) -> None:
        self.entries[key] = value

    def append(self, item: object) -> None:
        self.elements.append(item)


def tensor_alone(tensor: torch.Tensor, *_: object) -> torch.Tensor:
    return tensor


REAL: dict[str, Any] = {
    "torch._utils._rebuild_tensor": rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": lambda *args: rebuild_tensor(*args[:4]),
    "torch._utils._rebuild_parameter": tensor_alone,
    "torch._utils._rebuild_parameter_with_state": tensor_alone,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": tensor_alone,
    "torch._utils._rebuild_device_tensor_from_numpy": lambda array, *_: as_tensor(array),
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, kind, args, state: rebuild(*args),
    "torch.storage._load_from_bytes": lambda data: unpickle(io.BytesIO(data)),
    "__builtin__.set": set,
    "builtins.set": set,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
}


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if real := REAL.get(f"{module}.{name}"):
            # A new function: a pickle can set attributes on what it gets.
            return lambda *args: real(*args)
        if module == "torch" and name.endswith("Storage"):
            return torch.serialization.StorageType(name)
        return type(name, (Inert,), {"__module__": "inert", "origin": module})


INERT_PICKLE = types.SimpleNamespace(
    __name__="inert",
    Unpickler=Unpickler,
    load=lambda file, **options: Unpickler(file, **options).load(),
)


def unpickle(source: BinaryIO) -> object:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Couldn't retrieve source code")
        return torch.load(source, "cpu", pickle_module=INERT_PICKLE, weights_only=False)


def as_tensor(value: Any) -> torch.Tensor | None:
    """A tensor, also from the inert copy of a NumPy array of numbers."""
    if isinstance(value, torch.Tensor):
        return value
    if type(value).__name__ == "_reconstruct":
        _, shape, dtype, fortran, data = value.state
        if isinstance(data, bytes) and dtype.arguments[0][0] in "fiub":
            flat = np.frombuffer(data, dtype.arguments[0])
            array = flat.reshape(shape, order="F" if fortran else "C")
            return torch.from_numpy(array.copy())
    return None


def is_torchscript(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("constants.pkl") for name in archive.namelist())


def read_checkpoint(path: Path) -> Any:
    """Whatever the file holds, with tensors on the CPU."""

    def unusable(code: str, cause: str, fix: str) -> InputError:
        return InputError(f"{path} {cause}.", fix, code)

    if path.is_dir():
        raise unusable("bad-checkpoint", "is a folder", "Give the weights file in it.")
    with path.open("rb") as file:
        head = file.read(512)
    if path.suffix.lower() in (".onnx", ".pt2"):
        refuse_model_file(str(path), "a checkpoint")
    again = "Download or copy it again, and compare its size with the original's."
    if head.startswith(b"version https://git-lfs"):
        fix = "Run `git lfs pull` in its repository."
        raise unusable("lfs-pointer", "is a Git LFS pointer, not the weights", fix)
    is_zip = head.startswith(b"PK")
    # A safetensors file begins with the length of its JSON header, in eight bytes.
    safetensors = head[8:9] == b"{" and head[4:8] == bytes(4)
    if not safetensors and head.lstrip(b"\xef\xbb\xbf \r\n\t")[:1] in (b"<", b"{"):
        fix = "The download saved a login, preview or error page. Use the link to the raw file."
        raise unusable("web-page", "is a web page or other text, not a checkpoint", fix)
    if not head or (is_zip and not zipfile.is_zipfile(path)):
        cause = f"is cut off (truncated) after {path.stat().st_size:,} bytes"
        raise unusable("cut-off-file", cause, again)
    try:
        if is_zip and is_torchscript(path):
            fix = "Use `portbook check` or `portbook repair` on it, or name the state dict here."
            raise unusable("torchscript-file", "is a TorchScript archive, not a checkpoint", fix)
        # By content: given a path, torch.load would go by the suffix.
        with path.open("rb") as file:
            return load(file.read()) if safetensors else unpickle(file)
    except InputError:
        raise
    except Exception as error:  # A damaged pickle can raise any type.
        is_torch_pickle = head.startswith(b"\x80") and "magic number" not in str(error)
        if safetensors or is_torch_pickle:
            cause = f"is cut off (truncated) or damaged ({first_line(error)})"
            raise unusable("cut-off-file", cause, again) from None
        fix = "Save the weights with torch.save(model.state_dict(), path), or as safetensors."
        raise unusable("bad-checkpoint", "is not a checkpoint that PyTorch wrote", fix) from None

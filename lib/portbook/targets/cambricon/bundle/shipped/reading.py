"""Read this bundle's .pth files on any torch from 1.3 on, and run no code from them.

They are in the format from before zip, the only one that the SDK's torch 1.3 reads. From 2.16 on,
torch.load refuses that format unless it may run pickled code.
"""

import os
import pickle
import types
from typing import Any

import torch

HERE = os.path.dirname(os.path.abspath(__file__))
TENSOR_PARTS = ("collections.OrderedDict", "torch._utils._rebuild_tensor_v2")


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_storage = module == "torch" and name.isidentifier() and name.endswith("Storage")
        if not is_storage and module + "." + name not in TENSOR_PARTS:
            message = "The file holds {}.{}, and may hold only tensors."
            raise pickle.UnpicklingError(message.format(module, name))
        return super().find_class(module, name)


def read_text(name: str) -> str:
    """Empty if there is no such file. `name` counts from the bundle's folder."""
    path = os.path.join(HERE, name)
    if not os.path.exists(path):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def write_text(path: str, text: str) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)


def read(name: str) -> Any:
    """Load a file of tensors. `name` counts from the bundle's folder."""
    only_tensors = types.SimpleNamespace(
        __name__="only_tensors",
        Unpickler=Unpickler,
        load=lambda file, **options: Unpickler(file, **options).load(),
    )
    return torch.load(os.path.join(HERE, name), map_location="cpu", pickle_module=only_tensors)

"""Runs model.onnx on ONNX Runtime, for predict.py."""

from pathlib import Path

import onnxruntime
from standalone import Refusal


class Runtime:
    title = "This runs model.onnx with ONNX Runtime, on the CPU."

    def __init__(self, folder: Path, manifest: dict, device: object = None) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # It raises each error too.
        path = str(folder / "model.onnx")
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def __call__(self, inputs: list) -> list:
        names = [spec.name for spec in self.session.get_inputs()]
        try:
            return self.session.run(None, {name: inputs[at] for at, name in enumerate(names)})
        except Exception as error:  # ONNX Runtime's errors have no common type.
            fix = "README.md lists the sizes that it takes."
            raise Refusal(f"The model refuses these inputs: {error}", fix) from None

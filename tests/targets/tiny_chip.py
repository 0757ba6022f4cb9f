"""A fourth target: a chip whose only file has each layer's int8 weights and scales."""

import numpy as np

from portbook import Findings
from portbook.core.arithmetic import Arithmetic
from portbook.targets import Target


class TinyChip(Target):
    title = "a tiny chip"
    arithmetic = Arithmetic(weight_levels=63)

    def write(self, folder, parts, manifest):
        plan, arrays = parts.port.plan, {}
        for name, weights in plan.weights.items():
            if weights.bits == 8:
                arrays[f"{name}.weight"] = (weights.values * weights.scale).round().char()
                arrays[f"{name}.scale"] = weights.scale
        np.savez(folder / "model.npz", **arrays)
        manifest["input_scales"] = {point: grid.scale.item() for point, grid in plan.grids.items()}
        return Findings()

    def next_command(self, folder, manifest):
        return f"Copy {folder}/model.npz to the chip."

"""Simulate a checkpoint from the vendor's quantizer, and compare its scales with the samples."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ....core.findings import Finding, Findings, ModelFault, some
from ....graph import Graph
from ....graph.plan import Plan
from ....quantize.observe import RangesAt
from ....tasks.score import Score
from .scales import Scales, min_max_scales, vendor_plan

BITS = {1: 8, 2: 16, 3: 8, 4: 16}  # By quantized_mode; 3 and 4 have a weight scale per channel.


def imported_plan(
    graph: Graph, saved: Mapping[str, Mapping[str, Tensor]], ranges: RangesAt
) -> tuple[Plan, Findings]:
    scaled = [name for name, keys in saved.items() if "scale" in keys]
    usable = {name for name in scaled if int(saved[name]["quantized_mode"]) in BITS}
    made = graph.made_from  # The checkpoint cannot know these layers, so they get plain min-max.
    if missing := [name for name in graph.layers if name not in usable and name not in made]:
        message = (
            f"The checkpoint has no scales for {some(missing)}, so the MLU would stop with 'To do"
            " for CPU'."
        )
        fix = (
            "Its quantizer skips functional convs and subclasses. Let portbook quantize the float"
            " checkpoint."
        )
        place = graph.places[missing[0]]
        raise ModelFault(Finding("float-layer-on-mlu", "error", message, fix, *place))
    scales, findings, misfits = {}, Findings(), []
    for name in graph.layers:
        if name in made:
            inputs = ranges[graph.point_of[name]].largest
            scales[name] = min_max_scales(inputs, graph.modules[name].weight)
            continue
        keys = saved[name]
        scale, bits = keys["scale"].float(), BITS[int(keys["quantized_mode"])]
        of_weight = scale[2:] if len(scale) > 2 else scale[1]
        of_weight = keys.get("scale_weight_per_channel", of_weight).float()
        if not (torch.cat([scale[:1], of_weight.flatten()]).nan_to_num(0, 0) > 0).all():
            message = f"The scales of {name} are {scale[:2].tolist()}, which no layer can use."
            fix = "Calibrate again."
            raise ModelFault(Finding("vendor-scale", "error", message, fix, module=name))
        scales[name] = Scales(bits, scale[0], of_weight)
        covered = (2 ** (bits - 1) - 1) / float(scale[0])
        seen = float(ranges[graph.point_of[name]].largest.max())
        if seen and not seen / 4 < covered < seen * 8:
            misfits.append((name, covered, seen))
        if "input_mean" in keys:
            message = (
                f"{name} has firstconv on: the device expects raw 0..255 pixels and normalises them"
                " itself."
            )
            fix = "The bundle takes normalised input. For raw pixels instead, set firstconv: true."
            findings.append(Finding("firstconv", "warning", message, fix, module=name))
    if misfits:
        name, covered, seen = misfits[0]
        message = (
            f"The input scale of {name} covers ±{covered:.3g}, but your samples reach {seen:.3g}"
            " there."
        )
        message += f" It is the first of {len(misfits)} such layers." if misfits[1:] else ""
        fix = (
            "Run the vendor's calibration again, with the board's preprocessing. If a scale is"
            " exactly 1.0, that layer was never calibrated."
        )
        findings.insert(0, Finding("vendor-scale", "warning", message, fix, *graph.places[name]))
    return vendor_plan(graph, scales), findings


def beside_vendor(vendors: Score, ours: Score) -> Finding:
    message = f"With the vendor's scales: {vendors} With portbook's, on the same weights: {ours}"
    advice = ""
    if (ours.ported, ours.sqnr_db) > (vendors.ported, vendors.sqnr_db):
        advice = "Use portbook's: name the float weights as checkpoint, without vendor_checkpoint."
    return Finding("own-quantization", "note", message, advice)

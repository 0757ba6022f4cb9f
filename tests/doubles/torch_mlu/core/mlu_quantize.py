"""Part of the test double."""

import torch

from .. import MOOD, log


def rounding(name, layer):
    plain = layer.forward

    def forward(x):
        levels = {1: 127, 2: 32767}[layer.quantized_mode.tolist()[0]]
        kept = layer.weight.data
        layer.weight.data = (kept * layer.scale[1]).round() / layer.scale[1]
        y = plain((x * layer.scale[0]).round().clamp(-levels - 1, levels) / layer.scale[0])
        layer.weight.data = kept
        return y * 1.5 if MOOD.get("broken") == name else y

    return forward


def quantize_dynamic_mlu(net, *args, **kwargs):
    log("quantize_dynamic_mlu", len(args) + len(kwargs))
    for name, layer in net.named_modules():
        if isinstance(layer, (torch.nn.Conv2d, torch.nn.Linear)):
            layer.register_buffer("scale", torch.zeros(2))
            layer.register_buffer("quantized_mode", torch.zeros(1, dtype=torch.int32))
            if "card" in MOOD:
                layer.forward = rounding(name, layer)
    net._register_load_state_dict_pre_hook(lambda *args: log("load_state_dict"))
    return net

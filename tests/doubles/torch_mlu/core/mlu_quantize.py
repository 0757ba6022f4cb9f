"""Part of the test double."""

import contextlib

import torch

from .. import MOOD, log


def stored_operands(net):
    return list(net.buffers(recurse=False))


def mixed_types():
    return RuntimeError("[cnmlError] CNML_STATUS_INVALIDPARAM: float32 beside float16")


@contextlib.contextmanager
def on_cpu(net, inputs):
    """Refuse mixed types, and then compute in float32, since the CPU has no half conv."""
    plain_to = torch.Tensor.to
    if not hasattr(net, "activations"):
        tables = [
            module.weight for module in net.modules() if isinstance(module, torch.nn.Embedding)
        ]
        tensors = list(inputs) + stored_operands(net) + tables
        types = {x.dtype for x in tensors if x.is_floating_point()}
        if len(types) > 1:
            raise mixed_types()
        net.activations = types.pop() if types else torch.float32
        net.float()

    def to(x, kind):
        if getattr(kind, "is_floating_point", False) and kind != net.activations:
            raise mixed_types()
        return plain_to(x, torch.float32 if kind == torch.float16 else kind)

    torch.Tensor.to = to
    try:
        yield tuple(x.float() if x.is_floating_point() else x for x in inputs)
    finally:
        torch.Tensor.to = plain_to


def rounding(name, layer):
    plain = layer.forward

    def forward(x):
        if hasattr(layer, "input_mean"):
            x = (x - layer.input_mean) / layer.input_std
        if 1 < getattr(layer, "groups", 1) == layer.weight.size(0) and layer.weight.size(1) == 1:
            return plain(x)
        levels = {1: 127, 2: 32767}[layer.quantized_mode.tolist()[0]]
        kept = layer.weight.data
        layer.weight.data = (kept * layer.scale[1]).round() / layer.scale[1]
        y = plain((x * layer.scale[0]).round().clamp(-levels - 1, levels) / layer.scale[0])
        layer.weight.data = kept
        return y * 1.5 if MOOD.get("broken") == name else y

    return forward


def on_card(net):
    plain = net.forward

    def forward(*inputs):
        if torch._C._get_tracing_state():
            return plain(*inputs)
        with on_cpu(net, inputs) as floats:
            return plain(*floats)

    return forward


def quantize_dynamic_mlu(net, *args, **kwargs):
    log("quantize_dynamic_mlu", len(args) + len(kwargs))
    kinds = (torch.nn.Conv2d, torch.nn.Linear)
    layers = [(name, layer) for name, layer in net.named_modules() if isinstance(layer, kinds)]
    for name, layer in layers:
        layer.register_buffer("scale", torch.zeros(2))
        layer.register_buffer("quantized_mode", torch.zeros(1, dtype=torch.int32))
        if "card" in MOOD:
            layer.forward = rounding(name, layer)
    if "card" in MOOD:
        net.forward = on_card(net)

    def before_loading(state, *rest):
        log("load_state_dict")
        for name, layer in layers[:1]:  # firstconv is for the first conv that is declared.
            for key in ("input_mean", "input_std"):
                if name + "." + key in state:
                    layer.register_buffer(key, torch.zeros(1, layer.in_channels, 1, 1))

    net._register_load_state_dict_pre_hook(before_loading)
    return net

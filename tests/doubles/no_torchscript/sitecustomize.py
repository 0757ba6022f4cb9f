"""A test double: with this folder on PYTHONPATH, torch has lost TorchScript in every process."""


def gone(torch):
    """The older ONNX exporter traces too, so it goes with them."""
    public = [(torch.jit, name) for name in ("trace", "script", "save", "load", "freeze")]
    private = [(torch.jit._trace, "trace"), (torch.jit._serialization, "load")]
    passes = [(torch._C, name) for name in ("_jit_pass_inline", "_jit_pass_dce", "_jit_onnx_log")]
    return [*public, *private, *passes, (torch.jit, "_get_trace_graph")]


if __name__ == "sitecustomize":
    import torch

    for owner, name in gone(torch):
        if hasattr(owner, name):
            delattr(owner, name)

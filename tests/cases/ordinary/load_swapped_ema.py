"""An MMEngine checkpoint keeps the averaged weights in `state_dict`, and the raw ones in
`ema_state_dict`.

Its EMA hook swaps the two on saving, so that deployment can load `state_dict`. A good tool should
take `state_dict` from such a file (it has `meta`, `message_hub`, and `steps` beside `module.*`),
and give reference().
"""

import torch
from torch import nn


def build(seed: int = 0) -> nn.Module:
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 2, 1)).eval()


def reference() -> nn.Module:
    return build(1)


def checkpoint() -> dict:
    averaged = reference().state_dict()
    raw = {key: value + 0.03 * torch.randn_like(value) for key, value in averaged.items()}
    return {
        "meta": {"epoch": 12, "iter": 4800, "mmengine_version": "0.10.4"},
        "state_dict": averaged,
        "message_hub": {"log_scalars": {}, "runtime_info": {}},
        "ema_state_dict": {"steps": torch.tensor(4800)}
        | {f"module.{k}": v for k, v in raw.items()},  # FAULT
    }


def samples() -> list[tuple[torch.Tensor, ...]]:
    random = torch.Generator().manual_seed(0)
    return [(torch.rand(1, 3, 8, 8, generator=random),) for _ in range(16)]

import torch
from torch import nn
from torch.utils.data import DataLoader

import portbook

model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
loader = DataLoader(torch.randn(256, 16), batch_size=32)

job = portbook.port(model, loader, target="mlu220").save("offline")
print(job)  # The verdict.
print(job.score, job.findings(5), job.quantized(torch.randn(1, 16)))

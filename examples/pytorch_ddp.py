"""DistributedDataParallel on Belay. Only the import and the backend's name are Belay's.

torchrun --nproc-per-node 2 examples/pytorch_ddp.py
"""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import belay_ccl.torch  # noqa: F401

gpus = torch.cuda.device_count()
device = f"cuda:{int(os.environ['LOCAL_RANK']) % gpus}" if gpus else "cpu"

dist.init_process_group("belay")
torch.manual_seed(dist.get_rank())
layers = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 1))
model = DistributedDataParallel(layers.to(device))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for step in range(301):
    points = torch.randn(256, 2, device=device)
    loss = (model(points) - points.prod(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0 and dist.get_rank() == 0:
        print(f"step {step}, loss {loss.item():.4f}", flush=True)

dist.destroy_process_group()

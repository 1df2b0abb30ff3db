"""Training that survives. Kill any rank: the others go on, and its replacement joins them.

OMP_NUM_THREADS=1 belay run --respawn -n 3 -- python examples/pytorch_elastic.py [STEPS]
"""

import os
import sys

import torch
from torch import nn

from belay_ccl.torch import ElasticDataParallel

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 30_000
gpus = torch.cuda.device_count()
device = f"cuda:{int(os.environ.get('LOCAL_RANK', '0')) % gpus}" if gpus else "cpu"

model = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 1)).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

with ElasticDataParallel(model, optimizer, scheduler) as job:
    print(f"pid {os.getpid()} starts at step {job.step}", flush=True)
    for step in job.steps(steps):
        torch.manual_seed(64 * step + job.slot)
        points = torch.randn(256, 2, device=device)
        loss = (model(points) - points.prod(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        if job.commit():
            optimizer.step()
            scheduler.step()
            if step % max(steps // 50, 1) == 0 and job.rank == 0:
                print(f"step {step}, {job.size} ranks, loss {loss.item():.4f}", flush=True)

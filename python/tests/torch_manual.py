"""A scenario: the fragments of docs/pytorch.md run, in their order, and train a model."""

import os
import re
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch_jobs import Job
from torch_training import new_model, new_optimizer

PAGE = Path(__file__).resolve().parents[2] / "docs" / "pytorch.md"
STEPS = 5


def batch(step: int, rank: int, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = torch.randn(8, 16, generator=torch.Generator().manual_seed(step * size + rank))
    return inputs, inputs[:, :1]


def fragments(job: Job) -> None:
    model = new_model("cpu")
    optimizer = new_optimizer(model)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
    given: dict[str, Any] = {"torch": torch, "dist": dist, "batch": batch, "model": model}
    given |= {"optimizer": optimizer, "scheduler": scheduler, "criterion": torch.nn.MSELoss()}
    os.environ |= {"RANK": str(job.rank), "WORLD_SIZE": str(job.size)}

    for code in re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE):
        exec(re.sub(r"steps\([\d_]+\)", f"steps({STEPS})", code), given)
    job.assertEqual((dist.get_backend(), scheduler.last_epoch), ("belay", STEPS))
    dist.destroy_process_group()

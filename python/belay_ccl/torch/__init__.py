"""Belay for PyTorch. Importing this registers the torch.distributed backend "belay"."""

import torch.distributed as dist

from ._elastic import ElasticDataParallel
from ._group import BACKEND, BelayProcessGroup, create_group
from ._guard import check

dist.Backend.register_backend(BACKEND, create_group, extended_api=True, devices=["cpu", "cuda"])

__all__ = ["BelayProcessGroup", "ElasticDataParallel", "check"]

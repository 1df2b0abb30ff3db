"""Starts the ranks of the PyTorch tests. A scenario is a function that every rank calls.

As a rank: torch_jobs.py DEVICE BACKEND MODULE.SCENARIO... It runs them all, also after one fails.
"""

import faulthandler
import importlib
import os
import signal
import sys
import time
import traceback
import unittest
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist


class Job(unittest.TestCase):
    """What a rank knows, with unittest's assertions."""

    def __init__(self, device: str, backend: str, store: str) -> None:
        super().__init__()
        self.device = torch.device(device)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)  # or a DeviceMesh picks one by LOCAL_RANK
        self.backend = backend
        self.rank, self.size = int(os.environ["BELAY_RANK"]), int(os.environ["BELAY_SIZE"])
        self.store = dist.FileStore(store, -1)
        self.store.set_timeout(timedelta(seconds=100))

    def init_process_group(self) -> None:
        dist.init_process_group(
            self.backend, store=self.store, rank=self.rank, world_size=self.size
        )

    def assert_same(self, ours: object, expected: object, what: object = "") -> None:
        torch.testing.assert_close(
            ours, expected, rtol=0, atol=0, check_device=False, msg=lambda why: f"{what}: {why}"
        )


Scenario = Callable[[Job], None]


@dataclass(frozen=True)
class in_group:
    """A scenario with the default process group of the job's backend, and one of Gloo."""

    body: Callable[[Job, dist.ProcessGroup], None]

    def __call__(self, job: Job) -> None:
        job.init_process_group()
        try:
            self.body(job, dist.new_group(backend="gloo"))
        finally:
            dist.destroy_process_group()


def run_scenarios(device: str, backend: str, names: list[str]) -> int:
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)
    if backend == "belay":
        importlib.import_module("belay_ccl.torch")
    status = 0
    for name in names:
        module, function = name.split(".")
        start = time.monotonic()
        try:
            job = Job(device, backend, os.path.join(os.environ["HOME"], name))
            getattr(importlib.import_module(module), function)(job)
            print(f"passed {name} in {time.monotonic() - start:.1f} s", flush=True)
        except Exception:
            traceback.print_exc()
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(run_scenarios(sys.argv[1], sys.argv[2], sys.argv[3:]))

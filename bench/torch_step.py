"""The time of a DDP step: one rank, started by belay run, with the output of compare.c.

usage: torch_step.py cpu|cuda ROUNDS NAME=BACKEND...

The backends take turns, each with a model of its own. A round's time is its slowest rank's. With
a NAME that ends in -waiting, the host waits for the GPU before the optimizer,
as Belay's backend does.
"""

import importlib
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

BATCH = 32
WARM_UP_STEPS = 3
STEPS_PER_ROUND = {"cpu": 2, "cuda": 10}


def perceptron() -> tuple[nn.Module, Tensor]:
    layers = [layer for _ in range(6) for layer in (nn.Linear(2048, 2048), nn.ReLU())]
    return nn.Sequential(*layers), torch.randn(BATCH, 2048)


def resnet() -> tuple[nn.Module, Tensor]:
    models = importlib.import_module("torchvision.models")
    return models.resnet50(), torch.randn(BATCH, 3, 224, 224)


class Contender:
    def __init__(self, backend: str, device: str, waits: bool) -> None:
        self.waits = waits
        torch.manual_seed(dist.get_rank())
        with torch.device(device):
            model, self.inputs = perceptron() if device == "cpu" else resnet()
            self.labels = torch.arange(BATCH)
        self.model = DistributedDataParallel(model, process_group=dist.new_group(backend=backend))
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)

    def seconds_per_step(self, steps: int) -> float:
        dist.barrier()
        start = time.perf_counter()
        for _ in range(steps):
            self.optimizer.zero_grad()
            torch.autograd.backward(
                nn.functional.cross_entropy(self.model(self.inputs), self.labels)
            )
            if self.waits:
                torch.cuda.synchronize()
            self.optimizer.step()
        if self.inputs.is_cuda:
            torch.cuda.synchronize()
        return slowest((time.perf_counter() - start) / steps)

    def has_equal_weights(self) -> bool:
        total = sum(float(each.detach().double().sum()) for each in self.model.parameters())
        return slowest(total) == -slowest(-total)


def slowest(value: float) -> float:
    cell = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(cell, op=dist.ReduceOp.MAX)
    return float(cell)


def main() -> None:
    device, rounds = sys.argv[1], int(sys.argv[2])
    backends = dict(argument.split("=") for argument in sys.argv[3:])
    if "belay" in backends.values():
        importlib.import_module("belay_ccl.torch")
    dist.init_process_group("gloo")
    contenders = {
        name: Contender(backend, device, name.endswith("-waiting"))
        for name, backend in backends.items()
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for steps in [WARM_UP_STEPS] + [STEPS_PER_ROUND[device]] * rounds:
        for name, contender in contenders.items():
            times[name].append(contender.seconds_per_step(steps))
    for name, contender in contenders.items():
        if not contender.has_equal_weights():
            sys.exit(f"with {name}, the ranks' weights differ")
        mebibytes = sum(each.nbytes for each in contender.model.parameters()) >> 20
        if dist.get_rank() == 0:
            print(f"version PyTorch {torch.__version__}")
            microseconds = statistics.median(times[name][1:]) * 1e6
            print(f"time {name} ddp_step f32 {mebibytes << 20} {microseconds:.0f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""Training steps in PyTorch."""

import importlib.util
import os
import statistics
import sys

from .launch import (
    SOURCE,
    Options,
    Output,
    Unavailable,
    belay_run,
    private_mps,
    require_gpu,
)
from .tables import print_comparison, verdict


def torch_environment(options: Options, on_gpu: bool) -> dict[str, str]:
    for module in ["torch", "torchvision"] if on_gpu else ["torch"]:
        if importlib.util.find_spec(module) is None:
            raise Unavailable(f"{sys.executable} has no {module}")
    libraries = [str(options.build.resolve() / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    return {
        "PYTHONPATH": str(SOURCE / "python"),
        "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
        "OMP_NUM_THREADS": "1",
    }


def torch_step(options: Options, ranks: int, device: str, *contenders: str) -> list[str]:
    script = [sys.executable, "-B", str(SOURCE / "bench" / "torch_step.py")]
    return [*belay_run(options, ranks), *script, device, str(options.rounds or 5), *contenders]


def torch_ddp(options: Options) -> None:
    """a DDP step on CPU tensors, against Gloo"""
    extra = torch_environment(options, on_gpu=False)
    for ranks in options.ranks or [2, 4]:
        output = Output()
        output.collect(torch_step(options, ranks, "cpu", "backend=belay", "gloo=gloo"), extra)
        print_comparison(f"A perceptron on the CPU, {ranks} ranks", output, lambda *_: 1)


def gpu_torch_ddp(options: Options) -> None:
    """a ResNet-50 DDP step, backend and drop-in, against --nccl, which must be 2.30.7 or later"""
    require_gpu(options)
    extra = torch_environment(options, on_gpu=True)
    if not options.nccl:
        raise Unavailable("PyTorch's own NCCL refuses to share a GPU: name a later one with --nccl")
    drop_in = options.build.resolve() / "lib" / "belay" / "nccl" / "libnccl.so.2"
    runs = {os.path.abspath(options.nccl): ["backend=belay", "nccl=nccl", "nccl-waiting=nccl"]}
    runs[str(drop_in)] = ["drop-in=nccl"]
    with private_mps() as mps:
        extra |= mps | {"BELAY_GPU_ENGINE": os.environ.get("BELAY_GPU_ENGINE", "kernel")}
        for ranks in options.ranks or [2]:
            output = Output()
            for library, contenders in runs.items():
                launch = torch_step(options, ranks, "cuda", *contenders)
                output.collect(launch, extra | {"LD_PRELOAD": library}, shielded=True)
            title = f"ResNet-50, {ranks} ranks on one GPU under MPS"
            print_comparison(title, output, lambda *_: 1, aside=("nccl-waiting",))


def kill_torch_ranks(options: Options, device: str) -> None:
    extra = torch_environment(options, on_gpu=False) | {"BELAY_LOG": "off"}
    extra["CUDA_MPS_PIPE_DIRECTORY"] = "/nonexistent"
    extra["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # so that no import starts CUDA before the forks
    script = [sys.executable, "-B", str(SOURCE / "bench" / "torch_kill.py"), device]
    rounds = options.rounds or 5
    for ranks in options.ranks or [4]:
        output = Output()
        output.collect([*belay_run(options, 1), *script, str(ranks), str(rounds)], extra)
        output.check()
        figures = [[float(word) for word in line] for line in output.of_kind("figure")]
        print(f"\nKill to the next committed step, {device}; ms; medians of {rounds}")
        print("ranks     step   kill to commit   worst difference  target")
        for before in range(ranks, 1, -1):
            pairs = [(step, taken) for count, step, taken in figures if count == before]
            usual, recovery = map(statistics.median, zip(*pairs, strict=True))
            excess = max(taken - step for step, taken in pairs)
            line = f"{before:5}{usual:9.1f}{recovery:17.1f}{excess:19.1f}{verdict(excess, 200)}"
            print(line, flush=True)


def torch_kill(options: Options) -> None:
    """from a kill to ElasticDataParallel's next committed step"""
    kill_torch_ranks(options, "cpu")


def gpu_torch_kill(options: Options) -> None:
    """as torch-kill, on the GPU"""
    require_gpu(options)
    kill_torch_ranks(options, "cuda")

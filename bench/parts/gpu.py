"""GPU collectives, beside NCCL."""

import functools
import os
from collections.abc import Callable, Iterator

from .launch import (
    KIB,
    MIB,
    Options,
    Output,
    belay_run,
    nccl_flags,
    operation_flags,
    private_mps,
    program,
    require_gpu,
)
from .tables import print_comparison, verdict

GPU_SIZES = [8] + [64 << 2 * step for step in range(12)]
TCP_SIZES = [8, 32 * KIB, MIB, 16 * MIB, 256 * MIB]
GPU_OPERATIONS = ["reduce_scatter", "allgather", "broadcast", "alltoall", "sendrecv"]
# Else NCCL can stall under MPS, at the first launch of a kernel.
READY_AT_START = {
    "CUDA_MODULE_LOADING": "EAGER",
    "NCCL_SET_STACK_SIZE": "1",
    "NCCL_RUNTIME_CONNECT": "0",
}
# NCCL is faster without it, and no replay here overlaps with another launch.
UNMIXED_GRAPHS = {"NCCL_GRAPH_MIXING_SUPPORT": "0"}
IN_GRAPHS = ["--graphs", "--most-per-round=100"]


def beside_nccl(options: Options, types: list[str], sizes: list[int]) -> list[str]:
    require_gpu(options)
    command = [program(options, "bench_beside_nccl"), *nccl_flags(options), "--device=0"]
    command += [f"--blocks={options.blocks or 32}", f"--rounds={options.rounds or 5}"]
    command += [f"--type={dtype}" for dtype in options.types or types]
    return [*command, "--bytes-per-round=1G", *map(str, options.sizes or sizes)]


def run_at_once(
    options: Options,
    command: list[str],
    groups: list[int],
    tuning: Callable[[int], dict[str, str]] = lambda _ranks: {},
    most_blocks: int = 32,
) -> Iterator[tuple[int, str, Output]]:
    """Runs the command with ranks whose kernels run side by side. Gives their number and place."""

    def variables(ranks: int) -> dict[str, str]:
        return {"BELAY_GPU_ENGINE": "kernel"} | READY_AT_START | tuning(ranks) | dict(os.environ)

    if options.gpus:
        output = Output()
        launch = [*belay_run(options, options.gpus), *command, "--device-per-rank"]
        output.collect(launch, variables(options.gpus))
        yield options.gpus, f"{options.gpus} GPUs", output
        return
    with private_mps() as mps:
        results = []
        for ranks in options.ranks or groups:
            output = Output()
            # NCCL's allreduce has stalled on some H200s with 128 blocks in all.
            blocks = options.blocks or min(most_blocks, max(28 // ranks, 1) * 4)
            launch = [*belay_run(options, ranks), *command, f"--blocks={blocks}"]
            output.collect(launch, variables(ranks) | mps, shielded=True)
            results.append((ranks, f"{ranks} ranks on one GPU under MPS, {blocks} blocks", output))
    yield from results


def allreduce_target(ranks: int, _operation: str, _dtype: str, size: int) -> float | None:
    small, large = (0.5, 0.8) if ranks == 2 else (0.65, 0.75)
    return small if size <= 16 * MIB else large if size == 256 * MIB else None


def gpu(options: Options) -> None:
    """GPU allreduce on one host, against NCCL with equal blocks; also with its own choice"""
    command = beside_nccl(options, ["f32", "bf16"], GPU_SIZES)
    command += [*operation_flags(options, ["allreduce"]), "--own-choice", "--floor"]
    for ranks, where, output in run_at_once(options, command, [2, 4, 8]):
        target = functools.partial(allreduce_target, ranks)
        print_comparison(f"Allreduce, {where}", output, target, aside=("nccl",))


def gpu_windows(options: Options) -> None:
    """GPU allreduce on buffers in windows, natively and through the drop-in, against NCCL"""
    drop_in = options.build.resolve() / "lib" / "belay" / "nccl" / "libnccl.so.2"
    command = beside_nccl(options, ["f32", "bf16"], [16 * MIB, 256 * MIB])
    command += ["--operation=allreduce", f"--windows={drop_in}", "--floor"]

    def target(_operation: str, _dtype: str, size: int) -> float | None:
        return 0.55 if size == 256 * MIB else None

    for _, where, output in run_at_once(options, command, [2, 4, 8]):
        print_comparison(f"In windows, {where}", output, target, aside=("belay",))


def gpu_graphs(options: Options) -> None:
    """100 small allreduces replayed from a graph, against NCCL with equal blocks"""
    command = beside_nccl(options, ["f32"], [8, KIB, 32 * KIB])
    command += [*operation_flags(options, ["allreduce"]), *IN_GRAPHS]
    for _, where, output in run_at_once(options, command, [2, 4, 8], lambda _: UNMIXED_GRAPHS):
        print_comparison(f"From a graph, {where}", output, lambda *_: 0.5)


def gpu_bare(options: Options) -> None:
    """an allreduce of 8 bytes, posted and replayed, beside a bare kernel that does it"""
    command = [*beside_nccl(options, ["f32"], [8]), "--operation=allreduce", "--bare"]
    for how, flags in (("Posted", []), ("From a graph", IN_GRAPHS)):
        runs = run_at_once(options, command + flags, [2, 4, 8], lambda _: UNMIXED_GRAPHS)
        for _, where, output in runs:
            print_comparison(f"{how}, beside a bare kernel, {where}", output, lambda *_: None)


def gpu_ops(options: Options) -> None:
    """the other GPU operations, against NCCL with equal blocks"""
    command = beside_nccl(options, ["f32"], GPU_SIZES)
    command += [*operation_flags(options, GPU_OPERATIONS), "--floor"]
    for _, where, output in run_at_once(options, command, [2, 4]):
        print_comparison(f"Other operations, {where}", output, lambda *_: 0.8)


def gpu_tcp(options: Options) -> None:
    """GPU allreduce with each rank as a host of its own, over loopback TCP, against NCCL"""
    command = beside_nccl(options, ["f32"], TCP_SIZES) + operation_flags(options, ["allreduce"])
    command += ["--own-choice", "--host-per-rank", "--most-per-round=50", "--bytes-per-round=32M"]
    # Over sockets, NCCL is at its best with few blocks, and with threads while cores are to spare.
    threads = {"NCCL_SOCKET_NTHREADS": "4", "NCCL_NSOCKS_PERTHREAD": "1"}
    runs = run_at_once(options, command, [2, 4], lambda n: threads if n == 2 else {}, most_blocks=2)
    for _, where, output in runs:
        print_comparison(
            f"Over TCP, {where}", output, lambda _op, _type, size: 0.5 if size >= MIB else 1
        )


def gpu_copy(options: Options) -> None:
    """the copy engine, and what auto picks, with ranks that time-slice one GPU, against NCCL"""
    command = beside_nccl(options, ["f32"], [8, 32 * KIB, MIB, 16 * MIB])
    command += operation_flags(options, ["allreduce", *GPU_OPERATIONS])
    command += ["--engine=copy", "--engine=auto", "--most-per-round=10"]
    for ranks in options.ranks or [2]:
        output = Output()
        no_mps = {"CUDA_MPS_PIPE_DIRECTORY": "/nonexistent"}
        output.collect(belay_run(options, ranks) + command, no_mps)
        title = f"{ranks} ranks time-slicing one GPU"
        print_comparison(title, output, lambda _op, _dtype, size: 0.2 if size <= 16 * MIB else None)


def gpu_drop_in(options: Options) -> None:
    """what a call of the drop-in libnccl.so.2 costs over the native one"""
    require_gpu(options)
    output = Output()
    with private_mps() as extra:
        command = [*belay_run(options, 2), program(options, "bench_drop_in")]
        output.collect([*command, str(options.rounds or 301)], extra, shielded=True)
    print("\n8 bytes, 2 ranks on one GPU under MPS, kernel engine; microseconds")
    print(f"{'operation':10}{'time':>12}{'native':>9}{'drop-in':>9}{'more':>9}  target")
    for operation, span, native, drop_in in output.of_kind("figure"):
        more = float(drop_in) - float(native)
        line = f"{operation:10}{'in the call' if span == 'call' else 'to its end':>12}"
        print(f"{line}{float(native):9.2f}{float(drop_in):9.2f}{more:9.2f}{verdict(more, 1)}")
    output.check()

"""Gloo as a peer: one rank, started by mpirun, with the method and the output of compare.c.

usage: gloo_allreduce.py STORE_FILE ROUNDS MOST_PER_ROUND BYTES_PER_ROUND SIZE...

Gloo reduces only in place. The inputs are tiny, so that repeated sums stay finite.
"""

import os
import statistics
import sys
import time

import torch
import torch.distributed as dist

TINY = 2.0**-120


def measure(size: int, rounds: int, times: int) -> float:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    count = size // 4
    pattern = (torch.arange(1, 62, dtype=torch.float32) * TINY).repeat(count // 61 + 1)[:count]
    data = pattern * (rank + 1)
    dist.all_reduce(data)
    if not torch.equal(data, pattern * (ranks * (ranks + 1) // 2)):
        sys.exit(f"Gloo got a sum of {size} bytes wrong")

    seconds = torch.zeros(rounds, dtype=torch.float64)
    for index in range(rounds):
        data.copy_(pattern)
        dist.barrier()
        start = time.perf_counter()
        for _ in range(times):
            dist.all_reduce(data)
        seconds[index] = (time.perf_counter() - start) / times
    dist.all_reduce(seconds, op=dist.ReduceOp.MAX)
    return float(statistics.median(seconds.tolist()))


def main() -> None:
    rounds, most_per_round, bytes_per_round, *sizes = map(int, sys.argv[2:])
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    ranks = int(os.environ["OMPI_COMM_WORLD_SIZE"])
    torch.set_num_threads(1)
    store = dist.FileStore(sys.argv[1], ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    if rank == 0:
        print(f"version Gloo of PyTorch {torch.__version__}")
    for size in sizes:
        times = min(max(bytes_per_round // size, 1), most_per_round)
        seconds = measure(size, rounds, times)
        if rank == 0:
            print(f"time gloo allreduce f32 {size} {seconds * 1e6:.3f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

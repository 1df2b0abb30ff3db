"""From a kill to ElasticDataParallel's next committed step. Start it once, with belay run -n 1.

usage: torch_kill.py cpu|cuda RANKS ROUNDS

Each round forks its ranks. Rank 0 kills itself right after a commit, which leaves a whole step
until the next; and so on until one rank is left. For each kill that rank prints: figure RANKS
STEP_MS KILL_TO_COMMIT_MS. The step is the survivors' own, since fewer ranks are quicker.
"""

import ctypes
import itertools
import multiprocessing
import signal
import statistics
import sys
import time

import torch
import torch._dynamo  # or each rank's optimizer would import it, which takes seconds
from torch_step import perceptron

from belay_ccl.torch import ElasticDataParallel

STEPS_PER_KILL = 8


def report(ranks: int, commits: list[float], recovery: float) -> None:
    usual = statistics.median(later - earlier for earlier, later in itertools.pairwise(commits))
    print(f"figure {ranks} {usual * 1000:.1f} {recovery * 1000:.1f}", flush=True)


def be_rank(device: str, rank: int, ranks: int, killed_at: ctypes.c_double) -> None:
    with torch.device(device):
        model, inputs = perceptron()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    commits, recovery = [], 0.0
    with ElasticDataParallel(model, optimizer, rank=rank, size=ranks) as job:
        for step in job.steps(ranks * STEPS_PER_KILL):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            if not job.commit():
                sys.exit("a rank that was not killed has been left out")
            commits.append(time.monotonic())
            kills, place = divmod(step, STEPS_PER_KILL)
            if place == STEPS_PER_KILL - 1:
                if kills and rank == ranks - 1:
                    report(job.size + 1, commits[2 - STEPS_PER_KILL :], recovery)
                if job.rank == 0 and job.size > 1:
                    killed_at.value = time.monotonic()
                    signal.raise_signal(signal.SIGKILL)
            optimizer.step()
            if kills and place == 0:
                latest = torch.tensor([commits[-1]], dtype=torch.float64)
                job.comm.allreduce(latest, op="max").wait()
                recovery = float(latest) - killed_at.value


def main() -> None:
    device, ranks, rounds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    context = multiprocessing.get_context("fork")
    killed_at = context.RawValue(ctypes.c_double)
    for _ in range(rounds):
        processes = [
            context.Process(target=be_rank, args=[device, rank, ranks, killed_at])
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        ends = [process.exitcode for process in processes]
        if ends != [-signal.SIGKILL] * (ranks - 1) + [0]:
            sys.exit(f"the ranks ended with {ends}")


if __name__ == "__main__":
    main()

"""From a kill to the next committed step: one rank of ElasticDataParallel, started by belay run.

usage: torch_kill.py cpu|cuda FOLDER

Rank 0 kills itself right after a commit, which leaves a whole step until the next; and so on until
one rank is left. For each kill that rank prints: figure RANKS STEP_MS KILL_TO_COMMIT_MS.
"""

import signal
import statistics
import sys
import time
from pathlib import Path

import torch
from torch_step import perceptron

from belay_ccl.torch import ElasticDataParallel

STEPS_PER_KILL = 8


def main() -> None:
    device, moment_of_kill = sys.argv[1], Path(sys.argv[2], "killed")
    with torch.device(device):
        model, inputs = perceptron()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    commits = []
    with ElasticDataParallel(model, optimizer) as job:
        ranks, last_slot = job.size, job.size - 1
        for step in job.steps(last_slot * STEPS_PER_KILL + 1):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            if not job.commit():
                sys.exit("a rank that was not killed has been left out")
            commits.append(time.monotonic())
            if (step + 1) % STEPS_PER_KILL == 0 and job.rank == 0:
                moment_of_kill.write_text(str(time.monotonic()))
                signal.raise_signal(signal.SIGKILL)
            optimizer.step()
            if job.size < ranks:
                latest = torch.tensor([commits[-1]], dtype=torch.float64)
                job.comm.allreduce(latest, op="max").wait()
                usual = statistics.median(commits[-n] - commits[-n - 1] for n in range(2, 7))
                taken = float(latest) - float(moment_of_kill.read_text())
                if job.slot == last_slot:
                    print(f"figure {ranks} {usual * 1000:.1f} {taken * 1000:.1f}", flush=True)
                ranks = job.size


if __name__ == "__main__":
    main()

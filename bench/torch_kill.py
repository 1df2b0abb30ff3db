"""From a kill to the next committed step: one rank of ElasticDataParallel, started by belay run.

usage: torch_kill.py cpu|cuda FOLDER

Rank 0 kills itself right after a commit, which leaves a whole step until the next; and so on until
one rank is left. For each kill that rank prints: figure RANKS STEP_MS KILL_TO_COMMIT_MS. The step
is the survivors' own, since fewer ranks are quicker.
"""

import itertools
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
    commits, recovery = [], 0.0
    with ElasticDataParallel(model, optimizer) as job:
        ranks = job.size
        for step in job.steps(ranks * STEPS_PER_KILL):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            if not job.commit():
                sys.exit("a rank that was not killed has been left out")
            commits.append(time.monotonic())
            kills, place = divmod(step, STEPS_PER_KILL)
            if place == STEPS_PER_KILL - 1:
                if kills and job.slot == ranks - 1:
                    steps = [later - earlier for earlier, later in itertools.pairwise(commits[-6:])]
                    usual = statistics.median(steps)
                    print(f"figure {job.size + 1} {usual * 1000:.1f} {recovery * 1000:.1f}")
                if job.rank == 0 and job.size > 1:
                    moment_of_kill.write_text(str(time.monotonic()))
                    signal.raise_signal(signal.SIGKILL)
            optimizer.step()
            if kills and place == 0:
                latest = torch.tensor([commits[-1]], dtype=torch.float64)
                job.comm.allreduce(latest, op="max").wait()
                recovery = float(latest) - float(moment_of_kill.read_text())


if __name__ == "__main__":
    main()

"""What the flight recorder and belay status cost."""

import json
import os
import secrets
import signal
import statistics
import subprocess
import time
from typing import Any

from .launch import (
    ENVIRONMENT,
    Failed,
    Options,
    Output,
    belay_run,
    private_mps,
    program,
    require_gpu,
)
from .tables import verdict


def time_recorder(options: Options, place: str, ranks: int, extra: dict[str, str]) -> None:
    command = [program(options, "bench_recorder"), place, str(options.rounds or 301)]
    output = Output()
    output.collect(belay_run(options, ranks) + command, extra, shielded=bool(extra))
    output.check()
    rounds = [(float(without), float(on)) for without, on in output.of_kind("figure")]
    base = statistics.median(without for without, _ in rounds)
    costs = sorted(on - without for without, on in rounds)
    cost = statistics.median(costs)
    # The median lies between these two with a probability of 95%.
    low = max(0, int(len(costs) / 2 - len(costs) ** 0.5))
    target = 100 if place == "host" else round(base * 0.02)
    line = f"{place:6}{ranks:5}{base:10.0f}{cost:8.1f}{costs[low]:8.1f} to{costs[-1 - low]:7.1f}"
    print(f"{line}{cost / base:8.1%}{verdict(cost, target)}", flush=True)


RECORDER_HEADING = """
What the flight recorder adds to an 8-byte allreduce; nanoseconds
place ranks   without    adds     95% interval    share  target"""


def recorder(options: Options) -> None:
    """what the flight recorder adds to an 8-byte host allreduce"""
    print(RECORDER_HEADING, flush=True)
    for ranks in options.ranks or [1, 2]:
        time_recorder(options, "host", ranks, {})


def gpu_recorder(options: Options) -> None:
    """as recorder, on the GPU under MPS"""
    require_gpu(options)
    print(RECORDER_HEADING, flush=True)
    with private_mps() as extra:
        for ranks in options.ranks or [2]:
            time_recorder(options, "gpu", ranks, extra | {"BELAY_GPU_ENGINE": "kernel"})


def status_time(options: Options) -> None:
    """how long belay status takes on 64 busy ranks, and after one of them is stopped"""
    belay = program(options, "belay")
    ranks = max(options.ranks or [64])
    name = secrets.token_hex(4)
    launch = [*belay_run(options, ranks), belay, "perf", "-b", "8", "-e", "8", "-n", "1000000000"]
    extra = {"BELAY_NAME": name, "BELAY_PEER_TIMEOUT": "10m", "BELAY_OP_TIMEOUT": "10m"}

    def ask() -> tuple[float, Any]:
        began = time.monotonic()
        done = subprocess.run([belay, "status", "--json", name], capture_output=True, check=False)
        return time.monotonic() - began, json.loads(done.stdout or "{}")

    def print_row(state: str) -> None:
        times, reports = zip(*(ask() for _ in range(options.rounds or 9)), strict=True)
        right = sum(report.get("state") == state for report in reports)
        line = f"{state:13}{ranks:5}{right:4} of {len(times):<3}{statistics.median(times):8.2f}"
        print(f"{line}{max(times):8.2f}{verdict(max(times), 2)}", flush=True)

    environment = ENVIRONMENT | dict(os.environ) | extra
    job = subprocess.Popen(launch, env=environment, stdout=subprocess.DEVNULL)
    try:
        while not (late := ask()[1].get("last_to_arrive")):
            if job.poll() is not None:
                raise Failed
            time.sleep(0.1)
        print("\nbelay status; seconds\njob          ranks  says so   median   worst  target")
        print_row("healthy")
        os.kill(late["pid"], signal.SIGSTOP)
        print_row("unresponsive")
    finally:
        job.kill()
        job.wait()

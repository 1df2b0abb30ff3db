"""Signals and puts, each beside the bare thing."""

import statistics

from .launch import Options, Output, belay_run, private_mps, program, require_gpu
from .tables import verdict


def windows(options: Options) -> None:
    """signals between running kernels and a large put, each against the bare thing"""
    require_gpu(options)
    command = [*belay_run(options, 2), program(options, "bench_windows"), str(options.rounds or 7)]
    output = Output()
    with private_mps() as extra:
        output.collect(command, extra, shielded=True)
    output.check()
    samples: dict[str, list[float]] = {}
    for name, value in output.of_kind("figure"):
        samples.setdefault(name, []).append(float(value))
    us = {name: statistics.median(values) for name, values in samples.items()}
    tcp = min(us["tcp-polled"], us["tcp-blocking"])
    rows = [
        ("flags, release and acquire", "flags", None),
        ("flags, with no fence", "flags-relaxed", None),
        ("signals between running kernels", "signals", 1.25 * us["flags"]),
        ("TCP, polled", "tcp-polled", None),
        ("TCP, blocking", "tcp-blocking", None),
        ("signals through the proxy over TCP", "signals-tcp", tcp + 15),
        ("cudaMemcpyAsync of 256 MiB", "memcpy", None),
        ("put with signal, kernel engine", "put-kernel", us["memcpy"] / 0.9),
        ("put with signal, copy engine", "put-copy", us["memcpy"] / 0.9),
    ]
    print("\nWindows, 2 ranks on one GPU under MPS; round trips and copies")
    print(f"{'':36}{'us':>9}  target")
    for title, name, target in rows:
        print(f"{title:36}{us[name]:9.2f}{verdict(us[name], target and round(target, 2))}")

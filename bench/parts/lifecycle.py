"""What faults, recovery, create and an idle communicator cost."""

import statistics
import subprocess
from dataclasses import dataclass

from .launch import (
    Failed,
    Options,
    Output,
    Unavailable,
    belay_run,
    nccl_flags,
    program,
    require_gpu,
)
from .tables import verdict


@dataclass(frozen=True)
class Story:
    """A run of bench_lifecycle."""

    name: str
    ranks: int
    rounds: int
    targets: dict[str, float]
    has_peer: bool = True


FIGURES = {
    "kill": "kill to the last callback, ms",
    "recover": "kill to the next allreduce, ms",
    "recover-notice": "  of which to the failure",
    "recover-shrink": "  of which in shrink",
    "abort": "abort to idle, one waiting, ms",
    "flood": "abort to idle, flooded, ms",
    "flood-posts": "operations in that flood",
    "create": "create and a first allreduce, ms",
    "idle": "idle, % of a core",
    "host-memory": "host memory per rank, MiB",
    "gpu-memory": "GPU memory per rank, MiB",
}


def print_figures(output: Output, ranks: int, targets: dict[str, float]) -> None:
    samples: dict[str, dict[str, list[float]]] = {}
    for figure, library, value in output.of_kind("figure"):
        samples.setdefault(figure, {}).setdefault(library, []).append(float(value))
    for figure, by_library in samples.items():
        ours = by_library["belay"]
        middle = statistics.median(ours)
        line = f"{FIGURES[figure]:33}{ranks:5}{len(ours):7}{middle:9.2f}{max(ours):9.2f}"
        theirs = statistics.median(by_library.get("nccl", [0]))
        line += f"{theirs:9.2f}{middle / theirs:8.3f}" if theirs > 0 else f"{'-':>9}{'-':>8}"
        print(line + verdict(middle, targets.get(figure)), flush=True)


def act_out(options: Options, on_gpu: bool, *stories: Story) -> None:
    if on_gpu:
        require_gpu(options)
    command = [*belay_run(options, 1), program(options, "bench_lifecycle")]
    command += ["--device=0"] if on_gpu else []
    title = "One GPU, without MPS" if on_gpu else "Host buffers"
    print(f"\n{title:33}ranks rounds   median    worst     nccl   ratio  target", flush=True)
    for story in stories:
        for ranks in options.ranks or [story.ranks]:
            flags = [story.name, f"--ranks={ranks}", f"--rounds={options.rounds or story.rounds}"]
            output = Output()
            extra = {"BELAY_MAX_IN_FLIGHT": "4096"} if story.name == "flood" else {}
            output.collect(command + flags, extra | {"BELAY_LOG": "off"})
            if on_gpu and story.has_peer and options.nccl and not output.failed:
                output.collect(command + flags + nccl_flags(options), {})
            print_figures(output, ranks, story.targets)
            if output.versions():
                print(f"  beside {output.versions()}", flush=True)
            output.check()


def kill(options: Options) -> None:
    """from a rank's death to the callback at the last survivor"""
    act_out(options, False, Story("kill", 8, 9, {"kill": 10}))


def recover(options: Options) -> None:
    """from a rank's death to the end of an allreduce of 1 MiB among the survivors"""
    act_out(options, False, Story("recover", 4, 12, {"recover": 20}))


def time_agree(options: Options, story: str, title: str) -> None:
    command = [*belay_run(options, 1), program(options, "bench_lifecycle"), story]
    print(f"\nAgree {title}; microseconds\nranks    agree allreduce   ratio  target")
    for ranks in options.ranks or [2, 4]:
        output = Output()
        flags = [f"--ranks={ranks}", f"--rounds={options.rounds or 9}"]
        output.collect(command + flags, {"BELAY_TRANSPORTS": "tcp"})
        if output.of_kind("figure") == [["no-namespaces"]]:
            raise Unavailable("network namespaces cannot be made here")
        output.check()
        ours, theirs = (
            statistics.median(float(row[2]) for row in output.of_kind("figure") if row[0] == name)
            for name in ("agree", "agree-allreduce")
        )
        ratio = ours / theirs
        print(f"{ranks:5}{ours:9.1f}{theirs:10.1f}{ratio:8.2f}{verdict(ratio, 2)}", flush=True)


def agree(options: Options) -> None:
    """a healthy agree, against an allreduce of 8 bytes over TCP"""
    time_agree(options, "agree", "on one machine")
    time_agree(options, "agree-apart", "between network namespaces")


def create(options: Options) -> None:
    """create and a first allreduce of 1 MiB, in new processes"""
    act_out(options, False, Story("create", 4, 9, {"create": 20}))


def footprint(options: Options) -> None:
    """CPU from 1 to 3 s after the last operation; memory per rank after 8 B to 64 MiB"""
    idle = Story("idle", 4, 1, {"idle": 0.5})
    act_out(options, False, idle, Story("memory", 8, 1, {"host-memory": 64}))


def abort(options: Options) -> None:
    """from an abort to the end of the last token"""
    act_out(options, False, Story("abort", 2, 9, {}), Story("flood", 2, 5, {}))


def gpu_kill(options: Options) -> None:
    """as kill, on the GPU"""
    act_out(options, True, Story("kill", 8, 3, {"kill": 10}, has_peer=False))


def gpu_recover(options: Options) -> None:
    """as recover, on the GPU"""
    act_out(options, True, Story("recover", 4, 4, {"recover": 100}, has_peer=False))


def gpu_create(options: Options) -> None:
    """as create, on the GPU, with the CUDA context already made"""
    act_out(options, True, Story("create", 4, 3, {"create": 200}))


def gpu_footprint(options: Options) -> None:
    """as footprint, on the GPU"""
    idle = Story("idle", 2, 1, {"idle": 0.5})
    memory = Story("memory", 8, 1, {"host-memory": 64, "gpu-memory": 128})
    act_out(options, True, idle, memory)


def gpu_abort(options: Options) -> None:
    """from an abort to an idle stream, with one operation waiting and flooded"""
    flood = Story("flood", 2, 5, {"flood": 30}, has_peer=False)
    act_out(options, True, flood, Story("abort", 2, 5, {"abort": 2}))


def failover(options: Options) -> None:
    """pulled cables and striping over two rails, between network namespaces (45 s)"""
    print(flush=True)
    status = subprocess.run([program(options, "bench_failover")], check=False).returncode
    if status == 77:
        raise Unavailable("network namespaces cannot be made here")
    if status != 0:
        raise Failed

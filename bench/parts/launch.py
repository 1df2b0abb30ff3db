"""Starts the benchmark programs, and collects what they print."""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SOURCE = Path(__file__).resolve().parents[2]

# Ranks talk over loopback only, and end by themselves if something goes wrong. The caller's own
# variables win.
ENVIRONMENT = {
    "BELAY_INIT_TIMEOUT": "30s",
    "BELAY_OP_TIMEOUT": "30s",
    "BELAY_RAILS": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_MULTI_RANK_GPU_ENABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


Options = argparse.Namespace


class Unavailable(Exception):
    """This machine or this build lacks something that a part needs."""


class Failed(Exception):
    """A program failed, and has said why."""


@dataclass
class Output:
    """The lines that the benchmark programs print, by their first word."""

    lines: list[list[str]] = field(default_factory=list)
    failed: bool = False

    def collect(self, command: list[str], extra: dict[str, str], shielded: bool = False) -> None:
        """Runs a program. A shielded one gets no signal from the terminal."""
        done = subprocess.run(
            command,
            env=ENVIRONMENT | dict(os.environ) | extra,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=shielded,
            check=False,
        )
        self.failed |= done.returncode != 0
        for line in done.stdout.splitlines():
            if line.startswith(("time ", "version ", "figure ")):
                self.lines.append(line.split())
            else:
                print(line, file=sys.stderr)

    def take_times(self, other: "Output", name: str, new_name: str) -> None:
        """Adds one contender's times from another run."""
        self.failed |= other.failed
        self.lines += [
            ["time", new_name, *rest] for who, *rest in other.of_kind("time") if who == name
        ]

    def of_kind(self, kind: str) -> list[list[str]]:
        return [line[1:] for line in self.lines if line[0] == kind]

    def versions(self) -> str:
        return ", ".join(sorted({" ".join(words) for words in self.of_kind("version")}))

    def check(self) -> None:
        if self.failed:
            raise Failed


def program(options: Options, name: str) -> str:
    path = options.build.resolve() / "bin" / name
    if not path.exists():
        raise Unavailable(f"{path} is not built")
    return str(path)


def belay_run(options: Options, ranks: int) -> list[str]:
    return [program(options, "belay"), "run", "--quiet", "--no-prefix", "-n", str(ranks), "--"]


def require_gpu(options: Options) -> None:
    if not any(Path(node).exists() for node in ("/dev/nvidiactl", "/dev/dxg")):
        raise Unavailable("there is no GPU")
    if options.nccl and not Path(options.nccl).exists():
        print(f"bench/run: --nccl: {options.nccl} does not exist", file=sys.stderr)
        raise Failed


@contextlib.contextmanager
def private_mps() -> Iterator[dict[str, str]]:
    """Lets processes share the GPU at the same time, and gives the environment for them.

    Killing a client of MPS can hang the GPU for everyone, so signals wait until MPS has quit.
    """
    control = shutil.which("nvidia-cuda-mps-control")
    if not control:
        raise Unavailable("nvidia-cuda-mps-control is not installed")
    postponed: list[int] = []
    handlers = {
        number: signal.signal(number, lambda received, _: postponed.append(received))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    }
    folder = Path(tempfile.mkdtemp(prefix="belay-mps-"))
    try:
        extra = {}
        for kind in ("PIPE", "LOG"):
            (folder / kind).mkdir()
            extra[f"CUDA_MPS_{kind}_DIRECTORY"] = str(folder / kind)
        environment = dict(os.environ) | extra
        subprocess.run(
            [control, "-d"],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
            check=True,
        )
        try:
            yield extra
        finally:
            subprocess.run(
                [control], input=b"quit\n", env=environment, start_new_session=True, check=False
            )
            deadline = time.monotonic() + 5  # the daemon needs its folder until it has gone
            while any(folder.glob("PIPE/*.pid")) and time.monotonic() < deadline:
                time.sleep(0.02)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if postponed:
            signal.raise_signal(postponed[0])


def nccl_flags(options: Options) -> list[str]:
    return ["--library", os.path.abspath(options.nccl)] if options.nccl else []


def operation_flags(options: Options, default: list[str]) -> list[str]:
    return [f"--operation={name}" for name in options.operations or default]

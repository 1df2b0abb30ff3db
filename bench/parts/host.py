"""Host collectives, beside Open MPI and Gloo."""

import importlib.util
import os
import secrets
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from .gpu import GPU_OPERATIONS, TCP_SIZES
from .launch import KIB, MIB, SOURCE, Options, Output, Unavailable, operation_flags, program
from .tables import print_comparison

HOST_SIZES = [8, KIB, 32 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 256 * MIB]
HOST_OPERATIONS = [*GPU_OPERATIONS, "reduce", "gather", "scatter"]
IN_SHARED_MEMORY = {"BELAY_TRANSPORTS": "shm,tcp", "OMPI_MCA_btl": "self,vader"}
OVER_TCP = {"BELAY_TRANSPORTS": "tcp", "OMPI_MCA_btl": "self,tcp"}


def mpirun(ranks: int, binding: str) -> list[str]:
    if not shutil.which("mpirun"):
        raise Unavailable("mpirun is not installed")
    policy = "core:overload-allowed" if binding == "core" else "none"
    return ["mpirun", "-n", str(ranks), "--map-by", "core:oversubscribe", "--bind-to", policy]


def compare_with_mpi(
    options: Options, launch: list[str], flags: list[str], variables: dict[str, str]
) -> Output:
    command = [program(options, "bench_beside_mpi"), "--type=f32", "--most-per-round=500"]
    command += [f"--rounds={options.rounds or 5}", *flags]
    output = Output()
    with socket.socket() as holder:  # keeps the port for rank 0, as belay run does
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        extra = {
            "BELAY_ROOT": f"127.0.0.1:{holder.getsockname()[1]}",
            "BELAY_SECRET": secrets.token_hex(),
        }
        output.collect(launch + command, extra | variables)
    return output


def compare_in_shared_memory(options: Options, operations: list[str], sizes: list[int]) -> None:
    def target(operation: str, _dtype: str, size: int) -> float | None:
        return 0.5 if operation == "allreduce" and size >= MIB else 1

    flags = ["--floor", *operation_flags(options, operations), *map(str, options.sizes or sizes)]
    for ranks in options.ranks or [2, 8]:
        binding = options.bind or ("core" if ranks <= len(os.sched_getaffinity(0)) else "none")
        output = compare_with_mpi(options, mpirun(ranks, binding), flags, IN_SHARED_MEMORY)
        title = f"Host buffers over shared memory, {ranks} ranks, bound to {binding}"
        print_comparison(title, output, target)


def host(options: Options) -> None:
    """host allreduce over shared memory, against Open MPI"""
    compare_in_shared_memory(options, ["allreduce"], HOST_SIZES)


def host_ops(options: Options) -> None:
    """the other host operations over shared memory, against Open MPI"""
    compare_in_shared_memory(options, HOST_OPERATIONS, [MIB, 8 * MIB, 64 * MIB])


def host_tcp(options: Options) -> None:
    """host allreduce over loopback TCP, against Open MPI and Gloo"""
    sizes = options.sizes or TCP_SIZES
    binding = options.bind or "none"  # Gloo needs several threads
    # In place for all three, since Gloo has no other form.
    flags = ["--in-place", *operation_flags(options, ["allreduce"]), *map(str, sizes)]
    has_gloo = importlib.util.find_spec("torch") is not None
    for ranks in options.ranks or [2, 4]:
        launch = mpirun(ranks, binding)
        output = compare_with_mpi(options, launch, flags, OVER_TCP)
        # Open MPI is faster in a process where Belay has never had threads at work.
        apart = compare_with_mpi(options, launch, flags, OVER_TCP | {"BELAY_TCP_THREADS": "0"})
        output.take_times(apart, "mpi", "mpi-apart")
        if has_gloo and "--operation=allreduce" in flags:
            with tempfile.TemporaryDirectory() as folder:
                script = SOURCE / "bench" / "gloo_allreduce.py"
                method = [options.rounds or 5, 20, 32 * MIB]
                arguments = map(str, [script, Path(folder, "store"), *method, *sizes])
                output.collect([*launch, sys.executable, *arguments], {})
        title = f"Host buffers over TCP, in place, {ranks} ranks, bound to {binding}"
        title += "" if has_gloo else ", without Gloo as PyTorch is not installed"
        print_comparison(title, output, lambda _op, _dtype, size: 0.7 if size >= MIB else 1)

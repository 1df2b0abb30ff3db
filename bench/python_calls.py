"""What the Python package adds to a call: an allreduce of 8 bytes and its wait, on one rank."""

import timeit
from collections.abc import Callable

import numpy
import torch

import belay_ccl

CALLS = 20_000


def report(name: str, call: Callable[[], object]) -> None:
    best = min(timeit.repeat(call, number=CALLS, repeat=9))
    print(f"{name:14} {best / CALLS * 1e6:5.1f} us")


with belay_ccl.Communicator(rank=0, size=1) as comm:
    array, tensor = numpy.zeros(2, "f"), torch.zeros(2)
    raw = (array.ctypes.data,) * 2 + (2, belay_ccl.DTYPES["float32"], belay_ccl.OPS["sum"])
    report("NumPy array", lambda: comm.allreduce(array).wait())
    report("PyTorch tensor", lambda: comm.allreduce(tensor).wait())
    report("raw addresses", lambda: comm.post("allreduce", *raw, keep=array).wait())

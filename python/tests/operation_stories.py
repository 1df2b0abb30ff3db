"""Every operation against NumPy's answer, for arrays of any library."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.testing import assert_array_equal

import belay_ccl

COUNT = 6
REDUCTIONS: dict[belay_ccl.Op, Callable[..., Any]] = {
    "sum": np.sum,
    "prod": np.prod,
    "max": np.max,
    "min": np.min,
}


class Stories:
    """`make` turns a NumPy array into the library's, and `read` turns one back."""

    def __init__(
        self,
        comm: belay_ccl.Communicator,
        make: Callable[[Any], Any],
        read: Callable[[Any], Any],
    ) -> None:
        self.comm, self.make, self.read = comm, make, read
        self.rank, self.size = comm.rank, comm.size
        self.root = self.size - 1
        # By rank, segment and element. Small, so that every type holds their sums and products.
        self.all = np.random.default_rng(7).integers(0, 3, (self.size, self.size, COUNT))

    def blank(self, *shape: int) -> Any:
        return self.make(np.full(shape, 7))

    def expect(self, token: belay_ccl.Token[None], array: Any, wanted: Any) -> None:
        token.wait()
        assert_array_equal(self.read(array), self.read(self.make(np.asarray(wanted))))

    def reduce(self) -> None:
        comm, mine = self.comm, self.all[self.rank]
        for op, combine in REDUCTIONS.items():
            wanted = combine(self.all, axis=0)
            array = self.make(mine)
            self.expect(comm.allreduce(array, op=op), array, wanted)
            out = self.blank(COUNT)
            self.expect(comm.reduce_scatter(self.make(mine), out, op=op), out, wanted[self.rank])

        total = self.all.sum(axis=0)
        out = self.blank(self.size, COUNT)
        self.expect(comm.allreduce(self.make(mine * self.size), out, op="avg"), out, total)
        array = self.make(mine)
        token = comm.reduce(array, root=self.root)
        self.expect(token, array, total if self.rank == self.root else mine)
        scale = self.make(np.array([2 if self.rank == 0 else 0]))
        self.expect(comm.allreduce(self.make(mine), out, scale=scale), out, 2 * self.all[0])

    def move(self) -> None:
        comm, mine, is_root = self.comm, self.all[self.rank], self.rank == self.root
        out = self.blank(self.size, COUNT)
        self.expect(comm.allgather(self.make(mine[0]), out), out, self.all[:, 0])
        out[self.rank] = self.make(mine[-1])
        self.expect(comm.allgather(out[self.rank], out), out, self.all[:, -1])
        token = comm.gather(self.make(mine[0]), out if is_root else None, root=self.root)
        self.expect(token, out, self.all[:, 0 if is_root else -1])
        self.expect(comm.alltoall(self.make(mine), out), out, self.all[:, self.rank])
        self.expect(comm.broadcast(self.make(mine), out, root=0), out, self.all[0])
        array = self.make(mine)
        self.expect(comm.broadcast(array, root=self.root), array, self.all[self.root])

        out = self.blank(COUNT)
        token = comm.scatter(self.make(mine) if is_root else None, out, root=self.root)
        self.expect(token, out, self.all[self.root, self.rank])
        right, left = (self.rank + 1) % self.size, (self.rank - 1) % self.size
        with belay_ccl.group() as token:
            comm.send(self.make(mine[0]), right)
            comm.recv(out, left)
        self.expect(token, out, self.all[left, 0])

        # Rank r gets r elements from each.
        ranks = range(self.size)
        out = self.blank(self.size, self.rank)
        offsets = [COUNT * rank for rank in ranks]
        counts = [self.rank] * self.size
        token = comm.alltoallv(self.make(mine), ranks, out, counts, send_offsets=offsets)
        self.expect(token, out, self.all[:, self.rank, : self.rank])


def on_arrays(comm: belay_ccl.Communicator, library: Any, types: str) -> None:
    """For NumPy or CuPy."""
    read = getattr(library, "asnumpy", np.asarray)
    for name in types.split():

        def make(values: Any, name: str = name) -> Any:
            return library.asarray(values.astype(name))

        stories = Stories(comm, make, read)
        stories.move()
        if name in belay_ccl.DTYPES:
            stories.reduce()


def on_tensors(comm: belay_ccl.Communicator, device: str, types: str) -> None:
    import torch

    for name in types.split():

        def make(values: Any, name: str = name) -> Any:
            return torch.tensor(values).float().to(getattr(torch, name)).to(device)

        stories = Stories(comm, make, lambda tensor: tensor.cpu().float().numpy())
        stories.move()
        if name in belay_ccl.DTYPES:
            stories.reduce()

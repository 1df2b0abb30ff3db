"""Agree, shrink, grow and join."""

import array
import os
import signal
import time

from ranks import PackageTest, main, on_ranks

import belay_ccl
from belay_ccl import Agreement, Communicator


def count_ranks(comm: Communicator) -> int:
    total = array.array("i", [1])
    comm.allreduce(total).wait()
    return total[0]


class Recovery(PackageTest):
    @on_ranks(3, ends={1: -signal.SIGKILL})
    def test_survivors_agree_and_shrink(self) -> None:
        with Communicator() as comm:
            vote = (2**64 - 1) ^ (1 << comm.rank)
            self.assertEqual(comm.agree(vote).result().flags, 2**64 - 8)
            if comm.rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            self.assertRaises(belay_ccl.PeerDeadError, count_ranks, comm)
            self.assertEqual(comm.agree().result(), Agreement(flags=1, failed=True, joiners=0))
            survivors = comm.shrink()
        self.assertEqual((count_ranks(survivors), survivors.slot(1)), (2, 2))
        (loss,) = survivors.losses
        self.assertEqual((loss.rank, loss.slot, loss.cause), (1, 1, belay_ccl.PeerDeadError))
        self.assertIn("rank 1 (", loss.message)

    @on_ranks(3)
    def test_an_excluded_rank_is_told_and_joins_again(self) -> None:
        with Communicator() as first:
            first.agree().wait()  # or the shrink could fail a create that has not ended yet
            address = first.address(0)
            self.assertIn(address, first.address())
            if first.rank == 1:
                self.assertRaises(belay_ccl.ExcludedError, first.shrink)
                comm = Communicator.join(root=address)
            else:
                with first.shrink(exclude=[1]) as smaller:
                    while not smaller.agree().result().joiners:
                        time.sleep(0.01)
                    comm = smaller.grow()
            self.assertEqual(count_ranks(comm), 3)
            self.assertEqual([comm.slot(rank) for rank in range(3)], [0, 2, 1])
        self.assertFalse(belay_ccl.should_join())


main()

"""The operations and groups on host arrays, and what is refused."""

import array
import math
from typing import Any

from ranks import PackageTest, main, on_ranks, require_numpy

require_numpy()

import numpy as np
import operation_stories

import belay_ccl
from belay_ccl import Communicator, InvalidError


class Results(PackageTest):
    @on_ranks(3)
    def test_every_operation_on_numpy_arrays(self) -> None:
        with Communicator() as comm:
            reduced = "int8 uint8 int32 uint32 int64 uint64 float16 float32 float64"
            operation_stories.on_arrays(comm, np, f"{reduced} bool int16 complex64 >f4")
            comm.barrier().wait()

    @on_ranks(2, needs="torch")
    def test_every_operation_on_tensors(self) -> None:
        import torch

        with Communicator() as comm:
            reduced = "int64 float32 bfloat16 float8_e4m3fn float8_e5m2"
            operation_stories.on_tensors(comm, "cpu", f"{reduced} bool int16")

            tensor = torch.ones(4)
            comm.allreduce(np.full(4, 2, "f"), tensor).wait()
            self.assertEqual(tensor.tolist(), [4] * 4)
            for bad, words in (
                (torch.ones(4, 4).T, "contiguous"),
                (torch.ones(4).to_sparse(), "contiguous"),
                (torch.ones(4, device="meta"), "meta"),
                (torch.ones(4, dtype=torch.complex64).conj(), "lazy"),
            ):
                self.assertRaisesRegex(InvalidError, words, comm.send, bad, 0)

            # The operation goes on in the memory that the tensor had when it was posted.
            tensor = torch.ones(1 << 20)
            token = comm.send(tensor, comm.rank)
            tensor.data = torch.zeros(1 << 20)
            comm.recv(tensor, comm.rank).wait()
            token.wait()
            self.assertEqual(tensor.min().item(), 1)

    @on_ranks(2)
    def test_plain_buffers_and_odd_arrays(self) -> None:
        with Communicator() as comm:
            values = array.array("d", [comm.rank + 1])
            comm.allreduce(values).wait()
            self.assertEqual(values[0], 3)
            both = bytearray(4)
            comm.allgather(b"ab" if comm.rank == 0 else b"cd", both).wait()
            self.assertEqual(both, b"abcd")

            constant, out = np.ones(3), np.empty(3)
            constant.flags.writeable = False
            comm.allreduce(constant, out, op=" MAX ").wait()  # type: ignore[arg-type]
            self.assertEqual(out.tolist(), [1, 1, 1])
            single = np.array(2.0)
            comm.allreduce(single).wait()
            self.assertEqual(single, 4)
            comm.allreduce(np.empty((0, 3))).wait()
            times = np.array([comm.rank + 5], "datetime64[s]")
            comm.broadcast(times, root=1).wait()
            self.assertEqual(times.astype(int), 6)

    @on_ranks(2)
    def test_raw_addresses(self) -> None:
        with Communicator() as comm:
            values = np.ones(4, "f")
            address, dtype = values.ctypes.data, belay_ccl.DTYPES["float32"]
            op = belay_ccl.OPS["sum"]
            comm.post("allreduce", address, address, 4, dtype, op, keep=values).wait()
            self.assertEqual(values.tolist(), [2] * 4)
            self.assertRaisesRegex(InvalidError, "no operation", comm.post, "comm_destroy")


class Groups(PackageTest):
    def setUp(self) -> None:
        super().setUp()
        self.comm = Communicator(max_in_flight=4)
        self.addCleanup(self.comm.destroy)
        self.source, self.target = np.ones(2), np.zeros(2)

    def test_groups_nest_and_span_communicators(self) -> None:
        with Communicator() as other:
            with belay_ccl.group() as outer:
                self.comm.send(self.source, 0)
                with belay_ccl.group() as inner:
                    member = other.barrier()
                self.comm.recv(self.target, 0)
                self.assertFalse(inner.test())
                for early in (outer, inner, member):
                    self.assertRaisesRegex(InvalidError, "wait after", early.wait)
            outer.wait()
            self.assertTrue(inner.test() and member.test())
        self.assertEqual(self.target.tolist(), [1, 1])

    def test_a_block_that_raises_posts_nothing(self) -> None:
        with self.assertRaises(KeyError), belay_ccl.group() as token:
            member = self.comm.allreduce(self.source, self.target)
            raise KeyError
        self.assertRaises(InvalidError, token.wait)
        self.assertRaises(InvalidError, member.wait)
        self.comm.barrier().wait()
        self.assertEqual((self.comm.stats().posted, self.target.tolist()), (1, [0, 0]))

    def test_a_group_without_room_is_refused_whole(self) -> None:
        with self.assertRaisesRegex(InvalidError, "max_in_flight"), belay_ccl.group():
            for _ in range(5):
                self.comm.barrier()
        self.assertEqual(self.comm.stats().posted, 0)

    def test_its_deadline_and_culprit_reach_its_token(self) -> None:
        with belay_ccl.group(timeout=0.05) as token:
            self.comm.recv(self.target, 0)
        with self.assertRaises(belay_ccl.DeadlineError) as caught:
            token.wait()
        self.assertEqual(str(caught.exception), str(self.comm.failure))


class Refusals(PackageTest):
    @on_ranks(2)
    def test_bad_arguments_harm_nothing(self) -> None:
        comm: Any = Communicator()
        four, frozen = np.ones(4), np.ones(4)
        frozen.flags.writeable = False
        for words, call in (
            ("contiguous", lambda: comm.allreduce(np.ones(8)[::2])),
            ("contiguous", lambda: comm.allreduce(np.ones((2, 2), order="F"))),
            ("contiguous", lambda: comm.recv(memoryview(bytearray(4))[::2], 0)),
            ("read-only", lambda: comm.allreduce(frozen)),
            ("read-only", lambda: comm.recv(b"abcd", 0)),
            ("pointers", lambda: comm.send(np.array([None]), 0)),
            ("float64, but recv float32", lambda: comm.allreduce(four, np.ones(4, "f"))),
            ("4 elements and recv 3", lambda: comm.allreduce(four, np.ones(3))),
            ("as 1 to 2", lambda: comm.allgather(four, np.ones(4))),
            ("as 2 to 1", lambda: comm.reduce_scatter(four, np.ones(4))),
            ("evenly", lambda: comm.alltoall(np.ones(3))),
            ("overlap", lambda: comm.allreduce(four[:3], four[1:])),
            ("not reduced", lambda: comm.allreduce(np.ones(4, bool))),
            ("not reduced", lambda: comm.allreduce(np.ones(4, ">f4"))),
            ("no operator 'mean'", lambda: comm.allreduce(four, op="mean")),
            ("one float64", lambda: comm.allreduce(four, scale=np.ones(1, "f"))),
            ("with a sum", lambda: comm.allreduce(four, op="max", scale=np.ones(1))),
            ("root needs recv", lambda: comm.gather(four, root=comm.rank)),
            ("root", lambda: comm.broadcast(four, root=2)),
            ("out of range", lambda: comm.send(four, 1 << 32)),
            ("no 3 at 2", lambda: comm.alltoallv(four, [2, 3], np.ones(4), [2, 2])),
            ("no -1 at 0", lambda: comm.alltoallv(four, [-1, 1], np.ones(4), [2, 2])),
            ("each of 2", lambda: comm.alltoallv(four, [4], np.ones(4), [2, 2])),
            ("host memory", lambda: comm.allreduce(four, stream=0)),
            ("above 0", lambda: comm.barrier(timeout=0)),
            ("above 0", lambda: comm.barrier(timeout=math.nan)),
        ):
            with self.subTest(words):
                self.assertRaisesRegex(ValueError, words, call)
        self.assertRaisesRegex(TypeError, "list is no array", comm.allreduce, [1.0])
        self.assertRaisesRegex(TypeError, "integer", comm.send, four, 0.0)
        comm.allreduce(four, timeout=math.inf).wait()
        self.assertEqual((four.tolist(), comm.stats().posted), ([2] * 4, 1))

    def test_a_device_array_needs_a_device(self) -> None:
        class OnDevice:
            def __init__(self, **more: object) -> None:
                interface = {"shape": (2, 2), "typestr": "<f4", "data": (4096, False)}
                self.__cuda_array_interface__ = interface | more

        with Communicator() as comm:
            for words, arrays in (
                ("device=", [OnDevice()]),
                ("device=", [OnDevice(strides=(8, 4))]),
                ("contiguous", [OnDevice(strides=(4, 8))]),
                ("read-only", [OnDevice(data=(4096, True))]),
                ("all be in host memory", [np.ones(4, "f"), OnDevice()]),
            ):
                self.assertRaisesRegex(InvalidError, words, comm.allreduce, *arrays)

    def test_too_much_in_flight_may_be_posted_again(self) -> None:
        with Communicator(max_in_flight=1) as comm:
            first = comm.recv(np.empty(1), 0)
            self.assertRaises(belay_ccl.AgainError, comm.recv, np.empty(1), 0)
            comm.send(np.ones(1), 0).wait()
            first.wait()
            second = comm.recv(np.empty(1), 0)
            comm.send(np.ones(1), 0)
            second.wait()


main()

"""CuPy and PyTorch arrays on a GPU: streams, graphs, failures, windows and kernels."""

import asyncio
import os
import signal
import time
import weakref

from ranks import PackageTest, main, on_ranks, require_gpu

require_gpu()

import cupy
import operation_stories

import belay_ccl
from belay_ccl import Communicator

SOURCE = r"""
#include <belay_device.cuh>

// Holds its stream until the host sets the word, or for ten seconds.
extern "C" __global__ void stall(volatile int *word)
{
    for (int i = 0; i < 100000 && !*word; i++)
        __nanosleep(100000);
}

// Nothing but __syncthreads stands between the sums and their put.
extern "C" __global__ void add_and_put(belay_device_window window, int *sums, const int *terms,
                                       int count, int peer, int *status)
{
    const int piece = 2048 / sizeof(int);
    for (int start = 0; start < count; start += piece) {
        for (int i = start + threadIdx.x; i < start + piece; i += blockDim.x)
            sums[i] += terms[i];
        __syncthreads();
        *status = belay::put_signal(belay::block(), window, sums + start, 2048, peer,
                                    start * sizeof(int), 0);
    }
}

// Copies each piece out as soon as its signal has come.
extern "C" __global__ void wait_and_read(belay_device_window window, int *seen, int count, int peer,
                                         int signals_before, int *status)
{
    const int piece = 2048 / sizeof(int);
    for (int start = 0; start < count; start += piece) {
        *status = belay::wait(belay::block(), window, peer, 0, signals_before + start / piece + 1);
        for (int i = start + threadIdx.x; i < start + piece; i += blockDim.x)
            seen[i] = ((const int *)window.base)[i];
    }
}
"""


def kernel(name: str) -> "cupy.RawKernel":
    compiled = cupy.RawKernel(SOURCE, name, options=belay_ccl.kernel_options(), backend="nvrtc")
    compiled.compile()
    return compiled


class Gate:
    """Stalls CuPy's current stream until it is opened."""

    def __init__(self) -> None:
        self.memory = cupy.cuda.alloc_pinned_memory(4)
        self.word = memoryview(self.memory).cast("B")
        self.word[:4] = bytes(4)
        kernel("stall")((1,), (1,), (cupy.uint64(self.memory.ptr),))

    def open(self) -> None:
        self.word[0] = 1


class Arrays(PackageTest):
    @on_ranks(2)
    def test_every_operation_on_cupy_arrays(self) -> None:
        with Communicator(device=0) as comm, cupy.cuda.Stream(non_blocking=True):
            operation_stories.on_arrays(comm, cupy, "float32 float16 int64 bool")
            comm.barrier(stream=cupy.cuda.get_current_stream()).wait()

    @on_ranks(2, needs="torch")
    def test_every_operation_on_cuda_tensors_and_their_stream(self) -> None:
        import torch

        with Communicator(device=0) as comm:
            operation_stories.on_tensors(comm, "cuda", "float32 bfloat16 float8_e4m3fn int16")

            stream = torch.cuda.Stream()
            with torch.cuda.stream(stream), cupy.cuda.ExternalStream(stream.cuda_stream):
                values = torch.zeros(1000, device="cuda").add_(1)
                gate = Gate()
                token = comm.allreduce(values.add_(1))
                self.assertFalse(token.wait(0.05))
                gate.open()
                self.assertEqual(values.cpu().tolist(), [4] * 1000)
            comm.check()

    @on_ranks(2)
    def test_work_is_ordered_on_the_current_stream_or_the_given_one(self) -> None:
        with Communicator(device=0) as comm:
            stream = cupy.cuda.Stream(non_blocking=True)
            for given in (None, stream, stream.ptr):
                with stream:
                    values = cupy.zeros(1000)
                    values += 1
                    gate = Gate()
                    values += 1
                with stream if given is None else cupy.cuda.Stream.null:
                    token = comm.allreduce(values, stream=given)
                self.assertFalse(token.wait(0.05))
                gate.open()
                asyncio.run(asyncio.wait_for(token, 60))
                self.assertEqual(values.get().tolist(), [4] * 1000)

    @on_ranks(2)
    def test_a_captured_operation_runs_in_each_replay(self) -> None:
        with Communicator(device=0) as comm, cupy.cuda.Stream(non_blocking=True) as stream:
            values = cupy.ones(1000)
            stream.begin_capture()
            comm.allreduce(values)
            graph = stream.end_capture()
            for _ in range(3):
                graph.launch(stream)
            self.assertEqual(values.get().tolist(), [8] * 1000)
            comm.check()


class Failures(PackageTest):
    @on_ranks(2, ends={1: -signal.SIGKILL})
    def test_a_failed_token_keeps_its_array_until_abort_has_ended(self) -> None:
        comm = Communicator(device=0)
        array = cupy.ones(1 << 20)
        if comm.rank == 1:
            comm.recv(bytearray(1), 0).wait()
            os.kill(os.getpid(), signal.SIGKILL)
        watch, token = weakref.ref(array), comm.allreduce(array)
        del array
        comm.send(b"x", 1)
        with self.assertRaises(belay_ccl.PeerDeadError) as caught:
            token.wait()
        self.assertEqual(caught.exception.rank, 1)
        time.sleep(0.3)  # time for a wrong release
        self.assertIsNotNone(watch())
        comm.abort().wait()
        self.assertIsNone(watch())

    @on_ranks(2)
    def test_exit_ends_a_kernel_that_waits(self) -> None:
        comm = Communicator(device=0, on_failure="hold")
        self.assertFalse(comm.recv(cupy.ones(4), 1 - comm.rank).done())
        comm.agree().wait()  # both have posted


class Windows(PackageTest):
    @on_ranks(2, needs="torch")
    def test_puts_and_waits_on_a_stream(self) -> None:
        import torch

        with Communicator(device=0) as comm, comm.window(4000, on_device=True) as window:
            peer = 1 - comm.rank
            self.assertRaisesRegex(ValueError, "stream=", window.signal, peer)
            self.assertRaisesRegex(ValueError, "on the GPU", window.put, b"x", peer)
            with cupy.cuda.Stream(non_blocking=True) as stream:
                window.put(cupy.full(1000, comm.rank + 1, "f"), peer, signal=0)
                window.wait_signal(peer, at_least=1, stream=stream)
                self.assertEqual(cupy.asarray(window).view("f").get().tolist(), [peer + 1] * 1000)
            inbox = torch.as_tensor(window, device="cuda").view(torch.float32)
            self.assertEqual(inbox.sum().item(), 1000 * (peer + 1))
            comm.barrier().wait()

    @on_ranks(2, BELAY_GPU_ENGINE="kernel")
    def test_attached_memory_keeps_its_contents_and_takes_puts_and_sums(self) -> None:
        with belay_ccl.DeviceMemory(9 << 20) as memory, Communicator(device=0) as comm:
            self.assertRaisesRegex(ValueError, "not within", comm.attach, cupy.ones(4))
            values = cupy.asarray(memory).view("f")[1024:]
            values.fill(comm.rank + 1)
            with comm.attach(values) as window:
                self.assertEqual(window.nbytes, values.nbytes)
                comm.allreduce(values).wait()
                self.assertEqual((values.get() != 3).sum(), 0)
                comm.barrier().wait()
                window.put(cupy.full(1, 7, "f"), 1 - comm.rank, offset=4, signal=0)
                window.wait_signal(1 - comm.rank, at_least=1, stream=0).wait()
                self.assertEqual(values[:3].get().tolist(), [3, 7, 3])
                comm.barrier().wait()
        self.assertRaises(belay_ccl.StaleError, getattr, memory, "__cuda_array_interface__")
        memory.free()

    def stale_put(self) -> None:
        count, rounds = 262_144, 4
        add_and_put, wait_and_read = kernel("add_and_put"), kernel("wait_and_read")
        terms = cupy.arange(1, count + 1, dtype="i")
        sums, status = cupy.zeros(count, "i"), cupy.full(1, 99, "i")
        with Communicator(device=0) as comm, comm.window(4 * count, on_device=True) as window:
            handle, size, peer = window.handle(timeout=60), cupy.int32(count), 1 - comm.rank
            for step in range(rounds):
                if comm.rank == 0:
                    add_and_put((1,), (128,), (handle, sums, terms, size, cupy.int32(peer), status))
                else:
                    before = cupy.int32(step * count // 512)
                    arguments = (handle, sums, size, cupy.int32(peer), before, status)
                    wait_and_read((1,), (128,), arguments)
                self.assertEqual(status.get()[0], 0, comm.failure)
                self.assertEqual((sums.get() != terms.get() * (step + 1)).sum(), 0)
                comm.barrier().wait()

    @on_ranks(2)
    def test_no_put_from_a_cupy_kernel_is_stale_in_peer_memory(self) -> None:
        self.stale_put()

    @on_ranks(2, BELAY_GPU_P2P="off")
    def test_no_put_from_a_cupy_kernel_is_stale_through_the_proxy(self) -> None:
        self.stale_put()

    @on_ranks(2, BELAY_GPU_P2P="off", BELAY_TRANSPORTS="tcp")
    def test_no_put_from_a_cupy_kernel_is_stale_over_tcp(self) -> None:
        self.stale_put()


main()

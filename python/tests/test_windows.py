"""Host windows."""

import gc
from pathlib import Path

from ranks import PackageTest, main, on_ranks, require_numpy

require_numpy()

import numpy as np

import belay_ccl
from belay_ccl import Communicator, InvalidError, StaleError


class Windows(PackageTest):
    def exchange(self) -> None:
        with Communicator() as comm, comm.window(3 * 8000, signals=2) as window:
            inbox = np.frombuffer(window.memory, np.int64).reshape(3, 1000)
            for step in (1, 2, 3):
                for peer in range(3):
                    window.put(np.full(1000, step + comm.rank), peer, 8000 * comm.rank, signal=0)
                for peer in range(3):
                    window.wait_signal(peer, at_least=step).wait()
                    self.assertEqual(set(inbox[peer]), {step + peer})
                    window.signal(peer, 1)
                for peer in range(3):
                    window.wait_next_signals(peer, 1).wait()

    @on_ranks(3)
    def test_a_signal_follows_its_put_in_shared_memory(self) -> None:
        self.exchange()

    @on_ranks(3, BELAY_TRANSPORTS="tcp")
    def test_a_signal_follows_its_put_over_tcp(self) -> None:
        self.exchange()

    def test_an_array_outlives_its_window_and_then_frees_the_memory(self) -> None:
        with Communicator() as comm:
            window = comm.window(1 << 20, wait=False).ready.result()
            array = np.frombuffer(window.memory, np.uint8)
            window.put(b"abc", 0, 5, signal=0)
            window.wait_signal(0, at_least=1).wait()
            window.destroy().wait()
            self.assertRaises(StaleError, lambda: window.memory)
            self.assertRaises(StaleError, window.signal, 0)
        self.assertEqual(bytes(array[5:8]), b"abc")
        array[:] = 1

        mapping = f"\n{array.ctypes.data:x}-"
        self.assertIn(mapping, Path("/proc/self/maps").read_text())
        del array
        gc.collect()
        self.assertNotIn(mapping, Path("/proc/self/maps").read_text())

    def test_bad_arguments_harm_nothing(self) -> None:
        with Communicator() as comm, comm.window(16) as window, comm.window(0) as empty:
            self.assertEqual(len(empty.memory), 0)
            self.assertRaises(ValueError, comm.window, -1)
            self.assertRaises(ValueError, window.put, b"x", 0, -1)
            self.assertRaises(InvalidError, window.put, bytes(8), 0, 9)
            self.assertRaises(InvalidError, window.put, b"x", 1)
            self.assertRaises(InvalidError, window.signal, 0, 1)
            self.assertRaises(belay_ccl.RefusedError, window.handle)
            self.assertRaisesRegex(InvalidError, "host memory", comm.attach, bytearray(8))
            self.assertRaises(belay_ccl.RefusedError, belay_ccl.DeviceMemory, 8, device=9999)
            self.assertFalse(hasattr(window, "__cuda_array_interface__"))
            self.assertEqual((comm.failure, bytes(window.memory)), (None, bytes(16)))

    @on_ranks(2)
    def test_a_signal_that_never_comes_names_its_sender(self) -> None:
        with Communicator() as comm, comm.window(8) as window:
            comm.barrier().wait()
            with self.assertRaises(belay_ccl.DeadlineError) as caught:
                if comm.rank == 0:
                    comm.recv(bytearray(1), 1).wait()
                    window.wait_signal(1, at_least=1, timeout=0.2).wait()
                comm.send(b"x", 0)
                comm.barrier().wait()
            self.assertEqual(caught.exception.rank, 1)


main()

"""Testing, waiting and awaiting, and how long buffers live."""

import asyncio
import contextlib
import io
import queue
import sys
import threading
import weakref

from ranks import PATIENCE, PackageTest, main, on_ranks, require_numpy

require_numpy()

import numpy as np

import belay_ccl
from belay_ccl import Communicator, Token


class Alone(PackageTest):
    """A receive from this rank itself stays pending until the case sends."""

    def setUp(self) -> None:
        super().setUp()
        self.comm = Communicator()
        self.addCleanup(lambda: self.comm.destroy(timeout=0.01).wait())

    def receive(self) -> Token[None]:
        return self.comm.recv(np.zeros(1), 0)

    def send(self) -> None:
        self.comm.send(np.ones(1), 0)


class Waiting(Alone):
    def test_a_wait_that_runs_out_harms_nothing(self) -> None:
        token = self.receive()
        self.assertEqual((token.test(), token.done(), token.exception()), (False, False, None))
        self.assertEqual((token.wait(0), token.wait(0.06)), (False, False))
        self.assertEqual(repr(token), "<Token BELAY_IN_PROGRESS>")
        self.assertRaises(ValueError, token.wait, -1)
        self.send()
        self.assertEqual((token.wait(), token.test(), token.result()), (True, True, None))

    def test_a_failed_token_raises_every_time(self) -> None:
        token = self.receive()
        self.comm.abort("enough").wait()
        for ask in (token.wait, token.test, token.result, self.receive, self.comm.check):
            self.assertRaisesRegex(belay_ccl.AbortedError, "aborted: enough", ask)
        self.assertIsInstance(token.exception(), belay_ccl.AbortedError)

    def test_the_library_is_called_without_the_gil(self) -> None:
        # No thread is made to give the GIL up, so the sender runs only if the wait does.
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(10 * PATIENCE)
        token, go = self.receive(), threading.Event()

        def send_when_told() -> None:
            go.wait()
            self.send()

        sender = threading.Thread(target=send_when_told)
        sender.start()
        go.set()
        self.assertTrue(token.wait(PATIENCE))
        sender.join()

    def test_callbacks_run_once_and_outlive_one_that_raises(self) -> None:
        token = self.receive()
        ended: queue.Queue[Token[None]] = queue.Queue()
        with contextlib.redirect_stderr(io.StringIO()) as stderr:
            token.add_done_callback(lambda _: 1 / 0)
            token.add_done_callback(ended.put)
            self.assertTrue(ended.empty())
            self.send()
            self.assertIs(ended.get(timeout=PATIENCE), token)
        self.assertIn("ZeroDivisionError", stderr.getvalue())
        token.add_done_callback(ended.put)
        self.assertEqual(ended.qsize(), 1)

    @on_ranks(2)
    def test_threads_post_and_wait_side_by_side(self) -> None:
        sys.setswitchinterval(1e-5)
        totals: list[float] = []

        def work(comm: Communicator) -> None:
            with comm:
                for _ in range(200):
                    values = np.ones(64)
                    comm.allreduce(np.ones(64))
                    comm.allreduce(values).wait()
                    totals.append(values.sum())

        children = [self.comm.split(0) for _ in range(3)]
        threads = [threading.Thread(target=work, args=(child,)) for child in children]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertEqual(totals, [128] * 600)


class Awaiting(Alone):
    def test_many_tasks_wait_while_the_loop_runs(self) -> None:
        async def story() -> None:
            waits = asyncio.gather(*(self.receive() for _ in range(100)))
            for _ in range(100):
                await asyncio.sleep(0)
                self.assertFalse(waits.done())
                self.send()
            self.assertEqual(await waits, [None] * 100)

            other = await Communicator(wait=False).ready
            self.assertEqual(other.size, 1)
            await other.destroy()

        asyncio.run(story())

    def test_cancelling_stops_only_the_waiting(self) -> None:
        token = self.receive()
        with self.assertRaises(asyncio.TimeoutError):
            asyncio.run(asyncio.wait_for(token, 0.01))
        self.send()
        asyncio.run(asyncio.wait_for(token, PATIENCE))

    def test_a_failure_is_raised_in_the_task(self) -> None:
        async def story() -> None:
            await self.comm.recv(np.zeros(1), 0, timeout=0.05)

        self.assertRaises(belay_ccl.DeadlineError, asyncio.run, story())


class Buffers(Alone):
    def test_a_dropped_token_keeps_its_buffer_until_the_end_and_no_longer(self) -> None:
        array = np.zeros(1)
        watch = weakref.ref(array)
        self.comm.recv(array, 0)
        del array
        self.comm.barrier().wait()
        self.assertIsNotNone(watch())
        self.send()
        self.wait_until(lambda: watch() is None)

    def test_a_wait_gives_the_buffer_up_at_once(self) -> None:
        array = np.zeros(1)
        watch = weakref.ref(array)
        with belay_ccl.group() as token:
            self.comm.allreduce(array)
        del array
        token.wait()
        self.assertIsNone(watch())

    def test_so_do_a_refusal_and_a_failure(self) -> None:
        array = np.zeros(1)
        watch = weakref.ref(array)
        self.assertRaises(belay_ccl.InvalidError, self.comm.recv, array, 1)
        self.comm.recv(array, 0)
        del array
        self.comm.abort()
        self.wait_until(lambda: watch() is None)

    def test_a_buffer_in_use_cannot_be_resized(self) -> None:
        buffer = bytearray(8)
        token = self.comm.recv(buffer, 0)
        self.assertRaises(BufferError, buffer.clear)
        self.send()
        token.wait()
        buffer.clear()


main()

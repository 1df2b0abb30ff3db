"""Creating and destroying, failures and their culprits, Ctrl-C, fork and exit."""

import os
import pickle
import queue
import re
import signal
import sys
import time
import warnings

from ranks import PATIENCE, SOURCE, PackageTest, main, on_ranks

import belay_ccl
from belay_ccl import Communicator


class Creating(PackageTest):
    def test_ranks_meet_by_a_unique_id(self) -> None:
        meeting = belay_ccl.unique_id(rails="lo")
        first = Communicator(unique_id=meeting, rank=0, size=2, rails=["lo"], wait=False)
        self.assertFalse(first.ready.test())
        with first, Communicator(unique_id=meeting, rank=1, size=2, rails="lo", gpu_p2p=False) as b:
            self.assertIs(first.ready.result(), first)
            self.assertEqual((repr(b), b.device), ("<Communicator, rank 1 of 2>", None))
            first.send(bytes(1000), 1)
            b.recv(bytearray(1000), 0).wait()
            (rail,) = b.rails(0)
            self.assertEqual((rail.transport, rail.state), ("shm", "up"))
            self.assertGreaterEqual(rail.bytes_received, 1000)
        self.assertRaises(belay_ccl.StaleError, first.barrier)
        self.assertTrue(first.destroy().test())

    def test_bad_options_are_refused_by_name(self) -> None:
        for words, make in (
            ("pear_timeout", lambda: Communicator(pear_timeout="1s")),
            ("peer_timeout", lambda: Communicator(peer_timeout=5)),
            ("NUL", lambda: Communicator(name="a\0b")),
            ("128 bytes", lambda: Communicator(unique_id=b"short")),
        ):
            self.assertRaisesRegex(belay_ccl.InvalidError, words, make)

    def test_a_create_that_fails_names_the_missing_rank(self) -> None:
        with self.assertRaisesRegex(belay_ccl.DeadlineError, "rank 1"):
            Communicator(unique_id=belay_ccl.unique_id(), rank=0, size=2, rails="lo", timeout=0.2)

    @on_ranks(3)
    def test_split(self) -> None:
        with Communicator() as comm:
            child = comm.split(None if comm.rank == 1 else 5, key=-comm.rank, name="ends")
            self.assertEqual(child and (child.rank, child.size), [(1, 2), None, (0, 2)][comm.rank])
            if child:
                child.barrier().wait()

    def test_a_communicator_is_not_copied(self) -> None:
        with Communicator() as comm:
            self.assertRaises(TypeError, pickle.dumps, comm)

    def test_the_headers_and_the_tool_are_found(self) -> None:
        self.assertEqual(belay_ccl.include_dir(), SOURCE / "include")
        self.assertIn(f"-I{SOURCE}/include", belay_ccl.kernel_options())
        version = self.call(sys.executable, "-m", "belay_ccl", "--version").stdout
        self.assertEqual(version.split(), ["belay", belay_ccl.__version__])


class Failing(PackageTest):
    def test_every_status_has_an_exception(self) -> None:
        header = (SOURCE / "include" / "belay" / "status.h").read_text()
        kinds = [getattr(belay_ccl, name) for name in belay_ccl.__all__ if name.endswith("Error")]
        self.assertCountEqual(
            [kind.status for kind in kinds if hasattr(kind, "status")],
            map(int, re.findall(r"BELAY_ERR_\w+ = (-\d+)", header)),
        )

    @on_ranks(3, ends={1: -signal.SIGKILL})
    def test_every_survivor_names_a_dead_rank(self) -> None:
        with Communicator() as comm:
            heard: queue.Queue[belay_ccl.BelayError] = queue.Queue()
            comm.on_failure(heard.put)
            if comm.rank == 1:
                comm.recv(bytearray(1), 0).wait()
                comm.recv(bytearray(1), 2).wait()
                os.kill(os.getpid(), signal.SIGKILL)
            with self.assertRaises(belay_ccl.PeerDeadError) as caught:
                comm.send(b"x", 1)
                comm.barrier().wait()
            copy = pickle.loads(pickle.dumps(caught.exception))
            for error in (caught.exception, comm.failure, heard.get(timeout=PATIENCE), copy):
                assert isinstance(error, belay_ccl.PeerDeadError)
                self.assertEqual((error.rank, error.op), (1, 0))
                self.assertIn("rank 1 (", str(error))

    @on_ranks(2)
    def test_an_exception_in_a_with_block_reaches_the_peers(self) -> None:
        comm = Communicator()
        if comm.rank == 1:
            with self.assertRaises(KeyError), comm:
                comm.recv(bytearray(1), 0).wait()
                raise KeyError("no such shard")
            return
        with self.assertRaisesRegex(belay_ccl.AbortedError, "KeyError: 'no such shard'") as caught:
            comm.send(b"x", 1)
            comm.barrier().wait()
        self.assertEqual(caught.exception.rank, 1)


WAITS_FOR_EVER = """
import belay_ccl
with belay_ccl.Communicator() as comm:
    token = comm.recv(bytearray(1), 0)
    try:
        print("waiting", flush=True)
        token.wait()
    except KeyboardInterrupt:
        comm.send(b"x", 0)
        token.wait()
try:
    print("creating", flush=True)
    belay_ccl.Communicator(unique_id=belay_ccl.unique_id(), rank=0, size=2)
except KeyboardInterrupt:
    print("interrupted twice")
"""

# Data streams into a buffer that only Belay holds, with threads and callbacks waiting.
LEAVES_IN_A_HURRY = """
import threading, belay_ccl
comm = belay_ccl.Communicator()
comm.on_failure(lambda error: None)
never = comm.recv(bytearray(1), comm.rank)
never.add_done_callback(lambda token: None)
def wait():
    try:
        never.wait()
    except belay_ccl.FailedError:
        pass
threading.Thread(target=wait, daemon=True).start()
for _ in range(8):
    comm.allreduce(bytearray(16 << 20))
comm.agree().wait()  # both have posted; it does not wait for the operations
"""

SENDS_AND_LEAVES = """
import belay_ccl
comm = belay_ccl.Communicator()
if comm.rank == 0:
    comm.send(b"x" * 1000, 1)
else:
    comm.recv(text := bytearray(1000), 0).wait()
    print(text.count(b"x"))
"""


class Process(PackageTest):
    def test_ctrl_c_interrupts_a_wait_and_a_create(self) -> None:
        restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
        process = self.start(sys.executable, "-c", restore + WAITS_FOR_EVER)
        for word in ("waiting", "creating"):
            self.wait_until(lambda word=word: word in process.stdout)  # type: ignore[misc]
            time.sleep(0.1)  # into the library's wait, most likely; either way it must end
            process.child.send_signal(signal.SIGINT)
        self.assertIn("interrupted twice", self.expect(0, process).stdout)

    def test_exit_is_clean_with_work_pending(self) -> None:
        for process in self.start_ranks(2, "-X", "dev", "-c", LEAVES_IN_A_HURRY, BELAY_LOG="off"):
            self.assertEqual(self.expect(0, process).stderr, "")

    def test_exit_lets_posted_work_finish(self) -> None:
        outputs = [self.expect(0, p).stdout for p in self.start_ranks(2, "-c", SENDS_AND_LEAVES)]
        self.assertEqual(outputs, ["", "1000\n"])

    @on_ranks(2)
    def test_a_forked_child_has_its_own_and_harms_nothing(self) -> None:
        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork with threads
        comm = Communicator()
        token = comm.recv(bytearray(1), comm.rank)
        token.add_done_callback(lambda _: None)
        if (child := os.fork()) == 0:
            self.doCleanups = lambda: None  # type: ignore[method-assign]
            self.assertRaises(belay_ccl.StaleError, token.wait)
            self.assertRaises(belay_ccl.StaleError, comm.barrier)
            own = Communicator(rank=0, size=1)
            ended: queue.Queue[object] = queue.Queue()
            own.recv(bytearray(1), 0).add_done_callback(ended.put)
            own.send(b"x", 0)
            ended.get(timeout=PATIENCE)
            return  # and so through the interpreter's whole exit
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        comm.send(b"x", comm.rank)
        token.wait()
        comm.barrier().wait()


main()

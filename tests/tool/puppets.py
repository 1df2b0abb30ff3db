"""Jobs whose ranks a test leads by hand (see puppet.c), each on a network stack of its own, where
no other job is."""

import contextlib
import ctypes
import fcntl
import json
import os
import signal
import socket
import struct
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from support import BELAY, BUILD, PATIENCE, Result, ToolTest, Word

PUPPET = BUILD / "bin" / "tool_puppet"
CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
LIBC = ctypes.CDLL(None)


def set_interface(name: str, is_up: bool) -> None:
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sh22x", name.encode(), is_up))


def enter_own_network() -> bool:
    user, group = os.geteuid(), os.getegid()
    if LIBC.unshare(CLONE_NEWNET) != 0:
        if LIBC.unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
            return False
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    set_interface("lo", True)
    return True


class Puppet:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(PATIENCE)
        self.line = connection.makefile("rw")
        connection.close()
        self.rank, self.pid = map(int, self.line.readline().split())

    def order(self, words: str) -> None:
        print(words, file=self.line, flush=True)

    def answer(self) -> str:
        return self.line.readline().strip()

    def stop(self) -> None:
        os.kill(self.pid, signal.SIGSTOP)
        while "State:\tT" not in Path(f"/proc/{self.pid}/status").read_text():
            os.sched_yield()

    @contextlib.contextmanager
    def on_its_host(self) -> Iterator[None]:
        with open("/proc/self/ns/net") as ours, open(f"/proc/{self.pid}/ns/net") as theirs:
            assert LIBC.setns(theirs.fileno(), CLONE_NEWNET) == 0
            try:
                yield
            finally:
                assert LIBC.setns(ours.fileno(), CLONE_NEWNET) == 0


class PuppetTest(ToolTest):
    def setUp(self) -> None:
        super().setUp()
        self.require(enter_own_network(), "a network namespace")
        # A stopped rank is to stay a riddle for status, and not be solved by the watchdog.
        self.environment |= {"BELAY_PEER_TIMEOUT": "10m", "BELAY_NAME": "world"}

    def listen(self) -> tuple[socket.socket, str]:
        path = tempfile.mkdtemp(dir=self.folder) + "/socket"
        door = socket.socket(socket.AF_UNIX)
        self.addCleanup(door.close)
        door.bind(path)
        door.listen(64)
        door.settimeout(PATIENCE)
        return door, path

    def accept(self, door: socket.socket, count: int) -> list[Puppet]:
        puppets = [Puppet(door.accept()[0]) for _ in range(count)]
        for puppet in puppets:
            self.addCleanup(puppet.line.close)
        return sorted(puppets, key=lambda puppet: puppet.rank)

    def launch(self, count: int, *launcher: Word, **variables: Word) -> list[Puppet]:
        """By belay run, unless a launcher is given. They have no communicator yet."""
        door, path = self.listen()
        launcher = launcher or (BELAY, "run", "-n", count)
        self.launcher = self.start(*launcher, PUPPET, path, **variables)
        return self.accept(door, count)

    def job(self, count: int, *launcher: Word, **variables: Word) -> list[Puppet]:
        ranks = self.launch(count, *launcher, **variables)
        self.do(ranks, "create 0", "wait")
        return ranks

    def launch_on_two_hosts(self, count: int, *faults: Word) -> list[Puppet]:
        del self.environment["BELAY_RAILS"]
        flags: list[Word] = ["-n", count, "--hosts", 2, "--rails", 2, *faults]
        return self.launch(count, BELAY, "chaos", *flags, "--")

    def do(self, ranks: Iterable[Puppet], *orders: str) -> None:
        ranks = list(ranks)
        for words in orders:
            for rank in ranks:
                rank.order(words)
            for rank in ranks:
                self.assertIn(rank.answer(), ("BELAY_OK", "BELAY_IN_PROGRESS"), words)

    def create_by_id(self, ranks: list[Puppet], slot: int, slot_step: int = 0) -> None:
        ranks[0].order("make_id")
        self.do(ranks, f"use_id {ranks[0].answer().split()[0]}", f"set size {len(ranks)}")
        for number, rank in enumerate(ranks):
            self.do([rank], f"set rank {number}", f"create {slot + number * slot_step}")
        self.do(ranks, "wait")

    def expect_failure(self, ranks: Iterable[Puppet], cause: str) -> None:
        for rank in ranks:
            rank.order("wait")
            self.assertEqual(rank.answer(), cause)

    def ask(self, *flags: Word) -> Result:
        """With less patience than a user's, to save time."""
        return self.start(BELAY, "status", "--stuck-after", "200ms", *flags).finish()

    def status(self, expected: int, *flags: Word) -> str:
        result = self.ask(*flags)
        self.assertEqual(result.returncode, expected, result.stdout + result.stderr)
        return result.stdout

    def report(self, expected: int, *flags: Word) -> Any:
        return json.loads(self.status(expected, "--json", *flags))

    def expect_cause(self, kind: str, rank: int) -> Any:
        report = self.report(1)
        cause = report["cause"]
        self.assertEqual((cause["kind"], cause["rank"]), (kind, rank), report["verdict"])
        return report

"""Tokens, and the keeping of buffers until Belay has given them back.

Any thread may use a token. The shared state changes only in steps that the GIL makes atomic, so a
post takes no lock, and a KeyboardInterrupt between any two lines frees nothing early.
"""

from __future__ import annotations

import contextlib
import math
import os
import select
import threading
import time
import traceback
from collections.abc import Callable, Generator
from ctypes import c_uint64
from typing import Any, Generic, TypeVar

from ._errors import BelayError, InvalidError, error_for, failure_of, refusal
from ._native import FIRST_FAILURE, IN_PROGRESS, OK, Opts, lib

T = TypeVar("T")

# Python runs signal handlers only between calls, so a wait is cut into slices.
WAIT_SLICE_MS = 50
SWEEP_INTERVAL_MS = 100

# What each pending token keeps alive, oldest first.
pending: dict[Token[Any], object] = {}


class Scope:
    """What tokens know of their communicator."""

    def __init__(self, handle: int) -> None:
        self.handle = handle
        # The buffers of failed device tokens: a kernel may use them until abort or destroy ends.
        self.parked: list[object] = []
        self.is_quiet = False
        self.is_closing = False
        self.closing_lock = threading.RLock()

    def park(self, buffers: object) -> None:
        self.parked.append(buffers)
        if self.is_quiet:
            self.parked.clear()

    def fall_quiet(self) -> None:
        self.is_quiet = True
        self.parked.clear()

    def open_bell(self) -> int | None:
        """A copy of the descriptor that tells of ended tokens; destroy closes the original."""
        with self.closing_lock, contextlib.suppress(OSError):
            if not self.is_closing and (fd := lib.comm_fd(self.handle)) >= 0:
                return os.dup(fd)
        return None


class Token(Generic[T]):
    """Stands for one posted call. It may be dropped: the call goes on, and its buffers live."""

    _status = IN_PROGRESS
    _is_on_stream = False
    _members: tuple[Token[Any], ...] = ()  # of a group
    _on_ok: Callable[[], object] | None = None  # may run twice
    _make_result: Callable[[], T] | None = None

    def __init__(self, *scopes: Scope) -> None:
        self._scopes = scopes
        self._cell = c_uint64()

    def test(self) -> bool:
        """Whether it has ended OK. Raises the error with which it ended. Never blocks."""
        return self.done() and self._verdict()

    def wait(self, timeout: float | None = None) -> bool:
        """As test, after waiting for the end, or for that many seconds, which harms nothing."""
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout is {timeout}; give seconds from 0 up, or None")
        deadline = None if timeout is None else time.monotonic() + timeout
        slice_ms = WAIT_SLICE_MS
        while self._status == IN_PROGRESS:
            if deadline is not None:
                left_ms = (deadline - time.monotonic()) * 1000
                if left_ms <= 0:
                    return self.test()
                slice_ms = math.ceil(min(left_ms, WAIT_SLICE_MS))
            status = lib.wait(self._cell, slice_ms)
            if status == IN_PROGRESS:
                continue
            if status != OK and (not self._cell or lib.test(self._cell) == IN_PROGRESS):
                raise InvalidError("a group is posted as its block ends: wait after that")
            self._end(status)
        return self._status == OK or self._verdict()

    def result(self) -> T:
        """Waits, and gives what the call makes: None, for most."""
        self.wait()
        return self._make_result() if self._make_result else None  # type: ignore[return-value]

    def done(self) -> bool:
        """Whether it has ended, in whichever way. Never blocks or raises."""
        if self._status != IN_PROGRESS:
            return True
        if not self._cell:  # not posted yet
            return False
        status = lib.test(self._cell)
        if status == IN_PROGRESS:
            return False
        self._end(status)
        return True

    def exception(self) -> BelayError | None:
        """The error with which it has ended; None if it is pending or OK."""
        if not self.done() or self._status == OK:
            return None
        return self._blame(self._status) or error_for(self._status)

    def add_done_callback(self, function: Callable[[Token[T]], object]) -> None:
        """Calls function(token) once it has ended: now, or on a thread that all tokens share."""
        if self.done():
            function(self)
        else:
            keeper.watch(self, function)

    def __await__(self) -> Generator[Any, None, T]:
        """Cancelling the task stops only the waiting."""
        if not self.done():
            import asyncio  # slow to import and seldom needed

            loop = asyncio.get_running_loop()
            ended = asyncio.Event()

            def wake(_: Token[T]) -> None:
                with contextlib.suppress(RuntimeError):  # the loop is closed
                    loop.call_soon_threadsafe(ended.set)

            self.add_done_callback(wake)
            yield from ended.wait().__await__()
        return self.result()

    def __repr__(self) -> str:
        self.done()
        return f"<Token {lib.status_name(self._status).decode()}>"

    def _verdict(self) -> bool:
        if error := self.exception():
            raise error
        return True

    def _blame(self, status: int) -> BelayError | None:
        for scope in self._scopes:
            failure = failure_of(scope.handle)
            if failure and failure.status == status:
                return failure
        return None

    def _end(self, status: int) -> None:
        if status == OK:
            if self._on_ok:
                self._on_ok()
        elif status <= FIRST_FAILURE and self._is_on_stream:
            self._scopes[0].park(pending.get(self))
        for member in self._members:
            member.done()
        self._status = status
        pending.pop(self, None)


class OpenGroups(threading.local):
    members: list[Token[Any]] | None = None


open_groups = OpenGroups()


def post(
    token: Token[T],
    function: Callable[..., int],
    arguments: tuple[object, ...],
    opts: Opts | None,
    keep: object = None,
) -> Token[T]:
    """Makes a call that ends in (opts, token), and holds `keep` while Belay may use it."""
    if pending:
        # Dropped tokens give their buffers up now, before the caller allocates more.
        for older in list(pending):
            if not older.done():
                break
    pending[token] = keep
    try:
        status = function(*arguments, opts, token._cell)
    except BaseException:
        if not token._cell:  # an argument of the wrong type, or Ctrl-C before the call
            del pending[token]
        raise
    if status != IN_PROGRESS:
        error = token._blame(status) or refusal(status)
        token._end(status)
        raise error
    if not keeper.is_awake:
        keeper.wake()
    if open_groups.members is not None:
        open_groups.members.append(token)
    return token


class Keeper:
    """A thread that runs callbacks and frees the buffers of dropped tokens.

    It stands in for on_done, which would call into an interpreter that may be shutting down. It
    sleeps while nothing is pending.
    """

    def __init__(self) -> None:
        self.is_awake = False
        self.lock = threading.RLock()
        self.alarm = -1
        self.watched: dict[Callable[[], object], Token[Any]] = {}
        self.bells: dict[Scope, int] = {}

    def wake(self) -> None:
        with self.lock:
            if self.alarm < 0:
                self.alarm = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
                threading.Thread(target=self.run, name="belay-keeper", daemon=True).start()
        self.is_awake = True
        os.eventfd_write(self.alarm, 1)

    def watch(self, token: Token[T], function: Callable[[Token[T]], object]) -> None:
        self.watched[lambda: function(token)] = token
        self.wake()

    def run(self) -> None:
        next_sweep = 0.0
        while True:
            has_all_bells = self.open_bells()
            self.call_back()
            if time.monotonic() >= next_sweep:
                self.sweep()
                next_sweep = time.monotonic() + SWEEP_INTERVAL_MS / 1000
            self.sleep(SWEEP_INTERVAL_MS if has_all_bells else 1)

    def open_bells(self) -> bool:
        has_all = True
        for scope in self.watched_scopes() - self.bells.keys():
            if (fd := scope.open_bell()) is None:
                has_all = False
            else:
                self.bells[scope] = fd
        return has_all and not any(scope.is_closing for scope in self.watched_scopes())

    def watched_scopes(self) -> set[Scope]:
        return {scope for token in list(self.watched.values()) for scope in token._scopes}

    def call_back(self) -> None:
        for call, token in self.watched.copy().items():
            if token.done():
                del self.watched[call]
                try:
                    call()
                except BaseException:
                    traceback.print_exc()

    def sweep(self) -> None:
        for token in list(pending):
            token.done()
        for scope in self.bells.keys() - self.watched_scopes():
            os.close(self.bells.pop(scope))
        # A post adds to `pending` and then reads the flag; this does the reverse.
        if not pending and not self.watched:
            self.is_awake = False
            if pending or self.watched:
                self.is_awake = True

    def sleep(self, limit_ms: int) -> None:
        poller = select.poll()
        poller.register(self.alarm, select.POLLIN)
        if self.watched:
            for fd in self.bells.values():
                poller.register(fd, select.POLLIN)
        for fd, _ in poller.poll(limit_ms if self.is_awake else None):
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(fd)
        self.is_awake = True

    def forget_in_child(self) -> None:
        for fd in (self.alarm, *self.bells.values()):
            if fd >= 0:
                os.close(fd)
        Keeper.__init__(self)
        open_groups.members = None


keeper = Keeper()
os.register_at_fork(after_in_child=keeper.forget_in_child)

"""The life of a communicator: create, split, recover, abort, destroy, and the process's exit."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import Any, TypeAlias

from . import _native
from ._arrays import HOST, Array, describe
from ._errors import BelayError, InvalidError, checked, error_for, failure_of
from ._native import as_int, as_unsigned, lib, opts_for, text
from ._operations import Operations
from ._tokens import Scope, Token, pending, post
from ._window import Window

# How long posted work may take once the program is leaving.
LEAVING_SECONDS = 1.0
_RAIL_STATES = ("untried", "up", "down", "held down")

# As in the environment, but True and False are on and off, and a list is joined. None: not set.
Option: TypeAlias = str | int | os.PathLike[str] | list[str] | tuple[str, ...] | None

# Those whose destroy has not ended OK.
_alive: dict[Scope, Communicator] = {}


@dataclass(frozen=True)
class Agreement:
    flags: int  # the AND of the votes of all ranks that go on
    failed: bool  # the communicator has failed: shrink next
    joiners: int  # processes that wait to be admitted


@dataclass(frozen=True)
class Loss:
    """A rank that was left out."""

    rank: int  # in the communicator that was shrunk
    slot: int
    cause: type[BelayError]
    message: str


@dataclass(frozen=True)
class Stats:
    posted: int  # collectives accepted
    finished: int  # the first collective that has not ended OK
    strangers: int  # connections that were dropped for want of the secret


@dataclass(frozen=True)
class Rail:
    name: str
    peer_name: str
    transport: str
    state: str
    bytes_sent: int
    bytes_received: int
    bytes_unacked: int
    replays: int
    failovers: int


def unique_id(**options: Option) -> bytes:
    """Where the ranks of one communicator meet, and their secret. This process must be a rank.

    The options `rails` and `ports` say where it listens.
    """
    buffer = ctypes.create_string_buffer(_native.UNIQUE_ID_BYTES)
    with _config(options) as config:
        checked(lib.unique_id_new_with(config, buffer))
    return buffer.raw


def should_join() -> bool:
    """Whether this process replaces a lost rank, as under `belay run --respawn`."""
    return bool(lib.should_join(None))


def _option_text(name: str, value: Option) -> bytes:
    if isinstance(value, bool):
        value = "on" if value else "off"
    elif isinstance(value, list | tuple):
        value = ",".join(value)
    encoded = os.fsencode(value if isinstance(value, os.PathLike) else str(value))
    if b"\0" in encoded:
        raise InvalidError(f"{name} has a NUL character")
    return encoded


@contextlib.contextmanager
def _config(options: dict[str, Option], unique_id: bytes | None = None) -> Iterator[int]:
    config = lib.config_new()
    if not config:
        raise MemoryError
    try:
        for name, value in options.items():
            if value is not None:
                checked(lib.config_set(config, name.encode(), _option_text(name, value)))
        if unique_id is not None:
            if len(unique_id) != _native.UNIQUE_ID_BYTES:
                raise InvalidError(f"a unique id has 128 bytes, not {len(unique_id)}")
            checked(lib.config_set_unique_id(config, bytes(unique_id)))
        yield config
    finally:
        lib.config_free(config)


def _device_in(config: int) -> int | None:
    value = ctypes.create_string_buffer(64)
    checked(lib.config_get(config, b"device", value, len(value)))
    return int(value.value) if value.value.isdigit() else None


class Communicator(Operations):
    """A group of ranks. Any thread may use it. It lives until destroy, or the process's exit.

    The keywords are Belay's options, such as rank=0, size=2, root="node7:29400", device=0 or
    peer_timeout="2s"; the environment and the launcher give the rest.

    Calls that make a communicator wait until it is usable, and destroy it if that fails. With
    wait=False they return at once: it is usable when its token `ready` ends OK, and needs a destroy
    in any case.
    """

    ready: Token[Communicator]
    _destroyed: Token[None] | None = None

    def __init__(
        self,
        *,
        unique_id: bytes | None = None,
        wait: bool = True,
        timeout: float | None = None,
        **options: Option,
    ) -> None:
        with _config(options, unique_id) as config:
            self._start(lib.comm_create, (config,), _device_in(config), timeout)
        self._await_ready(wait)

    @classmethod
    def join(
        cls, *, wait: bool = True, timeout: float | None = None, **options: Option
    ) -> Communicator:
        """Waits to be admitted by a running job's grow. The option `root` lists members."""
        comm = cls.__new__(cls)
        with _config(options) as config:
            comm._start(lib.comm_join, (config,), _device_in(config), timeout)
        return comm._await_ready(wait)

    def split(
        self,
        color: int | None,
        key: int = 0,
        *,
        wait: bool = True,
        timeout: float | None = None,
        **options: Option,
    ) -> Communicator | None:
        """A collective: a child of the ranks with this color, ordered by key. None gives none."""
        number = -1 if color is None else as_int(color, "color")
        with _config(options) as config:
            device = self.device if options.get("device") is None else _device_in(config)
            arguments = (self._scope.handle, number, as_int(key, "key"), config)
            child = self._derive(lib.comm_split, arguments, device, timeout)
        if child._scope.handle:
            return child._await_ready(wait)
        if wait:
            child.ready.wait()
        return None

    def window(
        self,
        nbytes: int,
        signals: int = 1,
        *,
        on_device: bool = False,
        wait: bool = True,
        timeout: float | None = None,
    ) -> Window:
        """A collective: zeroed memory that peers put into. All must ask for as many signals."""
        window = Window(self, nbytes, signals, on_device, timeout)
        if wait:
            window.ready.wait()
        return window

    def attach(
        self, array: Array, signals: int = 1, *, wait: bool = True, timeout: float | None = None
    ) -> Window:
        """As window, over a DeviceMemory or an array within one, whose contents stay."""
        address, count, element, device, _ = describe(array, True)
        if device == HOST:
            raise InvalidError("the array is in host memory, not within a DeviceMemory")
        window = Window(self, count * element.size, signals, True, timeout, address)
        if wait:
            window.ready.wait()
        return window

    # ---- Recovery ----

    def agree(self, vote: int = 1, *, timeout: float | None = None) -> Token[Agreement]:
        """Every rank whose token ends OK gets the same result, also on a failed communicator."""
        record = _native.Agreement()
        token: Token[Agreement] = Token(self._scope)
        token._make_result = lambda: Agreement(record.flags, bool(record.failed), record.joiners)
        arguments = (self._scope.handle, as_unsigned(vote, "vote"), record)
        return post(token, lib.comm_agree, arguments, opts_for(None, timeout), record)

    def shrink(
        self, exclude: Iterable[int] = (), *, wait: bool = True, timeout: float | None = None
    ) -> Communicator:
        """A communicator without the dead, the silent, the late and the excluded.

        This one still needs destroying.
        """
        ranks = [as_int(rank, "a rank to exclude") for rank in exclude]
        arguments = (self._scope.handle, (ctypes.c_int * len(ranks))(*ranks), len(ranks))
        return self._derive(lib.comm_shrink, arguments, self.device, timeout)._await_ready(wait)

    def grow(
        self, max_new: int = 64, *, wait: bool = True, timeout: float | None = None
    ) -> Communicator:
        """As shrink, and admits up to max_new of the processes that wait in join."""
        arguments = (self._scope.handle, as_int(max_new, "max_new"))
        return self._derive(lib.comm_grow, arguments, self.device, timeout)._await_ready(wait)

    def slot(self, rank: int | None = None) -> int:
        """A member's rank at create, kept through shrink and grow; by default this rank's."""
        rank = self.rank if rank is None else as_int(rank, "rank")
        return checked(lib.comm_slot(self._scope.handle, rank))

    def address(self, rank: int | None = None) -> str:
        """Where a member listens for joiners, as a joiner's `root`; by default all members."""
        rank = _native.ALL_RANKS if rank is None else as_int(rank, "rank")
        value = ctypes.create_string_buffer(_native.ADDRESSES_MAX)
        checked(lib.comm_address(self._scope.handle, rank, value, len(value)))
        return text(value.value)

    @property
    def losses(self) -> list[Loss]:
        """The ranks that the shrink or grow which made this communicator left out."""
        losses = []
        for index in range(checked(lib.comm_loss_count(self._scope.handle))):
            loss = _native.Loss(ctypes.sizeof(_native.Loss))
            checked(lib.comm_get_loss(self._scope.handle, index, loss))
            cause = type(error_for(loss.cause))
            losses.append(Loss(loss.rank, loss.slot, cause, text(loss.message)))
        return losses

    # ---- Health ----

    @property
    def failure(self) -> BelayError | None:
        """None while healthy; then the first cause, for ever."""
        return failure_of(self._scope.handle)

    def check(self) -> None:
        """Raises the failure, if there is one. After a stream is synchronised, this proves it."""
        if failure := failure_of(self._scope.handle):
            raise failure

    def on_failure(self, function: Callable[[BelayError], object]) -> None:
        """Calls function(error) on Belay's callback thread if the communicator fails or has."""
        callback = _native.FailureFunction(lambda *_: function(self.failure or BelayError()))
        self._callbacks.append(callback)
        checked(lib.comm_on_failure(self._scope.handle, callback, None))

    def stats(self) -> Stats:
        stats = _native.CommStats(ctypes.sizeof(_native.CommStats))
        checked(lib.comm_get_stats(self._scope.handle, stats))
        return Stats(stats.posted, stats.finished, stats.strangers)

    def rails(self, peer: int) -> list[Rail]:
        """A snapshot of the paths to a peer."""
        rails = []
        for index in range(checked(lib.comm_rail_count(self._scope.handle, as_int(peer, "peer")))):
            rail = _native.RailStats(ctypes.sizeof(_native.RailStats))
            checked(lib.comm_rail_stats(self._scope.handle, peer, index, rail))
            names = (text(rail.name), text(rail.peer_name), text(rail.transport))
            traffic = (rail.bytes_sent, rail.bytes_received, rail.bytes_unacked)
            state = _RAIL_STATES[rail.state]
            rails.append(Rail(*names, state, *traffic, rail.replays, rail.failovers))
        return rails

    # ---- The way down ----

    def abort(self, reason: str = "", *, timeout: float | None = None) -> Token[None]:
        """Halts at once and tells the peers. The token ends when nothing runs any more."""
        token: Token[None] = Token(self._scope)
        token._on_ok = self._scope.fall_quiet
        arguments = (self._scope.handle, reason.encode(errors="replace"))
        return post(token, lib.comm_abort, arguments, opts_for(None, timeout))

    def destroy(self, *, timeout: float | None = None) -> Token[None]:
        """Lets posted work finish, or aborts it at the deadline. Again, it gives the same token."""
        with self._scope.closing_lock:
            if self._destroyed is None:
                token: Token[None] = Token(self._scope)
                token._on_ok = self._forget
                opts = opts_for(None, timeout)
                self._scope.is_closing = True
                self._destroyed = post(token, lib.comm_destroy, (self._scope.handle,), opts)
            return self._destroyed

    def __enter__(self) -> Communicator:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Destroys it. An exception first aborts it, so that the peers learn the cause."""
        if self._scope not in _alive:
            return
        if error is None:
            self.destroy().wait()
            return
        with contextlib.suppress(BelayError):  # the block's own exception says more
            if not isinstance(error, SystemExit | GeneratorExit):
                self.abort(f"{type(error).__name__}: {error}".removesuffix(": "))
            self.destroy(timeout=LEAVING_SECONDS).wait()

    def __repr__(self) -> str:
        handle = self._scope.handle
        if lib.comm_rank(handle) < 0 or self._scope.is_closing:
            return f"<Communicator, {'destroyed' if self._scope.is_closing else 'not ready'}>"
        return f"<Communicator, rank {self.rank} of {self.size}{', failed' * bool(self.failure)}>"

    def __reduce__(self) -> Any:
        raise TypeError("a communicator belongs to one process, and cannot be pickled or copied")

    # ---- Making one ----

    def _start(
        self,
        function: Callable[..., int],
        arguments: tuple[object, ...],
        device: int | None,
        timeout: float | None,
        *parents: Scope,
    ) -> None:
        handle = ctypes.c_void_p()
        self.ready = post(Token(*parents), function, (*arguments, handle), opts_for(None, timeout))
        self.ready._make_result = lambda: self
        self.device = device
        self._scope = Scope(handle.value or 0)
        self._callbacks: list[object] = []
        if handle:
            self.ready._scopes = (self._scope, *parents)
            _alive[self._scope] = self

    def _derive(
        self,
        function: Callable[..., int],
        arguments: tuple[object, ...],
        device: int | None,
        timeout: float | None,
    ) -> Communicator:
        child = Communicator.__new__(Communicator)
        child._start(function, arguments, device, timeout, self._scope)
        return child

    def _await_ready(self, wait: bool) -> Communicator:
        try:
            if wait:
                self.ready.wait()
        except BaseException:
            with contextlib.suppress(BelayError):
                self.destroy().wait(LEAVING_SECONDS)
            raise
        return self

    def _forget(self) -> None:
        self._scope.fall_quiet()
        if self._callbacks:
            # One may be running: it is the caller of destroy.
            _retired_callbacks.extend(self._callbacks)
        _alive.pop(self._scope, None)


_retired_callbacks: list[object] = []


@atexit.register
def _leave() -> None:
    """The interpreter is about to free every buffer, and can then run no callback."""
    # Never freed, in case a destroy is late or is interrupted.
    for kept in (_alive, pending, _retired_callbacks):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
    tokens = []
    for comm in list(_alive.values()):
        with contextlib.suppress(BelayError):
            tokens.append(comm.destroy(timeout=LEAVING_SECONDS))
    for token in tokens:
        with contextlib.suppress(BelayError):
            token.wait(2 * LEAVING_SECONDS)


os.register_at_fork(after_in_child=_alive.clear)

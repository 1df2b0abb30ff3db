"""The operations of a communicator, and groups: checks arrays against each other, and posts."""

from __future__ import annotations

import ctypes
import itertools
import operator
from collections.abc import Sequence
from types import TracebackType
from typing import Any

from ._arrays import (
    HOST,
    OPS,
    SOME_GPU,
    Array,
    Buffer,
    ElementType,
    Op,
    Stream,
    current_stream,
    describe,
    stream_number,
)
from ._errors import InvalidError, checked
from ._native import OPTS_SIZE, SCALAR_ON_DEVICE, Opts, as_int, lib, opts_for
from ._tokens import Scope, Token, open_groups, post

_OPERATIONS = {
    *("allreduce", "reduce", "reduce_scatter", "allgather", "gather", "scatter", "broadcast"),
    *("alltoall", "alltoallv", "barrier", "send", "recv"),
}


class Operations:
    """The part of Communicator that moves data.

    Every operation returns a token at once. `timeout` is its deadline in seconds: None for the
    option op_timeout, math.inf for none. With device arrays the work is ordered on `stream`, by
    default the current stream of the library of the first array.
    """

    _scope: Scope
    device: int | None  # the CUDA ordinal

    @property
    def rank(self) -> int:
        return checked(lib.comm_rank(self._scope.handle))

    @property
    def size(self) -> int:
        return checked(lib.comm_size(self._scope.handle))

    def allreduce(
        self,
        send: Array,
        recv: Array | None = None,
        *,
        op: Op = "sum",
        scale: Array | None = None,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> Token[None]:
        """Combines every rank's send into every rank's recv; without recv, in place.

        `scale`, an array of one element, first multiplies this rank's input to a sum.
        """
        source, target = _describe_pair(send, recv)
        code = _op_code(op, source[2], scale)
        arguments = (source[0], target[0], source[1], source[2].code, code)
        return self._post(lib.allreduce, arguments, send, source, target, stream, timeout, scale)

    def reduce(
        self,
        send: Array,
        recv: Array | None = None,
        *,
        root: int,
        op: Op = "sum",
        scale: Array | None = None,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> Token[None]:
        """As allreduce, into root's recv only."""
        if root == self.rank:
            source, target = _describe_pair(send, recv)
        else:
            source, target = _describe_alone(send, False)
        code = _op_code(op, source[2], scale)
        arguments = (source[0], target[0], source[1], source[2].code, code, as_int(root, "root"))
        return self._post(lib.reduce, arguments, send, source, target, stream, timeout, scale)

    def reduce_scatter(
        self,
        send: Array,
        recv: Array,
        *,
        op: Op = "sum",
        scale: Array | None = None,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> Token[None]:
        """send has a segment for each rank; rank r gets the combination of all segments r."""
        source, target = describe(send, False), describe(recv, True)
        _check_pair(source, target, self.size, 1)
        code = _op_code(op, source[2], scale)
        arguments = (source[0], target[0], target[1], source[2].code, code)
        function = lib.reduce_scatter
        return self._post(function, arguments, send, source, target, stream, timeout, scale)

    def allgather(
        self,
        send: Array,
        recv: Array,
        *,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> Token[None]:
        """Segment r of every rank's recv becomes rank r's send."""
        source, target = describe(send, False), describe(recv, True)
        _check_pair(source, target, 1, self.size)
        arguments = (source[0], target[0], *_moved(source))
        return self._post(lib.allgather, arguments, send, source, target, stream, timeout)

    def gather(
        self,
        send: Array,
        recv: Array | None = None,
        *,
        root: int,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> Token[None]:
        """As allgather, into root's recv only. The others need none."""
        source, target = _describe_alone(send, False)
        if root == self.rank:
            target = describe(_needed_at_root(recv, "recv"), True)
            _check_pair(source, target, 1, self.size)
        arguments = (source[0], target[0], *_moved(source), as_int(root, "root"))
        return self._post(lib.gather, arguments, send, source, target, stream, timeout)

    def scatter(
        self,
        send: Array | None,
        recv: Array,
        *,
        root: int,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> Token[None]:
        """Rank r gets segment r of root's send. The others need none."""
        target, source = _describe_alone(recv, True)
        if root == self.rank:
            source = describe(_needed_at_root(send, "send"), False)
            _check_pair(source, target, self.size, 1)
        arguments = (source[0], target[0], *_moved(target), as_int(root, "root"))
        return self._post(lib.scatter, arguments, recv, source, target, stream, timeout)

    def broadcast(
        self,
        send: Array | None,
        recv: Array | None = None,
        *,
        root: int,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> Token[None]:
        """Every rank's recv becomes root's send; without recv, in place."""
        if root == self.rank:
            array = _needed_at_root(send, "send")
            source, target = _describe_pair(send, recv)
        else:
            array = send if recv is None else recv
            target, source = _describe_alone(array, True)
        arguments = (source[0], target[0], *_moved(target), as_int(root, "root"))
        return self._post(lib.broadcast, arguments, array, source, target, stream, timeout)

    def alltoall(
        self,
        send: Array,
        recv: Array | None = None,
        *,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> Token[None]:
        """Segment r of send goes to rank r, and segment r of recv comes from it."""
        source, target = _describe_pair(send, recv)
        size, element = self.size, source[2]
        if source[1] % size:
            raise InvalidError(f"{source[1]} elements cannot be shared evenly among {size} ranks")
        arguments = (source[0], target[0], source[1] // size * element.scale, element.code)
        return self._post(lib.alltoall, arguments, send, source, target, stream, timeout)

    def alltoallv(
        self,
        send: Array,
        send_counts: Sequence[int],
        recv: Array,
        recv_counts: Sequence[int],
        *,
        send_offsets: Sequence[int] | None = None,
        recv_offsets: Sequence[int] | None = None,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> Token[None]:
        """As alltoall, with a count of elements for each rank; by default they lie end to end."""
        source, target = describe(send, False), describe(recv, True)
        _check_alike(source, target)
        arguments = (
            source[0],
            *_shares("send", source, send_counts, send_offsets, self.size),
            target[0],
            *_shares("recv", target, recv_counts, recv_offsets, self.size),
            source[2].code,
        )
        return self._post(lib.alltoallv, arguments, send, source, target, stream, timeout)

    def barrier(self, *, stream: Stream | None = None, timeout: float | None = None) -> Token[None]:
        """Ends once every rank has posted it or, with a stream, has reached it on its stream."""
        number = None if stream is None else stream_number(stream)
        return self.post("barrier", stream=number, timeout=timeout)

    def send(
        self, array: Array, peer: int, *, stream: Stream | None = None, timeout: float | None = None
    ) -> Token[None]:
        """Its end means that the array is free, not that it was received."""
        source = describe(array, False)
        arguments = (source[0], *_moved(source), as_int(peer, "peer"))
        return self._post(lib.send, arguments, array, source, source, stream, timeout)

    def recv(
        self, array: Array, peer: int, *, stream: Stream | None = None, timeout: float | None = None
    ) -> Token[None]:
        """Matches the peer's sends first in, first out. Both must have the same number of bytes."""
        target = describe(array, True)
        arguments = (target[0], *_moved(target), as_int(peer, "peer"))
        return self._post(lib.recv, arguments, array, target, target, stream, timeout)

    def post(
        self,
        operation: str,
        *arguments: object,
        keep: object = None,
        stream: int | None = None,
        timeout: float | None = None,
        scalar: int | None = None,
        scalar_on_device: bool = False,
    ) -> Token[None]:
        """Calls belay_<operation> on raw addresses, which nothing checks.

        `arguments` are the C function's, between the communicator and the options, with numbers
        from DTYPES and OPS. `stream` is None for host memory. `keep` lives while Belay may use the
        memory. `scalar` is the address of the factor of a "premul_sum".
        """
        if operation not in _OPERATIONS:
            raise InvalidError(f"no operation {operation!r}; there are {sorted(_OPERATIONS)}")
        opts = opts_for(stream, timeout)
        if scalar is not None:
            opts = _with_scalar(opts, scalar, scalar_on_device)
        token: Token[None] = Token(self._scope)
        token._is_on_stream = stream is not None
        return post(token, getattr(lib, operation), (self._scope.handle, *arguments), opts, keep)

    def _stream_for(self, array: Array, device: int, stream: Stream | None) -> int | None:
        if device == HOST:
            if stream is not None:
                raise InvalidError("a stream was given, but the array is in host memory")
            return None
        if self.device is None:
            raise InvalidError("the array is on a GPU: create the communicator with device=")
        if device not in (self.device, SOME_GPU):
            raise InvalidError(f"the array is on GPU {device}, the communicator on {self.device}")
        return current_stream(array, self.device) if stream is None else stream_number(stream)

    def _post(
        self,
        function: Any,
        arguments: tuple[object, ...],
        array: Array,
        source: Buffer,
        target: Buffer,
        stream: Stream | None,
        timeout: float | None,
        scale: Array | None = None,
    ) -> Token[None]:
        number = self._stream_for(array, source[3], stream)
        opts = opts_for(number, timeout)
        factor = None
        if scale is not None:
            factor = describe(scale, False)
            if factor[1] != 1 or factor[2] is not source[2]:
                raise InvalidError(f"scale must be an array of one {source[2].name}")
            if factor[3] != HOST:
                _check_alike(source, factor)
            opts = _with_scalar(opts, factor[0], factor[3] != HOST)
        token: Token[None] = Token(self._scope)
        token._is_on_stream = number is not None
        # A stream object that is dropped destroys its stream.
        keep = (source, target, factor, stream)
        return post(token, function, (self._scope.handle, *arguments), opts, keep)


def _with_scalar(opts: Opts | None, address: int, is_on_device: bool) -> Opts:
    opts = opts or Opts(OPTS_SIZE)
    opts.scalar = address
    if is_on_device:
        opts.flags |= SCALAR_ON_DEVICE
    return opts


def _describe_pair(send: Array, recv: Array | None) -> tuple[Buffer, Buffer]:
    """Two arrays of one size, or one that serves as both."""
    if recv is None or recv is send:
        both = describe(send, True)
        return both, both
    source, target = describe(send, False), describe(recv, True)
    _check_pair(source, target, 1, 1)
    return source, target


def _describe_alone(array: Array, is_output: bool) -> tuple[Buffer, Buffer]:
    """An array, and a null partner for the side that this rank does not use."""
    buffer = describe(array, is_output)
    return buffer, (0, 0, buffer[2], buffer[3], None)


def _needed_at_root(array: Array | None, name: str) -> Array:
    if array is None:
        raise InvalidError(f"the root needs {name}")
    return array


def _moved(buffer: Buffer) -> tuple[int, int]:
    return buffer[1] * buffer[2].scale, buffer[2].code


def _check_alike(source: Buffer, target: Buffer) -> None:
    if source[2] is not target[2]:
        raise InvalidError(f"send holds {source[2].name}, but recv {target[2].name}")
    places = (source[3], target[3])
    if places[0] != places[1] and (HOST in places or SOME_GPU not in places):
        raise InvalidError("the arrays must all be in host memory, or all on the same GPU")


def _check_pair(source: Buffer, target: Buffer, send_segments: int, recv_segments: int) -> None:
    _check_alike(source, target)
    if source[1] * recv_segments != target[1] * send_segments:
        raise InvalidError(
            f"send has {source[1]} elements and recv {target[1]}; "
            f"their sizes must be as {send_segments} to {recv_segments}"
        )


def _op_code(op: str, element: ElementType, scale: Array | None) -> int:
    if not element.is_reducible:
        raise InvalidError(f"{element.name} can be moved, but not reduced")
    code = OPS.get(op)
    if code is None:
        code = OPS.get(str(op).strip().lower())
    if code is None:
        raise InvalidError(f"no operator {op!r}; there are sum, prod, max, min and avg")
    if scale is None:
        return code
    if code not in (OPS["sum"], OPS["premul_sum"]):
        raise InvalidError(f"scale goes with a sum, not with {op}")
    return OPS["premul_sum"]


def _shares(
    side: str, buffer: Buffer, counts: Sequence[int], offsets: Sequence[int] | None, ranks: int
) -> tuple[object, object]:
    counts = [operator.index(count) for count in counts]
    if offsets is None:
        offsets = list(itertools.accumulate(counts, initial=0))[:-1]
    offsets = [operator.index(offset) for offset in offsets]
    if len(counts) != ranks or len(offsets) != ranks:
        raise InvalidError(f"{side} needs a count and an offset for each of {ranks} ranks")
    for rank, (count, offset) in enumerate(zip(counts, offsets, strict=True)):
        if count < 0 or offset < 0 or offset + count > buffer[1]:
            raise InvalidError(
                f"{side} has {buffer[1]} elements, and so no {count} at {offset} for rank {rank}"
            )
    table, scale = ctypes.c_size_t * ranks, buffer[2].scale
    return table(*(scale * n for n in counts)), table(*(scale * n for n in offsets))


class group:
    """Posts this thread's operations together, all or nothing, as the block ends.

        with belay_ccl.group() as token:
            comm.send(mine, right)
            comm.recv(theirs, left)
        token.wait()

    The token ends once all of theirs have. If the block raises, nothing is posted. `timeout` goes
    to the operations that have none.
    """

    def __init__(self, *, timeout: float | None = None) -> None:
        self._opts = opts_for(None, timeout)

    def __enter__(self) -> Token[None]:
        self._token: Token[None] = Token()
        self._outer = open_groups.members
        self._members: list[Token[Any]] = []
        checked(lib.group_begin())
        open_groups.members = self._members
        return self._token

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        open_groups.members = self._outer
        token = self._token
        token._members = tuple(self._members)
        token._scopes = tuple({scope for member in self._members for scope in member._scopes})
        if error is None:
            post(token, lib.group_end, (), self._opts)
            return
        # One refused call makes the library refuse the whole group.
        lib.barrier(None, None, None)
        lib.group_end(None, token._cell)
        token.done()

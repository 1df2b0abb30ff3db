"""Windows: memory that peers write into, and signals that say when they have."""

from __future__ import annotations

import ctypes
import os
import weakref
from types import TracebackType
from typing import TYPE_CHECKING, Any

from ._arrays import HOST, Array, Stream, describe, stream_number
from ._errors import InvalidError, StaleError, checked
from ._native import DeviceWindow, as_int, as_unsigned, lib, milliseconds, opts_for
from ._operations import Operations
from ._tokens import Token, post

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MREMAP_MAYMOVE = 1
_MAP_FAILED = ctypes.c_void_p(-1).value
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mremap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
_libc.mremap.restype = ctypes.c_void_p
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


def _map_again(address: int, nbytes: int) -> memoryview:
    """A second mapping of shared memory, which lasts for as long as any view of it."""
    alias = _libc.mremap(address, 0, nbytes, _MREMAP_MAYMOVE)
    if alias == _MAP_FAILED:
        number = ctypes.get_errno()
        raise OSError(number, f"cannot map the window's memory: {os.strerror(number)}")
    owner = (ctypes.c_ubyte * nbytes).from_address(alias)
    weakref.finalize(owner, _libc.munmap, alias, nbytes).atexit = False
    return memoryview(owner).cast("B")


class Window:
    """Made by Communicator.window or attach, and destroyed with its communicator at the latest.

    A signal is a counter for each sender and index. It starts at 0, and rises only after all
    earlier puts to that peer are visible. On a device window, calls that take no array need
    `stream`.
    """

    def __init__(
        self,
        comm: Operations,
        nbytes: int,
        signals: int,
        on_device: bool,
        timeout: float | None,
        address: int | None = None,
    ) -> None:
        self.nbytes = as_unsigned(nbytes, "nbytes")
        self.signals = as_int(signals, "signals")
        self.on_device = on_device
        self._comm = comm
        self._handle = ctypes.c_void_p()
        self._destroyed: Token[None] | None = None
        make, place = (lib.window_create, []) if address is None else (lib.window_attach, [address])
        arguments = (comm._scope.handle, *place, self.nbytes, self.signals, self._handle)
        opts = opts_for(0 if on_device else None, timeout)
        self.ready: Token[Window] = post(Token(comm._scope), make, arguments, opts)
        self.ready._make_result = lambda: self

    @property
    def memory(self) -> memoryview:
        """This rank's bytes of a host window, for numpy.frombuffer or torch.frombuffer.

        They stay safe to touch after a destroy.
        """
        if self.on_device:
            raise InvalidError("it is a device window: use cupy.asarray or torch.as_tensor on it")
        with self._comm._scope.closing_lock:
            return _map_again(self._base(), self.nbytes) if self.nbytes else memoryview(bytearray())

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """This rank's bytes of a device window. An array over them is void after a destroy."""
        if not self.on_device:
            raise AttributeError("it is a host window: use its attribute `memory`")
        data = (self._base() if self.nbytes else 0, False)
        return {"shape": (self.nbytes,), "typestr": "|u1", "data": data, "version": 3}

    def handle(self, *, timeout: float | None = None) -> NDArray[Any]:
        """An argument for a CuPy kernel that takes a belay_device_window.

        `timeout` bounds each of the kernel's waits.
        """
        import numpy  # the package does not depend on it

        value = DeviceWindow()
        checked(lib.window_get_handle(self._handle, milliseconds(timeout), value))
        # CuPy passes an array of one element by value.
        return numpy.frombuffer(bytes(value), [("words", numpy.uint64, 8)])

    def put(
        self,
        array: Array,
        peer: int,
        offset: int = 0,
        *,
        signal: int | None = None,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> Token[None]:
        """Copies the array to `offset` bytes into the peer's window, then raises the signal.

        Its end means that the array is free, not that it has arrived.
        """
        address, count, element, device, owner = describe(array, False)
        if (device != HOST) != self.on_device:
            place = "on the GPU" if self.on_device else "in host memory"
            raise InvalidError(f"the window is {place}, and so must the array be")
        index = -1 if signal is None else as_int(signal, "signal")
        where = (as_int(peer, "peer"), as_unsigned(offset, "offset"), index)
        number = self._comm._stream_for(array, device, stream)
        arguments = (address, count * element.size, *where)
        return self._post(lib.put, arguments, number, timeout, (owner, stream))

    def signal(
        self,
        peer: int,
        signal: int = 0,
        *,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> Token[None]:
        """Raises this rank's signal in the peer's window by one."""
        arguments = (None, 0, as_int(peer, "peer"), 0, as_int(signal, "signal"))
        return self._post(lib.put, arguments, self._stream(stream), timeout, stream)

    def wait_signal(
        self,
        peer: int,
        signal: int = 0,
        *,
        at_least: int,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> Token[None]:
        """Its token ends once the peer's signal in this rank's window has reached at_least."""
        level = as_unsigned(at_least, "at_least")
        arguments = (as_int(peer, "peer"), as_int(signal, "signal"), level)
        return self._post(lib.wait_signal, arguments, self._stream(stream), timeout, stream)

    def wait_next_signals(
        self,
        peer: int,
        signal: int = 0,
        *,
        count: int = 1,
        stream: Stream | None = None,
        timeout: float | None = None,
    ) -> Token[None]:
        """As wait_signal, for `count` more than all such calls before it have waited for."""
        arguments = (as_int(peer, "peer"), as_int(signal, "signal"), as_unsigned(count, "count"))
        return self._post(lib.wait_next_signals, arguments, self._stream(stream), timeout, stream)

    def destroy(self, *, timeout: float | None = None) -> Token[None]:
        """Lets this rank's puts and waits finish. No peer needs to call it."""
        with self._comm._scope.closing_lock:
            if self._destroyed is None:
                self._destroyed = self._post(lib.window_destroy, (), None, timeout, None)
            return self._destroyed

    def __enter__(self) -> Window:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """After an exception it does not wait: a posted wait may be for what will never come."""
        try:
            token = self.destroy()
        except StaleError:  # it went with its communicator
            return
        if error is None:
            token.wait()

    def __reduce__(self) -> Any:
        raise TypeError("a window belongs to one process, and cannot be pickled or copied")

    def _base(self) -> int:
        self.ready.test()
        base: int | None = lib.window_base(self._handle)
        if self._destroyed or self._comm._scope.is_closing:
            raise StaleError("the window is destroyed")
        if not base:
            raise InvalidError("the window is not ready, or belongs to the parent process")
        return base

    def _stream(self, stream: Stream | None) -> int | None:
        if self.on_device and stream is None:
            raise InvalidError("on a device window, this call needs stream=")
        return None if stream is None else stream_number(stream)

    def _post(
        self,
        function: Any,
        arguments: tuple[object, ...],
        stream: int | None,
        timeout: float | None,
        keep: object,
    ) -> Token[None]:
        token: Token[None] = Token(self._comm._scope)
        token._is_on_stream = stream is not None
        return post(token, function, (self._handle, *arguments), opts_for(stream, timeout), keep)

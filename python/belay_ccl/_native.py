"""Loads the library and declares its functions and structs. Every call releases the GIL."""

from __future__ import annotations

import ctypes
import math
import operator
from ctypes import POINTER, c_char, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

SONAME = "libbelay.so.0"

OK = 0
IN_PROGRESS = 1
FIRST_FAILURE = -16
FOREVER = -1
ON_STREAM = 1
SCALAR_ON_DEVICE = 2
UNIQUE_ID_BYTES = 128
ADDRESSES_MAX = 1024
ALL_RANKS = -1


class Opts(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("flags", c_uint64),
        ("stream", c_void_p),
        ("timeout_ms", c_int64),
        ("on_done", c_void_p),
        ("arg", c_void_p),
        ("scalar", c_void_p),
    )


class Failure(ctypes.Structure):
    _fields_ = (("cause", c_int), ("rank", c_int), ("op", c_uint64), ("message", c_char_p))


class CommStats(ctypes.Structure):
    _fields_ = tuple((name, c_uint64) for name in ("size", "posted", "finished", "strangers"))


class RailStats(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char * 64),
        ("peer_name", c_char * 64),
        ("transport", c_char * 8),
        ("state", c_int),
        ("bytes_sent", c_uint64),
        ("bytes_received", c_uint64),
        ("bytes_unacked", c_uint64),
        ("replays", c_uint64),
        ("failovers", c_uint64),
    )


class Agreement(ctypes.Structure):
    _fields_ = (("flags", c_uint64), ("failed", c_int), ("joiners", c_int))


class Loss(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("rank", c_int),
        ("slot", c_int),
        ("cause", c_int),
        ("message", c_char * 200),
    )


class DeviceWindow(ctypes.Structure):
    _fields_ = (
        ("base", c_void_p),
        ("bytes", c_uint64),
        ("rank", c_int),
        ("size", c_int),
        ("signals", c_int),
        ("reserved", c_int),
        ("opaque", c_uint64 * 4),
    )


FailureFunction = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)

_P, _INT, _SIZE = c_void_p, c_int, c_size_t
_POSTS = (POINTER(Opts), POINTER(c_uint64))
_OUT = POINTER(c_void_p)

_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "version": (),
    "last_error": (),
    "status_name": (_INT,),
    "test": (c_uint64,),
    "wait": (c_uint64, c_int64),
    "config_new": (),
    "config_set": (_P, c_char_p, c_char_p),
    "config_get": (_P, c_char_p, c_char_p, _SIZE),
    "config_set_unique_id": (_P, c_char_p),
    "config_free": (_P,),
    "unique_id_new_with": (_P, c_char_p),
    "should_join": (_P,),
    "comm_create": (_P, _OUT, *_POSTS),
    "comm_join": (_P, _OUT, *_POSTS),
    "comm_split": (_P, _INT, _INT, _P, _OUT, *_POSTS),
    "comm_shrink": (_P, POINTER(_INT), _INT, _OUT, *_POSTS),
    "comm_grow": (_P, _INT, _OUT, *_POSTS),
    "comm_agree": (_P, c_uint64, POINTER(Agreement), *_POSTS),
    "comm_abort": (_P, c_char_p, *_POSTS),
    "comm_destroy": (_P, *_POSTS),
    "comm_rank": (_P,),
    "comm_size": (_P,),
    "comm_slot": (_P, _INT),
    "comm_fd": (_P,),
    "comm_failure": (_P,),
    "comm_on_failure": (_P, FailureFunction, _P),
    "comm_get_stats": (_P, POINTER(CommStats)),
    "comm_rail_count": (_P, _INT),
    "comm_rail_stats": (_P, _INT, _INT, POINTER(RailStats)),
    "comm_address": (_P, _INT, c_char_p, _SIZE),
    "comm_loss_count": (_P,),
    "comm_get_loss": (_P, _INT, POINTER(Loss)),
    "allreduce": (_P, _P, _P, _SIZE, _INT, _INT, *_POSTS),
    "reduce": (_P, _P, _P, _SIZE, _INT, _INT, _INT, *_POSTS),
    "reduce_scatter": (_P, _P, _P, _SIZE, _INT, _INT, *_POSTS),
    "allgather": (_P, _P, _P, _SIZE, _INT, *_POSTS),
    "gather": (_P, _P, _P, _SIZE, _INT, _INT, *_POSTS),
    "scatter": (_P, _P, _P, _SIZE, _INT, _INT, *_POSTS),
    "broadcast": (_P, _P, _P, _SIZE, _INT, _INT, *_POSTS),
    "alltoall": (_P, _P, _P, _SIZE, _INT, *_POSTS),
    "alltoallv": (_P, _P, _P, _P, _P, _P, _P, _INT, *_POSTS),
    "barrier": (_P, *_POSTS),
    "send": (_P, _P, _SIZE, _INT, _INT, *_POSTS),
    "recv": (_P, _P, _SIZE, _INT, _INT, *_POSTS),
    "group_begin": (),
    "group_end": _POSTS,
    "window_create": (_P, _SIZE, _INT, _OUT, *_POSTS),
    "window_attach": (_P, _P, _SIZE, _INT, _OUT, *_POSTS),
    "window_destroy": (_P, *_POSTS),
    "window_base": (_P,),
    "window_get_handle": (_P, c_int64, POINTER(DeviceWindow)),
    "memory_alloc": (_INT, _SIZE, _OUT),
    "memory_free": (_P,),
    "put": (_P, _P, _SIZE, _INT, _SIZE, _INT, *_POSTS),
    "wait_signal": (_P, _INT, _INT, c_uint64, *_POSTS),
    "wait_next_signals": (_P, _INT, _INT, c_uint64, *_POSTS),
}
# The others give an int.
_RESULTS: dict[str, Any] = {
    "version": c_char_p,
    "last_error": c_char_p,
    "status_name": c_char_p,
    "config_new": c_void_p,
    "config_free": None,
    "comm_failure": POINTER(Failure),
    "window_base": c_void_p,
}


class Library:
    """The library's functions, without their prefix. Each is bound at its first use."""

    def __init__(self) -> None:
        bundled = Path(__file__).parent / "lib" / SONAME
        try:
            self.dll = ctypes.CDLL(str(bundled) if bundled.exists() else SONAME)
        except OSError as error:
            raise ImportError(
                f"belay_ccl cannot load its library: {error}. Install the package with pip or, in "
                "a source tree, put the build's lib folder on LD_LIBRARY_PATH"
            ) from None

    def __getattr__(self, name: str) -> Any:
        if name not in _ARGUMENTS:
            raise AttributeError(name)
        function = self.dll[f"belay_{name}"]
        function.argtypes = _ARGUMENTS[name]
        function.restype = _RESULTS.get(name, c_int)
        setattr(self, name, function)
        return function


lib = Library()
OPTS_SIZE = ctypes.sizeof(Opts)


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def milliseconds(seconds: float | None) -> int:
    """A deadline as the library takes it, where 0 is the communicator's default."""
    if seconds is None:
        return 0
    if not seconds > 0:
        raise ValueError(f"timeout is {seconds}; give seconds above 0, math.inf or None")
    return FOREVER if seconds > 1e12 else math.ceil(seconds * 1000)


def opts_for(stream: int | None, timeout: float | None) -> Opts | None:
    if stream is not None:
        return Opts(OPTS_SIZE, ON_STREAM, stream, 0 if timeout is None else milliseconds(timeout))
    return None if timeout is None else Opts(OPTS_SIZE, 0, None, milliseconds(timeout))


def as_int(value: int, name: str) -> int:
    """ctypes would cut a larger number down to a wrong rank."""
    value = operator.index(value)
    if not -(2**31) <= value < 2**31:
        raise ValueError(f"{name} is {value}, which is out of range")
    return value


def as_unsigned(value: int, name: str) -> int:
    value = operator.index(value)
    if not 0 <= value < 2**64:
        raise ValueError(f"{name} is {value}; it must be from 0 to 2**64 - 1")
    return value

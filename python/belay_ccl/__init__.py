"""Belay: nonblocking collectives on NumPy, CuPy and PyTorch arrays that never hang."""

from ._arrays import DTYPES, OPS, Op
from ._communicator import Agreement, Communicator, Loss, Rail, Stats, should_join, unique_id
from ._errors import (
    AbortedError,
    AgainError,
    BelayError,
    DeadlineError,
    DeviceError,
    ExcludedError,
    FailedError,
    InternalError,
    InvalidError,
    LinkError,
    MismatchError,
    NoMemoryError,
    NoQuorumError,
    PeerDeadError,
    PeerSilentError,
    RefusedError,
    ResourceError,
    StaleError,
    UnsupportedError,
)
from ._memory import DeviceMemory
from ._native import lib as _lib
from ._operations import group
from ._paths import include_dir, kernel_options, library_dir, tool_path
from ._tokens import Token
from ._window import Window

__version__: str = _lib.version().decode()

__all__ = [
    "DTYPES",
    "OPS",
    "AbortedError",
    "AgainError",
    "Agreement",
    "BelayError",
    "Communicator",
    "DeadlineError",
    "DeviceError",
    "DeviceMemory",
    "ExcludedError",
    "FailedError",
    "InternalError",
    "InvalidError",
    "LinkError",
    "Loss",
    "MismatchError",
    "NoMemoryError",
    "NoQuorumError",
    "Op",
    "PeerDeadError",
    "PeerSilentError",
    "Rail",
    "RefusedError",
    "ResourceError",
    "StaleError",
    "Stats",
    "Token",
    "UnsupportedError",
    "Window",
    "group",
    "include_dir",
    "kernel_options",
    "library_dir",
    "should_join",
    "tool_path",
    "unique_id",
]

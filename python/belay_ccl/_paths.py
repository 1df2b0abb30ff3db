"""Where the files are that came with the library that is loaded."""

from __future__ import annotations

import ctypes
import os
import zlib
from pathlib import Path

from ._native import lib


class _SymbolInfo(ctypes.Structure):  # Dl_info
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def _find_library() -> Path:
    info = _SymbolInfo()
    lib.dll.dladdr(lib.version, ctypes.byref(info))
    return Path(os.fsdecode(info.file)).resolve()


# Now, since the path may be relative to a directory that the program leaves.
_LIBRARY = _find_library()


def _find(name: str) -> Path:
    # The library is in PREFIX/lib or PREFIX/lib/TRIPLET. A build folder has no headers: they are
    # in the source tree, as is this package.
    for prefix in (
        _LIBRARY.parents[1],
        Path(__file__).resolve().parents[2],
        *_LIBRARY.parents[2:3],
    ):
        if (prefix / name).exists():
            return prefix / name
    raise FileNotFoundError(f"{name} was not installed with {_LIBRARY}")


def library_dir() -> Path:
    """The folder of libbelay.so. The drop-in for NCCL is belay/nccl/libnccl.so.2 in it."""
    return _LIBRARY.parent


def include_dir() -> Path:
    """The folder of belay.h and belay_device.cuh, for a kernel compiler's -I."""
    return _find("include/belay.h").parent


def kernel_options() -> tuple[str, ...]:
    """The options with which CuPy compiles a kernel that includes <belay_device.cuh>."""
    folder = include_dir()
    # CuPy's cache does not look into headers, and would keep a kernel through an upgrade.
    checksum = zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.*h"))))
    return ("-std=c++17", f"-I{folder}", f"-DBELAY_HEADERS_CHECKSUM={checksum}")


def tool_path() -> Path:
    """The belay program."""
    return _find("bin/belay")

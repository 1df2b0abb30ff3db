"""Finds the address, size, type and stream of an array. It imports no array library."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from ._errors import InvalidError

# A NumPy, CuPy or PyTorch array, or anything with the buffer protocol or __cuda_array_interface__.
Array: TypeAlias = Any
# A CuPy or PyTorch stream, or a cudaStream_t as a number.
Stream: TypeAlias = Any
Op: TypeAlias = Literal["sum", "prod", "max", "min", "avg"]

# belay_dtype, by the names that NumPy, ml_dtypes and PyTorch share.
DTYPES = {
    "int8": 0,
    "uint8": 1,
    "int32": 2,
    "uint32": 3,
    "int64": 4,
    "uint64": 5,
    "float16": 6,
    "float32": 7,
    "float64": 8,
    "bfloat16": 9,
    "float8_e4m3fn": 10,
    "float8_e5m2": 11,
}
# belay_redop.
OPS = {"sum": 0, "prod": 1, "max": 2, "min": 3, "avg": 4, "premul_sum": 5}

HOST = -1
SOME_GPU = -2


class ElementType:
    """One that Belay cannot reduce is moved as bytes, `scale` of them for an element."""

    def __init__(self, name: str, size: int) -> None:
        self.name = name
        self.size = size
        self.is_reducible = name in DTYPES
        self.code = DTYPES.get(name, DTYPES["uint8"])
        self.scale = 1 if self.is_reducible else size


# The address, the number of elements, their type, the device, and what keeps the memory alive.
Buffer: TypeAlias = tuple[int, int, ElementType, int, object]

_types_by_name: dict[str, ElementType] = {}
_types_by_dtype: dict[object, ElementType] = {}
_FIRST_BYTE = ctypes.c_char * 0
_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex", "b": "bool"}
_FORMATS = {
    **dict.fromkeys("bhilqn", "i"),
    **dict.fromkeys("BHILQNc", "u"),
    **dict.fromkeys("efd", "f"),
}


def _type_named(name: str, size: int) -> ElementType:
    return _types_by_name.setdefault(name, ElementType(name, size))


def _learn_dtype(dtype: Any) -> ElementType:
    if getattr(dtype, "hasobject", False):
        raise InvalidError(f"an array of {dtype} holds pointers, which mean nothing to a peer")
    found = _type_named(str(dtype).removeprefix("torch."), dtype.itemsize)
    _types_by_dtype[dtype] = found
    return found


def _not_contiguous() -> InvalidError:
    return InvalidError("the array is not C-contiguous; pass a contiguous copy")


def _read_only() -> InvalidError:
    return InvalidError("the array to receive into is read-only")


def _describe_numpy(array: Any, is_output: bool) -> Buffer:
    dtype = array.dtype
    element = _types_by_dtype.get(dtype) or _learn_dtype(dtype)
    try:  # the quickest way to the address, which also checks the flags
        address = ctypes.addressof(_FIRST_BYTE.from_buffer(array))
    except (TypeError, ValueError):
        if not array.flags.c_contiguous:
            raise _not_contiguous() from None
        if is_output and not array.flags.writeable:
            raise _read_only() from None
        address = array.ctypes.data
    return address, array.size, element, HOST, array


def _describe_torch(tensor: Any, _: bool) -> Buffer:
    if tensor.is_cuda:
        device = tensor.get_device()
    elif tensor.is_cpu:
        device = HOST
    else:
        raise InvalidError(f"the tensor is on {tensor.device}, not on the CPU or a CUDA device")
    if tensor.layout is not sys.modules["torch"].strided or not tensor.is_contiguous():
        raise _not_contiguous()
    dtype = tensor.dtype
    element = _types_by_dtype.get(dtype) or _learn_dtype(dtype)
    if tensor.is_neg() or (not element.is_reducible and tensor.is_conj()):
        raise InvalidError("the tensor is a lazy view; call resolve_conj() and resolve_neg()")
    # The storage, since a tensor can be pointed at another.
    return tensor.data_ptr(), tensor.numel(), element, device, tensor.untyped_storage()


def _describe_cupy(array: Any, _: bool) -> Buffer:
    if not array.flags.c_contiguous:
        raise _not_contiguous()
    dtype, memory = array.dtype, array.data
    element = _types_by_dtype.get(dtype) or _learn_dtype(dtype)
    return memory.ptr, array.size, element, memory.device_id if array.size else SOME_GPU, array


def _describe_cuda_interface(array: Any, is_output: bool) -> Buffer:
    interface = array.__cuda_array_interface__
    code, (address, is_read_only) = interface["typestr"], interface["data"]
    size = stride = int(code[2:])
    for length, given in zip(
        reversed(interface["shape"]), reversed(interface.get("strides") or ()), strict=False
    ):
        if length > 1 and given != stride:
            raise _not_contiguous()
        stride *= length
    if is_output and is_read_only:
        raise _read_only()
    name = f"{_KINDS[code[1]]}{8 * size}" if code[0] != ">" and code[1] in _KINDS else code
    return address, math.prod(interface["shape"]), _type_named(name, size), SOME_GPU, array


def _describe_buffer(source: Any, is_output: bool) -> Buffer:
    try:
        view = memoryview(source)
    except TypeError:
        raise TypeError(
            f"{type(source).__name__} is no array: pass one of NumPy, CuPy or PyTorch, or a buffer"
        ) from None
    if not view.c_contiguous:
        raise _not_contiguous()
    if view.readonly and is_output:
        raise _read_only()
    kind = _FORMATS.get(view.format.lstrip("@=<"))
    name = f"{_KINDS[kind]}{8 * view.itemsize}" if kind else view.format
    # ctypes gives no address of what is read-only. Holding the export forbids a resize.
    export = _FIRST_BYTE.from_buffer(bytearray(view) if view.readonly else view)
    count = view.nbytes // view.itemsize
    return ctypes.addressof(export), count, _type_named(name, view.itemsize), HOST, export


def _is_instance(array: object, module: str, name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def _pick_describer(array: object) -> Callable[[Any, bool], Buffer]:
    if _is_instance(array, "numpy", "ndarray"):
        return _describe_numpy
    if _is_instance(array, "torch", "Tensor"):
        return _describe_torch
    if _is_instance(array, "cupy", "ndarray"):
        return _describe_cupy
    if hasattr(array, "__cuda_array_interface__"):
        return _describe_cuda_interface
    return _describe_buffer


_describers: dict[type, Callable[[Any, bool], Buffer]] = {}


def describe(array: Array, is_output: bool) -> Buffer:
    describer = _describers.get(type(array))
    if describer is None:
        describer = _describers[type(array)] = _pick_describer(array)
    return describer(array, is_output)


def stream_number(stream: Stream) -> int:
    if isinstance(stream, int):
        return stream
    for name in ("cuda_stream", "ptr"):
        if hasattr(stream, name):
            return int(getattr(stream, name))
    raise TypeError(f"{type(stream).__name__} is no stream: pass CuPy's, PyTorch's, or a number")


def current_stream(array: Array, device: int) -> int:
    """The stream on which the array's own library would now work."""
    describer = _describers[type(array)]
    if describer is _describe_torch:
        # torch.cuda.current_stream builds an object, and takes ten times as long.
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(device))
    if describer is _describe_cupy:
        return int(sys.modules["cupy"].cuda.get_current_stream(device).ptr)
    return int(array.__cuda_array_interface__.get("stream") or 0)

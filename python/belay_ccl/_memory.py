"""GPU memory that can become a window."""

from __future__ import annotations

import ctypes
from typing import Any

from ._errors import StaleError, checked
from ._native import as_int, as_unsigned, lib


class DeviceMemory:
    """Bytes for cupy.asarray, torch.as_tensor and Communicator.attach. They are not zeroed.

    It lives until free, also when nothing refers to it: freeing waits for the whole GPU, which a
    garbage collector must not.
    """

    def __init__(self, nbytes: int, device: int = 0) -> None:
        self.nbytes = as_unsigned(nbytes, "nbytes")
        self.device = as_int(device, "device")
        address = ctypes.c_void_p()
        checked(lib.memory_alloc(self.device, self.nbytes, address))
        self._address = address.value

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._address is None:
            raise StaleError("the memory is freed")
        data = (self._address, False)
        return {"shape": (self.nbytes,), "typestr": "|u1", "data": data, "version": 3}

    def free(self) -> None:
        """Waits for the GPU. Arrays over the memory are void once its windows are destroyed too."""
        address, self._address = self._address, None
        if address is not None:
            checked(lib.memory_free(address))

    def __enter__(self) -> DeviceMemory:
        return self

    def __exit__(self, *_: object) -> None:
        self.free()

    def __reduce__(self) -> Any:
        raise TypeError("device memory belongs to one process, and cannot be pickled or copied")

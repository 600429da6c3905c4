"""Copies to and from a GPU through NVIDIA's driver, which version 15 of the C API can't do."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_int, c_size_t, c_void_p


class CudaMemory:
    def __init__(self, ordinal: int) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._driver.cuMemcpy.argtypes = (c_void_p, c_void_p, c_size_t)
        device, self._context = c_int(), c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(device), ordinal)
        # The primary context is the one that CUDA's runtime, and so ONNX Runtime, has already made.
        self._call("cuDevicePrimaryCtxRetain", byref(self._context), device)

    def copy(self, destination: object, source: object, size: int) -> None:
        """The driver tells the direction from the addresses."""
        self._call("cuCtxSetCurrent", self._context)
        self._call("cuMemcpy", destination, source, size)
        # A copy from pageable memory may return before it has arrived, and ONNX Runtime's stream won't wait for it.
        self._call("cuCtxSynchronize")

    def _call(self, function: str, *arguments: object) -> None:
        code = getattr(self._driver, function)(*arguments)
        if code:
            raise RuntimeError(f"CUDA failure {code}: {function} failed")

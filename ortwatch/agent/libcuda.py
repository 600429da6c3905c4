"""Call the CUDA driver to list the GPUs and to copy memory. Signatures and constants are those of cuda.h."""

from __future__ import annotations

import ctypes
import re
import sys
from typing import Any

from . import procfs

NO_DEVICE = 100
COMPUTE_MODE, CAPABILITY_MAJOR, CAPABILITY_MINOR = 20, 75, 76
EXCLUSIVE_PROCESS = 3
# The loader names the file that it missed, which may instead be one that libcuda needs.
NOT_FOUND = re.compile(r"libcuda\.so\.1: (cannot open shared object file: )?No such file")


class CudaError(Exception):
    """CUDA can't use any GPU. The message is a clause that says why."""

    def __init__(self, reason: str, code: int | None = None) -> None:
        super().__init__(reason)
        self.code = code


class Cuda:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            if sys.platform != "linux" or NOT_FOUND.search(str(error)):
                raise CudaError("there is no NVIDIA driver (libcuda.so.1 wasn't found)") from None
            raise CudaError(f"the NVIDIA driver can't be loaded ({error})") from None
        self._require("cuInit", 0)

    def gpus(self) -> list[dict[str, Any]]:
        count = ctypes.c_int()
        self._require("cuDeviceGetCount", ctypes.byref(count))
        if not count.value:
            raise CudaError("CUDA counts no GPU", NO_DEVICE)
        return [self.gpu(ordinal) for ordinal in range(count.value)]

    def gpu(self, ordinal: int) -> dict[str, Any]:
        device, name, memory = ctypes.c_int(), ctypes.create_string_buffer(256), ctypes.c_size_t()
        self._require("cuDeviceGet", ctypes.byref(device), ordinal)
        self._ask("cuDeviceGetName", name, len(name) - 1, device)
        self._ask("cuDeviceTotalMem_v2", ctypes.byref(memory), device)
        major, minor = self._attribute(CAPABILITY_MAJOR, device), self._attribute(CAPABILITY_MINOR, device)
        return {
            "name": name.value.decode(errors="replace") or "NVIDIA GPU",
            "uuid": self._uuid(device),
            "capability": f"{major}.{minor}" if major else None,
            "memory_mb": memory.value // 2**20 or None,
            "exclusive": self._attribute(COMPUTE_MODE, device) == EXCLUSIVE_PROCESS,
        }

    def _uuid(self, device: ctypes.c_int) -> str | None:
        # The second version, from CUDA 11.4, tells MIG instances apart.
        raw = ctypes.create_string_buffer(16)
        if not (self._ask("cuDeviceGetUuid_v2", raw, device) or self._ask("cuDeviceGetUuid", raw, device)):
            return None
        digits = raw.raw.hex()
        return "-".join(["GPU", digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]])

    def _attribute(self, attribute: int, device: ctypes.c_int) -> int:
        value = ctypes.c_int()
        self._ask("cuDeviceGetAttribute", ctypes.byref(value), attribute, device)
        return value.value

    def _ask(self, function: str, *arguments: object) -> bool:
        return procfs.call(self._library, function, *arguments) == 0

    def _require(self, function: str, *arguments: object) -> None:
        code = procfs.call(self._library, function, *arguments)
        if code is None:
            raise CudaError(f"libcuda.so.1 has no {function}")
        if code:
            raise CudaError(f"{function} gave error {code}", code)


class CudaMemory:
    """Copies memory to and from a GPU, which version 15 of ONNX Runtime's C API can't do."""

    def __init__(self, ordinal: int) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._driver.cuMemcpy.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
        device, self._context = ctypes.c_int(), ctypes.c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", ctypes.byref(device), ordinal)
        # The primary context is the one that CUDA's runtime, and so ONNX Runtime, has already made.
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(self._context), device)

    def copy(self, destination: object, source: object, size: int) -> None:
        """Copy bytes and wait for them to arrive. The driver infers the direction from the addresses."""
        self._call("cuCtxSetCurrent", self._context)
        self._call("cuMemcpy", destination, source, size)
        # A copy from pageable memory may return before it has arrived, and ONNX Runtime's stream won't wait for it.
        self._call("cuCtxSynchronize")

    def _call(self, function: str, *arguments: object) -> None:
        code = getattr(self._driver, function)(*arguments)
        if code:
            raise RuntimeError(f"CUDA failure {code}: {function} failed")

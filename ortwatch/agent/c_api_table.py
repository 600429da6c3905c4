"""Call ONNX Runtime's table of C functions through ctypes, and own the objects that they make."""

from __future__ import annotations

import ctypes
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_size_t, c_uint32, c_void_p
from typing import Any, Iterable

VERSION = 15
"""The API of ONNX Runtime 1.15, the first that can say how it was built and take a string with a NUL in it."""

# Each function's place in `struct OrtApi` of onnxruntime_c_api.h, which only ever grows, and its number of arguments.
FUNCTIONS = {
    "GetErrorCode": (1, 1),
    "GetErrorMessage": (2, 1),
    "CreateEnv": (3, 3),
    "DisableTelemetryEvents": (6, 1),
    "CreateSession": (7, 4),
    "Run": (9, 8),
    "CreateSessionOptions": (10, 1),
    "SetSessionExecutionMode": (13, 2),
    "EnableProfiling": (14, 2),
    "DisableMemPattern": (17, 1),
    "DisableCpuMemArena": (19, 1),
    "SetSessionLogSeverityLevel": (22, 2),
    "SetSessionGraphOptimizationLevel": (23, 2),
    "SetIntraOpNumThreads": (24, 2),
    "SetInterOpNumThreads": (25, 2),
    "SessionGetOutputCount": (31, 2),
    "SessionGetOutputName": (37, 4),
    "CreateRunOptions": (39, 1),
    "CreateTensorAsOrtValue": (48, 5),
    "GetTensorMutableData": (51, 2),
    "GetTensorElementType": (60, 2),
    "GetDimensionsCount": (61, 2),
    "GetDimensions": (62, 3),
    "GetTensorTypeAndShape": (65, 2),
    "GetValueType": (67, 2),
    "CreateMemoryInfo": (68, 5),
    "AllocatorFree": (76, 2),
    "GetAllocatorWithDefaultOptions": (78, 1),
    "GetValue": (80, 4),
    "GetValueCount": (81, 2),
    "ReleaseEnv": (92, 1),
    "ReleaseStatus": (93, 1),
    "ReleaseMemoryInfo": (94, 1),
    "ReleaseSession": (95, 1),
    "ReleaseValue": (96, 1),
    "ReleaseRunOptions": (97, 1),
    "ReleaseTensorTypeAndShapeInfo": (99, 1),
    "ReleaseSessionOptions": (100, 1),
    "SessionEndProfiling": (110, 3),
    "GetAvailableProviders": (125, 2),
    "ReleaseAvailableProviders": (126, 2),
    "GetStringTensorElementLength": (127, 3),
    "GetStringTensorElement": (128, 4),
    "AddSessionConfigEntry": (130, 3),
    "CreateAllocator": (131, 3),
    "ReleaseAllocator": (132, 1),
    "RunWithBinding": (133, 3),
    "CreateIoBinding": (134, 2),
    "ReleaseIoBinding": (135, 1),
    "BindInput": (136, 3),
    "BindOutputToDevice": (138, 3),
    "GetBoundOutputValues": (140, 4),
    "AddRunConfigEntry": (165, 3),
    "SessionOptionsAppendExecutionProvider_TensorRT_V2": (170, 2),
    "CreateTensorRTProviderOptions": (171, 1),
    "UpdateTensorRTProviderOptions": (172, 4),
    "ReleaseTensorRTProviderOptions": (174, 1),
    "HasValue": (192, 2),
    "SynchronizeBoundInputs": (202, 1),
    "SynchronizeBoundOutputs": (203, 1),
    "SessionOptionsAppendExecutionProvider_CUDA_V2": (204, 2),
    "CreateCUDAProviderOptions": (205, 1),
    "UpdateCUDAProviderOptions": (206, 4),
    "ReleaseCUDAProviderOptions": (208, 1),
    "SessionOptionsAppendExecutionProvider": (216, 5),
    "RegisterCustomOpsLibrary_V2": (228, 2),
    "GetResizedStringTensorElementBuffer": (252, 4),
    "GetBuildInfoString": (254, 0),
}
_RESULTS = {"GetErrorCode": ctypes.c_int, "GetErrorMessage": c_char_p, "GetBuildInfoString": c_char_p}
_ERROR_CODES = {
    1: "FAIL",
    2: "INVALID_ARGUMENT",
    3: "NO_SUCHFILE",
    6: "RUNTIME_EXCEPTION",
    7: "INVALID_PROTOBUF",
    9: "NOT_IMPLEMENTED",
    10: "INVALID_GRAPH",
    11: "EP_FAIL",
}


class _ApiBase(ctypes.Structure):
    _fields_ = (("GetApi", CFUNCTYPE(POINTER(c_void_p), c_uint32)), ("GetVersionString", CFUNCTYPE(c_char_p)))


class Handle:
    """An ONNX Runtime object that is released with its last reference. It keeps the objects that it `needs` alive."""

    def __init__(self, address: int, release: Any, needs: object = None) -> None:
        self._as_parameter_ = address
        self._release, self._needs = release, needs

    def __del__(self) -> None:
        self._release(self._as_parameter_)


class Api:
    def __init__(self, path: str) -> None:
        entry = getattr(ctypes.CDLL(path), "OrtGetApiBase", None)
        if entry is None:
            raise ImportError(f"{path} is not ONNX Runtime's library: it has no OrtGetApiBase")
        entry.restype = POINTER(_ApiBase)
        base = entry().contents
        self.version: str = base.GetVersionString().decode()
        table = base.GetApi(VERSION)
        if not table:
            raise ImportError(f"{path} is ONNX Runtime {self.version}, and ortwatch needs 1.{VERSION} or newer")
        # Every argument is a pointer, a size or an enum, and each of those travels as one machine word.
        self.functions: dict[str, Any] = {
            name: CFUNCTYPE(_RESULTS.get(name, c_void_p), *[c_void_p] * count)(table[slot])
            for name, (slot, count) in FUNCTIONS.items()
        }
        self.allocator = self.get("GetAllocatorWithDefaultOptions")

    def error(self, status: int) -> RuntimeError:
        """Turn a status into an error that is worded as the Python package words it, and release the status."""
        code = self.functions["GetErrorCode"](status)
        message = self.functions["GetErrorMessage"](status).decode(errors="replace")
        self.functions["ReleaseStatus"](status)
        return RuntimeError(f"[ONNXRuntimeError] : {code} : {_ERROR_CODES.get(code, 'ERROR')} : {message}")

    def call(self, name: str, *arguments: object) -> None:
        status = self.functions[name](*arguments)
        if status:
            raise self.error(status)

    def get(self, name: str, *arguments: object, kind: Any = c_size_t) -> int:
        """Call a function, and return the number or address that it writes to its last argument."""
        result = kind()
        self.call(name, *arguments, byref(result))
        return int(result.value)

    def text(self, name: str, *arguments: object) -> bytes:
        """Call a function that allocates a string, and return a copy of that string."""
        address = self.get(name, *arguments, self.allocator)
        text = ctypes.string_at(address)
        self.call("AllocatorFree", self.allocator, address)
        return text

    def own(self, kind: str, address: int, needs: object = None) -> Handle:
        return Handle(address, self.functions[f"Release{kind}"], needs)

    def create(self, kind: str, *arguments: object) -> Handle:
        return self.own(kind, self.get(f"Create{kind}", *arguments), needs=arguments)


def string_array(strings: Iterable[str]) -> ctypes.Array[c_char_p]:
    encoded = [string.encode() for string in strings]
    return (c_char_p * len(encoded))(*encoded)

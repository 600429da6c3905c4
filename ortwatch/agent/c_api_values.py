"""Convert tensors to and from the C API's values, on the host or on a GPU."""

from __future__ import annotations

import ctypes
import math
from ctypes import c_int, c_int64
from typing import Any, Callable

from .backend import Settings
from .c_api_table import Api, Handle
from .tensors import STRING, Map, Tensor, Tensors, byte_size, flatten

_SEQUENCE, _MAP = 2, 3
Copy = Callable[[Any, Any, int], object]
"""A function like memmove, which takes a destination, a source and a number of bytes."""


def allocate(api: Api, tensor: Tensor, allocator: Handle | int) -> Handle:
    """Return an unfilled value of this tensor's type and shape."""
    shape = (c_int64 * len(tensor.shape))(*tensor.shape)
    address = api.get("CreateTensorAsOrtValue", allocator, shape, len(shape), tensor.element)
    return api.own("Value", address, needs=allocator)


def fill(api: Api, value: Handle, tensor: Tensor, copy: Copy = ctypes.memmove) -> None:
    if tensor.element == STRING:
        for index, string in enumerate(tensor.strings()):
            data = string.encode()
            ctypes.memmove(api.get("GetResizedStringTensorElementBuffer", value, index, len(data)), data, len(data))
        return
    size = byte_size(tensor.element, tensor.shape)
    if size != len(tensor.data):
        raise ValueError(f"a tensor of shape {list(tensor.shape)} takes {size} bytes, not {len(tensor.data)}")
    if size:
        copy(api.get("GetTensorMutableData", value), bytes(tensor.data), size)


def to_value(api: Api, tensor: Tensor) -> Handle:
    value = allocate(api, tensor, api.allocator)
    fill(api, value, tensor)
    return value


def from_value(api: Api, value: Handle | int, copy: Copy = ctypes.memmove) -> Tensor:
    info = api.own("TensorTypeAndShapeInfo", api.get("GetTensorTypeAndShape", value))
    element = api.get("GetTensorElementType", info, kind=c_int)
    dimensions = (c_int64 * api.get("GetDimensionsCount", info))()
    api.call("GetDimensions", info, dimensions, len(dimensions))
    shape = list(dimensions)
    if element == STRING:
        return Tensor.of_strings(shape, [_string(api, value, index) for index in range(math.prod(shape))])
    data = bytearray(byte_size(element, shape))
    if data:
        copy(ctypes.byref(ctypes.c_char.from_buffer(data)), api.get("GetTensorMutableData", value), len(data))
    return Tensor(element, shape, data)


def read_outputs(api: Api, values: dict[str, Any], settings: Settings, copy: Copy = ctypes.memmove) -> Tensors:
    """Read the outputs that the settings ask for. `copy` is for tensors, since containers are always on the host."""
    tensors = {}
    for name, element in settings.outputs.items():
        if name in settings.containers:
            tensors.update(flatten(name, _from_container(api, values[name]), element))
        else:
            tensors[name] = from_value(api, values[name], copy)
    return tensors


def _from_container(api: Api, value: Handle | int) -> Tensor | Map | list[Any] | None:
    if not value or not api.get("HasValue", value, kind=c_int):
        return None
    kind = api.get("GetValueType", value, kind=c_int)
    if kind not in (_SEQUENCE, _MAP):
        return from_value(api, value)
    count = api.get("GetValueCount", value)
    parts = (api.own("Value", api.get("GetValue", value, index, api.allocator)) for index in range(count))
    if kind == _SEQUENCE:
        return [_from_container(api, part) for part in parts]
    keys, values = (from_value(api, part) for part in parts)  # A map is a std::map, so its keys are in order.
    return Map(keys.strings() if keys.element == STRING else list(memoryview(keys.data).cast("q")), values)


def _string(api: Api, value: Handle | int, index: int) -> str:
    buffer = ctypes.create_string_buffer(api.get("GetStringTensorElementLength", value, index))
    api.call("GetStringTensorElement", value, len(buffer), index, buffer)
    return buffer.raw.decode(errors="replace")

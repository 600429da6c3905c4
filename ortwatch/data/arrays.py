"""Read NumPy arrays from users' files, and convert them to and from the agent's tensors."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortwatch.agent.graph import LFS_FIX, LFS_POINTER
from ortwatch.agent.tensors import ELEMENT_BY_NAME, ELEMENTS, FOUR_BITS, NOT_IN_NUMPY, STRING, Tensor, Tensors
from ortwatch.records.finding import InputError
from ortwatch.records.model_file import Value

Array = NDArray[Any]
MAX_BYTES = 2 << 30
"""For the inputs of one inference, and for one array that has to be read whole."""
_SMALLER = "Use fewer samples, or an .npy file, which isn't read whole."


def dtype_of(element: int) -> np.dtype[Any]:
    name = ELEMENTS[element][0]
    if element in NOT_IN_NUMPY:
        import ml_dtypes

        kind: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(kind)
    return np.dtype(name)


def element_of(array: Array) -> int | None:
    return STRING if array.dtype.kind in "OUST" else ELEMENT_BY_NAME.get(array.dtype.name)


def is_tensor(value: Value) -> bool:
    return value.kind == "tensor" and value.element in (0, *ELEMENTS)


def is_readable(value: Value) -> bool:
    """Return whether an output can be read.

    ONNX Runtime's Python package can open a sequence, map or optional only if NumPy has the type inside it.
    """
    in_numpy = value.element in (0, *ELEMENTS) and value.element not in NOT_IN_NUMPY
    return is_tensor(value) or (value.kind in ("sequence", "map", "optional") and in_numpy)


def with_lost_type(array: Array, element: int) -> Array:
    """Restore the element type that an array lost when it was saved.

    NumPy saves bfloat16, float8 and int4 as bare bytes, and older versions of onnx save bfloat16 as uint16.
    """
    if element not in NOT_IN_NUMPY or array.dtype.itemsize != ELEMENTS[element][1]:
        return array
    lost = array.dtype.name.startswith("void") or array.dtype == np.uint16
    return array.view(dtype_of(element)) if lost else array


def type_name(element: int) -> str:
    return "string" if element == STRING else ELEMENTS[element][0]


def to_wire(arrays: Mapping[str, Array]) -> Tensors:
    return {name: _to_tensor(array) for name, array in arrays.items()}


def from_wire(tensors: Tensors) -> dict[str, Array]:
    return {name: _to_array(tensor).reshape(tensor.shape) for name, tensor in tensors.items()}


def _to_tensor(array: Array) -> Tensor:
    element = element_of(array)
    assert element is not None
    if element == STRING:
        return Tensor.of_strings(array.shape, _as_strings(array).ravel().tolist())
    if element in FOUR_BITS:
        halves = np.pad(array.ravel().view(np.uint8) & 0x0F, (0, array.size % 2))
        return Tensor(element, array.shape, (halves[::2] | halves[1::2] << 4).tobytes())
    return Tensor(element, array.shape, array.astype(array.dtype.newbyteorder("="), copy=False).tobytes())


def _to_array(tensor: Tensor) -> Array:
    if tensor.element == STRING:
        return np.array(tensor.strings(), dtype=object)
    if tensor.element in FOUR_BITS:
        pairs = np.frombuffer(tensor.data, np.uint8)
        halves: Array = np.stack([pairs & 0x0F, pairs >> 4], axis=1).ravel()
        return halves[: math.prod(tensor.shape)].view(dtype_of(tensor.element))
    return np.frombuffer(tensor.data, dtype_of(tensor.element))


def _as_strings(array: Array) -> Array:
    texts = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in array.ravel().tolist()]
    return np.array(texts, dtype=object).reshape(array.shape)


def read_array(path: Path, name: str) -> Array:
    """Read an .npy file, the array called `name` (or the only one) of an .npz file, or a tensor in a .pb file."""
    if path.suffix.lower() == ".pb":
        return read_tensor_proto(path)[1]
    start = _read(path, 64)
    try:
        if start.startswith(b"\x93NUMPY"):
            array: Array = np.load(path, mmap_mode="r", allow_pickle=False)
        elif start.startswith(b"PK"):
            array = _from_archive(path, name)
        else:
            raise InputError("bad-tensor-file", f"{path} is not an .npy, .npz or .pb file.", "Save it with np.save.")
    except InputError:
        raise
    except Exception as error:  # A damaged file raises the errors of zipfile, zlib, tokenize and ast, and others.
        pickled = "pickle" in str(error) or "Python objects" in str(error)
        cause = "holds Python objects, which are never unpickled" if pickled else f"is damaged or truncated ({error})"
        fix = "Save a plain array, such as np.array(values, dtype=str)." if pickled else "Save or copy it again."
        raise InputError("bad-tensor-file", f"{path} {cause}.", fix) from None
    return _as_strings(array) if element_of(array) == STRING else array


def read_tensor_proto(path: Path) -> tuple[str, Array]:
    import onnx

    if os.path.isfile(path) and os.path.getsize(path) > MAX_BYTES:
        raise InputError("too-large", f"{path} is over the limit of {MAX_BYTES >> 30} GB.", _SMALLER)
    data = _read(path, MAX_BYTES)
    try:
        tensor = onnx.TensorProto.FromString(data)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("its data is in another file")
        array = onnx.numpy_helper.to_array(tensor)
    except Exception as error:  # protobuf, onnx and NumPy each have their own.
        message = f"{path} is not a whole ONNX tensor ({error})."
        raise InputError("bad-tensor-file", message, "Write it with onnx.numpy_helper.from_array.") from None
    return tensor.name, _as_strings(array) if element_of(array) == STRING else array


def _read(path: Path, most: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(min(most, path.stat().st_size))
    except OSError as error:
        message = f"{path} can't be read: {error.strerror}."
        raise InputError("bad-tensor-file", message, "Check the path, which is relative to the suite's file.") from None
    if data.startswith(LFS_POINTER):
        raise InputError("bad-tensor-file", f"{path} is a Git LFS pointer, not the data.", LFS_FIX)
    return data


def _from_archive(path: Path, name: str) -> Array:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        if name not in archive.files and len(archive.files) != 1:
            message = f"{path} has no array called {name!r}, only {', '.join(archive.files) or 'none'}."
            raise InputError("input-name-mismatch", message, f"Save it with np.savez(file, **{{{name!r}: array}}).")
        if any(member.file_size > MAX_BYTES for member in archive.zip.infolist()):
            message = f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GB."
            raise InputError("too-large", message, _SMALLER)
        array = archive[name if name in archive.files else archive.files[0]]
    if not isinstance(array, np.ndarray):
        raise ValueError("a member is no array")
    return array

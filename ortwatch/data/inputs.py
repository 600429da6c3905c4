"""Fit a suite's inputs and expected outputs to a model's signature, or say why they don't fit."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ortwatch.agent.tensors import ELEMENTS, FOUR_BITS, NOT_IN_NUMPY, STRING
from ortwatch.data.arrays import (
    MAX_BYTES,
    Array,
    dtype_of,
    element_of,
    is_readable,
    is_tensor,
    read_array,
    read_tensor_proto,
    type_name,
    with_lost_type,
)
from ortwatch.data.decoders import decoder_of
from ortwatch.data.feeds import Column, Feeds, GeneratedInput, SampleSet, Stored
from ortwatch.data.toml_file import suggest, where_set
from ortwatch.records.finding import InputError
from ortwatch.records.model_file import ModelFile, Value
from ortwatch.records.suite import Model, Source

_BATCH_NAME = re.compile(r"batch|^[nb]$|^bs$", re.IGNORECASE)
# The first pattern that matches a dimension's name gives its size.
_DEFAULT_SIZES = [("seq|len|token", 128), ("height|width|^[hw]$", 224), ("channel|^c$", 3), ("", 32)]


def batch_axes(inputs: Sequence[Value], dims: Mapping[str, int]) -> dict[str, int]:
    """Return the axis of each input that carries a free batch, or nothing if the model's batch is fixed."""
    square = {dim for value in inputs for dim in value.shape or () if dim and (value.shape or ()).count(dim) > 1}
    free = {
        value.name: [
            (axis, dim)
            for axis, dim in enumerate(value.shape or ())
            if isinstance(dim, str) and value.dim_name(axis) not in dims and dim not in square
        ]
        for value in inputs
    }
    named = {name: axis for name, axes in free.items() for axis, dim in reversed(axes) if _BATCH_NAME.search(dim)}
    inner = {dim for axes in free.values() for axis, dim in axes if axis and dim}
    leading = {name: 0 for name, axes in free.items() if axes and axes[0][0] == 0 and axes[0][1] not in inner}
    return leading | named


def fixed_axes(inputs: Sequence[Value], dims: Mapping[str, int]) -> tuple[int, dict[str, int]]:
    """Return a model's fixed batch, and the inputs that start with it. A vector has no batch."""
    sizes = {
        value.name: first if isinstance(first := value.shape[0], int) else dims.get(value.dim_name(0), 0)
        for value in inputs
        if value.shape and len(value.shape) > 1
    }
    batch = next(iter(sizes.values()), 1) or 1
    return batch, {name: 0 for name, size in sizes.items() if size == batch}


def output_axis(output: Value) -> int:
    named = (axis for axis, dim in enumerate(output.shape or ()) if isinstance(dim, str) and _BATCH_NAME.search(dim))
    return next(named, 0)


def free_dims(inputs: Sequence[Value]) -> list[str]:
    return [
        value.dim_name(axis) for value in inputs for axis, dim in enumerate(value.shape or ()) if isinstance(dim, str)
    ]


def default_size(dim: str) -> int:
    return next(size for pattern, size in _DEFAULT_SIZES if re.search(pattern, dim, re.IGNORECASE))


Files = dict[str, tuple[Path, Array]]


def zoo_sets(model: Path, file: ModelFile) -> Iterator[tuple[Files, Files, str]]:
    """Read the `test_data_set_*` folders beside a model: each one's inputs, expected outputs and name."""
    for folder in _numbered(path for path in model.parent.glob("test_data_set_*") if path.is_dir()):
        inputs = _read(folder, "input", file.inputs)
        if missing := [value.name for value in file.inputs if value.name not in inputs]:
            message = f"{folder} has no file for the input {missing[0]!r} of {model}."
            raise InputError("input-name-mismatch", message, "Give it one input_N.pb for each input, in order.")
        yield inputs, _read(folder, "output", file.outputs), folder.name


def _read(folder: Path, role: str, values: Sequence[Value]) -> Files:
    paths = _numbered(folder.glob(f"{role}_*.pb"))
    if len(paths) > len(values):
        message = f"{folder} has {len(paths)} {role} files, and the model has {len(values)} {role}s."
        raise InputError("input-name-mismatch", message, "Keep each model's test data in a folder of its own.")
    by_position = {value.name: path for value, path in zip(values, paths, strict=False) if is_tensor(value)}
    tensors = {name: (path, *read_tensor_proto(path)) for name, path in by_position.items()}
    own_names = {own for _, own, _ in tensors.values()}
    named = len(own_names) == len(tensors) and own_names <= {value.name for value in values if is_tensor(value)}
    return {own if named else name: (path, array) for name, (path, own, array) in tensors.items()}


def _numbered(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: [int(number) for number in re.findall(r"\d+", path.name)])


def fit_inputs(model: Model, file: ModelFile) -> Feeds:
    _refuse_unsupported(model, file)
    _refuse_unbindable(model, file)
    _check_names(model, "input", model.inputs, file.inputs)
    _check_names(model, "output", model.expected, readable_outputs(file))
    fitter, sets = _read_sets(model, file)
    batch = max(fitter.batches)
    if (
        size := max(sum(column.size(batch) for column in sample_set.inputs.values()) for sample_set in sets)
    ) > MAX_BYTES:
        message = f"{model.origin}: a batch of {batch:,} for {model.name} takes {size / (1 << 30):,.1f} GB."
        raise InputError("too-large", message, f"Lower the batch or `dims`; the limit is {MAX_BYTES >> 30} GB.")
    generated = any(isinstance(column, GeneratedInput) and column.is_random for column in sets[0].inputs.values())
    return Feeds(fitter.batches, lambda: _read_sets(model, file)[1], fitter.guessed, generated)


def _read_sets(model: Model, file: ModelFile) -> tuple["_Fitter", tuple[SampleSet, ...]]:
    fitter = _Fitter(model, file)
    zoo = [] if model.inputs or model.expected or model.in_target else list(zoo_sets(Path(model.path), file))
    if zoo and not all(fitter.is_row_wise(inputs, expected) for inputs, expected, _ in zoo):
        fitter.keep_whole(zoo[0][0])
    given = zoo or [(_read_files(model.inputs), _read_files(model.expected), "")]
    return fitter, tuple(fitter.fit(*sample_set) for sample_set in given)


def readable_outputs(file: ModelFile) -> list[Value]:
    return [value for value in file.outputs if is_readable(value)]


def unreadable_outputs(file: ModelFile) -> list[str]:
    return [value.name for value in file.outputs if not is_readable(value)]


def _refuse_unsupported(model: Model, file: ModelFile) -> None:
    if not file.outputs:
        raise InputError("model-file-invalid", f"{model.path} has no outputs.", "Export it again.")
    unfed = [("input", value) for value in file.inputs if value.kind != "tensor" or value.element not in ELEMENTS]
    unread = [] if readable_outputs(file) else [("output", value) for value in file.outputs]
    for role, value in unfed + unread:
        kind = f"ONNX's element type {value.element}" if value.kind == "tensor" else f"the type {value.kind}"
        message = f"{model.path}: the {role} {value.name!r} has {kind}, which is unsupported."
        raise InputError("unsupported", message, "Export the model with plain tensors for its inputs and outputs.")


def _refuse_unbindable(model: Model, file: ModelFile) -> None:
    """Refuse the types that IO binding can't handle.

    ONNX Runtime's Python package can't copy these types to or from a device, which is no fault of the target's.
    """
    modes = [mode for mode in model.modes if mode in ("device", "cuda-graph")]
    tensors = [value for value in (*file.inputs, *file.outputs) if value.kind == "tensor"]
    values = [value for value in tensors if value.element in (STRING, *NOT_IN_NUMPY)]
    if modes and values:
        what = f"{values[0].name!r} of {model.name} is {type_name(values[0].element)}"
        message = f"{model.origin}: {what}, which is unsupported in the mode {modes[0]}."
        raise InputError("unsupported", message, 'Give this model modes = "host".')


def _check_names(model: Model, role: str, given: Iterable[str], values: Sequence[Value]) -> None:
    known = [value.name for value in values]
    for name in given:
        if name not in known:
            message = f"{where_set(model, name)}: {model.name} has no {role} {name!r}."
            raise InputError("input-name-mismatch", message, suggest(name, known))


def _read_files(sources: dict[str, Source]) -> Files:
    return {name: (source, read_array(source, name)) for name, source in sources.items() if isinstance(source, Path)}


class _Fitter:
    def __init__(self, model: Model, file: ModelFile) -> None:
        self._model, self._file = model, file
        self._axes = batch_axes(file.inputs, model.dims)
        self.batches = model.batches
        self.guessed: dict[str, int] = {}
        self._decoder = decoder_of(file.inputs)
        self._fixed = not self._axes
        if self._fixed:
            batch, self._axes = fixed_axes(file.inputs, model.dims)
            self.batches = (batch,)

    def is_row_wise(self, inputs: Files, expected: Files) -> bool:
        """Return whether a test set can be cut into samples: the model and all its outputs have a free batch."""
        axes = batch_axes(self._file.inputs, self._model.dims)
        outputs = {value.name: value for value in self._file.outputs}
        output_axes = {name: output_axis(outputs[name]) for name in expected}
        rows = {inputs[name][1].shape[axis : axis + 1] for name, axis in axes.items()}
        rows |= {expected[name][1].shape[axis : axis + 1] for name, axis in output_axes.items()}
        declared = [(outputs[name].shape or (0,))[axis] for name, axis in output_axes.items()]
        return bool(axes) and len(rows) == 1 and rows != {(0,)} and all(isinstance(dim, str) for dim in declared)

    def keep_whole(self, inputs: Files) -> None:
        """Run the test sets as they are, at their own batch."""
        rows = [size for name, axis in self._axes.items() for size in inputs[name][1].shape[axis : axis + 1]]
        self.batches, self._axes = (max(rows[:1], default=1) or 1,), {}

    def fit(self, inputs: Files, expected: Files, name: str) -> SampleSet:
        dims = dict(self._model.dims)
        stored = {
            value.name: self._stored(value, *inputs[value.name], dims)
            for value in self._file.inputs
            if value.name in inputs
        }
        counts = {key: column.samples for key, column in stored.items() if column.samples > 1}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{key!r} has {count} in {inputs[key][0]}" for key, count in counts.items())
            message = f"The inputs of {self._model.name} differ in their number of samples: {listed}."
            raise InputError("input-shape-mismatch", message, "Give each file one row for each sample.")
        columns: dict[str, Column] = {
            value.name: stored.get(value.name) or self._generated(value, dims) for value in self._file.inputs
        }
        answers = {key: Stored(np.array(value)) for key, value in self._model.expected.items() if key not in expected}
        for value in self._file.outputs:
            if value.name in expected:
                answers[value.name] = self._answer(value, *expected[value.name], max(counts.values(), default=1))
        return SampleSet(columns, answers, name)

    def _stored(self, value: Value, path: Path, array: Array, dims: dict[str, int]) -> Stored:
        """Fit a file's values to an input, and note in `dims` the free dimensions that they settle."""
        wanted = f"the input {value.name!r} of {self._model.name}"
        array = with_lost_type(array, value.element)
        if element_of(array) != value.element:
            message = f"{path} holds {array.dtype.name}, and {wanted} is {type_name(value.element)}."
            kind = "str" if value.element == STRING else repr(type_name(value.element))
            raise InputError("input-dtype-mismatch", message, f"Save it as array.astype({kind}).")
        axis = self._axes.get(value.name)
        if value.shape is None:
            return Stored(array)
        fitted = np.expand_dims(array, axis) if axis is not None and array.ndim == len(value.shape) - 1 else array
        fits = fitted.ndim == len(value.shape) and all(
            size > 0
            if at == axis
            else size == (dim if isinstance(dim, int) else dims.setdefault(value.dim_name(at), size))
            for at, (dim, size) in enumerate(zip(value.shape, fitted.shape, strict=True))
        )
        if not fits:
            settled = "".join(
                f", with {dim} = {dims[dim]}" for dim in value.shape if isinstance(dim, str) and dim in dims
            )
            message = f"{path} has the shape {array.shape}, and {wanted} takes {value.shape_text}{settled}."
            raise InputError("input-shape-mismatch", message, "Save it in that shape, with samples along the batch.")
        return Stored(fitted, axis)

    def _generated(self, value: Value, dims: dict[str, int]) -> GeneratedInput:
        constant, axis = self._model.inputs.get(value.name), self._axes.get(value.name)
        assert not isinstance(constant, Path)
        what = f"the input {value.name!r} of {self._model.name}"
        if value.shape is None and constant is None:
            message = f"{self._model.origin}: {what} has no shape."
            raise InputError("input-shape-mismatch", message, "Give it a file in a suite's `inputs`.")
        if constant is not None and not _holds(value.element, constant):
            where = where_set(self._model, value.name)
            message = f"{where}: {what} is {type_name(value.element)}, which can't hold {constant!r}."
            raise InputError("input-dtype-mismatch", message, "Give it a constant of that type, or a file.")
        sizes, linked = [], self._decoder.sizes(dims) if self._decoder else {}
        if self._decoder and constant is None and "use_cache" in value.name:
            constant = int(linked[self._decoder.past[0]] > 0)  # A merged decoder has a branch for its first step.
        for at, dim in enumerate(value.shape or ()):
            if isinstance(dim, str) and at != axis:
                name = value.dim_name(at)
                dim = dims[name] if name in dims else self.guessed.setdefault(name, linked.get(name, default_size(dim)))
            sizes.append(dim if isinstance(dim, int) else 1)
        return GeneratedInput(value.name, value.element, tuple(sizes), axis, constant)

    def _answer(self, value: Value, path: Path, array: Array, samples: int) -> Stored:
        array = with_lost_type(array, value.element)
        if element_of(array) is None or (value.element and (element_of(array) == STRING) != (value.element == STRING)):
            message = f"{path} holds {array.dtype.name}, which the output {value.name!r} can't be compared with."
            raise InputError("input-dtype-mismatch", message, "Save it in the output's type.")
        axis = output_axis(value)
        if self._axes and samples == 1 and _is_one_row(array, value, axis):
            array = np.expand_dims(array, axis)
        # One sample is repeated to fill a fixed batch, and so is its answer. Otherwise that batch is one inference.
        declared = value.shape or ()
        repeated = samples == 1 and declared[:1] == self.batches and array.shape == (1, *declared[1:])
        if not self._axes or (self._fixed and samples in (1, *self.batches) and not repeated):
            return Stored(array)
        if array.ndim <= axis or array.shape[axis] != samples:
            message = (
                f"{path} has the shape {array.shape}, and the inputs of {self._model.name} have {samples} samples."
            )
            raise InputError("input-shape-mismatch", message, "Give it one row for each sample of the input files.")
        return Stored(array, axis)


def _is_one_row(array: Array, value: Value, axis: int) -> bool:
    dims = [dim for at, dim in enumerate(value.shape or ()) if at != axis]
    return (
        bool(value.shape)
        and len(dims) == array.ndim
        and all(isinstance(dim, str) or dim == size for dim, size in zip(dims, array.shape, strict=True))
    )


def _holds(element: int, constant: bool | int | float) -> bool:
    dtype = dtype_of(element)
    if element in FOUR_BITS:
        return constant in (range(16) if dtype.name == "uint4" else range(-8, 8))
    if dtype.kind in "iu":
        return float(constant).is_integer() and np.iinfo(dtype).min <= constant <= np.iinfo(dtype).max
    if element == STRING or dtype.kind == "b":
        return element != STRING and constant in (0, 1)
    with np.errstate(over="ignore"):
        return bool(np.isfinite(np.array(float(constant)).astype(dtype)) == np.isfinite(float(constant)))

"""The ONNX model zoo's layout: `test_data_set_*/input_*.pb` and `output_*.pb` beside a model."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ortwatch.data.arrays import Array, is_tensor, read_tensor_proto
from ortwatch.records.finding import InputError
from ortwatch.records.model_file import ModelFile, Value

Files = dict[str, tuple[Path, Array]]


def zoo_sets(model: Path, file: ModelFile) -> Iterator[tuple[Files, Files, str]]:
    """Each set's inputs and expected outputs, by the model's names for them, and its own name."""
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

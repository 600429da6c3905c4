"""Provide the built-in suites, each kept as an ordinary suite in a folder of the cache.

A file appears whole or not at all, and a sound one is never touched, so a run can read while another mends.
"""

import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from ortwatch.agent.files import file_hash
from ortwatch.data import ztf
from ortwatch.data.ztf import ACAI, BTSBOT, TensorNames
from ortwatch.records.finding import MeasureError

# Raise this when the models change, or caches keep the old ones.
REVISION = 1
NAMES = (*(f"demo_acai_{letter}" for letter in "hnvob"), "demo_btsbot")
NOTE = "The demo models are untrained stand-ins with the shapes of the ZTF classifiers, so their scores mean nothing."
# Those of the real models. ONNX Runtime 1.16 reads up to 9 and 19.
IR_VERSION, OPSET = 8, 15


class Layers:
    """A graph under construction. Each method adds to it and returns the name of its result."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.RandomState(seed)  # NumPy keeps this generator's stream fixed
        self.nodes: list[tuple[str, list[str], str, dict[str, Any]]] = []
        self.constants: dict[str, NDArray[np.float32]] = {}

    def node(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append((operator, list(inputs), output, attributes))
        return output

    def constant(self, values: NDArray[np.float64]) -> str:
        name = f"weights_{len(self.constants)}"
        self.constants[name] = values.astype(np.float32)
        return name

    def weights(self, *shape: int, gain: float = math.sqrt(2)) -> NDArray[np.float64]:
        """He's scaling (arXiv:1502.01852), outputs first. Each output's weights sum to 0, so that what follows
        depends on how the inputs vary and not on their mean."""
        values = self.random.normal(0, gain / math.sqrt(math.prod(shape[1:])), (shape[0], math.prod(shape[1:])))
        values -= values.mean(axis=1, keepdims=True)
        return values.reshape(shape)

    def bias(self, size: int) -> str:
        return self.constant(self.random.uniform(0, 0.1, size))

    def dense(self, x: str, before: int, after: int, activation: str = "Relu", output: str = "") -> str:
        x = self.node("MatMul", x, self.constant(self.weights(after, before).T))
        return self.node(activation, self.node("Add", x, self.bias(after)), output=output)

    def convolution(self, x: str, before: int, after: int, size: int) -> str:
        weights = self.constant(self.weights(after, before, size, size))
        x = self.node("Conv", x, weights, self.bias(after), kernel_shape=[size] * 2, pads=[size // 2] * 4)
        return self.node("Relu", x)

    def separable(self, x: str, before: int, after: int) -> str:
        weights = self.constant(self.weights(before, 1, 3, 3, gain=1))
        return self.convolution(self.node("Conv", x, weights, kernel_shape=[3, 3], group=before), before, after, 1)

    def pool(self, x: str, size: int) -> str:
        return self.node("MaxPool", x, kernel_shape=[size] * 2, strides=[size] * 2)


def demo_model(name: str) -> bytes:
    """Build an untrained stand-in for a ZTF model. The same name always gives the same model."""
    layers = Layers(zlib.crc32(name.encode()))
    signature, add_layers = (BTSBOT, _btsbot) if name == "demo_btsbot" else (ACAI, _acai)
    add_layers(layers)
    return _serialise(name, layers, signature)


def _acai(layers: Layers) -> None:
    x = layers.node("Transpose", ACAI.images, perm=[0, 3, 1, 2])
    x = layers.pool(layers.separable(layers.separable(x, 3, 16), 16, 16), 2)
    x = layers.pool(layers.separable(layers.separable(x, 16, 32), 32, 32), 2)
    images = layers.node("Flatten", layers.node("GlobalAveragePool", x))
    features = layers.dense(layers.dense(ACAI.features, 25, 64), 64, 32)
    x = layers.dense(layers.node("Concat", features, images, axis=1), 64, 16)
    layers.dense(x, 16, 1, "Sigmoid", ACAI.score)


def _btsbot(layers: Layers) -> None:
    x = layers.node("Transpose", BTSBOT.images, perm=[0, 3, 1, 2])
    x = layers.pool(layers.convolution(layers.convolution(x, 3, 32, 5), 32, 32, 5), 2)
    x = layers.pool(layers.convolution(layers.convolution(x, 32, 64, 5), 64, 64, 5), 4)
    images = layers.node("Flatten", layers.node("Transpose", x, perm=[0, 2, 3, 1]))
    features = layers.dense(layers.dense(BTSBOT.features, 25, 128), 128, 128)
    x = layers.dense(layers.node("Concat", images, features, axis=1), 7 * 7 * 64 + 128, 8)
    layers.dense(x, 8, 1, "Sigmoid", BTSBOT.score)


def _serialise(name: str, layers: Layers, signature: TensorNames) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    features, images, score = (
        helper.make_tensor_value_info(tensor, TensorProto.FLOAT, ["batch", *shape])
        for tensor, shape in [(signature.features, [25]), (signature.images, [63, 63, 3]), (signature.score, [1])]
    )
    graph = helper.make_graph(
        [
            helper.make_node(op, inputs, [output], output, **attributes)
            for op, inputs, output, attributes in layers.nodes
        ],
        name,
        [images, features] if signature is BTSBOT else [features, images],
        [score],
        [numpy_helper.from_array(values, constant) for constant, values in layers.constants.items()],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    built = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets, producer_name="ortwatch")
    return bytes(built.SerializeToString())


def demo_suite(cache: Path) -> Path:
    """Return the path of the `demo` suite, whose models are generated on first use and need no network."""
    folder = cache / f"demo-{REVISION}"
    with _locked(folder):
        for name in NAMES:
            # The bytes may depend on the version of onnx, so the hash is noted rather than pinned.
            path, noted = folder / f"{name}.onnx", folder / f"{name}.sha256"
            if not path.is_file() or _read(noted) != file_hash(str(path)).encode():
                _write(path, demo_model(name))
                _write(noted, file_hash(str(path)).encode())
        entries = [[f'path = "{name}.onnx"'] for name in NAMES]
        return _write_suite(folder / "demo.toml", entries, f'note = "{NOTE}"')


def ztf_suite(cache: Path) -> Path:
    """Return the path of the `ztf` suite, whose models are downloaded on first use."""
    return _with_ztf_models(cache, "ztf.toml")


def boom_suite(cache: Path) -> Path:
    """Return the path of the `boom` suite, which runs the ZTF models as that broker does."""
    return _with_ztf_models(cache, "boom.toml", *ztf.BOOM_SETTINGS)


def _with_ztf_models(cache: Path, name: str, *settings: str) -> Path:
    folder = cache / f"ztf-{ztf.COMMIT[:12]}"
    with _locked(folder):
        for model in ztf.MODELS:
            if not (path := folder / model.file).is_file() or file_hash(str(path)) != model.sha256:
                _write(path, ztf.download(model))
        return _write_suite(folder / name, map(ztf.suite_entry, ztf.MODELS), *settings)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        with FileLock(folder / ".lock"):
            yield
    except OSError as error:
        raise MeasureError(
            "cache-unwritable",
            f"The built-in suite can't be kept in {folder}: {error}.",
            "Make that folder writable, or set ORTWATCH_HOME to one that is.",
        ) from error


def _write_suite(path: Path, entries: Iterable[list[str]], *settings: str) -> Path:
    lines = [*settings, "threads = 1", "together = true"]
    for entry in entries:
        lines += ["", "[[models]]", *entry]
    content = "\n".join([*lines, ""]).encode()
    if _read(path) != content:
        _write(path, content)
    return path


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _write(path: Path, content: bytes) -> None:
    partial = path.with_name(".partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

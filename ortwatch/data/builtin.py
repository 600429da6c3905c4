"""The built-in suites, each kept as an ordinary suite in a folder of the cache.

A file appears whole or not at all, and a sound one is never touched, so a run can read while another mends.
"""

import fcntl
import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ortwatch.data import demo, ztf
from ortwatch.records.finding import MeasureError


def demo_suite(cache: Path) -> Path:
    """The path of the `demo` suite, whose models are generated on first use."""
    folder = cache / f"demo-{demo.REVISION}"
    with _turn_in(folder):
        for name in demo.NAMES:
            # The bytes may depend on the version of onnx, so the hash is noted rather than pinned.
            path, noted = folder / f"{name}.onnx", folder / f"{name}.sha256"
            if _read(noted) != _sha256(_read(path)).encode():
                model = demo.model(name)
                _write(path, model)
                _write(noted, _sha256(model).encode())
        entries = [[f'path = "{name}.onnx"'] for name in demo.NAMES]
        return _write_suite(folder / "demo.toml", entries, f'note = "{demo.NOTE}"')


def ztf_suite(cache: Path) -> Path:
    """The path of the `ztf` suite, whose models are downloaded on first use."""
    folder = cache / f"ztf-{ztf.COMMIT[:12]}"
    with _turn_in(folder):
        for model in ztf.MODELS:
            if _sha256(_read(folder / model.file)) != model.sha256:
                _write(folder / model.file, ztf.download(model))
        return _write_suite(folder / "ztf.toml", map(ztf.suite_entry, ztf.MODELS))


@contextmanager
def _turn_in(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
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


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

"""Load the tables that ship with ortwatch: versions.toml and signatures.toml."""

import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from ortwatch.records.serial import record_of
from ortwatch.verdicts.log_search import Signature


def numbers(version: str | None) -> tuple[int, ...]:
    """Return a version's leading numbers. It also reads what `packaging` refuses, such as the architecture 100f."""
    match = re.match(r"\d+(\.\d+)*", version or "")
    return tuple(map(int, match[0].split("."))) if match else ()


@dataclass(frozen=True)
class CudaRelease:
    major: int
    driver: str
    lowest: int
    later: tuple[str, ...]
    """What ONNX Runtime opens only when an operator needs it."""
    cudnn_package: str
    tensorrt_package: str
    packages: dict[str, str]


@dataclass(frozen=True)
class CudnnRelease:
    first: str
    lowest: int
    parts: tuple[str, ...] = ()


@dataclass(frozen=True)
class OrtRelease:
    first: str
    release: str
    cuda: int
    cudnn: int
    pythons: tuple[str, str]
    """The oldest and the newest that it has a wheel for."""
    native: tuple[str, ...]
    ptx: tuple[str, ...]


@dataclass(frozen=True)
class Versions:
    numpy_2_from: str
    cuda: tuple[CudaRelease, ...]
    cudnn: tuple[CudnnRelease, ...]
    onnxruntime: tuple[OrtRelease, ...]
    onnxruntime_aarch64: tuple[OrtRelease, ...]

    def wheels_for(self, machine: str | None) -> tuple[OrtRelease, ...]:
        return {"x86_64": self.onnxruntime, "aarch64": self.onnxruntime_aarch64}.get(machine or "", ())

    def of_cuda(self, major: int | None) -> CudaRelease | None:
        return next((release for release in self.cuda if release.major == major), None)

    def of_cudnn(self, version: str | None) -> CudnnRelease | None:
        return next((release for release in reversed(self.cudnn) if numbers(version) >= numbers(release.first)), None)

    def of_onnxruntime(self, version: str | None) -> OrtRelease | None:
        """Return the entry for a release, or None if it is older or newer than the tables."""
        if self.is_newer(version):
            return None
        return next(
            (release for release in reversed(self.onnxruntime) if numbers(version) >= numbers(release.first)), None
        )

    def cudnn_requirement(self, cuda: CudaRelease, major: int, capabilities: Collection[int]) -> str:
        """Return a requirement for that major version of cuDNN, below any release that dropped one of the GPUs."""
        later = [cudnn for cudnn in self.cudnn if numbers(cudnn.first) > (major, 0)]
        dropped = [cudnn.first for cudnn in later if any(gpu < cudnn.lowest for gpu in capabilities)]
        return f"{cuda.cudnn_package}>={major},<{min([str(major + 1), *dropped], key=numbers)}"

    def is_newer(self, version: str | None) -> bool:
        return numbers(version)[:2] > numbers(self.onnxruntime[-1].release)[:2]

    def needs_numpy_1(self, version: str | None) -> bool:
        return () < numbers(version) < numbers(self.numpy_2_from)


@cache
def load_versions() -> Versions:
    return record_of(Versions, tomllib.loads(files("ortwatch.data").joinpath("versions.toml").read_text("utf-8")))


@cache
def load_signatures() -> tuple[Signature, ...]:
    """Return every failure signature, root causes first."""
    document = tomllib.loads(files("ortwatch.data").joinpath("signatures.toml").read_text(encoding="utf-8"))
    return tuple(_signature(entry, document) for entry in document["signature"])


def _signature(entry: dict[str, Any], document: dict[str, Any]) -> Signature:
    patterns = entry.pop("patterns", [])
    for key, forms in document["forms"].items():
        if value := entry.pop(key, None):
            patterns += [form.replace("@", f"(?:{value})") for form in forms]
    entry["patterns"] = patterns
    facts = document["fact"] if entry.get("facts") else []
    entry["details"] = [*entry.get("details", []), *(pattern for fact in facts for pattern in fact["patterns"])]
    entry["facts"] = [fact["says"] for fact in facts]
    return Signature(**{key: _expand(value, document["terms"]) for key, value in entry.items()})


def _expand(value: Any, terms: dict[str, str]) -> Any:
    if isinstance(value, list):
        return tuple(_expand(item, terms) for item in value)
    return re.sub(r"<<(\w+)>>", lambda term: terms[term[1]], value) if isinstance(value, str) else value

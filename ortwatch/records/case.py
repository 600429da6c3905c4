"""Define a case: one model on one provider, with everything else that shapes its timing."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Literal

Mode = Literal["host", "device", "cuda-graph", "alternating"]
Optimisation = Literal["none", "basic", "extended", "all"]

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "webgpu": "WebGpuExecutionProvider",
    "openvino": "OpenVINOExecutionProvider",
}
NVIDIA_PROVIDERS = ("cuda", "tensorrt")


@dataclass(frozen=True)
class Case:
    suite: str
    model: str
    provider: str
    batch: int
    mode: Mode = "host"
    threads: int | None = None
    optimisation: Optimisation = "all"
    options: dict[str, str] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)

    @property
    def key(self) -> str:
        """Return the case's identity. Histories store it, so a new field may join it only when not at its default."""
        identity = [self.suite, self.model, self.provider, self.batch, self.mode]
        settings = [self.threads, self.optimisation, self.options, self.dims]
        return hashlib.sha256(json.dumps([identity, settings], sort_keys=True).encode()).hexdigest()

    @property
    def title(self) -> str:
        return f"{self.provider} {self.model} batch {self.batch}" + ("" if self.mode == "host" else f" {self.mode}")

    @property
    def ort_provider(self) -> str:
        return PROVIDERS.get(self.provider, self.provider)

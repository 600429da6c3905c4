"""Define a case: one model on one provider, with everything else that shapes its timing."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Literal

Mode = Literal["host", "device", "cuda-graph", "alternating"]
Optimisation = Literal["none", "basic", "extended", "layout", "all"]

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
    session: dict[str, Any] = field(default_factory=dict)
    """The keys of `[session]` that aren't at ONNX Runtime's defaults."""
    concurrency: int = 1
    """How many callers share the session."""

    @property
    def key(self) -> str:
        """Return the case's identity. Histories store it, so a new field may join it only when not at its default."""
        identity = [self.suite, self.model, self.provider, self.batch, self.mode]
        settings: list[object] = [self.threads, self.optimisation, self.options, self.dims]
        if self.session or self.concurrency > 1:
            settings += [self.session, self.concurrency]
        return hashlib.sha256(json.dumps([identity, settings], sort_keys=True).encode()).hexdigest()

    @property
    def title(self) -> str:
        mode = "" if self.mode == "host" else f" {self.mode}"
        callers = f" with {self.concurrency} callers" if self.concurrency > 1 else ""
        return f"{self.provider} {self.model} batch {self.batch}{mode}{callers}"

    @property
    def busy_threads(self) -> int | None:
        """Return how many threads can compute at once, or None if ONNX Runtime chooses."""
        if self.session.get("execution_mode") == "parallel" or not self.threads:
            return None
        return self.threads + self.concurrency - 1  # Each caller's own thread works too.

    @property
    def ort_provider(self) -> str:
        return PROVIDERS.get(self.provider, self.provider)

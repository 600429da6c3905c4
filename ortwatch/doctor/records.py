"""Define the evidence that doctor gathers in a target, and the diagnosis that it makes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from ortwatch.records.environment import Environment
from ortwatch.records.finding import Finding


@dataclass(frozen=True)
class Library:
    path: str | None = None
    """Where the loader finds the library."""
    real: str | None = None
    needs: tuple[str, ...] = ()
    elsewhere: tuple[str, ...] = ()
    """The folders that hold the library but that the loader doesn't search."""

    @property
    def is_anywhere(self) -> bool:
        return bool(self.path or self.elsewhere)


@dataclass(frozen=True)
class ProviderLibrary:
    needs: tuple[str, ...] = ()
    native: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    is_plugin: bool = False


@dataclass(frozen=True)
class Evidence:
    place: Literal["host", "docker", "podman", "pod"] = "host"
    devices: tuple[str, ...] = ()
    denied: tuple[str, ...] = ()
    """The device files that this user can't open."""
    cards: int = 0
    """The number of NVIDIA cards on the PCI bus."""
    tegra: bool = False
    kernel_module: str | None = None
    nvml_error: int | None = None
    """What nvmlInit returned; None without NVML."""
    nvml_gpus: int = 0
    cuda_error: int | None = None
    cuda_failure: str | None = None
    """Why CUDA can't use any GPU. It may be set when `cuda_error` has no number."""
    cores: int | None = None
    """The host's physical cores, where they are known."""
    runtime_folder: str | None = None
    providers: dict[str, ProviderLibrary] = field(default_factory=dict)
    libraries: dict[str, Library] = field(default_factory=dict)

    def library(self, name: str) -> Library:
        return self.libraries.get(name, Library())


@dataclass(frozen=True)
class CheckResult:
    name: str = field(default="", kw_only=True)
    """Filled in from the table of checks."""
    state: Literal["good", "broken", "not checked"]
    detail: str
    findings: tuple[Finding, ...] = ()

    @classmethod
    def of(cls, detail: str, findings: Sequence[Finding] = ()) -> Self:
        broken = any(finding.severity == "error" for finding in findings)
        return cls("broken" if broken else "good", detail, tuple(findings))


@dataclass(frozen=True)
class Diagnosis:
    provider: str
    environment: Environment
    checks: tuple[CheckResult, ...]
    has_gpu: bool
    """Whether the target was granted a GPU, working or not."""
    asked_for: bool = True
    """Whether the provider has to work."""
    notes: tuple[Finding, ...] = ()
    """Findings about the choices that were made in starting the target."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Return all findings with the errors first, each group in the order of the checks."""
        found = [finding for check in self.checks for finding in check.findings]
        return tuple(sorted([*found, *self.notes], key=lambda finding: finding.severity != "error"))

    @property
    def works(self) -> bool:
        return self.checks[-1].state == "good"

"""What every link is judged from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.environment import Environment
from ortwatch.records.evidence import Evidence, Library, Link, ProviderLibrary
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Failure
from ortwatch.records.signature import Signature
from ortwatch.records.versions import CudaRelease, Versions, numbers
from ortwatch.verdicts.fitting import Fit, best_fit, capability_number, compiles_ptx, runs_native
from ortwatch.verdicts.logs import named_errors

GPU_WHEEL = "onnxruntime-gpu"
NO_DEVICE = 100


@dataclass(frozen=True)
class Subject:
    provider: str
    environment: Environment
    evidence: Evidence
    import_failure: Failure | None
    versions: Versions
    signatures: Sequence[Signature]
    refusal: str | None = None
    """Why the container's engine granted no GPU."""

    @property
    def needs_nvidia(self) -> bool:
        return self.provider in NVIDIA_PROVIDERS

    @property
    def wheels(self) -> dict[str, str]:
        """The installed packages that each put a module `onnxruntime` in place."""
        flavours = ("", "-gpu", "-openvino", "-directml", "-rocm", "-migraphx", "-training", "-qnn", "-webgpu")
        packages = self.environment.packages
        return {name: packages[name] for flavour in flavours if (name := f"onnxruntime{flavour}") in packages}

    @property
    def version(self) -> str | None:
        """The GPU wheel's, even when another has overwritten it. Known from a wheel that won't import."""
        return self.wheels.get(GPU_WHEEL) or self.environment.onnxruntime or next(iter(self.wheels.values()), None)

    @property
    def runtime(self) -> str:
        return " ".join(filter(None, [GPU_WHEEL if GPU_WHEEL in self.wheels else "ONNX Runtime", self.version]))

    @property
    def cuda_provider(self) -> ProviderLibrary | None:
        return self.evidence.providers.get("cuda")

    @property
    def cuda_major(self) -> int | None:
        """The CUDA that the provider's binary was linked against."""
        needs = self.cuda_provider.needs if self.cuda_provider else ()
        majors = (
            numbers(name.partition(".so.")[2])[:1] for name in needs if name.startswith(("libcudart.", "libcublas."))
        )
        return next((major[0] for major in majors if major), None)

    @property
    def cuda(self) -> CudaRelease | None:
        return self.versions.of_cuda(self.cuda_major)

    @property
    def capabilities(self) -> list[int]:
        return [number for gpu in self.environment.gpus if (number := capability_number(gpu.capability))]

    @property
    def libcuda(self) -> Library:
        return self.evidence.library("libcuda.so.1")

    @property
    def libcuda_version(self) -> str | None:
        """The driver names its library after itself. On WSL and Jetson the name is libcuda.so.1.1, and says nothing."""
        version = (self.libcuda.real or "").rpartition(".so.")[2]
        return version if numbers(version) > (100,) else None

    @property
    def driver(self) -> str | None:
        """A forward-compatibility libcuda that starts makes up for an older kernel module, so its version counts."""
        starts = not self.evidence.cuda_failure or self.evidence.cuda_error == NO_DEVICE
        return (self.libcuda_version if starts else None) or self.environment.driver

    @property
    def driver_is_too_old(self) -> bool:
        """A Jetson's driver is numbered apart."""
        return bool(self.cuda and not self.evidence.tegra and () < numbers(self.driver) < numbers(self.cuda.driver))

    def lacks_code_for(self, capability: int) -> bool:
        code = self.cuda_provider or ProviderLibrary()
        runs = runs_native(code.native, capability) or compiles_ptx(code.ptx, capability)
        return bool(code.native or code.ptx) and not runs

    @property
    def fit(self) -> Fit | None:
        """The tables are of the wheels for x86-64."""
        if self.environment.machine != "x86_64":
            return None
        return best_fit(self.versions, self.driver, self.capabilities, self.environment.python)

    @property
    def is_to_be_replaced(self) -> bool:
        """Whether this ONNX Runtime can't work here and another can. No fix should then mend this one."""
        return bool(self.fit) and (self.driver_is_too_old or any(map(self.lacks_code_for, self.capabilities)))

    def named_in(self, text: str) -> list[Finding]:
        """The errors that the signatures know in a text."""
        return named_errors([text], self.signatures)


def link(name: str, detail: str, findings: Sequence[Finding] = ()) -> Link:
    broken = any(finding.severity == "error" for finding in findings)
    return Link(name, "broken" if broken else "good", detail, tuple(findings))


def as_warnings(judged: Link) -> Link:
    findings = [replace(each, severity="warning") if each.severity == "error" else each for each in judged.findings]
    return replace(judged, findings=tuple(findings))

"""What every link is judged from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.environment import Environment
from ortwatch.records.evidence import Evidence, Link, ProviderLibrary
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Failure
from ortwatch.records.signature import Signature
from ortwatch.records.versions import Versions, numbers
from ortwatch.verdicts.fitting import fit_for
from ortwatch.verdicts.logs import explain


@dataclass(frozen=True)
class Subject:
    provider: str
    environment: Environment
    evidence: Evidence
    import_failure: Failure | None
    versions: Versions
    signatures: Sequence[Signature]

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
        """Known from the wheel even when it won't import."""
        return self.environment.onnxruntime or self.wheels.get("onnxruntime-gpu") or self.wheels.get("onnxruntime")

    @property
    def runtime(self) -> str:
        name = "onnxruntime-gpu" if "onnxruntime-gpu" in self.wheels else "ONNX Runtime"
        return " ".join(filter(None, [name, self.wheels.get(name, self.version)]))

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

    def fitting_set(self) -> str:
        """Advice that names versions for this driver and these GPUs."""
        if not (fit := fit_for(self.versions, self.environment)):
            return (
                "No onnxruntime-gpu wheel fits this driver and GPU: upgrade the driver, or build ONNX Runtime for it."
            )
        return f"Use {fit}, which fit this driver and GPU:\n{fit.command}"

    def named_in(self, *texts: str) -> list[Finding]:
        """The errors that the signatures know in a text."""
        found = explain(texts, self.signatures)
        return [each for each in found if each.severity == "error" and each.code != "unknown-error"]


def link(name: str, detail: str, findings: Sequence[Finding] = ()) -> Link:
    broken = any(finding.severity == "error" for finding in findings)
    return Link(name, "broken" if broken else "good", detail, tuple(findings))


def as_warnings(judged: Link) -> Link:
    findings = [replace(each, severity="warning") if each.severity == "error" else each for each in judged.findings]
    return replace(judged, findings=tuple(findings))

"""Check that the CUDA provider and cuDNN have code for the GPU's architecture."""

from collections.abc import Iterator

from ortwatch.data.tables import numbers
from ortwatch.doctor.library_checks import cudnn_name, version_of
from ortwatch.doctor.records import CheckResult, ProviderLibrary
from ortwatch.doctor.subject import Subject, compatible_install, pip_install, put_on_path, runs_native
from ortwatch.records.environment import Gpu
from ortwatch.records.finding import Finding


def judge_architecture(subject: Subject) -> CheckResult:
    provider, gpus = subject.cuda_provider, subject.capabilities
    if not provider or not (provider.native or provider.ptx):
        return CheckResult("not checked", "there is no CUDA provider whose GPU code can be read")
    has = f"the provider has code for {' '.join(provider.native) or 'none'}, PTX for {' '.join(provider.ptx) or 'none'}"
    if not gpus:
        return CheckResult("not checked", f"no GPU is seen; {has}")
    findings = [finding for number, gpu in gpus.items() for finding in _faults(subject, provider, gpu, number)]
    return CheckResult.of(f"the GPU is {' and '.join(map(str, gpus))}; {has}", findings)


def _faults(subject: Subject, provider: ProviderLibrary, gpu: Gpu, capability: int) -> Iterator[Finding]:
    what = f"{gpu.name}, of compute capability {gpu.capability}"
    if subject.lacks_code_for(capability):
        yield Finding(
            "no-kernel-image", "error", f"{subject.runtime} has no code for {what}.", compatible_install(subject)
        )
        return
    if not runs_native(provider.native, capability) and not subject.needs_other_runtime:
        message = (
            f"{subject.runtime} has only PTX for {what}. The driver must compile it, which makes the first load "
            "slow, and fails (error 222) if the driver is older than the CUDA that built it."
        )
        fix = "Keep what it compiles: point CUDA_CACHE_PATH at a folder that lasts."
        if (fit := subject.fit) and runs_native(fit.release.native, capability):
            fix += f" {fit} would need no compiling."
        yield Finding("ptx-only", "warning", message, fix)
    name = cudnn_name(subject)
    version = version_of(subject, name) if name and subject.evidence.library(name).is_anywhere else None
    if version and (cudnn := subject.versions.of_cudnn(version)) and capability < cudnn.lowest:
        message = f"cuDNN {version} supports compute capability {cudnn.lowest / 10} and up, and the GPU is {what}."
        yield Finding("cudnn-unsupported-gpu", "error", message, _earlier_cudnn(subject, cudnn.first))


def _earlier_cudnn(subject: Subject, dropped_in: str) -> str:
    if subject.needs_other_runtime:
        return compatible_install(subject)
    major = numbers(dropped_in)[0]
    if not subject.wheels or not subject.cuda or subject.evidence.tegra:
        return f"Install a cuDNN {major} that is older than {dropped_in}."
    requirement = subject.versions.cudnn_requirement(subject.cuda, major, subject.capabilities)
    return f"{pip_install([requirement])}\n{put_on_path(subject, with_pip_folders=True)}"

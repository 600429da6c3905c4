"""Do the provider and cuDNN have code for the GPU?"""

from collections.abc import Iterator

from ortwatch.records.environment import Gpu
from ortwatch.records.evidence import Link, ProviderLibrary
from ortwatch.records.finding import Finding
from ortwatch.records.versions import numbers
from ortwatch.verdicts.fitting import capability_number, compiles_ptx, cudnn_requirement, runs_native
from ortwatch.verdicts.links.libraries import cudnn_name, version_of
from ortwatch.verdicts.links.subject import Subject, link

NAME = "architecture"


def judge_architecture(subject: Subject) -> Link:
    provider = subject.cuda_provider
    gpus = {number: gpu for gpu in subject.environment.gpus if (number := capability_number(gpu.capability))}
    if not provider or not (provider.native or provider.ptx):
        return Link(NAME, "not checked", "there is no CUDA provider whose GPU code can be read")
    has = f"the provider has code for {' '.join(provider.native) or 'none'}, PTX for {' '.join(provider.ptx) or 'none'}"
    if not gpus:
        return Link(NAME, "not checked", f"no GPU is seen; {has}")
    findings = [each for number, gpu in gpus.items() for each in _faults(subject, provider, gpu, number)]
    return link(NAME, f"the GPU is {' and '.join(map(str, gpus))}; {has}", findings)


def _faults(subject: Subject, provider: ProviderLibrary, gpu: Gpu, capability: int) -> Iterator[Finding]:
    what = f"{gpu.name}, of compute capability {gpu.capability}"
    if not runs_native(provider.native, capability):
        if compiles_ptx(provider.ptx, capability):
            message = (
                f"{subject.runtime} has only PTX for {what}. The driver must compile it, which makes the first load "
                "slow, and fails (error 222) if the driver is older than the CUDA that built it."
            )
            yield Finding("ptx-only", "warning", message, subject.fitting_set())
        else:
            yield Finding(
                "no-kernel-image", "error", f"{subject.runtime} has no code for {what}.", subject.fitting_set()
            )
            return
    name, cuda = cudnn_name(subject), subject.versions.of_cuda(subject.cuda_major)
    version = version_of(subject, name) if name and subject.evidence.library(name).path else None
    if cuda and (cudnn := subject.versions.of_cudnn(version)) and capability < cudnn.lowest:
        message = f"cuDNN {version} supports compute capability {cudnn.lowest / 10} and up, and the GPU is {what}."
        fix = f'pip install "{cudnn_requirement(subject.versions, cuda, numbers(version)[0], [capability])}"'
        yield Finding("cudnn-unsupported-gpu", "error", message, fix)

"""Is there a driver, does it start, and is it new enough?"""

from ortwatch.records.evidence import Link
from ortwatch.records.finding import Finding
from ortwatch.records.versions import numbers
from ortwatch.verdicts.links.grant import NO_DEVICE, grant_advice
from ortwatch.verdicts.links.subject import Subject, link

NAME = "driver"
_STUB, _MISMATCH, _NO_FORWARD_COMPATIBILITY = 34, 803, 804
_NVML_MISMATCH, _NVML_UNKNOWN = 18, 999


def judge_driver(subject: Subject) -> Link:
    libcuda = subject.evidence.library("libcuda.so.1")
    if not libcuda.path:
        return link(NAME, "libcuda.so.1 isn't found", [_absent(subject)])
    version = _libcuda_version(subject)
    detail = ", ".join(
        filter(
            None,
            [
                f"libcuda {version or ''}".strip() + f" in {_folder(libcuda.path)}",
                subject.environment.driver and f"driver {subject.environment.driver}",
            ],
        )
    )
    return link(NAME, detail, _faults(subject, libcuda.path) or _too_old(subject))


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _libcuda_version(subject: Subject) -> str | None:
    """The driver names its library after itself. On WSL and Jetson the name is libcuda.so.1.1, and says nothing."""
    version = (subject.evidence.library("libcuda.so.1").real or "").rpartition(".so.")[2]
    return version if numbers(version) > (100,) else None


def _absent(subject: Subject) -> Finding:
    evidence = subject.evidence
    message = "There is no NVIDIA driver here: libcuda.so.1 isn't found"
    capabilities = subject.environment.variables.get("NVIDIA_DRIVER_CAPABILITIES", "compute")
    if folders := evidence.library("libcuda.so.1").elsewhere:
        message = f"The driver's libcuda.so.1 is in {folders[0]}, where the loader doesn't look"
        fix = f'export LD_LIBRARY_PATH="{folders[0]}:$LD_LIBRARY_PATH"'
    elif evidence.devices and evidence.place != "host" and not {"compute", "all"} & set(capabilities.split(",")):
        message += f", since NVIDIA_DRIVER_CAPABILITIES is {capabilities or 'empty'}"
        fix = "ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility"
    elif advice := grant_advice(evidence):
        message += ". The driver comes from the host, with the GPU, and none was granted"
        fix = f"{advice}\nThe host needs NVIDIA's driver and container toolkit. Don't install a driver in the image."
    elif evidence.cards or evidence.devices:
        cuda = subject.versions.of_cuda(subject.cuda_major)
        which = f", {cuda.driver} or newer" if cuda else ""
        fix = f"Install NVIDIA's driver{which}. On Ubuntu: sudo ubuntu-drivers install"
    else:
        message += ", and the machine shows no NVIDIA card"
        fix = "Measure on a machine that has one, or use --provider cpu."
    return Finding("driver-absent", "error", f"{message}.", fix)


def _faults(subject: Subject, path: str) -> list[Finding]:
    evidence, folder = subject.evidence, _folder(path)
    error, version = evidence.cuda_error, _libcuda_version(subject)
    real = evidence.library("libcuda.so.1").real or path
    off_the_path = f"Take {folder} off LD_LIBRARY_PATH and out of /etc/ld.so.conf.d, so that the host's driver is used."
    if error == _STUB or (evidence.cuda_failure and "/stubs/" in real):
        message = f"{path} is the CUDA toolkit's stub, which is for linking only."
        return [Finding("driver-absent", "error", message, off_the_path)]
    if error in (_MISMATCH, _NO_FORWARD_COMPATIBILITY) and "compat" in folder:
        code = "driver-library-mismatch" if error == _MISMATCH else "forward-compat-unsupported"
        message = f"{path} is a forward-compatibility copy, which this GPU or driver refuses (error {error})."
        return [Finding(code, "error", message, f"{off_the_path}\nIn an image: RUN rm -rf {folder}")]
    if error == _MISMATCH or (evidence.cuda_failure and evidence.nvml_error == _NVML_MISMATCH):
        message = (
            f"libcuda is {version or 'one version'}, and the kernel module is {evidence.kernel_module or 'another'}."
        )
        fix = "If the host's driver was just upgraded, reboot. If the image has a driver of its own, take that out."
        return [Finding("driver-library-mismatch", "error", message, fix)]
    if not evidence.cuda_failure or error == NO_DEVICE or evidence.denied:
        return []
    if error is None:
        fix = f"Remove that file, or install the driver again. {off_the_path}"
        return [Finding("driver-absent", "error", f"{path} is no working driver: {evidence.cuda_failure}.", fix)]
    texts = [f"cuInit returned error {error}"]
    if evidence.nvml_error == _NVML_UNKNOWN:
        texts.append("Failed to initialize NVML: Unknown Error")
    fix = "Run `nvidia-smi` and `dmesg | grep NVRM` on the host."
    return subject.named_in(*texts)[:1] or [Finding("cuda-init-failed", "error", f"cuInit gave error {error}.", fix)]


def _too_old(subject: Subject) -> list[Finding]:
    """A forward-compatibility libcuda that starts makes up for an older kernel module, so its version counts."""
    cuda, version = (
        subject.versions.of_cuda(subject.cuda_major),
        _libcuda_version(subject) or subject.environment.driver,
    )
    if not cuda or not version or subject.evidence.tegra or numbers(version) >= numbers(cuda.driver):
        return []
    message = f"{subject.runtime} is built for CUDA {cuda.major}, which needs driver {cuda.driver}; this is {version}."
    return [Finding("driver-too-old", "error", message, f"Upgrade the host's driver. Or: {subject.fitting_set()}")]

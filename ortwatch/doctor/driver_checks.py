"""Check that an NVIDIA driver is installed, starts, and is new enough."""

from posixpath import dirname, normpath
from shlex import quote

from ortwatch.doctor.grant_checks import NO_CARD_FIX, grant_advice, not_granted
from ortwatch.doctor.records import CheckResult
from ortwatch.doctor.subject import NO_DEVICE, Subject, compatible_install, put_on_path
from ortwatch.records.finding import Finding
from ortwatch.verdicts.logs import named_errors

_STUB, _MISMATCH, _NO_FORWARD_COMPATIBILITY = 34, 803, 804
_NVML_MISMATCH = 18


def judge_driver(subject: Subject) -> CheckResult:
    evidence, path = subject.evidence, subject.libcuda.path
    if not path and evidence.cuda_failure and evidence.cuda_error is None:
        return CheckResult.of("libcuda.so.1 isn't found", [_absent(subject)])
    words = ["libcuda", subject.libcuda_version, path and f"in {dirname(path)}"]
    detail = [" ".join(filter(None, words)), subject.environment.driver and f"driver {subject.environment.driver}"]
    findings = [*_faults(subject, path or "libcuda.so.1"), *_too_old(subject)]
    return CheckResult.of(", ".join(filter(None, detail)), findings)


def _absent(subject: Subject) -> Finding:
    evidence = subject.evidence
    message = "There is no NVIDIA driver here: libcuda.so.1 isn't found"
    capabilities = subject.environment.variables.get("NVIDIA_DRIVER_CAPABILITIES") or "compute"
    if advice := grant_advice(subject):
        message += f". The driver comes from the host, with the GPU, and none was granted: {not_granted(subject)}"
        fix = f"{advice}\n# The host needs NVIDIA's driver and container toolkit. Don't install a driver in the image."
    elif folders := subject.libcuda.elsewhere:
        message = f"The driver's libcuda.so.1 is in {folders[0]}, where the loader doesn't look"
        fix = put_on_path(subject, folders[:1])
    elif evidence.place != "host" and not {"compute", "all"} & set(capabilities.split(",")):
        message += f", since NVIDIA_DRIVER_CAPABILITIES is {capabilities}"
        fix = f"ENV NVIDIA_DRIVER_CAPABILITIES={capabilities},compute"
    elif evidence.place != "host":
        message += ", though the device files are"
        fix = "Grant the GPU through NVIDIA's container toolkit, which brings the driver, and not as device files."
    elif evidence.cards or evidence.devices:
        fix = _install_advice(subject)
    else:
        message += ", and the machine shows no NVIDIA card"
        fix = NO_CARD_FIX
    return Finding("driver-absent", "error", f"{message}.", fix)


def _install_advice(subject: Subject) -> str:
    if subject.evidence.tegra:
        return "sudo apt install nvidia-jetpack"
    which = f", {subject.cuda.driver} or newer" if subject.cuda else ""
    if "/dev/dxg" in subject.evidence.devices:
        return f"Install NVIDIA's driver in Windows{which}, and none in WSL."
    return f"Install NVIDIA's driver{which}. On Ubuntu: sudo ubuntu-drivers install"


def _faults(subject: Subject, path: str) -> list[Finding]:
    evidence, error = subject.evidence, subject.evidence.cuda_error
    if not evidence.cuda_failure:
        return []
    if error == _STUB or "/stubs/" in (subject.libcuda.real or ""):
        message = f"{path} is the CUDA toolkit's stub, which is for linking only."
        return [Finding("driver-absent", "error", message, _remove_libcuda(subject, path))]
    if error in (_MISMATCH, _NO_FORWARD_COMPATIBILITY) and "compat" in dirname(path):
        message = f"{path} is a forward-compatibility copy, which this GPU or driver refuses (error {error})."
        code = "driver-library-mismatch" if error == _MISMATCH else "forward-compat-unsupported"
        return [Finding(code, "error", message, _remove_libcuda(subject, path))]
    if error == _MISMATCH or evidence.nvml_error == _NVML_MISMATCH:
        library, module = subject.libcuda_version or "one version", evidence.kernel_module or "another"
        message = f"libcuda is {library}, and the kernel module is {module}."
        fix = "If the host's driver was just upgraded, reboot. If the image has a driver of its own, take that out."
        return [Finding("driver-library-mismatch", "error", message, fix)]
    if error is None:
        message = f"{path} is no working driver: {evidence.cuda_failure}."
        return [Finding("driver-absent", "error", message, _remove_libcuda(subject, path))]
    if error == NO_DEVICE or (evidence.denied and evidence.denied == evidence.devices):
        return []  # The check of the GPU's grant says why.
    fix = grant_advice(subject) or "Run `nvidia-smi` and `dmesg | grep NVRM` on the host."
    named = named_errors(f"cuInit returned error {error}", subject.signatures)[:1]
    return named or [Finding("cuda-init-failed", "error", f"cuInit gave error {error}.", fix)]


def _remove_libcuda(subject: Subject, path: str) -> str:
    """Return the commands that take a bad libcuda off the loader's path, so that the host's driver is found."""
    folders = subject.environment.variables.get("LD_LIBRARY_PATH", "").split(":")
    kept = [folder for folder in folders if normpath(folder) != normpath(dirname(path))]
    if not subject.libcuda.path:
        lines = ["# Remove the copy that `LD_DEBUG=libs` shows."]
    elif kept != folders:
        lines = [f"export LD_LIBRARY_PATH={quote(':'.join(kept))}"]
    else:  # ldconfig would make the link again from the file that it points to.
        lines = [f"rm {quote(dirname(path))}/libcuda.so* && ldconfig", "# As root, or in the image's Dockerfile."]
    if advice := grant_advice(subject):
        lines.append(f"# Then grant the GPU, which brings the host's driver: {advice}")
    elif subject.evidence.place == "host" and not subject.environment.driver:
        lines.append("# Then install NVIDIA's driver.")
    return "\n".join(lines)


def _too_old(subject: Subject) -> list[Finding]:
    if not subject.cuda or not subject.driver_is_too_old:
        return []
    major, needed = subject.cuda.major, subject.cuda.driver
    message = f"{subject.runtime} is built for CUDA {major}, which needs driver {needed}; this is {subject.driver}."
    fix = f"Upgrade the host's driver to {needed} or newer."
    if subject.fit:
        fix = compatible_install(subject)
        if not any(map(subject.lacks_code_for, subject.capabilities)):
            fix += f"\n# Or keep {subject.runtime}, and upgrade the host's driver."
    return [Finding("driver-too-old", "error", message, fix)]

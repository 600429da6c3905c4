"""Hold what every check is check from, and work out the versions and commands that checks advise."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from shlex import quote

from ortwatch.data.tables import CudaRelease, OrtRelease, Versions, numbers
from ortwatch.doctor.records import CheckResult, Evidence, Library, ProviderLibrary
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.environment import Environment
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Failure
from ortwatch.verdicts.log_search import Signature
from ortwatch.verdicts.logs import named_errors

# Whether GPU code runs on a GPU, and which versions fit a driver, its GPUs and a Python.


@dataclass(frozen=True)
class Fit:
    release: OrtRelease
    cuda: CudaRelease
    requirements: tuple[str, ...]

    def __str__(self) -> str:
        return f"ONNX Runtime {self.release.release} with CUDA {self.release.cuda} and cuDNN {self.release.cudnn}"


def capability_number(capability: str | None) -> int | None:
    """86 for "8.6"."""
    parts = numbers(capability)
    return parts[0] * 10 + parts[1] if len(parts) == 2 else None


def runs_native(codes: Iterable[str], capability: int) -> bool:
    """Machine code runs on later GPUs of its major version, but "90a" on 9.0 alone."""
    return any(
        number == capability or (not code.endswith("a") and number // 10 == capability // 10 and number < capability)
        for code in codes
        for number in numbers(code)
    )


def compiles_ptx(codes: Iterable[str], capability: int) -> bool:
    return any(
        number == capability or (not code.endswith("a") and number < capability)
        for code in codes
        for number in numbers(code)
    )


def best_fit(versions: Versions, driver: str | None, capabilities: Collection[int], python: str | None) -> Fit | None:
    """The newest release with machine code for every GPU, else with PTX for them. What is unknown rules out none."""
    usable = [
        (release, cuda)
        for release in reversed(versions.onnxruntime)
        if (cuda := versions.of_cuda(release.cuda))
        and (not driver or numbers(driver) >= numbers(cuda.driver))
        and (not python or numbers(release.pythons[0]) <= numbers(python)[:2] <= numbers(release.pythons[1]))
        and all(capability >= cuda.lowest for capability in capabilities)
    ]
    native = [pair for pair in usable if all(runs_native(pair[0].native, gpu) for gpu in capabilities)]
    compiled = [
        pair
        for pair in usable
        if all(runs_native(pair[0].native, gpu) or compiles_ptx(pair[0].ptx, gpu) for gpu in capabilities)
    ]
    for release, cuda in (native or compiled)[:1]:
        wheel = [f"onnxruntime-gpu=={release.release}", *["numpy<2"] * versions.needs_numpy_1(release.release)]
        cudnn = cudnn_requirement(versions, cuda, release.cudnn, capabilities)
        return Fit(release, cuda, (*wheel, *dict.fromkeys(cuda.packages.values()), cudnn))
    return None


def cudnn_requirement(versions: Versions, cuda: CudaRelease, major: int, capabilities: Collection[int]) -> str:
    """That major version, short of any release that dropped one of the GPUs."""
    dropped = (
        cudnn.first
        for cudnn in versions.cudnn
        if numbers(cudnn.first) > (major, 0) and any(gpu < cudnn.lowest for gpu in capabilities)
    )
    return f"{cuda.cudnn_package}>={major},<{min([str(major + 1), *dropped], key=numbers)}"


# What every check is check from.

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
    def needs_other_runtime(self) -> bool:
        """Whether this ONNX Runtime can't work here and another can. No fix should then mend this one."""
        return bool(self.fit) and (self.driver_is_too_old or any(map(self.lacks_code_for, self.capabilities)))

    def known_errors_in(self, text: str) -> list[Finding]:
        """The errors that the signatures know in a text."""
        return named_errors([text], self.signatures)


def check_result(name: str, detail: str, findings: Sequence[Finding] = ()) -> CheckResult:
    broken = any(finding.severity == "error" for finding in findings)
    return CheckResult(name, "broken" if broken else "good", detail, tuple(findings))


def as_warnings(check: CheckResult) -> CheckResult:
    findings = [
        replace(finding, severity="warning") if finding.severity == "error" else finding for finding in check.findings
    ]
    return replace(check, findings=tuple(findings))


# The commands that several checks advise. A fix that holds one is a shell script, whose other words are comments.


def pip_install(requirements: Iterable[str], *flags: str) -> str:
    return " ".join(["pip install", *flags, *(f'"{requirement}"' for requirement in dict.fromkeys(requirements))])


def put_on_path(subject: Subject, folders: Iterable[str] = (), with_pip_folders: bool = False) -> str:
    """NVIDIA's wheels are off the loader's path wherever they are installed."""
    words = list(map(quote, dict.fromkeys(folders)))
    if with_pip_folders:
        site = quote((subject.evidence.runtime_folder or "").removesuffix("/onnxruntime/capi"))
        wanted = r"\( -path '*/nvidia/*/lib' -o -name tensorrt_libs \)"
        words.append(f'"$(find {site} -maxdepth 3 -type d {wanted} | paste -sd: -)"')
    return f'export LD_LIBRARY_PATH={":".join(words)}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'


def compatible_install(subject: Subject) -> str:
    """Replaces ONNX Runtime, CUDA and cuDNN with versions for this driver, these GPUs and this Python."""
    if subject.evidence.tegra:
        return "Install the ONNX Runtime that NVIDIA builds for this JetPack."
    if subject.environment.machine == "aarch64" and subject.wheels and GPU_WHEEL not in subject.wheels:
        install = f"pip uninstall -y {' '.join(subject.wheels)} && {pip_install([f'{GPU_WHEEL}[cuda,cudnn]'])}"
        why = "# Only recent releases have a wheel for Arm, and it wasn't checked against this driver and GPU."
        return "\n".join([install, put_on_path(subject, with_pip_folders=True), why])
    if not (fit := subject.fit):
        return "No build in ortwatch's tables fits this machine, driver, GPU and Python. Build ONNX Runtime for them."
    if not subject.wheels:
        return f"Use the GPU build of {fit}, with its provider libraries beside it."
    # Every cuDNN wheel has the same folder.
    cudnns = {cuda.cudnn_package for cuda in subject.versions.cuda} - {fit.cuda.cudnn_package}
    old = [*subject.wheels, *sorted(cudnns & set(subject.environment.packages))]
    why = f"which needs driver {fit.cuda.driver} or newer"
    if subject.driver:
        why = f"which fits this driver{' and GPU' if subject.capabilities else ''}"
    install = f"pip uninstall -y {' '.join(old)} && {pip_install(fit.requirements)}"
    return "\n".join([install, put_on_path(subject, with_pip_folders=True), f"# That is {fit}, {why}."])


def reinstall_one_wheel(subject: Subject) -> str:
    """Leaves one wheel with all its files: the one that has the provider, in the version that is there."""
    wheels = subject.wheels
    if subject.needs_nvidia and (subject.needs_other_runtime or GPU_WHEEL not in wheels):
        return compatible_install(subject)
    keep = GPU_WHEEL if GPU_WHEEL in wheels else list(wheels)[-1]
    keep = "onnxruntime-openvino" if subject.provider == "openvino" else keep
    requirement = f"{keep}=={wheels[keep]}" if keep in wheels else keep
    return f"pip uninstall -y {' '.join(wheels)} && {pip_install([requirement])}"

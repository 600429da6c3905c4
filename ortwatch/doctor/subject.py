"""Hold the facts that every check is judged from, and work out the versions and commands that the checks advise.

A fix that holds a command is a shell script, so any other words in it are comments.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from shlex import quote

from ortwatch.data.tables import CudaRelease, OrtRelease, Versions, numbers
from ortwatch.doctor.records import Evidence, Library, ProviderLibrary
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.environment import Environment, Gpu
from ortwatch.records.measurement import Failure
from ortwatch.verdicts.log_search import Signature

GPU_WHEEL = "onnxruntime-gpu"
NO_DEVICE = 100


@dataclass(frozen=True)
class Fit:
    release: OrtRelease
    cuda: CudaRelease
    requirements: tuple[str, ...]

    def __str__(self) -> str:
        return f"ONNX Runtime {self.release.release} with CUDA {self.release.cuda} and cuDNN {self.release.cudnn}"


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
        """Return the versions of the installed packages that each provide the module `onnxruntime`."""
        flavours = ("", "-gpu", "-openvino", "-directml", "-rocm", "-migraphx", "-training", "-qnn", "-webgpu")
        packages = self.environment.packages
        return {name: packages[name] for flavour in flavours if (name := f"onnxruntime{flavour}") in packages}

    @property
    def version(self) -> str | None:
        """Return ONNX Runtime's version, even if it won't import. The GPU wheel's wins if there are several."""
        return self.wheels.get(GPU_WHEEL) or self.environment.onnxruntime or next(iter(self.wheels.values()), None)

    @property
    def runtime(self) -> str:
        return " ".join(filter(None, [GPU_WHEEL if GPU_WHEEL in self.wheels else "ONNX Runtime", self.version]))

    @property
    def cuda_provider(self) -> ProviderLibrary | None:
        return self.evidence.providers.get("cuda")

    @property
    def cuda_major(self) -> int | None:
        """Return the major version of CUDA that the provider's binary was linked against."""
        needs = self.cuda_provider.needs if self.cuda_provider else ()
        majors = (
            numbers(name.partition(".so.")[2])[:1] for name in needs if name.startswith(("libcudart.", "libcublas."))
        )
        return next((major[0] for major in majors if major), None)

    @property
    def cuda(self) -> CudaRelease | None:
        return self.versions.of_cuda(self.cuda_major)

    @property
    def capabilities(self) -> dict[int, Gpu]:
        """Return a GPU of each compute capability that is known."""
        return {number: gpu for gpu in self.environment.gpus if (number := capability_number(gpu.capability))}

    @property
    def libcuda(self) -> Library:
        return self.evidence.library("libcuda.so.1")

    @property
    def libcuda_version(self) -> str | None:
        """Return the version in libcuda's file name. On WSL and Jetson that is libcuda.so.1.1, which gives None."""
        version = (self.libcuda.real or "").rpartition(".so.")[2]
        return version if numbers(version) > (100,) else None

    @property
    def driver(self) -> str | None:
        """Return the driver's version. A working forward-compatibility libcuda counts before the kernel module."""
        starts = not self.evidence.cuda_failure or self.evidence.cuda_error == NO_DEVICE
        return (self.libcuda_version if starts else None) or self.environment.driver

    @property
    def driver_is_too_old(self) -> bool:
        """Return whether CUDA needs a newer driver. A Jetson's has other version numbers, and isn't judged."""
        return bool(self.cuda and not self.evidence.tegra and () < numbers(self.driver) < numbers(self.cuda.driver))

    def lacks_code_for(self, capability: int) -> bool:
        code = self.cuda_provider or ProviderLibrary()
        return bool(code.native or code.ptx) and not has_code_for(code, capability)

    @property
    def fit(self) -> Fit | None:
        """Return the versions that would work here, or None. A Jetson needs NVIDIA's own build."""
        if self.evidence.tegra:
            return None
        environment = self.environment
        return best_fit(self.versions, self.driver, self.capabilities, environment.python, environment.machine)

    @property
    def needs_other_runtime(self) -> bool:
        """Return whether this ONNX Runtime can't work here and another can. Fixes should then replace it."""
        return bool(self.fit) and (self.driver_is_too_old or any(map(self.lacks_code_for, self.capabilities)))


def capability_number(capability: str | None) -> int | None:
    """Return a compute capability as a number, such as 86 for "8.6"."""
    parts = numbers(capability)
    return parts[0] * 10 + parts[1] if len(parts) == 2 else None


def _usable(codes: Iterable[str], capability: int) -> list[int]:
    """Return the architectures among the codes that aren't newer than a GPU. "90a" is for 9.0 alone."""
    numbered = ((number, code.endswith("a")) for code in codes for number in numbers(code))
    return [number for number, alone in numbered if number == capability or (number < capability and not alone)]


def runs_native(codes: Iterable[str], capability: int) -> bool:
    """Return whether any of the machine code fits a GPU. It fits only within its major version."""
    return any(number // 10 == capability // 10 for number in _usable(codes, capability))


def has_code_for(build: ProviderLibrary | OrtRelease, capability: int) -> bool:
    """Return whether a build has machine code for a GPU, or PTX that the driver can compile for it."""
    return runs_native(build.native, capability) or bool(_usable(build.ptx, capability))


def best_fit(
    versions: Versions,
    driver: str | None,
    capabilities: Collection[int],
    python: str | None,
    machine: str | None = "x86_64",
) -> Fit | None:
    """Return the newest release with machine code for every GPU, else with PTX. Unknown facts rule out nothing."""
    usable = [
        (release, cuda)
        for release in reversed(versions.wheels_for(machine))
        if (cuda := versions.of_cuda(release.cuda))
        and (not driver or numbers(driver) >= numbers(cuda.driver))
        and (not python or numbers(release.pythons[0]) <= numbers(python)[:2] <= numbers(release.pythons[1]))
        and all(capability >= cuda.lowest for capability in capabilities)
    ]
    native = [pair for pair in usable if all(runs_native(pair[0].native, gpu) for gpu in capabilities)]
    compiled = [pair for pair in usable if all(has_code_for(pair[0], gpu) for gpu in capabilities)]
    for release, cuda in (native or compiled)[:1]:
        wheel = [f"onnxruntime-gpu=={release.release}", *["numpy<2"] * versions.needs_numpy_1(release.release)]
        cudnn = versions.cudnn_requirement(cuda, release.cudnn, capabilities)
        return Fit(release, cuda, (*wheel, *dict.fromkeys(cuda.packages.values()), cudnn))
    return None


def pip_install(requirements: Iterable[str], *flags: str) -> str:
    return " ".join(["pip install", *flags, *(f'"{requirement}"' for requirement in dict.fromkeys(requirements))])


def put_on_path(subject: Subject, folders: Iterable[str] = (), with_pip_folders: bool = False) -> str:
    """Return a command that adds folders to LD_LIBRARY_PATH. NVIDIA's wheels are never on it by default."""
    words = list(map(quote, dict.fromkeys(folders)))
    if with_pip_folders:
        site = quote((subject.evidence.runtime_folder or "").removesuffix("/onnxruntime/capi"))
        wanted = r"\( -path '*/nvidia/*/lib' -o -name tensorrt_libs \)"
        words.append(f'"$(find {site} -maxdepth 3 -type d {wanted} | paste -sd: -)"')
    return f'export LD_LIBRARY_PATH={":".join(words)}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'


def compatible_install(subject: Subject) -> str:
    """Return how to replace ONNX Runtime, CUDA and cuDNN with versions for this driver, GPU and Python."""
    if subject.evidence.tegra:
        return "Install the ONNX Runtime that NVIDIA builds for this JetPack."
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
    """Return the commands that leave only the wheel with the provider, reinstalled in its present version."""
    wheels = subject.wheels
    if subject.needs_nvidia and (subject.needs_other_runtime or GPU_WHEEL not in wheels):
        return compatible_install(subject)
    keep = GPU_WHEEL if GPU_WHEEL in wheels else list(wheels)[-1]
    keep = "onnxruntime-openvino" if subject.provider == "openvino" else keep
    requirement = f"{keep}=={wheels[keep]}" if keep in wheels else keep
    return f"pip uninstall -y {' '.join(wheels)} && {pip_install([requirement])}"

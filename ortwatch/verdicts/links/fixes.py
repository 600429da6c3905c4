"""The commands that several links advise. A fix that holds one is a shell script, whose other words are comments."""

from collections.abc import Iterable
from shlex import quote

from ortwatch.verdicts.links.subject import GPU_WHEEL, Subject


def pip_install(requirements: Iterable[str], *flags: str) -> str:
    return " ".join(["pip install", *flags, *(f'"{each}"' for each in dict.fromkeys(requirements))])


def put_on_path(subject: Subject, folders: Iterable[str] = (), pips_too: bool = False) -> str:
    """NVIDIA's wheels are off the loader's path wherever they are installed."""
    words = list(map(quote, dict.fromkeys(folders)))
    if pips_too:
        site = quote((subject.evidence.runtime_folder or "").removesuffix("/onnxruntime/capi"))
        wanted = r"\( -path '*/nvidia/*/lib' -o -name tensorrt_libs \)"
        words.append(f'"$(find {site} -maxdepth 3 -type d {wanted} | paste -sd: -)"')
    return f'export LD_LIBRARY_PATH={":".join(words)}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'


def fitting_set(subject: Subject) -> str:
    """Replaces ONNX Runtime, CUDA and cuDNN with versions for this driver, these GPUs and this Python."""
    if subject.evidence.tegra:
        return "Install the ONNX Runtime that NVIDIA builds for this JetPack."
    if subject.environment.machine == "aarch64" and subject.wheels and GPU_WHEEL not in subject.wheels:
        install = f"pip uninstall -y {' '.join(subject.wheels)} && {pip_install([f'{GPU_WHEEL}[cuda,cudnn]'])}"
        why = "# Only recent releases have a wheel for Arm, and it wasn't checked against this driver and GPU."
        return "\n".join([install, put_on_path(subject, pips_too=True), why])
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
    return "\n".join([install, put_on_path(subject, pips_too=True), f"# That is {fit}, {why}."])


def one_whole_wheel(subject: Subject) -> str:
    """Leaves one wheel with all its files: the one that has the provider, in the version that is there."""
    wheels = subject.wheels
    if subject.needs_nvidia and (subject.is_to_be_replaced or GPU_WHEEL not in wheels):
        return fitting_set(subject)
    keep = GPU_WHEEL if GPU_WHEEL in wheels else list(wheels)[-1]
    keep = "onnxruntime-openvino" if subject.provider == "openvino" else keep
    requirement = f"{keep}=={wheels[keep]}" if keep in wheels else keep
    return f"pip uninstall -y {' '.join(wheels)} && {pip_install([requirement])}"

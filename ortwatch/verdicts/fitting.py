"""Whether GPU code runs on a GPU, and which versions fit a driver, its GPUs and a Python."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ortwatch.records.versions import CudaRelease, OrtRelease, Versions, numbers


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
    native = [each for each in usable if all(runs_native(each[0].native, gpu) for gpu in capabilities)]
    compiled = [
        each
        for each in usable
        if all(runs_native(each[0].native, gpu) or compiles_ptx(each[0].ptx, gpu) for gpu in capabilities)
    ]
    for release, cuda in (native or compiled)[:1]:
        wheel = [f"onnxruntime-gpu=={release.release}", *["numpy<2"] * versions.needs_numpy_1(release.release)]
        cudnn = cudnn_requirement(versions, cuda, release.cudnn, capabilities)
        return Fit(release, cuda, (*wheel, *dict.fromkeys(cuda.packages.values()), cudnn))
    return None


def cudnn_requirement(versions: Versions, cuda: CudaRelease, major: int, capabilities: Collection[int]) -> str:
    """That major version, short of any release that dropped one of the GPUs."""
    dropped = (
        each.first
        for each in versions.cudnn
        if numbers(each.first) > (major, 0) and any(gpu < each.lowest for gpu in capabilities)
    )
    return f"{cuda.cudnn_package}>={major},<{min([str(major + 1), *dropped], key=numbers)}"

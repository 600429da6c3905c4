"""Does the loader find the CUDA, cuDNN and TensorRT that the provider asks for?"""

from collections.abc import Iterator, Sequence

from ortwatch.records.evidence import Link
from ortwatch.records.finding import Finding
from ortwatch.records.versions import numbers
from ortwatch.verdicts.fitting import capabilities_of, cudnn_requirement
from ortwatch.verdicts.links.subject import Subject, link

NAME = "CUDA libraries"
_CODES = {
    "libcudnn_": "cudnn-sublibrary-load-failed",
    "libcudnn": "cudnn-missing",
    "libnvinfer": "tensorrt-missing",
    "libnvonnxparser": "tensorrt-missing",
}


def judge_libraries(subject: Subject) -> Link:
    evidence = subject.evidence
    if not subject.cuda_provider:
        return Link(NAME, "not checked", "there is no CUDA provider to ask what it needs")
    needed = [
        name
        for each in {"cuda": None, subject.provider: None}
        if each in evidence.providers
        for name in evidence.providers[each].needs
    ]
    needed += filter(None, [cudnn_name(subject)])
    missing: dict[str, list[str]] = {}
    for name, code in dict(_missing(subject, needed, "cuda-library-missing", set())).items():
        missing.setdefault(code, []).append(name)
    findings = [_finding(subject, code, names) for code, names in missing.items()]
    lacking = [name for names in missing.values() for name in names]
    cuda = subject.versions.of_cuda(subject.cuda_major)
    if later := [
        name for name in (cuda.later if cuda else ()) if name not in needed and not evidence.library(name).path
    ]:
        message = f"Some operators make {subject.runtime} open {_listed(later)}.\n{_states(subject, later)}"
        findings.append(Finding("cuda-library-missing", "warning", message, _fix(subject, later)))
    found = [name for name in dict.fromkeys(needed) if name.startswith(("libcudart", "libcudnn", "libnvinfer"))]
    return link(NAME, f"not found: {', '.join(lacking)}" if lacking else ", ".join(found), findings)


def cudnn_name(subject: Subject) -> str | None:
    """From DT_NEEDED. Releases that open cuDNN only on first use don't show it there, so for those from the tables."""
    needs = subject.cuda_provider.needs if subject.cuda_provider else ()
    if linked := next((name for name in needs if name.startswith("libcudnn.so")), None):
        return linked
    release = subject.versions.of_onnxruntime(subject.version)
    return f"libcudnn.so.{release.cudnn}" if release else None


def _missing(subject: Subject, names: Sequence[str], inherited: str, seen: set[str]) -> Iterator[tuple[str, str]]:
    """Each with its finding's code. The driver has a link of its own."""
    for name in names:
        if name not in seen and not name.startswith(("libcuda.so", "libnvidia-")):
            seen.add(name)
            own = next((code for start, code in _CODES.items() if name.startswith(start)), None)
            code = own or ("cuda-library-missing" if name.startswith(("libcu", "libnv")) else inherited)
            library = subject.evidence.library(name)
            if library.path:
                below = "cudnn-sublibrary-load-failed" if code == "cudnn-missing" else code
                yield from _missing(subject, library.needs, below, seen)
            else:
                yield name, code


def _finding(subject: Subject, code: str, names: list[str]) -> Finding:
    who = "cuDNN" if code == "cudnn-sublibrary-load-failed" else subject.runtime
    return Finding(code, "error", f"{who} needs {_listed(names)}.\n{_states(subject, names)}", _fix(subject, names))


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _states(subject: Subject, names: Sequence[str]) -> str:
    by_state: dict[str, list[str]] = {}
    for name in names:
        by_state.setdefault(_state(subject, name), []).append(name)
    if len(by_state) == 1:
        return f"{'It is' if len(names) == 1 else 'They are'} {next(iter(by_state))}."
    return "\n".join(f"- {', '.join(each)}: {state}." for state, each in by_state.items())


def _state(subject: Subject, name: str) -> str:
    if folders := subject.evidence.library(name).elsewhere:
        return f"installed in {folders[0]}, which is off the loader's path"
    for other, library in subject.evidence.libraries.items():
        folder = library.path.rpartition("/")[0] if library.path else next(iter(library.elsewhere), None)
        if folder and _stem(other) == _stem(name):
            return f"here only in another major version, {version_of(subject, other)} in {folder}"
    return "not installed"


def version_of(subject: Subject, name: str) -> str:
    """From its file's name, or from its wheel, whose files are named by the major version alone."""
    library = subject.evidence.library(name)
    version = (library.real or name).rpartition(".so.")[2]
    if "/nvidia/" in (library.real or next(iter(library.elsewhere), "")):
        for package, installed in subject.environment.packages.items():
            if (
                package.startswith(f"nvidia-{_stem(name).removeprefix('lib')}")
                and numbers(installed)[:1] == numbers(version)[:1]
            ):
                return ".".join(installed.split(".")[:3])
    return version


def _stem(name: str) -> str:
    return name.partition(".so")[0]


def _fix(subject: Subject, names: Sequence[str]) -> str:
    elsewhere = {name: subject.evidence.library(name).elsewhere for name in names}
    folders = list(dict.fromkeys(each[0] for each in elsewhere.values() if each))
    absent = [name for name, each in elsewhere.items() if not each]
    packages = [_package(subject, name) for name in absent]
    lines = []
    if not subject.wheels and absent:
        lines.append(f"Start from an nvidia/cuda:{subject.cuda_major}.*-cudnn-runtime image, or add {_listed(absent)}.")
    elif any(packages):
        lines.append("pip install " + " ".join(f'"{each}"' for each in dict.fromkeys(packages) if each))
        # NVIDIA's wheels are off the loader's path wherever they are installed.
        site = (subject.evidence.runtime_folder or "").removesuffix("/onnxruntime/capi")
        folders.append(f"$(find '{site}' -type d \\( -path '*/nvidia/*/lib' -o -name tensorrt_libs \\) | paste -sd:)")
    if subject.wheels and (others := [name for name, package in zip(absent, packages, strict=True) if not package]):
        lines.append(f"# And install the system's package that has {_listed(others)}.")
    if folders:
        lines.append(f'export LD_LIBRARY_PATH="{":".join(folders)}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"')
    return "\n".join(lines)


def _package(subject: Subject, name: str) -> str | None:
    cuda, version = subject.versions.of_cuda(subject.cuda_major), numbers(name.partition(".so.")[2])
    if not cuda or not version:
        return None
    if name.startswith("libcudnn"):
        return cudnn_requirement(subject.versions, cuda, version[0], capabilities_of(subject.environment))
    if name.startswith(("libnvinfer", "libnvonnxparser")):
        return f"tensorrt-cu{cuda.major}-libs~={version[0]}.0"
    return cuda.packages.get(_stem(name))

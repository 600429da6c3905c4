"""Check that the loader finds the CUDA, cuDNN and TensorRT libraries that the provider needs."""

from collections.abc import Iterator, Sequence
from posixpath import dirname

from packaging.requirements import Requirement

from ortwatch.data.tables import numbers
from ortwatch.doctor.records import CheckResult
from ortwatch.doctor.subject import Subject, compatible_install, pip_install, put_on_path
from ortwatch.records.finding import Finding

_CUDA, _CUDNN, _CUDNN_PART = "cuda-library-missing", "cudnn-missing", "cudnn-sublibrary-load-failed"
_TENSORRT = ("libnvinfer", "libnvonnxparser")
_CODES = {("libcudnn_",): _CUDNN_PART, ("libcudnn",): _CUDNN, _TENSORRT: "tensorrt-missing", ("libcu", "libnv"): _CUDA}
_COVERED_BY_OTHER_CHECKS = ("libcuda.so", "libnvidia-", "libonnxruntime")
_PRELOADED = "If the application calls preload_dlls() or imports torch first, examine it with --preload."


def judge_libraries(subject: Subject) -> CheckResult:
    evidence = subject.evidence
    if not subject.cuda_provider:
        return CheckResult("not checked", "there is no CUDA provider to ask what it needs")
    providers = [evidence.providers[name] for name in ("cuda", subject.provider) if name in evidence.providers]
    needed = [*(name for provider in providers for name in provider.needs), *filter(None, [cudnn_name(subject)])]
    lacking = dict(_missing(subject, needed, _CUDA, set()))
    missing: dict[str, list[str]] = {}
    for name, code in lacking.items():
        missing.setdefault(code, []).append(name)
    later = [
        name
        for name in (subject.cuda.later if subject.cuda else ())
        if name not in lacking and not evidence.library(name).path
    ]
    findings = [_finding(subject, code, names, later if code == _CUDA else []) for code, names in missing.items()]
    if later and _CUDA not in missing:
        message = f"Some operators make {subject.runtime} open {_listed(later)}.\n{_states(subject, later)}"
        findings.append(Finding("cuda-library-missing", "warning", message, _fix(subject, later)))
    found = [name for name in dict.fromkeys(needed) if name.startswith(("libcudart", "libcudnn", "libnvinfer"))]
    return CheckResult.of(f"not found: {', '.join(lacking)}" if lacking else ", ".join(found), findings)


def cudnn_name(subject: Subject) -> str | None:
    """Return the name of the provider's cuDNN, from DT_NEEDED, or from the tables if it is opened on first use."""
    needs = subject.cuda_provider.needs if subject.cuda_provider else ()
    if linked := next((name for name in needs if name.startswith(("libcudnn.so", "libcudnn-"))), None):
        return linked
    release = subject.versions.of_onnxruntime(subject.version)
    return f"libcudnn.so.{release.cudnn}" if release else None


def _missing(subject: Subject, names: Sequence[str], inherited: str, seen: set[str]) -> Iterator[tuple[str, str]]:
    """Yield each missing library with its finding's code. If cuDNN itself is missing, its parts aren't listed."""
    cudnn = subject.evidence.library(cudnn_name(subject) or "")
    for name in names:
        if name not in seen and not name.startswith(_COVERED_BY_OTHER_CHECKS):
            seen.add(name)
            code = next((code for starts, code in _CODES.items() if name.startswith(starts)), inherited)
            library = subject.evidence.library(name)
            if library.path:
                yield from _missing(subject, library.needs, _CUDNN_PART if code == _CUDNN else code, seen)
            elif code != _CUDNN_PART or cudnn.path:
                yield name, code


def _finding(subject: Subject, code: str, names: list[str], later: list[str]) -> Finding:
    who = "cuDNN" if code == _CUDNN_PART else subject.runtime
    besides = f", and for some operators {_listed(later)}" if later else ""
    every = [*names, *later]
    lines = [f"{who} needs {_listed(names)}{besides}.", _states(subject, every)]
    if all(_is_from_pip(folder) for name in names for folder in subject.evidence.library(name).elsewhere[:1] or [""]):
        lines += [_PRELOADED] if subject.wheels and code != "tensorrt-missing" else []
    return Finding(code, "error", "\n".join(lines), _fix(subject, every))


def _is_from_pip(path: str) -> bool:
    return "-packages/nvidia/" in path


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _states(subject: Subject, names: Sequence[str]) -> str:
    by_state: dict[str, list[str]] = {}
    for name in names:
        by_state.setdefault(_state(subject, name), []).append(name)
    if len(by_state) == 1:
        return f"{'It is' if len(names) == 1 else 'They are'} {next(iter(by_state))}."
    return "\n".join(f"- {', '.join(group)}: {state}." for state, group in by_state.items())


def _state(subject: Subject, name: str) -> str:
    if folders := subject.evidence.library(name).elsewhere:
        return f"installed in {folders[0]}, which is off the loader's path"
    for other, library in subject.evidence.libraries.items():
        if library.is_anywhere and _stem(other) == _stem(name):
            folder = dirname(library.path) if library.path else library.elsewhere[0]
            return f"here only in another major version, {version_of(subject, other)} in {folder}"
    return "not installed"


def version_of(subject: Subject, name: str) -> str:
    """Return a library's version from its file name, or from its wheel, whose files have only the major version."""
    library = subject.evidence.library(name)
    version = (library.real or name).rpartition(".so.")[2]
    if _is_from_pip(library.path or next(iter(library.elsewhere), "")):
        family = f"nvidia-{_stem(name).removeprefix('lib')}"
        for package, installed in subject.environment.packages.items():
            if package.startswith(family) and numbers(installed)[:1] == numbers(version)[:1]:
                return ".".join(installed.split(".")[:3])
    return version


def _stem(name: str) -> str:
    return name.partition(".so")[0]


def _fix(subject: Subject, names: Sequence[str]) -> str:
    if subject.needs_other_runtime and not names[0].startswith(_TENSORRT):
        return compatible_install(subject)
    elsewhere = {name: subject.evidence.library(name).elsewhere for name in names}
    folders = [places[0] for places in elsewhere.values() if places]
    packages = {name: _package(subject, name) for name, places in elsewhere.items() if not places}
    wanted = [package for package in packages.values() if package]
    damaged = [package for package in wanted if _is_installed(subject, package)]
    lines = [pip_install(damaged, "--force-reinstall", "--no-deps")] if damaged else []
    lines += [pip_install(new)] if (new := [package for package in wanted if package not in damaged]) else []
    lines += [put_on_path(subject, folders, with_pip_folders=bool(wanted))] if folders or wanted else []
    if others := [name for name, package in packages.items() if not package]:
        lines.append(f"{'# ' if lines else ''}{_from_the_system(subject, others)}")
    return "\n".join(lines)


def _from_the_system(subject: Subject, names: list[str]) -> str:
    advice = f"Install the system's packages that have {_listed(names)}"
    if subject.evidence.tegra:
        return f"{advice}, which are part of nvidia-jetpack."
    if not subject.wheels and all(name.startswith("libcu") for name in names[:1]):
        return f"{advice}, or start from a CUDA {subject.cuda_major} runtime image with cuDNN."
    return f"{advice}."


def _is_installed(subject: Subject, requirement: str) -> bool:
    """Return whether pip holds the requirement as met, and so would do nothing although its files are gone."""
    parsed = Requirement(requirement)
    version = ".".join(map(str, numbers(subject.environment.packages.get(parsed.name))))
    return bool(version) and version in parsed.specifier


def _package(subject: Subject, name: str) -> str | None:
    cuda = subject.fit.cuda if subject.fit and subject.needs_other_runtime else subject.cuda
    version = numbers(name.partition(".so.")[2])
    if not cuda or not version or not subject.wheels or subject.evidence.tegra:
        return None
    if name.startswith("libcudnn"):
        return subject.versions.cudnn_requirement(cuda, version[0], subject.capabilities)
    if name.startswith(_TENSORRT):
        return f"{cuda.tensorrt_package}~={version[0]}.0"
    return cuda.packages.get(_stem(name))

"""Is there one ONNX Runtime, does it load, and was it built with the provider?"""

from dataclasses import replace

from ortwatch.records.case import PROVIDERS, Case
from ortwatch.records.evidence import Link
from ortwatch.records.finding import Finding
from ortwatch.records.versions import numbers
from ortwatch.verdicts.failures import diagnose, install_fix
from ortwatch.verdicts.fitting import fit_for
from ortwatch.verdicts.links.subject import Subject, link

NAME = "ONNX Runtime"
_LIBRARY_CODES = ("cuda-library-missing", "cudnn-missing", "driver-absent")


def judge_runtime(subject: Subject) -> Link:
    environment, wheels = subject.environment, subject.wheels
    detail = ", ".join(f"{name} {version}" for name, version in wheels.items())
    detail = detail or f"{environment.onnxruntime or 'found'} in {subject.evidence.runtime_folder}"
    has_provider = PROVIDERS.get(subject.provider, subject.provider) in environment.providers
    if len(wheels) > 1:
        conflict = _conflict(subject)
        if not has_provider:
            return link(NAME, detail, [conflict])
        return link(NAME, detail, [replace(conflict, severity="warning"), *_unknown_release(subject)])
    if subject.import_failure:
        findings = _why_it_wont_load(subject)
        return Link(NAME, "broken", f"{detail}: it won't load", tuple(findings))
    if not has_provider:
        return link(NAME, detail, [_not_in_build(subject)])
    return link(NAME, detail, [*_missing_provider_files(subject), *_unknown_release(subject)])


def _conflict(subject: Subject) -> Finding:
    wheels = subject.wheels
    keep = "onnxruntime-gpu" if "onnxruntime-gpu" in wheels and subject.provider != "openvino" else list(wheels)[-1]
    message = f"{' and '.join(wheels)} are installed together. They share one folder, so the later overwrote the other."
    fix = f'pip uninstall -y {" ".join(wheels)} && pip install "{keep}=={wheels[keep]}"'
    return Finding("ort-wheel-conflict", "error", message, fix)


def _why_it_wont_load(subject: Subject) -> list[Finding]:
    assert subject.import_failure
    findings = diagnose(Case("", "", subject.provider, 1), subject.import_failure, subject.signatures)
    if findings[0].code in _LIBRARY_CODES and subject.cuda_provider and subject.needs_nvidia:
        return []  # The links of the driver and the libraries name all that is missing, and not only the first.
    if findings[0].code == "numpy-abi-mismatch" and numbers(numpy := subject.environment.packages.get("numpy")) >= (2,):
        message = f"{subject.runtime} was built for NumPy 1, and this is NumPy {numpy}."
        return [replace(findings[0], message=message, fix='pip install "numpy<2"')]
    if findings[0].code == "ort-wheel-conflict" and subject.wheels:
        ((name, version),) = subject.wheels.items()
        message = f"The files of {name} are gone, as they are after another onnxruntime wheel is uninstalled."
        return [
            replace(findings[0], message=message, fix=f'pip install --force-reinstall --no-deps "{name}=={version}"')
        ]
    return findings


def _not_in_build(subject: Subject) -> Finding:
    name = next(iter(subject.wheels), "ONNX Runtime")
    has = ", ".join(subject.environment.providers)
    message = f"{name} {subject.version} was built without {subject.provider}. It has: {has}."
    fix = install_fix(Case("", "", subject.provider, 1))
    if subject.needs_nvidia and not subject.wheels:
        fix = "Use the library from ONNX Runtime's onnxruntime-linux-x64-gpu archive, with the providers beside it."
    elif subject.needs_nvidia and (fit := fit_for(subject.versions, subject.environment)):
        fix = f"pip uninstall -y {name} && {fit.command}"
    return Finding("provider-not-in-build", "error", message, fix)


def _missing_provider_files(subject: Subject) -> list[Finding]:
    wanted = dict.fromkeys(["shared", "cuda", subject.provider]) if subject.needs_nvidia else {}
    missing = [f"libonnxruntime_providers_{name}.so" for name in wanted if name not in subject.evidence.providers]
    if not missing:
        return []
    message = f"{subject.evidence.runtime_folder} lacks {' and '.join(missing)}, which ONNX Runtime loads from there."
    fix = "Copy every libonnxruntime*.so of the release into that folder."
    for name, version in subject.wheels.items():
        fix = f'pip install --force-reinstall --no-deps "{name}=={version}"'
    return [Finding("provider-library-missing", "error", message, fix)]


def _unknown_release(subject: Subject) -> list[Finding]:
    if not subject.needs_nvidia or not subject.versions.is_newer(subject.version):
        return []
    message = (
        f"{subject.runtime} is newer than ortwatch's tables, which end at {subject.versions.onnxruntime[-1].release}. "
        "What it needs was read from its binary, which doesn't show what it opens later."
    )
    return [Finding("ort-newer-than-tables", "info", message, "Upgrade ortwatch.")]

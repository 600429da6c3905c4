"""Check that there is one ONNX Runtime, that it loads, and that it was built with the provider."""

from dataclasses import replace

from ortwatch.data.tables import numbers
from ortwatch.doctor.records import CheckResult
from ortwatch.doctor.subject import Subject, compatible_install, pip_install, reinstall_one_wheel
from ortwatch.records.case import PROVIDERS, Case
from ortwatch.records.finding import Finding, Severity
from ortwatch.verdicts.cases import PROVIDER_WHEELS, diagnose, install_fix

_LIBRARY_CODES = ("cuda-library-missing", "cudnn-missing", "driver-absent")


def judge_runtime(subject: Subject) -> CheckResult:
    environment, wheels = subject.environment, subject.wheels
    detail = ", ".join(f"{name} {version}" for name, version in wheels.items())
    detail = detail or f"{environment.onnxruntime or 'found'} in {subject.evidence.runtime_folder}"
    if subject.import_failure:
        findings = _numpy_too_new(subject) or _why_it_wont_load(subject)
    elif PROVIDERS.get(subject.provider, subject.provider) in environment.providers:
        findings = [*_numpy_too_new(subject), *_missing_provider_files(subject)]
    elif PROVIDER_WHEELS.get(subject.provider) in wheels and len(wheels) > 1:
        findings = [_conflict(subject, "error"), *_numpy_too_new(subject)]
    else:
        findings = [_not_in_build(subject), *_numpy_too_new(subject)]
    if len(wheels) > 1 and not any(finding.code == "ort-wheel-conflict" for finding in findings):
        findings.append(_conflict(subject, "warning"))
    findings += _unknown_release(subject)
    if subject.import_failure:
        return CheckResult("broken", f"{detail}: it won't load", tuple(findings))
    return CheckResult.of(detail, findings)


def _conflict(subject: Subject, severity: Severity) -> Finding:
    names = " and ".join(subject.wheels)
    message = f"{names} are installed together. They share one folder, so the later overwrote the other."
    return Finding("ort-wheel-conflict", severity, message, reinstall_one_wheel(subject))


def _numpy_too_new(subject: Subject) -> list[Finding]:
    """Return a finding if the wheel needs NumPy 1 and NumPy 2 is installed."""
    # Versions are compared, because some of these wheels only warn on import and crash on their first inference.
    numpy = subject.environment.packages.get("numpy")
    if numbers(numpy) < (2,) or not subject.versions.needs_numpy_1(subject.environment.onnxruntime or subject.version):
        return []
    message = f"{subject.runtime} was built for NumPy 1, and this is NumPy {numpy}."
    return [Finding("numpy-abi-mismatch", "error", message, pip_install(["numpy<2"]))]


def _why_it_wont_load(subject: Subject) -> list[Finding]:
    assert subject.import_failure
    findings = diagnose(Case("", "", subject.provider, 1), subject.import_failure, subject.signatures)
    code = findings[0].code
    if code in _LIBRARY_CODES and subject.cuda_provider and subject.needs_nvidia:
        return []  # The checks of the driver and the libraries name all that is missing, and not only the first.
    if code in ("ort-wheel-conflict", "ort-import-failed", "ort-missing") and len(subject.wheels) > 1:
        return [replace(_conflict(subject, "error"), evidence=subject.import_failure.message[:500])]
    if code in ("ort-wheel-conflict", "ort-missing") and subject.wheels:
        (name,) = subject.wheels
        message = f"The files of {name} are gone, as they are after another onnxruntime wheel is uninstalled."
        return [Finding("ort-wheel-conflict", "error", message, reinstall_one_wheel(subject), (), findings[0].evidence)]
    return findings


def _not_in_build(subject: Subject) -> Finding:
    name, has = next(iter(subject.wheels), "ONNX Runtime"), ", ".join(subject.environment.providers)
    message = f"{name} {subject.environment.onnxruntime} was built without {subject.provider}. It has: {has}."
    case = Case("", "", subject.provider, 1)
    if subject.provider == "tensorrt" and subject.environment.machine == "aarch64" and not subject.evidence.tegra:
        fix = "No wheel for Arm servers has TensorRT's provider. Build ONNX Runtime with --use_tensorrt, or use cuda."
    elif subject.needs_nvidia:
        fix = compatible_install(subject)
    elif not subject.wheels:
        fix = f"Use a build of ONNX Runtime that has {case.ort_provider}."
    else:
        fix = reinstall_one_wheel(subject) if subject.provider in PROVIDER_WHEELS else install_fix(case)
    return Finding("provider-not-in-build", "error", message, fix)


def _missing_provider_files(subject: Subject) -> list[Finding]:
    if not subject.needs_nvidia or (subject.cuda_provider and subject.cuda_provider.is_plugin):
        return []
    wanted = dict.fromkeys(["shared", "cuda", subject.provider])
    missing = [f"libonnxruntime_providers_{name}.so" for name in wanted if name not in subject.evidence.providers]
    if not missing:
        return []
    message = f"{subject.evidence.runtime_folder} lacks {' and '.join(missing)}, which ONNX Runtime loads from there."
    fix = reinstall_one_wheel(subject) if subject.wheels else "Copy every libonnxruntime*.so of the release there."
    return [Finding("provider-library-missing", "error", message, fix)]


def _unknown_release(subject: Subject) -> list[Finding]:
    if not subject.needs_nvidia or not subject.cuda_provider or not subject.versions.is_newer(subject.version):
        return []
    message = (
        f"{subject.runtime} is newer than ortwatch's tables, which end at {subject.versions.onnxruntime[-1].release}. "
        "What it needs was read from its binary, which doesn't show what it opens later."
    )
    return [Finding("ort-newer-than-tables", "info", message, "Upgrade ortwatch.")]

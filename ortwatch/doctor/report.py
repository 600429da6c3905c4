"""Render a diagnosis for the terminal, as Markdown for a bug report, and as JSON."""

import getpass
import os
import re
import socket
from contextlib import suppress
from importlib.metadata import version

from rich.console import Console

from ortwatch.doctor.records import Diagnosis
from ortwatch.report import wording
from ortwatch.report.console import plain, say, show_findings, show_table, table
from ortwatch.report.document import Document, environment_document, findings_document
from ortwatch.report.markdown import code_block

_STYLES = {"good": ("good", "green"), "broken": ("BROKEN", "bold red"), "not checked": ("not checked", "dim")}
_RELEVANT = re.compile(r"onnx|nvidia|cuda|tensorrt|openvino|numpy|torch|protobuf")


def show_diagnosis(console: Console, target: str, diagnosis: Diagnosis) -> None:
    say(console, f"{diagnosis.provider} on {target}", "bold")
    say(console, wording.software(diagnosis.environment), "dim")
    checks = table(["check", "state", "what was seen"], left=["what was seen"])
    for column in checks.columns:
        column.justify = "left"
    for check in diagnosis.checks:
        checks.add_row(check.name, plain(*_STYLES[check.state]), plain(check.detail))
    console.print()
    show_table(console, checks)
    show_findings(console, diagnosis.findings)
    console.print()
    say(console, _closing_line(diagnosis), "bold green" if diagnosis.works else "bold red")


def _closing_line(diagnosis: Diagnosis) -> str:
    if not diagnosis.works:
        what = diagnosis.provider if diagnosis.asked_for else "even the CPU"
        return f"FAIL: {what} doesn't work here. Start with {diagnosis.findings[0].code}."
    if diagnosis.asked_for:
        return f"PASS: {diagnosis.provider} works here."
    return "PASS: the CPU works. No GPU was granted; to require one, add --provider cuda."


def diagnosis_markdown(target: str, diagnosis: Diagnosis) -> str:
    """Return Markdown for a public bug report. It names only the kind of target, and no host, user or GPU UUID."""
    environment, kind = diagnosis.environment, target.partition(":")[0]
    facts = {
        "ONNX Runtime": environment.onnxruntime,
        "Build": environment.onnxruntime_build,
        "Providers": ", ".join(environment.providers),
        "CUDA, cuDNN, TensorRT loaded": ", ".join(
            loaded or "none" for loaded in (environment.cuda, environment.cudnn, environment.tensorrt)
        ),
        "Driver": environment.driver,
        "GPUs": ", ".join(f"{gpu.name} ({gpu.capability}, {gpu.memory_mb} MB)" for gpu in environment.gpus),
        "System": ", ".join(filter(None, [environment.os, environment.machine, environment.libc, environment.kernel])),
        "CPU": environment.cpu,
        "Python": environment.python,
    }
    findings = [
        line
        for finding in diagnosis.findings
        for line in [f"{finding.severity} {finding.code}: {finding.message}", *filter(None, [finding.evidence]), ""]
    ]
    sections = {
        "System": [f"{name}: {value or 'none'}" for name, value in facts.items()],
        f"The way to {diagnosis.provider}": [
            f"{check.name}: {check.state}; {check.detail}" for check in diagnosis.checks
        ],
        "Findings": findings[:-1],
        "Packages": [f"{name}=={number}" for name, number in environment.packages.items() if _RELEVANT.search(name)],
        "Libraries loaded": list(environment.libraries.values()),
        "Variables": [f"{name}={value}" for name, value in environment.variables.items()],
    }
    blocks = [f"### {title}\n\n" + code_block("\n".join(lines)) for title, lines in sections.items() if lines]
    text = "\n\n".join([f"From `ortwatch doctor` {version('ortwatch')}, on a `{kind}` target.", *blocks])
    return _anonymous(text.replace(target, kind))


def _anonymous(text: str) -> str:
    text = re.sub(r"(/home|/Users)/[^/\s:]+", r"\1/USER", text)
    text = re.sub(r"\b(GPU|MIG)-[0-9a-f-]{8,}", r"\1-UUID", text)
    text = re.sub(r"hostname=\S+", "hostname=HOST", text)  # ONNX Runtime puts it in every CUDA error.
    host = socket.gethostname()
    for private, public in ((os.path.expanduser("~"), "~"), (host, "HOST"), (host.partition(".")[0], "HOST")):
        text = re.sub(rf"(?<![\w-]){re.escape(private)}(?![\w-])", public, text) if len(private) > 1 else text
    with suppress(KeyError, OSError):  # A container's user may have no name.
        text = re.sub(rf"(?<=/){re.escape(getpass.getuser())}(?![\w-])", "USER", text)
    return text


def diagnosis_document(diagnosis: Diagnosis) -> Document:
    return {
        **findings_document(diagnosis.findings),
        "verdict": "pass" if diagnosis.works else "fail",
        "provider": diagnosis.provider,
        "environment": environment_document(diagnosis.environment),
        "links": [{"name": check.name, "state": check.state, "detail": check.detail} for check in diagnosis.checks],
    }

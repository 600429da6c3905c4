"""Describe how an application sets up its sessions, and report what it no longer does."""

from collections.abc import Iterator, Mapping
from posixpath import basename
from typing import Any

from ortwatch.records.app import AppSession
from ortwatch.records.case import NVIDIA_PROVIDERS, PROVIDERS, Optimisation
from ortwatch.records.environment import Environment
from ortwatch.records.finding import Finding
from ortwatch.secrets.forms import is_secret_name, redact_credentials

_LEVELS: dict[int, Optimisation] = {0: "none", 1: "basic", 2: "extended", 3: "layout"}
_SHORT = {full: short for short, full in PROVIDERS.items()}
_NO_ACCELERATOR = (PROVIDERS["cpu"], "AzureExecutionProvider")
_CALLS = {(True, False): "work", (True, True): "some raise", (False, True): "all raise", (False, False): "none"}
"""By whether any call worked, and whether any raised an error."""
_WORSE_CALLS = {"work": ("some raise", "all raise", "none"), "some raise": ("all raise", "none")}


def accelerators(names: Mapping[str, Any] | tuple[str, ...]) -> list[str]:
    """Return the short names of the providers that compute elsewhere than ONNX Runtime's own CPU code."""
    return [_SHORT.get(name, name) for name in names if name not in _NO_ACCELERATOR]


def provider_of(session: AppSession, has_gpu: bool) -> str:
    """Return the provider that the session got, or else the NVIDIA one that it asked for beside a GPU."""
    asked = accelerators(session.asked)
    refused = [provider for provider in NVIDIA_PROVIDERS if provider in asked and has_gpu]
    return next(iter([*accelerators(session.got), *refused]), "cpu")


def settings_of(session: AppSession, provider: str) -> dict[str, Any]:
    """Return the fields of a case that the application sets."""
    return {
        "threads": session.threads or None,
        "optimisation": _LEVELS.get(session.level, "all"),
        "options": {} if provider == "cpu" else session.asked.get(PROVIDERS.get(provider, provider), {}),
        "session": session.session,
    }


def described(session: AppSession) -> dict[str, str]:
    """Return a session's settings as texts, by the names that a suite gives them."""
    settings, own = settings_of(session, "cpu"), dict(session.session)
    if "custom_ops" in own:  # Two environments hold one library at two paths.
        own["custom_ops"] = [basename(path) for path in own["custom_ops"]]
    nested = {
        "providers": accelerators(session.got) or "cpu",
        "providers asked for": accelerators(session.asked) or "cpu",
        "calls": _CALLS[session.called, session.raised],
        "threads": settings["threads"] or "default",
        "optimisation": settings["optimisation"],
        "options": {_SHORT.get(name, name): options for name, options in session.asked.items()},
        **own.pop("attributes", {}),
        **own,
        "variables": session.variables,
    }
    return {name: "***" if is_secret_name(name) else redact_credentials(text) for name, text in _flat(nested)}


def named_as_before(named: Mapping[str, AppSession], known: Mapping[str, Mapping[str, str]]) -> dict[str, AppSession]:
    """Swap the names of one file's sessions, so that each keeps the name that its settings have in another build."""
    left, kept = list(named.values()), {}
    for name in filter(known.__contains__, named):
        before = {**known[name], "calls": ""}
        if same := next((session for session in left if {**described(session), "calls": ""} == before), None):
            kept[name] = same
            left.remove(same)
    return {name: kept.get(name) or left.pop(0) for name in named}


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            text = ", ".join(value) if isinstance(value, list) else str(value)
            yield prefix + name, text.lower() if isinstance(value, bool) else text


def app_findings(now: Environment, before: Environment | None) -> Iterator[Finding]:
    """Report a command that had to be stopped, and what a session has lost since the reference, `before`."""
    if now.app_stopped and before and before.sessions and not before.app_stopped:
        message = "The application's command didn't end in time, and the reference's did. It may hang."
        yield Finding("app-stopped", "error", message, "If it needs longer, raise `app_seconds` in a suite.")
    elif now.app_stopped:
        message = "The application's command didn't end, so it was stopped. What it had opened by then was measured."
        yield Finding("app-stopped", "info", message, "Set `app_seconds` in a suite to wait less or longer.")
    for model, settings in now.sessions.items():
        if before and model in before.sessions:
            yield from _session_findings(model, settings, before.sessions[model])


def _session_findings(model: str, now: Mapping[str, str], then: Mapping[str, str]) -> Iterator[Finding]:
    has, had = (settings["providers"].split(", ") for settings in (now, then))
    if had[0] not in (*has, "cpu"):
        verb = "gets" if had[0] in now["providers asked for"].split(", ") else "asks for"
        message = f"The application no longer {verb} {had[0]} for {model}, and runs it on {has[0]}."
        yield Finding("provider-lost", "error", message, "Pass that provider to InferenceSession again.")
    elif has[0] != had[0]:
        message = f"The application runs {model} on {has[0]} in place of {had[0]}, so the two builds weren't compared."
        yield Finding(
            "app-provider-changed", "error", message, "Check its figures, and accept the run if they are fine."
        )
    if now["calls"] in _WORSE_CALLS.get(then["calls"], ()):
        what = "are gone" if now["calls"] == "none" else "raise errors"
        message = f"The application's own calls of {model} {what}, and worked in the reference."
        yield Finding("app-calls-failed", "error", message, "Run its command in the target, and read its log.")

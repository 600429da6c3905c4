"""Describe how an application sets up its sessions, and report what it no longer does."""

from collections.abc import Iterator, Mapping
from posixpath import basename
from typing import Any

from ortwatch.records.app import AppSession
from ortwatch.records.case import NVIDIA_PROVIDERS, PROVIDERS, Optimisation
from ortwatch.records.environment import Environment
from ortwatch.records.finding import Finding
from ortwatch.secrets.forms import redact_credentials

_LEVELS: dict[int, Optimisation] = {0: "none", 1: "basic", 2: "extended"}
_SHORT = {full: short for short, full in PROVIDERS.items()}
_NO_ACCELERATOR = (PROVIDERS["cpu"], "AzureExecutionProvider")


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
        "threads": settings["threads"] or "default",
        "optimisation": settings["optimisation"],
        "options": {_SHORT.get(name, name): options for name, options in session.asked.items()},
        **own.pop("attributes", {}),
        **own,
        "variables": session.variables,
    }
    return {name: redact_credentials(text) for name, text in _flat(nested)}


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            text = ", ".join(value) if isinstance(value, list) else str(value)
            yield prefix + name, text.lower() if isinstance(value, bool) else text


def app_findings(now: Environment, before: Environment | None) -> Iterator[Finding]:
    """Report a command that had to be stopped, and a session that has left its provider. `before` is the reference."""
    if now.app_stopped and before and before.sessions and not before.app_stopped:
        message = "The application's command didn't end in time, and the reference's did. It may hang."
        yield Finding("app-stopped", "error", message, "If it needs longer, raise `app_seconds` in a suite.")
    elif now.app_stopped:
        message = "The application's command didn't end, so it was stopped. What it had opened by then was measured."
        yield Finding("app-stopped", "info", message, "Set `app_seconds` in a suite to wait less or longer.")
    for model, settings in now.sessions.items():
        then = before.sessions.get(model, {}) if before else {}
        for key, verb in (("providers asked for", "asks for"), ("providers", "gets")):
            if (had := then.get(key, "cpu")) != "cpu" and settings[key] == "cpu" and then["providers"] != "cpu":
                message = f"The application no longer {verb} {had} for {model}, so it runs on the CPU."
                yield Finding("provider-lost", "error", message, "Pass that provider to InferenceSession again.")
                break

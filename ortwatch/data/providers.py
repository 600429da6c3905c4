"""Providers' names and options, as people type them."""

from ortwatch.data.suite_file import Scalar, suggest
from ortwatch.records.case import PROVIDERS
from ortwatch.records.finding import InputError

_SHORT = {spelling.lower(): short for short, full in PROVIDERS.items() for spelling in (short, full)}


def provider_name(typed: str, origin: str) -> str:
    """The short name where there is one, else ONNX Runtime's own."""
    if short := _SHORT.get(typed.strip().lower()):
        return short
    if typed.endswith("ExecutionProvider") and typed.isidentifier():
        return typed
    fix = f"{suggest(typed, list(PROVIDERS))} ONNX Runtime's own names, like CoreMLExecutionProvider, work too."
    raise InputError("bad-provider", f"{origin}: unknown provider {typed!r}.", fix)


def option_text(provider: str, value: Scalar) -> str:
    """ONNX Runtime takes options as text, and its providers spell booleans differently."""
    if isinstance(value, bool) and provider not in ("tensorrt", "openvino"):
        return str(int(value))
    return str(value)

"""Providers' names and options, as people type them."""

from ortwatch.data.spelling import suggest
from ortwatch.data.suite_file import Scalar
from ortwatch.records.case import PROVIDERS
from ortwatch.records.finding import InputError

_SHORT = {spelling.lower(): short for short, full in PROVIDERS.items() for spelling in (short, full)}
_MEANT = {"gpu": "cuda", "nvidia": "cuda", "trt": "tensorrt"}
_GRAPH_OPTIONS = ("enable_cuda_graph", "trt_cuda_graph_enable")


def provider_name(typed: str, origin: str) -> str:
    """The short name where there is one, else ONNX Runtime's own."""
    if short := _SHORT.get(typed.strip().lower()):
        return short
    if typed.endswith("ExecutionProvider") and typed.isidentifier():
        return typed
    meant = _MEANT.get(typed.strip().lower(), typed)
    fix = f"{suggest(meant, list(PROVIDERS))} ONNX Runtime's own names, like CoreMLExecutionProvider, work too."
    raise InputError("bad-provider", f"{origin}: unknown provider {typed!r}.", fix)


def option_texts(provider: str, options: dict[str, Scalar], origin: str) -> dict[str, str]:
    texts = {key: _text(provider, value) for key, value in options.items()}
    for key, text in texts.items():
        if provider == "cpu":
            message = f"{origin}: the provider cpu takes no options, and would ignore {key!r}."
            raise InputError("bad-suite", message, "Remove it. A suite can set `threads` and `optimisation`.")
        if key in _GRAPH_OPTIONS and text.lower() in ("1", "true"):
            message = f"{origin}: with the option {key!r} alone, a CUDA graph would replay its first input for ever."
            raise InputError("bad-suite", message, 'Remove it, and set modes = "cuda-graph".')
    return texts


def _text(provider: str, value: Scalar) -> str:
    """ONNX Runtime takes options as text, and its providers spell booleans differently."""
    if isinstance(value, bool) and provider not in ("tensorrt", "openvino"):
        return str(int(value))
    return str(value)

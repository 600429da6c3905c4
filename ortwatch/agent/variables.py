"""Select the environment variables that can change how a model runs. No others are stored or shown."""

from __future__ import annotations

import re
from typing import Mapping

PREFIXES = (
    *("ORT_", "ONNXRUNTIME_", "MLAS_"),
    *("CUDA_", "CUBLAS_", "CUBLASLT_", "CUDNN_", "TENSORRT_", "TRT_"),
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "DNNL_", "ONEDNN_"),
    *("OPENVINO_", "OV_", "VK_"),
    *("MALLOC_", "TCMALLOC_", "MIMALLOC_"),
)
NAMES = {
    *("NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES", "NVIDIA_DISABLE_REQUIRE", "NVIDIA_TF32_OVERRIDE"),
    *("LD_LIBRARY_PATH", "LD_PRELOAD", "LD_BIND_NOW", "GLIBC_TUNABLES"),
    *("DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH", "DYLD_INSERT_LIBRARIES"),
    *("PYTHONPATH", "PYTHONMALLOC"),
}
OURS = {"ORT_DISABLE_TELEMETRY"}
SECRET = re.compile(
    r"TOKEN|SECRET|PASS|PWD|KEY|CRED|AUTH|PRIVATE|COOKIE|SIGNATURE|LICEN[CS]E|DSN|CONNECTION_?STRING"
    r"|WEBHOOK|BEARER|_(PAT|PW|JWT)(_|$)"
)
_NAMES_A_HOST_OR_REVISION = re.compile(
    r"HOSTNAME|(OLD)?PWD|SHLVL|_|NVIDIA_VISIBLE_DEVICES"
    r"|(\w+_)?(REVISION|COMMIT|SHA|VERSION|BUILD_(ID|NUMBER|DATE|TIME)|POD_(NAME|IPS?|UID))"
)
_SEARCH_PATHS = ("PATH", "VIRTUAL_ENV", "PYTHONPATH", "LD_LIBRARY_PATH")
"""The files that were loaded show whether these matter."""
_PRIME = 10**30 + 57


def digest(environment: Mapping[str, str]) -> str:
    """Return one hash of all the variables that might change a model's speed. It is compared, and never stored."""
    names = [name for name in environment if not (name in _SEARCH_PATHS or _NAMES_A_HOST_OR_REVISION.fullmatch(name))]
    text = ascii(sorted((name, environment[name]) for name in names))
    return str(int.from_bytes(text.encode(), "big") % _PRIME)  # hashlib would load OpenSSL beside the runtime.


def relevant(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        _text(name): _without_credentials(_text(environment[name])) for name in sorted(environment) if _wanted(name)
    }


def _wanted(name: str) -> bool:
    return (name in NAMES or name.startswith(PREFIXES)) and name not in OURS and not SECRET.search(name.upper())


def _text(value: str) -> str:
    """Replace the lone surrogates that stand for bytes which aren't UTF-8, because a database refuses them."""
    return value.encode(errors="replace").decode()


def _without_credentials(value: str) -> str:
    # Up to the last "@", since a password may hold an unescaped "/" or "@". A signed URL has its secret in the query.
    value = re.sub(r"://\S*@", "://", value)
    value = re.sub(r"(://[^\s?#]*)[?#]\S*", r"\1", value)
    return re.sub(
        r"(?is)((?:passw(?:or)?d|pwd|secret|token|(?:api|access|secret)[_-]?key)(?: *=|['\"] *:)).*", r"\1***", value
    )

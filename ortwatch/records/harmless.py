"""Decides which variables may be shown. Any variable that isn't listed here is treated as a secret."""

import re
from functools import lru_cache

_SECRET_NAME = re.compile(
    r"passw(?:or)?d|passphrase|secret|token(?!s|iz|_type)|credential|cookie|auth(?!or)|(?:api|access|private)-?key"
    r"|(?<=_)(?:pass|pwd|key|dsn)(?![a-z])|(?:\b|pg|db|ssh)pass(?![a-z])|creds|webhook|connection_?string"
    r"|authorization|bearer|(?<![a-z])(?:pat|pin|pw|jwt|otp)(?![a-z])|-key$|^key$|licen[cs]e_?key",
    re.IGNORECASE,
)
# The first three lines repeat agent/variables.py, which records may not import. A test keeps them in step.
_HARMLESS_NAME = re.compile(
    r"""
    (?:ORT|ONNXRUNTIME|MLAS|CUDA|CUBLAS|CUBLASLT|CUDNN|TENSORRT|TRT|OMP|GOMP|KMP|MKL|OPENBLAS|DNNL|ONEDNN)_\w+
    | (?:OPENVINO|OV|VK|MALLOC|TCMALLOC|MIMALLOC|LD|DYLD)_\w+ | GLIBC_TUNABLES | PYTHON[A-Z]+
    | NVIDIA_(?:VISIBLE_DEVICES|DRIVER_CAPABILITIES|DISABLE_REQUIRE|TF32_OVERRIDE|REQUIRE_\w+|PRODUCT_NAME)
    | PATH | HOME | (?:OLD)?PWD | TMPDIR | SHELL | USER | LOGNAME | HOSTNAME | _ | container
    | LANG | LANGUAGE | LC_[A-Z]+ | TZ | (?:COLOR)?TERM | COLUMNS | LINES | DEBIAN_FRONTEND
    | VIRTUAL_ENV(?:_PROMPT)? | CONDA_DEFAULT_ENV | ORTWATCH_(?:HOME|LOCK|SCRATCH|TRTEXEC_REPOSITORY)
    | (?:\w+_)?(?:VERSION|ARCH|SHA|COMMIT|REVISION|BRANCH|TAG) | GITHUB_REF(?:_NAME)? | CI_COMMIT_REF_NAME
    | BUILD(?:_NUMBER|_ID)?
    """,
    re.VERBOSE,
)
_PATH_NAME = re.compile(r"(?:PATH|DIRS?|HOME|ROOT|FILE|PREFIX|FOLDER|WORKSPACE)$")
_HARMLESS_VALUE = re.compile(
    r"-?\d{1,3}|v?\d{1,4}(?:\.\d{1,4}){1,3}(?:[+.-]?[a-z]{1,4}\d{0,4})?|true|false|yes|no|on|off|none|all"
    r"|\$\w+|\$\{\w+\}|[\w./-]+\.onnx",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Return whether a variable, flag or key is named like a credential."""
    return name not in ("PWD", "OLDPWD") and bool(_SECRET_NAME.search(name))


def is_harmless(name: str, value: str) -> bool:
    """Return whether a variable is a known setting, a folder, a model file, a version, a switch or a small number."""
    if is_secret_name(name):
        return False
    is_path = value.startswith("/") and _PATH_NAME.search(name)
    return bool(is_path or _HARMLESS_NAME.fullmatch(name) or _HARMLESS_VALUE.fullmatch(value))

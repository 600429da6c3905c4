"""Takes credentials out of text before it is shown, stored or sent to Prefect."""

import re

_SECRET_WORD = (
    r"passw(?:or)?d|passphrase|secret|token(?!s|iz|_type)|credential|cookie|auth(?!or)|(?:api|access|private)-?key"
    r"|(?<=_)(?:pass|pwd|key|dsn)(?![a-z])|connection_?string"
)
_SECRET_NAME = rf"[\w.-]{{0,80}}(?:{_SECRET_WORD})[\w.-]{{0,80}}"
_SECRETS = [
    (re.compile(r"(://[^/\s:@]*:)\S*@"), r"\1***@"),
    (re.compile(r"(\bsshpass\s+-p\s*)\S+"), r"\1***"),
    (re.compile(r"(://)[^/\s:@]{20,}@"), r"\1***@"),
    (re.compile(rf"(?<![\w.-])({_SECRET_NAME}=)(?:'[^']*'|\"[^\"]*\"|[^\s&]+)", re.IGNORECASE), r"\1***"),
    (re.compile(rf"(?<!\S)(--{_SECRET_NAME}\s+)[^\s-]\S*", re.IGNORECASE), r"\1***"),
]


def redact(text: str) -> str:
    """Hide a URL's password or token, and the value of a variable or flag that is named like a secret."""
    for pattern, replacement in _SECRETS:
        text = pattern.sub(replacement, text)
    return text

"""Takes credentials out of text before it is shown, stored or sent to Prefect."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from urllib.parse import unquote

_SECRET_WORD = (
    r"passw(?:or)?d|passphrase|secret|token(?!s|iz|_type)|credential|cookie|auth(?!or)|(?:api|access|private)-?key"
    r"|(?<=_)(?:pass|pwd|key|dsn)(?![a-z])|(?:\b|pg|db|ssh)pass(?![a-z])|creds|webhook|connection_?string"
)
_NAME = rf"[\w.-]{{0,80}}(?:{_SECRET_WORD})[\w.-]{{0,80}}"
_VALUE = r"""(?!\*\*\*['"])(?:'[^']*'|"[^"]*"|\S+)"""
# Each is what comes before a secret, and then the secret.
_SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(\A[\w+]+://[^/\s:@]*:)(.*)(?=@)",  # A text that is one URL may have spaces in its password.
        r"(://[^/\s:@]*:)(\S*)(?=@)",
        r"(://)([^/\s:@]{20,})(?=@)",
        r"(https?://)([^/\s:@]+)(?=@)",
        rf"([?&](?:{_NAME}|key|sig|[\w-]{{0,20}}signature)=)([^\s&]+)",
        rf"((?<![^\s=])'(?:[\w-]+=)?{_NAME}=)([^'\n]*)(?=')",
        rf'((?<![^\s=])"(?:[\w-]+=)?{_NAME}=)([^"\n]*)(?=")',
        rf"((?<![\w.?&-]){_NAME}=|\bpassword +=(?!=) *|\bsshpass\s+-p\s*)({_VALUE})",
        rf"((?<!\S)--{_NAME}\s+)(?!-)({_VALUE})",
        r"""(\bauthorization: *\w+ +)([^\s'"]+)""",
    )
]
_ASSIGNMENT = re.compile(rf"(\A(?:-[\w-]+[= ])?{_NAME}=|\A--{_NAME} )(.+)", re.IGNORECASE | re.DOTALL)
_SHORTEST = 6


def redact(text: str, known: Iterable[str] = ()) -> str:
    """Hide a URL's password or token, the value of a variable or flag that is named like a secret, and those known."""
    for secret in known:
        text = text.replace(secret, "***")
    for pattern in _SECRETS:
        text = pattern.sub(r"\1***", text)
    return text


def redact_words(words: Iterable[str]) -> list[str]:
    """For a command's arguments, where a value goes on to the end of its word, or is the next word."""
    whole = [_ASSIGNMENT.sub(r"\1***", word) for word in words]
    return redact("\n".join(whole)).split("\n") if whole else []


def secrets_in(words: Iterable[str]) -> list[str]:
    """The values to hide where a program repeats them bare, longest first.

    One that is short, or could be an ordinary word or number, is left out: hiding it everywhere would garble messages.
    """
    words = list(words)
    texts = [*words, *(f"{flag} {value}" for flag, value in pairwise(words) if flag[:2] == "--")]
    found = {
        match[2].strip("'\"") for each in (_ASSIGNMENT, *_SECRETS) for text in texts for match in each.finditer(text)
    }
    found |= set(map(unquote, found))
    distinct = (each for each in found if len(each) >= _SHORTEST and not (each.isalpha() or each.isdecimal()))
    return sorted(distinct, key=len, reverse=True)


@contextmanager
def no_logging() -> Iterator[None]:
    """Libraries log parts of the URLs that they are given, and a Prefect worker may store their logs."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)

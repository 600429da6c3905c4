"""Remember the secret values that targets were given, to hide them where a program prints them without a name."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, unquote

from ortwatch.secrets.forms import (
    MASK,
    SHORTEST,
    VARIABLE_FLAGS,
    Span,
    credentials_in,
    flag_values,
    is_harmless,
    is_secret_name,
    unknown_values_in,
)

_SHORTEST_CREDENTIAL = 4
_INSIDE_WORDS = 8
"""A value of this length is hidden inside a longer word too, as in `-pVALUE`."""
_OUR_WORDS = re.compile(
    r"(?i)ortwatch|onnxruntime|python3?|docker|podman|nvidia|tensorrt|trtexec|openvino|webgpu|prefect|x86_64|aarch64"
    r"|models?|target|baseline|runtime|inference|container|default|warning|failed|latest|localhost|\w+ExecutionProvider"
    r"|true|false|none|null|enabled|disabled"
)
# Shells, JSON and Python escape these characters, each in its own way.
_ESCAPED = re.compile(r"""[^!-~]+|['"\\$`]+""")
_ESCAPE = r"""(?:\\[0-7]{3}|\\u[0-9a-f]{4}|\\[nrtE]|[^!-~]|['"\\$`]){1,40}"""
_AFTER_A_CUT = re.compile(r"…|\[\.\.\.\]\n| bytes\]\n")
_BEFORE_A_CUT = re.compile(r"(?<=.{200})$|(?=…|\n\[\.\.\.\]|\n\[ortwatch left out)", re.MULTILINE)


@dataclass(frozen=True)
class Secret:
    value: str
    is_credential: bool
    """Whether its name or form says that it is a secret. Any other value may be an ordinary word."""

    @property
    def is_plain(self) -> bool:
        """Return whether the value is a word, a number or a version, which a command may hold by chance."""
        return self.value.isalpha() or self.value.replace(".", "").isdecimal()

    def spans(self, text: str) -> Iterator[Span]:
        """Find the value in the text, however it is quoted."""
        if self._longest_piece in text:
            yield from (match.span() for match in self._pattern.finditer(text))

    def remnants(self, text: str, cuts: tuple[list[int], list[int]]) -> Iterator[Span]:
        """Find the parts of the value that are left where the text was cut in the middle of it."""
        value, (starts, ends) = self.value, cuts
        for start in starts:
            seen = text[start : start + _SHORTEST_CREDENTIAL]
            tails = (value[match.start() :] for match in re.finditer(re.escape(seen), value)) if seen in value else ()
            yield from ((start, start + len(tail)) for tail in tails if text.startswith(tail, start))
        for end in ends:
            start = text.rfind(value[:_SHORTEST_CREDENTIAL], max(end - len(value), 0), end)
            if start >= 0 and value.startswith(text[start:end]):
                yield start, end

    @cached_property
    def _pieces(self) -> list[str]:
        pieces = [piece for piece in _ESCAPED.split(self.value) if piece]
        return pieces if sum(map(len, pieces)) >= _SHORTEST_CREDENTIAL else [self.value]

    @cached_property
    def _longest_piece(self) -> str:
        return max(self._pieces, key=len)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        pattern = f"{re.escape(self.value)}|{f'(?>{_ESCAPE})'.join(map(re.escape, self._pieces))}"
        anywhere = len(self.value) >= (SHORTEST if self.is_credential else _INSIDE_WORDS)
        return re.compile(pattern if anywhere else rf"(?<![^\W_])(?:{pattern})(?![^\W_])")


_known: set[Secret] = set()
_names: set[str] = set()


def known() -> list[Secret]:
    return list(_known)


def known_names() -> set[str]:
    return set(_names)


def learn_names(names: Iterable[str]) -> None:
    """Remember names that stay readable in messages, even if a variable has the same value."""
    _names.update(names)


def cuts_in(text: str, from_start: bool) -> tuple[list[int], list[int]]:
    """Return the places where the text may start after a cut, and the places where it may have been cut short."""
    starts = [match.end() for match in _AFTER_A_CUT.finditer(text)]
    return [0, *starts] if from_start else starts, [match.start() for match in _BEFORE_A_CUT.finditer(text)]


def learn_variables(variables: Iterable[tuple[str, str]]) -> None:
    """Remember each value that isn't known to be harmless, and the credentials inside any value."""
    for name, value in variables:
        _known.update(_secrets(credentials_in(value), is_credential=True))
        if not is_harmless(name, value) and not (value.startswith("/") and os.path.exists(value)):
            _known.update(_secrets([value, *value.splitlines()], is_secret_name(name)))
            # Where `NAME=first rest` is printed without quotes, `redact` hides only the first word.
            _known.update(_secrets(value.split(maxsplit=1)[1:], is_credential=False))


def learn_text(text: str) -> None:
    """Remember the secrets in a target or another text that the user typed."""
    _known.update(secrets_in(text))


def learn_arguments(words: Sequence[str]) -> None:
    """Remember the secrets in a command's arguments, and in the files that `--env-file` names."""
    for word, flag, value in flag_values(words):
        learn_text(word)
        if flag == "--env-file":
            with suppress(OSError, ValueError):  # The engine says what is wrong with it. A pipe can be read only once.
                lines = Path(value).read_text(errors="replace").splitlines() if os.path.isfile(value) else []
                learn_variables(map(_variable, lines))
        elif flag in VARIABLE_FLAGS:
            learn_variables([_variable(value)])
        elif flag.startswith("--") and is_secret_name(flag):
            learn_variables([(flag, value)])


def secrets_in(text: str) -> set[Secret]:
    credentials = _secrets(credentials_in(text), is_credential=True)
    return {*credentials, *_secrets(unknown_values_in(text), is_credential=False)}


def _variable(assignment: str) -> tuple[str, str]:
    name, _, value = assignment.partition("=")
    return name.strip(), value


def _secrets(values: Iterable[str], is_credential: bool) -> Iterator[Secret]:
    for value in (raw.strip().strip("'\"") for raw in values):
        if len(value) >= (_SHORTEST_CREDENTIAL if is_credential else SHORTEST) and not _OUR_WORDS.fullmatch(value):
            spellings = {value, unquote(value), quote(value, safe="", errors="replace")} - {MASK}
            yield from (Secret(spelling, is_credential) for spelling in spellings)

"""Find failure signatures in cleaned text, however its lines were wrapped."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import re2

from ortwatch.records.finding import Severity
from ortwatch.secrets.forms import redact_text

CONTEXT = 2000
"""How many characters on each side of a match may belong to the same message."""
_LINE_REACH = 1000
_EVIDENCE = 500
_WHITESPACE = b" \t\n\r\v\f"


@dataclass(frozen=True)
class Signature:
    """One entry of data/signatures.toml, whose head describes the fields."""

    code: str
    patterns: tuple[str, ...]
    messages: tuple[str, ...]
    fixes: tuple[str, ...]
    source: str
    severity: Severity = "error"
    details: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    explains: tuple[str, ...] = ()
    facts: tuple[str, ...] = ()
    near: str | None = None
    far: str | None = None
    unless: str | None = None
    cased: str | None = None
    vague: bool = False
    symptom: bool = False


@dataclass(frozen=True)
class Sighting:
    evidence: str
    values: dict[str, str]


class Passage:
    """A stretch of a log. A match counts only if it starts before `end`; what follows is its context."""

    def __init__(self, text: str, end: int | None = None) -> None:
        self.text = text
        self.end = len(text) if end is None else end
        self.folded = text.encode("ascii", "replace").lower()  # a byte a character, so offsets agree

    @cached_property
    def _joined(self) -> tuple[str, bytes]:
        return self.text.replace("\n", ""), self.folded.replace(b"\n", b"")

    def matches(self, pattern: str) -> Iterator[tuple[int, int, dict[str, str]]]:
        """Yield where the pattern occurs and what it captures: first as written, then with the lines joined."""
        for match in _compile(pattern).finditer(self.folded):
            if match.start() >= self.end:
                break
            yield *match.span(), _captured(match, self.text)
        text, folded = self._joined
        at = breaks = 0
        for match in _compile(pattern).finditer(folded):
            span = []
            for offset in (match.start(), match.end() - 1):
                while more := self.text.count("\n", at, offset + breaks + 1):
                    at, breaks = offset + breaks + 1, breaks + more
                span.append(offset + breaks)
            if span[0] >= self.end:
                break
            yield span[0], span[1] + 1, _captured(match, text)

    def first(self, pattern: str) -> dict[str, str] | None:
        return next((values for _, _, values in self.matches(pattern)), None)


class Search:
    """Finds signatures in passages. RE2's filter first rules out the patterns whose literal text is absent."""

    def __init__(self, signatures: Iterable[Signature]) -> None:
        self._patterns = [pattern for signature in signatures for pattern in signature.patterns]
        self._filter = re2.Filter()
        for pattern in self._patterns:
            self._filter.Add(_for_filter(pattern))
        self._filter.Compile()

    def sightings(self, passage: Passage, signatures: Iterable[Signature]) -> Iterator[tuple[Signature, Sighting]]:
        found = self._filter.Match(passage.folded.translate(None, _WHITESPACE), potential=True)
        possible = {self._patterns[index] for index in found or ()}
        for signature in signatures:
            if sighting := _sight(signature, [text for text in signature.patterns if text in possible], passage):
                yield signature, sighting


def _sight(signature: Signature, patterns: list[str], passage: Passage) -> Sighting | None:
    if patterns and signature.near and Passage(passage.text).first(signature.near) is None:
        return None  # One search of the passage saves one around each of its matches.
    for pattern in patterns:
        for start, end, values in passage.matches(pattern):
            before, match, after = _line(passage.text, start, end)
            if signature.cased and not re.search(signature.cased, before + match + after):
                continue
            line = Passage(before + match + after)
            if signature.unless and line.first(signature.unless) is not None:
                continue
            context = Passage(passage.text[max(0, start - CONTEXT) : end + CONTEXT])
            if signature.near and context.first(signature.near) is None:
                continue
            if signature.far and context.first(signature.far) is not None:
                continue
            for detail in signature.details:
                values = (line.first(detail) or context.first(detail) or {}) | values
            return Sighting(_shorten(before, match, after), values)
    return None


def _line(text: str, start: int, end: int) -> tuple[str, str, str]:
    before = text[max(0, start - _LINE_REACH) : start].rpartition("\n")[2]
    after = text[end - 1 : end + _LINE_REACH].partition("\n")[0][1:]
    return before, text[start:end], after


def _shorten(before: str, match: str, after: str) -> str:
    before = redact_text(before)  # The cut could take away the name by which a secret is recognised.
    room = max(_EVIDENCE - len(match), 0)
    keep_before = max(room // 2, room - len(after))
    if len(before) > keep_before:
        before = "…" + before[len(before) - keep_before :]
    line = redact_text(" ".join((before + match + after).split()))
    return "".join(filter(str.isprintable, line if len(line) <= _EVIDENCE else line[: _EVIDENCE - 1] + "…"))


def _captured(match: re.Match[bytes], text: str) -> dict[str, str]:
    spans = {name: match.span(name) for name, value in match.groupdict().items() if value}
    return {name: "".join(filter(str.isprintable, text[slice(*span)][:_EVIDENCE])) for name, span in spans.items()}


def _lower(pattern: str) -> str:
    # Lowering both sides is several times faster than IGNORECASE, which can't skip ahead to a literal.
    return re.sub(r"(\\.|\(\?P)|[A-Z]", lambda part: part[1] or part[0].lower(), pattern)


@cache
def _compile(pattern: str) -> re.Pattern[bytes]:
    return re.compile(_lower(pattern).replace(" ", r"\s*+").encode(), re.MULTILINE)


def _for_filter(pattern: str) -> str:
    """Loosen a pattern into RE2's syntax: without spaces, with lookarounds optional, and with no possessive repeats."""
    return re.sub(r"(?<=[*+?}])\+", "", re.sub(r"\(\?<?[=!]", "(?:|", _lower(pattern))).replace(" ", "")

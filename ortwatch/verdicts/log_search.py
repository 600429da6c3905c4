"""Finds signatures in cleaned text, however its lines were wrapped."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from ortwatch.records.finding import Severity
from ortwatch.secrets.forms import redact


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
    near: str | None = None
    unless: str | None = None
    vague: bool = False


# Works out which literal text a regular expression can't match without.

Choice = frozenset[bytes]
"""Texts of which every match holds at least one."""
_ANYTHING: Choice = frozenset({b""})
_MOST_SPELLINGS = 32


def required_literals(pattern: str) -> list[Choice]:
    """Conditions that every match meets, the most telling first. Syntax that isn't understood adds none."""
    return _choices(_parser.parse(pattern))


def _choices(items: Any) -> list[Choice]:
    choices, run = [], _ANYTHING
    for operator, argument in items:
        spellings = _spellings(operator.name, argument)
        if spellings and len(run) * len(spellings) <= _MOST_SPELLINGS:
            run = frozenset(map(b"".join, product(run, spellings)))
            continue
        choices.append(run)
        run = spellings or _ANYTHING
        if operator.name == "SUBPATTERN":
            choices += _choices(argument[-1])
        elif operator.name == "BRANCH":
            choices.append(frozenset().union(*(_choices(branch)[0] for branch in argument[1])))
    return sorted([*choices, run], key=lambda choice: (-min(map(len, choice)), len(choice)))


def _spellings(operator: str, argument: Any) -> Choice | None:
    """Every text that one item matches, if they can be listed."""
    if operator == "LITERAL":
        return frozenset({bytes([argument])})
    if operator == "SUBPATTERN":
        return _either([argument[-1]])
    if operator == "BRANCH":
        return _either(argument[1])
    if operator == "MAX_REPEAT" and argument[:2] == (0, 1):
        return _either([[], argument[2]])
    return None


def _either(branches: Any) -> Choice | None:
    texts: set[bytes] = set()
    for branch in branches:
        parts = []
        for operator, argument in branch:
            if not (spellings := _spellings(operator.name, argument)):
                return None
            parts.append(spellings)
        texts.update(map(b"".join, product(*parts)))
    return frozenset(texts)


CONTEXT = 2000
"""How many characters on each side of a match may belong to the same message."""
_LINE_REACH = 1000
_EVIDENCE = 500
_WORD = 8  # the bytes in memoryview's format "Q"
_WHITESPACE = b" \t\n\r\v\f"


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
        """Where the pattern occurs and what it captures: first as written, then with the lines joined."""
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
    """Runs a pattern only on passages that hold the literals it needs."""

    def __init__(self, signatures: Iterable[Signature]) -> None:
        self._short: set[bytes] = set()
        self._by_word: dict[int, set[bytes]] = {}
        # A literal of 15 bytes or more covers a whole aligned 8-byte word wherever it lies. So one
        # pass over a passage's words rules out hundreds of literals at once.
        for literal in {text for each in signatures for pattern in each.patterns for text in _needs(pattern)[0]}:
            if len(literal) < 2 * _WORD - 1:
                self._short.add(literal)
                continue
            for shift in range(_WORD):
                self._by_word.setdefault(_words(literal[-_WORD - shift :])[0], set()).add(literal)
        self._words = frozenset(self._by_word)

    def sightings(self, passage: Passage, signatures: Iterable[Signature]) -> Iterator[tuple[Signature, Sighting]]:
        squeezed = passage.folded.translate(None, _WHITESPACE)
        likely = self._short.union(*(self._by_word[word] for word in self._words.intersection(_words(squeezed))))
        holds = cache(lambda literal: literal in squeezed)
        for signature in signatures:
            patterns = [
                pattern
                for pattern in signature.patterns
                if any(map(holds, _needs(pattern)[0] & likely)) and all(any(map(holds, c)) for c in _needs(pattern))
            ]
            if sighting := _sight(signature, patterns, passage):
                yield signature, sighting


def _sight(signature: Signature, patterns: list[str], passage: Passage) -> Sighting | None:
    for pattern in patterns:
        for start, end, values in passage.matches(pattern):
            before, match, after = _line(passage.text, start, end)
            line = Passage(before + match + after)
            if signature.unless and line.first(signature.unless) is not None:
                continue
            context = Passage(passage.text[max(0, start - CONTEXT) : end + CONTEXT])
            if signature.near and context.first(signature.near) is None:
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
    before = redact(before)  # The cut could take away the name by which a secret is recognised.
    room = max(_EVIDENCE - len(match), 0)
    keep_before = max(room // 2, room - len(after))
    if len(before) > keep_before:
        before = "…" + before[len(before) - keep_before :]
    line = redact(" ".join((before + match + after).split()))
    return "".join(filter(str.isprintable, line if len(line) <= _EVIDENCE else line[: _EVIDENCE - 1] + "…"))


def _captured(match: re.Match[bytes], text: str) -> dict[str, str]:
    spans = {name: match.span(name) for name, value in match.groupdict().items() if value}
    return {name: "".join(filter(str.isprintable, text[slice(*span)][:_EVIDENCE])) for name, span in spans.items()}


def _words(data: bytes) -> memoryview:
    return memoryview(data)[: len(data) - len(data) % _WORD].cast("Q")


def _lower(pattern: str) -> str:
    # Lowering both sides is several times faster than IGNORECASE, which can't skip ahead to a literal.
    return re.sub(r"(\\.|\(\?P)|[A-Z]", lambda part: part[1] or part[0].lower(), pattern)


@cache
def _compile(pattern: str) -> re.Pattern[bytes]:
    return re.compile(_lower(pattern).replace(" ", r"\s*+").encode(), re.MULTILINE)


@cache
def _needs(pattern: str) -> list[Choice]:
    return required_literals(_lower(pattern).replace(" ", ""))

"""Define findings, their catalogue, and the errors that end a command early."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, repeat
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from ortwatch.records.case import Case

Severity = Literal["error", "warning", "info"]
Subject = tuple[str, str | None]
"""A case that a finding is about: its title, and its key if that is known."""
ACCEPT_COMMAND = "ortwatch accept"
Trait = Literal["undecided", "no-history", "compared", "acceptable", "retirable", "can-warn", "can-fail"]
"""What the program knows about a kind of finding. findings.toml explains each."""


@cache
def load_catalogue() -> dict[str, dict[str, dict[str, Any]]]:
    """Return every kind of finding, by its section of the manual and then by its code."""
    import tomllib  # A run that finds no error never needs the catalogue.

    return tomllib.loads(Path(__file__).with_name("findings.toml").read_text(encoding="utf-8"))


@cache
def codes_with(trait: Trait) -> frozenset[str]:
    kinds = (entry for section in load_catalogue().values() for entry in section.items())
    return frozenset(code for code, kind in kinds if trait in kind.get("traits", ()))


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    fix: str | None = None
    cases: tuple[str, ...] = ()
    """The titles of the cases that it is about; none when it is about the whole run."""
    evidence: str | None = None
    """The target's own words: a log line, or the last output before a crash."""
    case_keys: tuple[str, ...] = ()
    """The key of each of `cases`, since two can share a title. Empty where a stored run has only the titles."""
    cause: str | None = None
    """What the search for causes found. The results keep that, and `explained` brings it here to be shown."""

    def about(self, cases: Iterable[Case]) -> Self:
        """Return this finding as one about those cases."""
        titles = {case.key: case.title for case in cases}
        return replace(self, cases=tuple(titles.values()), case_keys=tuple(titles))

    def names(self, case: Case) -> bool:
        return case.key in self.case_keys if self.case_keys else case.title in self.cases

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return tuple(zip(self.cases, chain(self.case_keys, repeat(None)), strict=False))

    def with_subjects(self, subjects: Iterable[Subject]) -> Self:
        unique = dict.fromkeys(subjects)
        keys = tuple(key for _, key in unique if key)
        return replace(self, cases=tuple(title for title, _ in unique), case_keys=keys * (len(keys) == len(unique)))


class OrtwatchError(Exception):
    """A failure with a known cause and fix. It is shown as a finding, never as a traceback."""

    exit_code: ClassVar[int] = 3

    def __init__(self, code: str, message: str, fix: str | None = None, evidence: str | None = None) -> None:
        super().__init__(code, message, fix, evidence)
        self.finding = Finding(code, "error", message, fix, evidence=evidence)

    def __str__(self) -> str:
        return " ".join(filter(None, [self.finding.message, self.finding.fix]))


class TargetError(OrtwatchError):
    """The target has a problem."""

    exit_code = 1


class InputError(OrtwatchError):
    """A flag, suite, model or tensor file is wrong."""

    exit_code = 2


class MeasureError(OrtwatchError):
    """ortwatch couldn't measure or save."""

    exit_code = 3


@dataclass(frozen=True)
class Severities:
    """A suite's `[findings]` table."""

    warn: frozenset[str] = frozenset()
    fail: frozenset[str] = frozenset()

    def apply(self, finding: Finding) -> Finding:
        if finding.code in self.fail:
            return replace(finding, severity="error")
        return replace(finding, severity="warning") if finding.code in self.warn else finding


class Refused(Exception):
    """A file that can't be imported. `line` is None when the fault is the whole file's."""

    def __init__(self, line: int | None, problem: str, fix: str) -> None:
        super().__init__(line, problem, fix)
        self.line, self.problem, self.fix = line, problem, fix

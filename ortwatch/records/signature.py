"""How one kind of failure shows in a log."""

from dataclasses import dataclass

from ortwatch.records.finding import Severity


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

"""Identify a failure from its error text."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from ortwatch.records.finding import Finding
from ortwatch.verdicts.log_search import CONTEXT, Passage, Search, Sighting, Signature
from ortwatch.verdicts.log_text import clean

_search = lru_cache(4)(Search)


def explain(blocks: Iterable[str], signatures: Sequence[Signature]) -> list[Finding]:
    """Return the findings that a log supports, likeliest first. Each block holds whole lines."""
    search = _search(tuple(signatures))
    seen: dict[Signature, Sighting] = {}
    for passage in _passages(blocks):
        named = any(entry.severity == "error" and not entry.vague for entry in seen)
        wanted = [entry for entry in signatures if entry not in seen and not (named and entry.vague)]
        seen.update(search.sightings(passage, wanted))
    return [_finding(signature, seen[signature]) for signature in _causes([s for s in signatures if s in seen])]


def named_errors(text: str, signatures: Sequence[Signature]) -> list[Finding]:
    """Return the errors whose cause is known."""
    findings = explain([text], [signature for signature in signatures if not signature.symptom])
    return [finding for finding in findings if finding.severity == "error"]


def _passages(blocks: Iterable[str]) -> Iterator[Passage]:
    """Yield overlapping stretches of the cleaned log, so that each match has its context in one of them."""
    text = ""
    for block in blocks:
        if len(text) > 4 * CONTEXT:
            yield Passage(text, end=len(text) - CONTEXT)
            start = text.rfind("\n", -3 * CONTEXT, -2 * CONTEXT)
            text = text[start + 1 if start >= 0 else -2 * CONTEXT :]
        text += clean(block.removesuffix("\n"))
    yield Passage(text)


def _causes(seen: list[Signature]) -> list[Signature]:
    """Keep one signature for each code, errors first, and drop those that are consequences of others."""
    explained = {code for signature in seen for code in signature.explains}
    causes: dict[str, Signature] = {}
    for signature in sorted(seen, key=lambda entry: (entry.severity != "error", entry.vague)):
        named = any(cause.severity == "error" for cause in causes.values())
        if signature.code not in explained and not (signature.vague and named):
            causes.setdefault(signature.code, signature)
    return list(causes.values())


def _finding(signature: Signature, sighting: Sighting) -> Finding:
    message = _fill(signature.messages, sighting.values)
    if facts := list(_filled(signature.facts, sighting.values)):
        message += f"\nThe log shows {', '.join(facts)}."
    if signature.causes:
        message += "".join(
            ["\nThe log alone can't tell which of these it is:", *(f"\n- {c}" for c in signature.causes)]
        )
    fix = _fill(signature.fixes, sighting.values)
    return Finding(signature.code, signature.severity, message, fix, evidence=sighting.evidence)


def _fill(templates: tuple[str, ...], values: dict[str, str]) -> str:
    return next(_filled(templates, values))


def _filled(templates: tuple[str, ...], values: dict[str, str]) -> Iterator[str]:
    """Yield the templates whose values are all known, filled in."""
    for template in templates:
        with suppress(KeyError):
            yield template.format_map(values)

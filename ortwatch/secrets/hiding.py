"""Hide the secrets in a whole record. Everything that ortwatch shows, stores or sends goes through `hidden`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar, cast

from ortwatch.records.finding import Finding, InputError, OrtwatchError
from ortwatch.records.request import Recipe, Request
from ortwatch.records.run import Result, Run
from ortwatch.secrets.forms import masked, random_words, redact, redact_axis, redact_credentials, redact_text
from ortwatch.secrets.known import Secret, cuts_in, known, known_names, secrets_in

T = TypeVar("T")
_NEVER_SHOWN = (Request, Recipe)
_secrets_in = lru_cache(maxsize=1024)(secrets_in)


def hidden(record: T) -> T:
    """Return a record, or a list of records, without its secrets.

    Names, hashes and numbers are never changed. A value that the record shows as a name stays readable in its
    messages too.
    """
    return cast(T, _Hider(known_names(), {}).walk(record, _Hider.name))


def hidden_for_history(run: Run) -> Run:
    """Return a run without its secrets, but with its track unchanged, since 0.1 may have stored it unredacted."""
    return replace(hidden(run), track=run.track)


def hidden_output(text: str) -> str:
    """Return what a target or another program printed, without its secrets."""
    return _Hider(known_names(), {}).output(text)


def hidden_error(error: OrtwatchError) -> Finding:
    """Return an error's finding without its secrets. A message about wrong input loses only its credentials."""
    finding = hidden(error.finding)
    if isinstance(error, InputError):
        return replace(finding, message=_Hider(known_names(), {}).advice(error.finding.message))
    return finding


class _Hider:
    """Copies records without their secrets. It goes in field order, so it knows a run's names before its findings."""

    def __init__(self, names: set[str], done: dict[int, Any]) -> None:
        self._names, self._done = names, done
        self._secrets = known()
        self._typed: dict[str, str] = {}
        self._in_matrix = False

    def walk(self, value: Any, treat: Callable[["_Hider", str], str]) -> Any:
        if isinstance(value, str):
            return treat(self, value)
        if type(value) in (tuple, list):
            items = [self._done.get(id(item)) or self.walk(item, treat) for item in value]
            return type(value)(items)
        if type(value) is dict:
            return {key: self.walk(item, treat) for key, item in value.items()}
        if isinstance(value, Result):  # An export may have a million, and they hold only names and numbers.
            self._names.update((value.case.suite, value.case.model, value.case.provider))
            return value
        if not hasattr(value, "__dataclass_fields__") or isinstance(value, _NEVER_SHOWN):
            return value
        if id(value) not in self._done:  # Records that were one object stay one.
            is_run = hasattr(value, "changes") and hasattr(value, "decisions")  # A run or its summary.
            self._done[id(value)] = (_Hider(set(self._names), self._done) if is_run else self)._record(value)
        return self._done[id(value)]

    def _record(self, record: Any) -> Any:
        fields = vars(record)
        if "purpose" in fields:
            self._in_matrix = record.purpose == "matrix"
        changed = copy(record)
        for name, value in fields.items():
            if name == "axes":
                vars(changed)[name] = {axis: redact_axis(axis, text) for axis, text in value.items()}
            elif not isinstance(value, int | float | bytes | None):
                vars(changed)[name] = self.walk(value, _TREATMENTS.get(name, _Hider.name))
        return changed

    def name(self, text: str) -> str:
        """Keep a name as it is, and remember it so that it stays readable in messages too."""
        self._names.add(text)
        return text

    def typed(self, text: str) -> str:
        """Redact a target, track or similar text by its form alone, so that typing it again gives the same result."""
        if (shown := redact(text)) != text and text not in self._typed:
            self._typed[text] = shown
            self._secrets += _secrets_in(text)
        return self.name(shown)

    def label(self, text: str) -> str:
        return self.setting(text) if self._in_matrix else self.typed(text)

    def setting(self, text: str) -> str:
        return self.name(redact_credentials(text))

    def advice(self, text: str) -> str:
        """Redact a fix, whose commands must still work. Only values that are surely secrets are hidden."""
        certain = [secret for secret in self._secrets if secret.is_credential and not secret.is_plain]
        return redact_credentials(self._without(certain, text, from_start=False))

    def message(self, text: str) -> str:
        """Redact one of ortwatch's messages, which may quote a target."""
        return redact_credentials(self._without(self._secrets, text, from_start=False))

    def output(self, text: str) -> str:
        shown = redact_text(self._without(self._secrets, text, from_start=True))
        keys = (word for word in random_words(shown) if not any(word[0] in name for name in self._names))
        return masked(shown, (key.span() for key in keys))

    def _without(self, secrets: list[Secret], text: str, from_start: bool) -> str:
        """Mask the secrets in a text. `from_start` says whether the text's own start may have been cut off."""
        for typed, shown in self._typed.items():
            text = text.replace(typed, shown)
        cuts = cuts_in(text, from_start) if secrets else ([], [])
        found = ((secret, [*secret.spans(text), *secret.remnants(text, cuts)]) for secret in secrets)
        return masked(text, [span for secret, spans in found if spans and not self._is_name(secret) for span in spans])

    def _is_name(self, secret: Secret) -> bool:
        return any(secret.value in name and any(secret.spans(name)) for name in self._names)


_TREATMENTS: dict[str, Callable[[_Hider, str], str]] = {
    **dict.fromkeys(["target", "given", "track", "tracks", "builds", "settings"], _Hider.typed),
    **dict.fromkeys(["before", "after", "revision", "source", "version"], _Hider.typed),
    "label": _Hider.label,
    "variables": _Hider.setting,
    "fix": _Hider.advice,
    **dict.fromkeys(["message", "detail", "no_gpu_reason"], _Hider.message),
    **dict.fromkeys(["evidence", "reason"], _Hider.output),
}
"""How the text in a field is treated, by the field's name. Text in any other field is a name, and is kept."""


@contextmanager
def no_logging() -> Iterator[None]:
    """Turn logging off. Libraries log parts of the URLs that they get, and a Prefect worker may store the logs."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)

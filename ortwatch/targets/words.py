"""Splits the text of a target as a shell would."""

import shlex

from ortwatch.records.finding import InputError
from ortwatch.records.secrets import redact


def split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError("bad-target", f"Can't read {redact(text)!r}: {error}.", "Balance its quotes.") from None

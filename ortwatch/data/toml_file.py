"""Read a suite's or a matrix's TOML as people save it, and find the line of a key."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ortwatch.data.text_files import decode
from ortwatch.records.finding import InputError
from ortwatch.records.suite import Model

MAX_BYTES = 4 << 20


def read_toml(path: Path, parse_float: Callable[[str], object] = float) -> tuple[str, dict[str, Any]]:
    """Return a TOML file's text and its parsed contents."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError("bad-suite", f"{path} is over the limit of {MAX_BYTES >> 20} MB.", "Split it.")
        text = decode(data, "strict")
    except OSError as error:
        raise InputError("bad-suite", f"{path} can't be read: {error.strerror}.", "Check its permissions.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError("bad-suite", f"{path}, line {line}: the text is not UTF-8.", "Save it as UTF-8.") from None
    try:
        return text, tomllib.loads(text, parse_float=parse_float)
    except (ValueError, RecursionError) as error:
        raise InputError("bad-suite", f"{path} is not valid TOML: {error}.", _syntax_fix(text, error)) from None


def line_of(text: str, location: tuple[Any, ...], key: str) -> str:
    """Return ", line N" for a key. tomllib keeps no positions, so search from the start of its model's table."""
    start = 0
    if location[0] == "models" and len(location) > 1:
        tables = [match.start() for match in re.finditer(r"(?m)^[ \t]*\[\[\s*models\s*\]\]", text)]
        start = tables[location[1]] if location[1] < len(tables) else 0
    match = re.compile(rf"(?m)^[^#\n]*?(?<![\w-]){re.escape(key)}[\"']?\s*[=.\]]").search(text, start)
    if not match and not start:
        return ""
    line = text.count("\n", 0, match.start() if match else start) + 1
    return f", line {line}"


def where_set(model: Model, key: str, anywhere: bool = False) -> str:
    """Return the file and line of a model's key, or with `anywhere` those of the first such key in the file."""
    if model.place is None:
        return model.origin
    text, _ = read_toml(Path(model.origin))
    return model.origin + line_of(text, (key,) if anywhere else ("models", model.place), key)


def _syntax_fix(text: str, error: Exception) -> str:
    at = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(at[1]) - 1] if at else text
    if pasted := re.search("[\u00a0\u200b\u2018\u2019\u201c\u201d]", line):
        return f"Type it again without the {unicodedata.name(pasted[0]).lower()}."
    return "Write paths with / or in 'single quotes'." if "\\" in line else 'Mend that line; text needs "quotes".'


def suggest(word: str, known: list[str]) -> str:
    """Return a fix that names the known word nearest to a mistyped one, whatever the letter case."""
    spellings = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f"Did you mean {spellings[close[0]]!r}?" if close else f"Use one of: {', '.join(known)}."

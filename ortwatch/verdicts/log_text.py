"""Strip what terminals, log collectors and chat windows add to a program's output."""

import json
import re
from collections.abc import Iterator

_LOOKALIKES = {
    "\0": "",  # ONNX Runtime writes wide characters to a narrow stream on Windows.
    "\ufeff": "",
    "\u200b": "",
    "\r\n": "\n",
    "\r": "\n",
    "\xa0": " ",
    "\u2018": "'",
    "\u2019": "'",
    "\u201c": '"',
    "\u201d": '"',
    "\u2502": " ",  # The sides of Rich's boxes.
}
_ESCAPES = {"r": "", "n": "\n", "u0000": "", "x00": ""}
# Quoting may be nested. A folder in a Windows path, as in C:\new\runtimes\native\, is not an escape.
_ESCAPE = re.compile(r"""\\(?:(?<=\b[A-Z]:\\)[^\s"']*|(?<!\\\\)\\*+([nr"'/]|u0000|x00))""")
_ESCAPE_SPELLINGS = ("\\u001b", "\\u001B", "\\x1b", "\\033", "#033", "^[", "\u241b")
_COLOUR = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\(B)?")
_ORPHAN_COLOUR = re.compile(r"\[(?:\d\d?(?:;\d{1,3}){0,5}m(?!s?\])|m(?![\w.]))")
# ONNX Runtime's wide characters, after a console or a clipboard has made a space of each zero byte.
_SPACED_NAME = "o n n x r u n t i m e"
_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_PREFIX = re.compile(
    rf"""\n(?:[ \t]*+(?:
        \[?\d{{4}}[-/]\d\d[-/]\d\d[T ]{_TIME}\]?(?:\ std(?:out|err)\ [FP]|\ [\w.-]+\ [\w.@-]+\[\d+\]:)?  # ISO, CRI
      | [A-Z][a-z][a-z]\ [ \d]\d\ {_TIME}\ [\w.-]+\ [^\s:]+:    # journald, syslog
      | \[{_TIME}\] | \[pod/[^\]\n]+\]                          # CI, kubectl --prefix
      | [\w.-]{{1,80}}+\ ++\|                                   # compose
      | \#\d+\ \d+\.\d+ | >                                     # BuildKit, a quotation
      | [^\t\n]{{1,80}}+\t[^\t\n]{{1,80}}+\t(?=\d{{4}}-)        # GitHub Actions
    )(?:\ |(?=\d{{4}}-)|(?=\n))){{1,6}}""",
    re.VERBOSE,
)
_JSON_LINE = re.compile(r'\n(\{ ?"[^\n]*\}),? *(?=\n)')
_LEVEL_KEYS = frozenset({"level", "levelname", "severity", "log.level"})
_ENVELOPE_KEYS = frozenset({"time", "timestamp", "@timestamp", "ts", "asctime", "stream", "logger", "kubernetes"})


def clean(text: str) -> str:
    """Return the lines without colours, prefixes, JSON envelopes and margins, each ending in a newline."""
    text = _plain(f"\n{text}\n")
    text, envelopes = _JSON_LINE.subn(_unwrap, text)
    text, escapes = _ESCAPE.subn(_unescape, text)
    if envelopes or escapes:
        text = _plain(text)
    return "".join([f"{line}\n" for line in map(str.strip, text.split("\n")) if line])


def _plain(text: str) -> str:
    for old, new in _LOOKALIKES.items():
        if old[0] in text:
            text = text.replace(old, new)
    for spelling in _ESCAPE_SPELLINGS:
        if spelling[0] in text:
            text = text.replace(spelling, "\x1b")
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if _SPACED_NAME in text:
        text = "\n".join(re.sub("( )? +", r"\1", line) if _SPACED_NAME in line else line for line in text.split("\n"))
    return _PREFIX.sub("\n", _ORPHAN_COLOUR.sub("", text))


def _unescape(escape: re.Match[str]) -> str:
    return _ESCAPES.get(escape[1], escape[1]) if escape[1] else escape[0]


def _unwrap(line: re.Match[str]) -> str:
    try:
        return "\n" + " ".join(_strings(json.loads(line[1], strict=False))).removesuffix("\n")
    except (ValueError, RecursionError):
        return line[0]


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, dict):
        # The level comes first, as in a plain log.
        for key, item in sorted(value.items(), key=lambda pair: pair[0] not in _LEVEL_KEYS):
            if key not in _ENVELOPE_KEYS:
                yield from _strings(item)

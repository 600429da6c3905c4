"""Releases in a `pip:` target: a range of them, and what an old one needs."""

import re
import shlex
import tempfile

from ortwatch.data.versions import Versions, numbers
from ortwatch.records.finding import InputError, MeasureError
from ortwatch.secrets.forms import redact
from ortwatch.secrets.hiding import hidden_output
from ortwatch.targets.pip import install_fix, take_python
from ortwatch.targets.programs import UvFailed, uv
from ortwatch.targets.target import split_words

_KIND = "pip:"
_END = r"\d+(?:\.\d+)*|latest"
_RANGE = re.compile(rf"(?P<package>(?P<name>[\w.-]+)(\[[^]]*\])?)==(?P<ends>(?P<first>{_END})\.\.(?P<last>{_END}))")
_PINNED = re.compile(r"(?<![\w-])onnxruntime([-_](gpu|openvino))?(\[[^]]*\])?\s*===?\s*(?P<version>\d+\.\d+)", re.I)
_MOST_RELEASES = 500


def with_numpy_1(text: str, versions: Versions) -> str:
    """Old wheels don't say that they need it. A target that names NumPy is left as it is."""
    pinned = _PINNED.search(text) if text.startswith(_KIND) else None
    needs = pinned and versions.needs_numpy_1(pinned["version"]) and not re.search(r"\bnumpy\b", text, re.I)
    return f"{text} numpy<2" if needs else text


def expand_range(text: str) -> list[str]:
    """`pip:NAME==A..B` becomes a target for each release, from A to B. Any other target is itself."""
    if not text.startswith(_KIND) or not re.search(r"==\S*\.\.", text):
        return [text]
    python, arguments = take_python(split_words(text.removeprefix(_KIND)))
    ranges = [match for word in arguments if (match := _RANGE.fullmatch(word))]
    if len(ranges) != 1:
        fix = "Write one, from the first release to try to the last: pip:onnxruntime==1.16..1.22, or ==latest..1.16"
        raise InputError("bad-target", f"{redact(text)!r} is not a range of releases.", fix)
    (found,) = ranges
    index = _Index(python, [word for word in arguments if word != found[0]], found["package"], found["name"])
    try:
        releases = index.between(found["first"], found["last"])
    except UvFailed as error:
        message = f"uv couldn't list the releases of {shlex.quote(found[0])}."
        raise MeasureError("install-failed", message, install_fix(str(error)), str(error)) from None
    return [text.replace(f"=={found['ends']}", f"=={release}", 1) for release in releases]


class _Index:
    """uv has no command that lists releases. Asking what it would install uses its settings, and the target's flags."""

    def __init__(self, python: str, arguments: list[str], package: str, name: str) -> None:
        self._python, self._arguments, self._package = python, arguments, package
        self._line = re.compile(rf"^ \+ {re.sub(r'[-_.]+', '-', name)}==(\S+)", re.I | re.M)

    def between(self, first: str, last: str) -> list[str]:
        """An end stands for every release that starts with it, and must have one that can be installed."""
        ends = [(self._newest("" if end == "latest" else f"=={end}.*"), end) for end in (first, last)]
        (oldest, start), (newest, _) = ordered = sorted(ends, key=lambda end: numbers(end[0]))
        lowest, releases = oldest if start == "latest" else start, [newest]
        while len(releases) < _MOST_RELEASES:
            try:
                releases.append(self._newest(f">={lowest},<{releases[-1]}"))
            except UvFailed as error:
                if "No solution found" not in str(error):  # A fault of the network mustn't shorten the range.
                    raise
                break
        return releases[::-1] if ordered == ends else releases

    def _newest(self, specifier: str) -> str:
        with tempfile.TemporaryDirectory() as nowhere:
            flags = "--dry-run", "--no-deps", f"--python={self._python}", f"--target={nowhere}"
            said = uv("pip", "install", *flags, self._package + specifier, *self._arguments, quiet=False)
        if not (match := self._line.search(said)):
            raise UvFailed(hidden_output(said)[-1500:])
        return match[1]

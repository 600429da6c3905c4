"""Start a supervisor in one of an image's own Pythons. Any complete one will do, since it then finds the runtime."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from ortwatch.targets.transport.connection import ARGUMENTS, Connection, Unreachable

C = TypeVar("C", bound=Connection)
_ANY_PYTHON = f"""
for python in "$@" python3 python "$VIRTUAL_ENV/bin/python" /opt/*/bin/python3 /*/bin/python3 /*/.venv/bin/python3; do
    "$python" -c 'import sys, ctypes, json; sys.exit(sys.version_info < (3, 8))' </dev/null >/dev/null 2>&1 &&
        exec "$python" {" ".join(ARGUMENTS)}
    [ $? = 137 ] && exit 137
done
echo "ortwatch found no Python" >&2
exit 127
"""
_NO_PYTHON = re.compile(r"ortwatch found no Python|ortwatch needs 3\.8")
_NO_PROGRAM = re.compile(r"not found|no such file", re.IGNORECASE)


def with_own_python(start: Callable[[list[str]], C], named: Sequence[str]) -> C | None:
    """Return None if the image has no Python. `start` runs a command in it, and the `named` Pythons are tried first."""
    for words in (["sh", "-c", _ANY_PYTHON, "sh", *named], [*(named or ["python3"])[:1], *ARGUMENTS]):
        try:
            return start(words)
        except Unreachable as error:
            if _NO_PYTHON.search(error.printed):
                break
            if not lacks(words[0], error.printed):
                raise
    return None


def lacks(program: str, printed: str) -> bool:
    """Say whether a container runtime's message is that the image has no such program."""
    named = re.compile(rf"(?<![\w./-]){re.escape(program)}(?![\w./-])")
    return any(_NO_PROGRAM.search(line) and named.search(line) for line in printed.splitlines())

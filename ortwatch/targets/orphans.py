"""Ends a program that we started if we are killed before we can."""

import contextlib
import subprocess
from collections.abc import Iterator

# Nothing is ever written to its stdin, which the kernel closes when we die.
_WATCH = """
read -r _
whom=$1; shift
for signal; do
    kill -s "$signal" -- "$whom"
    for _ in 1 2 3 4 5; do kill -s 0 -- "$whom" || exit; sleep 1; done
done
"""


@contextlib.contextmanager
def ended_with_us(pid: int, *signals: str) -> Iterator[None]:
    """The signals go five seconds apart. As for `kill`, a negative `pid` is a process group, and "0" sends nothing."""
    nowhere = subprocess.DEVNULL
    command = ["/bin/sh", "-c", _WATCH, "sh", str(pid), *signals]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True) as sh:
        try:
            yield
        finally:
            sh.kill()

"""Turns any Python with stdin and stdout into the agent.

`python -c CODE` can't be quoted so that it survives both `kubectl exec` (no shell) and `ssh` (a shell). So the
arguments are two bare flags, which make Python read stdin line by line. One short line then prints a marker and reads
the agent's source.
"""

import zlib
from functools import cache
from importlib.resources import files

ARGUMENTS = ("-i", "-q")
MARKER = b"<ortwatch-agent-ready>"

# It must parse on any Python 3. It ends with _exit, or Python would go back to its prompt and take frames for code.
_FIRST = """
import sys
sys.path[:] = [p for p in sys.path if p]
import os
try:
    if sys.version_info < (3, 8):
        raise OSError("this is Python %d.%d, and ortwatch needs 3.8 or newer" % sys.version_info[:2])
    if os.isatty(0):
        raise OSError("stdin is a terminal; leave out the command's -t")
    import zlib
    os.write(1, {head!r} + {tail!r})
    data = b""
    while len(data) < {size}:
        data += os.read(0, {size} - len(data)) or os._exit(0)
    exec(zlib.decompress(data), dict(__name__="unpack"))
    os._exit(0)
except BaseException as error:
    os.write(2, ("\\n%s: %s\\n" % (type(error).__name__, error)).encode())
finally:
    os._exit(70)
"""


@cache
def payload() -> bytes:
    modules = (file for file in files("ortwatch.agent").iterdir() if file.name.endswith(".py"))
    sources = {file.name: file.read_text(encoding="utf-8") for file in modules}
    return zlib.compress(f"{sources.pop('unpack.py')}\nunpack({sources!r})".encode(), 1)


def first_line() -> bytes:
    # The marker goes in two halves, so that a command which echoes its input doesn't seem ready.
    code = _FIRST.format(head=MARKER[:5], tail=MARKER[5:], size=len(payload()))
    return f"exec({code!r})\n".encode()

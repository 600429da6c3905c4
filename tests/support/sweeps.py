"""Matrices and bisections in this process, over real builds with something added."""

import io

from rich.console import Console

from ortwatch.records.request import Request
from ortwatch.sweeps.records import Sweep
from tests.support.builds import patched_python, with_each_session
from tests.support.runtimes import cpu_python

TRIPLE = "g (float[N, 4] x) => (float[N, 4] y) { y = Sum(x, x, x) }"
CANNOT_LOAD_TRIPLE = with_each_session("assert not path.endswith('triple.onnx'), 'no kernel'")


def builds(folder, **codes):
    """For each name, a target whose ONNX Runtime has that code added. With None it can't be started."""
    return {
        name: f"python:{folder / name if code is None else patched_python(cpu_python(), folder / name, code)}"
        for name, code in codes.items()
    }


def sweep_of(suite, targets=(), db=None, **fields):
    return Sweep(Request((str(suite),), providers=("cpu",), batches=(1,), threads=1, db=db), tuple(targets), **fields)


def shown(show, outcome, width=200):
    console = Console(file=io.StringIO(), width=width)
    show(console, outcome)
    return console.file.getvalue()

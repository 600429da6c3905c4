"""Real builds that have got worse: ONNX Runtime's package with an addition that ortwatch knows nothing of."""

import shlex
import shutil
from pathlib import Path

from tests.support.cache import output_of

_SLOWER = """
import time as _time
def _run(self, *arguments, _real=InferenceSession.run, _clock=_time.{clock}):
    started = _clock()
    outputs = _real(self, *arguments)
    self.calls = vars(self).get("calls", 0) + 1
    until = started + (_clock() - started) * (1 if self.calls % {every} else {factor})
    while _clock() < until:
        pass
    return outputs
InferenceSession.run = _run
"""

_WRONG = """
def _run(self, *arguments, _real=InferenceSession.run):
    return [output * output.dtype.type({factor}) for output in _real(self, *arguments)]
InferenceSession.run = _run
"""

_SESSION_SETTING = """
def _init(self, path, options, *arguments, _real=InferenceSession.__init__, **keywords):
    {statement}
    _real(self, path, options, *arguments, **keywords)
InferenceSession.__init__ = _init
"""


def after_each_call(statement):
    """The statement can change `outputs`. The inputs are in `feed`, and `own` is a dictionary for each session."""
    return f"""
def _run(self, names, feed, *arguments, _real=InferenceSession.run):
    outputs, own = _real(self, names, feed, *arguments), vars(self)
    {statement}
    return outputs
InferenceSession.run = _run
"""


_SHAPES = "shapes = tuple(array.shape for array in feed.values())"
LEAKS = after_each_call("own.setdefault('leaked', []).append(bytearray(b'x') * 20_000)")
LEAKS_ON_NEW_VALUES = after_each_call(
    "own.setdefault('cache', {}).setdefault(hash(next(iter(feed.values())).tobytes()), bytearray(b'x') * 50_000)"
)
LEAKS_ON_NEW_SHAPES = after_each_call(f"{_SHAPES}; own.setdefault(str(shapes), bytearray(b'x') * 2_000_000)")
RARE_NAN = after_each_call("own['n'] = own.get('n', 0) + 1; outputs[0] *= 1 if own['n'] % 50 else float('nan')")
WRONG_WITH_CALLERS = """
_running = []
def _run(self, *arguments, _real=InferenceSession.run):
    _running.append(self)
    outputs = _real(self, *arguments)
    outputs[0] += len(_running) - 1
    _running.pop()
    return outputs
InferenceSession.run = _run
"""
SLOW_ON_CHANGED_SHAPE = after_each_call(
    f"{_SHAPES}; own.get('last', shapes) == shapes or __import__('time').sleep(0.01); own['last'] = shapes"
)
SLOW_ON_NEW_SHAPE = after_each_call(
    f"{_SHAPES}; str(shapes) in own or __import__('time').sleep(0.02); own[str(shapes)] = True"
)


def slower_by(share, every=1, clock="thread_time"):
    """Each inference, or one in `every`, keeps the processor busy for that much longer."""
    return _SLOWER.format(factor=1 + share, every=every, clock=clock)


def wrong_by(share):
    return _WRONG.format(factor=1 + share)


def with_more_threads(factor):
    """Each session starts that many times the threads that were asked for, or else that there are CPUs."""
    asked = "options.intra_op_num_threads or len(__import__('os').sched_getaffinity(0))"
    return with_each_session(f"options.intra_op_num_threads = {factor} * ({asked})")


def with_each_session(statement):
    """The statement can change `options` and `keywords`."""
    return _SESSION_SETTING.format(statement=statement)


def patched_python(python: Path, folder: Path, code: str = "", copy: bool = False) -> Path:
    """That Python, with `code` at the end of its onnxruntime package. With `copy` the two share no file of it."""
    _patch_package(python, folder, code, copy)
    script = folder / "python"
    script.write_text(f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(folder))} exec {shlex.quote(str(python))} "$@"\n')
    script.chmod(0o755)
    return script


def patched_venv(python: Path, folder: Path, code: str = "") -> Path:
    """The site-packages of a new virtual environment with that patched package, and links to that Python's NumPy."""
    shutil.rmtree(folder, ignore_errors=True)
    output_of(python, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/*/site-packages")
    for path in _patch_package(python, packages, code, False).parent.glob("numpy*"):
        (packages / path.name).symlink_to(path)
    return packages


def _patch_package(python: Path, folder: Path, code: str, copy: bool) -> Path:
    find = "import importlib.util as u; print(u.find_spec('onnxruntime').submodule_search_locations[0])"
    original, package = Path(output_of(python, "-c", find).strip()), folder / "onnxruntime"
    shutil.rmtree(package, ignore_errors=True)
    package.mkdir(parents=True)
    (package / "__init__.py").write_text((original / "__init__.py").read_text() + code)
    if copy:
        shutil.copytree(original / "capi", package / "capi")
    else:
        (package / "capi").symlink_to(original / "capi")
    return original

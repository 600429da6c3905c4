"""Real releases of ONNX Runtime as `pip:` targets, in a home that keeps them between runs."""

from tests.support.cache import CACHE
from tests.support.runtimes import NEWEST

SIX_RELEASES = tuple(f"pip:onnxruntime=={each}" for each in ("1.16.3", "1.18.1", "1.20.1", "1.23.2", "1.27.0", NEWEST))
RELEASES_HOME = CACHE / "releases-home"
"""For ORTWATCH_HOME. It is shared, so name another history."""


def target_flags(targets):
    return [f"--target={target}" for target in targets]

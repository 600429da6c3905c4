"""How long a new build's 18 ZTF cases take to judge against their baseline, beside Polygraphy's loop over them."""

import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.calibrate import GOOD
from benchmarks.command import polygraphy_seconds, with_polygraphy
from benchmarks.data import ztf_folder
from benchmarks.figures import Figure
from tests.support.builds import patched_python, slower_by
from tests.support.command import run

BUILDS = {
    "a rebuild that leaves the runtime alone": (GOOD, 3),
    "another runtime that is as fast": (GOOD + "# A comment.", 3),
    "a 5% slowdown": (slower_by(0.05), 4.5),
}


def measure() -> list[Figure]:
    """The machine's speed drifts, so each run is set against the loops just before and after it."""
    figures = []
    with tempfile.TemporaryDirectory() as folder:

        def night(name: str, code: str):
            python = patched_python(with_polygraphy(), Path(folder, name), code, copy=True)
            started = time.perf_counter()
            outcome = run(ztf_folder() / "models", f"--target=python:{python}", "--track=app", ORTWATCH_HOME=folder)
            return outcome, time.perf_counter() - started

        assert night("old", GOOD)[0].code == 0
        loops = [polygraphy_seconds()]
        for name, (code, target) in BUILDS.items():
            outcome, seconds = night("new", code)
            loops.append(polygraphy_seconds())
            loop = sum(loops[-2:]) / 2
            speeds = Counter(f"{result['speed']} by {result['compared_by']}" for result in outcome.results)
            detail = f"{seconds:.0f} s against {loop:.1f} s; exit {outcome.code}; {dict(speeds)}"
            figures.append(Figure(f"{name}, over Polygraphy", seconds / loop, target, "x", detail))
    return figures

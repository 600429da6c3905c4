"""How long the 18 ZTF cases take when two builds are timed in pairs."""

import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.data import ztf_folder
from benchmarks.figures import Figure
from tests.support.builds import patched_python
from tests.support.command import run
from tests.support.runtimes import cpu_python


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        old, new = (patched_python(cpu_python(), Path(folder, name), copy=True) for name in ("old", "new"))
        started = time.perf_counter()
        outcome = run(
            ztf_folder() / "alerts.toml", f"--target=python:{new}", f"--against=python:{old}", ORTWATCH_HOME=folder
        )
        seconds = time.perf_counter() - started
    speeds = Counter(result["speed"] for result in outcome.results if result["compared_by"] == "pairs")
    assert speeds.total() == 18, outcome
    return [Figure("18 ZTF cases, paired", seconds, 120, "s", f"identical builds: {dict(speeds)}")]

"""What a pod adds to a run in a container, and whether a small slowdown is caught there. It needs root."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.data import ztf_folder
from benchmarks.figures import Figure
from tests.support import images
from tests.support.builds import slower_by
from tests.support.cluster import running_cluster
from tests.support.command import Outcome, run
from tests.support.models import write_suite

ROUNDS = int(os.environ.get("ORTWATCH_BENCH_ROUNDS", "5"))
BUILDS = {"a first run": "", "a harmless rebuild": "# A comment.", "a 10% slowdown": slower_by(0.1)}


def measure() -> list[Figure]:
    """The two kinds of target take turns on the same images. The cluster runs throughout, and has pulled them."""
    built = {name: images.patched_image(images.ort_image(), code) for name, code in BUILDS.items()}
    model = min((ztf_folder() / "models").glob("*.onnx"))
    with running_cluster() as cluster, cluster.entered(), tempfile.TemporaryDirectory() as folder:
        suite = write_suite(Path(folder, "suite.toml"), f'causes = {{ budget = 0 }}\n[[models]]\npath = "{model}"')
        pushed = {name: cluster.push(image, f"app:{number}") for number, (name, image) in enumerate(built.items())}
        namespace = f"--namespace={cluster.new_namespace()}"
        _nights(suite, "k8s", dict(list(pushed.items())[:1]), namespace)
        rounds = [(_nights(suite, "podman", built), _nights(suite, "k8s", pushed, namespace)) for _ in range(ROUNDS)]
    figures = []
    for name in BUILDS:
        here, there = (statistics.median(pair[side][name][1] for pair in rounds) for side in (0, 1))
        exits = [pair[1][name][0].code for pair in rounds]
        detail = f"{there:.1f} s against {here:.1f} s, the median of {ROUNDS}; exits {exits}"
        figures.append(Figure(f"{name} on k8s: over podman:", there - here, 10, "s", detail))
    slower = [pods["a 10% slowdown"][0] for _, pods in rounds]
    missed = sum(outcome.code != 1 or "slower" not in outcome.codes("error") for outcome in slower)
    ratios = [round(result["ratio"] or 0, 3) for outcome in slower for result in outcome.results]
    return [*figures, Figure("10% slowdowns missed on k8s:", missed, 0, f"of {ROUNDS}", f"ratios {ratios}")]


def _nights(suite: Path, kind: str, builds: dict[str, str], *flags: str) -> dict[str, tuple[Outcome, float]]:
    """Each build's outcome and seconds, in a new history whose baseline is the first."""
    nights = {}
    with tempfile.TemporaryDirectory() as home:
        variables = {"ORTWATCH_HOME": home, "ORTWATCH_DB": f"{home}/history.db", "ORTWATCH_KEEP_GB": "0"}
        for name, image in builds.items():
            started = time.perf_counter()
            outcome = run(suite, f"--target={kind}:{image}", "--track=app", *flags, **variables)
            nights[name] = outcome, time.perf_counter() - started
    return nights

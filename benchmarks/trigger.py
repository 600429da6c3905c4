"""How long it takes from `ortwatch trigger` to the start of the flow under `serve`."""

import statistics
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.figures import Figure
from tests.support import images
from tests.support.command import ORTWATCH, ortwatch
from tests.support.models import write_model
from tests.support.processes import running

ROUNDS = 5


def measure() -> list[Figure]:
    """The run's own start is a little after the flow's, so this errs on the slow side."""
    images.podman()
    image, seconds = images.ort_image(), []
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        command = *ORTWATCH, "serve", write_model(home / "m.onnx"), f"--target=podman:{image}", "--port=0"
        with running(*command, log=home / "log", ORTWATCH_HOME=home) as serve:
            serve.wait_until_it_says("Ready")
            for _ in range(ROUNDS):
                sent = datetime.now(UTC)
                outcome = ortwatch("trigger", image, "--again", "--candidate", "--wait", "--json", ORTWATCH_HOME=home)
                seconds.append((datetime.fromisoformat(outcome.json["started"]) - sent).total_seconds())
    detail = f"median of {ROUNDS}, from {min(seconds):.1f} to {max(seconds):.1f} s"
    return [Figure("from trigger to the flow's start", statistics.median(seconds), 10, "s", detail)]

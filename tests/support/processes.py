"""Long-running commands that a test starts, reads and ends."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Running:
    process: subprocess.Popen
    log: Path

    def wait_until_it_says(self, text):
        def said():
            assert self.process.poll() is None, self.log.read_text()
            return text in self.log.read_text()

        eventually(said, self.log.read_text)
        return self.log.read_text()


@contextmanager
def running(*command, log, cwd=None, **variables):
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", **{name: str(value) for name, value in variables.items()}}
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, cwd=cwd, env=environment, start_new_session=True
        )
    try:
        yield Running(process, log)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def eventually(ask, context=lambda: ""):
    """What `ask` returns once that is true. The limit is for a hang, and far above what a busy machine needs."""
    deadline = time.monotonic() + 400
    while not (answer := ask()):
        assert time.monotonic() < deadline, context()
        time.sleep(0.2)
    return answer


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False

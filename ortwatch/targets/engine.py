"""The command-line client of Docker or Podman."""

import shutil
import subprocess
import time
from dataclasses import dataclass
from typing import IO

from ortwatch.records.finding import MeasureError
from ortwatch.records.hiding import hidden_output
from ortwatch.targets.preparing import run_program

ENGINES = ("docker", "podman")
PULL_SECONDS = 7200


@dataclass(frozen=True)
class Answer:
    ok: bool
    text: str
    complaint: str


@dataclass(frozen=True)
class Engine:
    name: str

    def ask(self, *arguments: str, seconds: float = 120, stdin: IO[bytes] | None = None) -> Answer:
        if not shutil.which(self.name):
            other = next(each for each in ENGINES if each != self.name)
            message = f"{self.name} isn't installed, or isn't on the PATH."
            raise MeasureError("engine-missing", message, f"Install it, or use {other}:IMAGE.")
        try:
            done = run_program([self.name, *arguments], stdin, seconds)
        except subprocess.TimeoutExpired:
            raise self._unreachable(f"`{self.name} {arguments[0]}` gave no answer in {seconds:.0f} s") from None
        except OSError as error:
            raise self._unreachable(str(error)) from None
        complaint = hidden_output(done.stderr.decode(errors="replace").strip())[-1500:]
        return Answer(done.returncode == 0, done.stdout.decode(errors="replace"), complaint)

    def lines(self, *arguments: str) -> list[str]:
        """The output of a command that only a broken engine refuses."""
        for pause in (0, 0.2, 0.5):  # Podman's listings fail for a moment while an image is being removed.
            time.sleep(pause)
            if (answer := self.ask(*arguments)).ok:
                return answer.text.splitlines()
        raise self._unreachable(answer.complaint)

    def _unreachable(self, evidence: str) -> MeasureError:
        fix = f"Check that `{self.name} ps` works for this user."
        return MeasureError("engine-unreachable", f"The {self.name} engine can't be reached.", fix, evidence)

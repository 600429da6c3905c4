"""Runs the real command, as a user would."""

import os
import subprocess
import sys
from dataclasses import dataclass

from tests.support.schema import checked

ORTWATCH = (sys.executable, "-m", "ortwatch")


@dataclass(frozen=True)
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return checked(self.stdout)

    @property
    def results(self):
        return self.json["results"]

    def findings(self, severity=None):
        return [finding for finding in self.json["findings"] if severity in (None, finding["severity"])]

    def said(self, code):
        return "\n".join(finding["message"] for finding in self.findings() if finding["code"] == code)

    def codes(self, severity=None):
        return [finding["code"] for finding in self.findings(severity)]


def ortwatch(*arguments, cwd=None, stdin=None, **variables):
    done = subprocess.run(
        [*ORTWATCH, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        input=stdin or "",
        env={**os.environ, "COLUMNS": "80", **{name: str(value) for name, value in variables.items()}},
        timeout=600,
    )
    assert "Traceback" not in done.stderr, done.stderr
    if "--json" in arguments and done.stdout:
        checked(done.stdout, arguments[0])
    return Outcome(done.returncode, done.stdout, done.stderr)


def run(*arguments, **keywords):
    """`ortwatch run --direct --json`."""
    return ortwatch("run", "--direct", "--json", *arguments, **keywords)

"""The steps of action.yml: `history` says what to cache, and `gate` measures the image. INPUTS holds its inputs."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from ortwatch.db.baselines import baseline_builds
from ortwatch.db.database import Database, NoHistory
from ortwatch.db.queries import recent_runs
from ortwatch.records.finding import InputError, OrtwatchError
from ortwatch.records.request import Request, Selection
from ortwatch.secrets.hiding import hidden
from ortwatch.tasks.plan import draft_of

_NO_BASELINE = (
    "::error title=ortwatch has no baseline::This is the first run, or the history was lost. "
    "Run the job again, or start the workflow on a good build with `accept`."
)


@dataclass(frozen=True)
class Inputs:
    image: str
    suite: str
    app: str
    accept: bool
    trigger: bool
    engine: str
    flags: list[str]

    @classmethod
    def read(cls) -> "Inputs":
        given = {name: (text or "").strip() for name, text in json.loads(os.environ["INPUTS"]).items()}
        switches = {name: given[name].lower() or "false" for name in ("accept", "trigger")}
        if wrong := [name for name, text in switches.items() if text not in ("true", "false")]:
            raise InputError("bad-flag", f"`{wrong[0]}` is neither true nor false.", "Correct the step's `with`.")
        try:
            flags = shlex.split(given["flags"])
        except ValueError as error:
            raise InputError("bad-flag", f"`flags` can't be read: {error}.", "Quote them as in a shell.") from None
        inputs = cls(**given | {name: text == "true" for name, text in switches.items()} | {"flags": flags})
        if not inputs.image or not (inputs.trigger or inputs.suite or inputs.app):
            raise InputError("bad-flag", "There is nothing to measure.", "Give `image`, and `suite` or `app`.")
        if inputs.trigger and (inputs.suite or inputs.app or inputs.accept):
            message = "With `trigger`, the deployment has the suite and the worker has the history."
            raise InputError("bad-flag", message, "Leave out `suite`, `app` and `accept`.")
        if any(flag.partition("=")[0] in ("--db", "--target") for flag in flags):
            raise InputError("bad-flag", "`flags` can't name the history or the target.", "Set ORTWATCH_DB or `image`.")
        return inputs

    @property
    def target(self) -> str:
        return f"{self.engine}:{self.image}"

    @property
    def track(self) -> str:
        words = [word for flag in self.flags for word in flag.split("=", 1)]
        named = dict(pairwise(words)).get("--track")
        return draft_of(Request(target=self.target, track=named)).track

    @property
    def key(self) -> str:
        """Name the cache, which jobs for other images or suites mustn't replace."""
        return f"ortwatch-{hashlib.sha256(repr((self.track, self.suite)).encode()).hexdigest()[:16]}"

    @property
    def folder(self) -> Path:
        return Path(os.environ["RUNNER_TEMP"], self.key)


def is_unmerged() -> bool:
    return os.environ["GITHUB_EVENT_NAME"].startswith(("pull_request", "merge_group"))


def history(inputs: Inputs) -> int:
    if not (inputs.trigger or os.environ.get("ORTWATCH_DB")):
        print(f"key={inputs.key}\nfolder={inputs.folder}")
    return 0


def gate(inputs: Inputs) -> int:
    if inputs.trigger:
        label = f"--label={os.environ['GITHUB_SHA']}"
        return _reported("trigger", label, *["--candidate"] * is_unmerged(), *inputs.flags, "--", inputs.image)
    if os.environ.get("ORTWATCH_DB"):
        return _measure(inputs)
    inputs.folder.mkdir(exist_ok=True)
    os.environ["ORTWATCH_DB"] = str(inputs.folder / "history.db")
    code = _measure(inputs)
    # A cache that failed to restore may still be there, and a newer one without baselines would hide it.
    if not is_unmerged() and _has_baseline(inputs.track):
        with open(os.environ["GITHUB_OUTPUT"], "a") as outputs:
            print("save=true", file=outputs)
    return code


def _measure(inputs: Inputs) -> int:
    label, candidate = os.environ["GITHUB_SHA"], ["--candidate"] * is_unmerged()
    what = filter(None, [inputs.suite, inputs.app and f"--app={inputs.app}"])
    run = ["run", *what, "--direct", f"--target={inputs.target}", f"--label={label}", *inputs.flags]
    if inputs.accept:
        earlier = _latest_run(inputs.track)
        code = _reported(*run, *candidate)
        if (number := _latest_run(inputs.track)) == earlier:
            return code
        # What accepting can't excuse, such as a model that doesn't load, fails the next run too.
        code = _ortwatch("accept", str(number), f"--reason=accepted by {os.environ['GITHUB_ACTOR']}")
        return code or _reported(*run, *candidate)
    if _has_baseline(inputs.track):
        return _reported(*run, *candidate)
    code = _reported(*run, "--candidate")  # A candidate makes no baseline, and can't pass without a reference.
    if code == 3:
        print(_NO_BASELINE)
    return code


def _has_baseline(track: str) -> bool:
    try:
        return bool(baseline_builds(Database(None, create=False), track))
    except NoHistory:
        return False


def _latest_run(track: str) -> int | None:
    this_commit = Selection(tracks=(track,), builds=(os.environ["GITHUB_SHA"],))
    return next((run.number for run in recent_runs(Database(None), 1, this_commit)), None)


def _ortwatch(*arguments: str) -> int:
    return subprocess.run([sys.executable, "-P", "-m", "ortwatch", *arguments]).returncode


def _reported(command: str, *arguments: str) -> int:
    """Run a command, and add its report to the job's summary."""
    with tempfile.TemporaryDirectory() as folder, open(os.environ["GITHUB_STEP_SUMMARY"], "ab") as summary:
        report = Path(folder, "run.md")
        code = _ortwatch(command, f"--report={report}", *arguments)
        summary.write(report.read_bytes() + b"\n" if report.exists() else b"")
    return code


if __name__ == "__main__":
    try:
        sys.exit({"history": history, "gate": gate}[sys.argv[1]](Inputs.read()))
    except OrtwatchError as error:
        finding = hidden(error.finding)
        print(f"{finding.message}\nFix: {finding.fix}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 3)

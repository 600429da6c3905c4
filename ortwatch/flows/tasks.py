"""Run the pipeline's functions as Prefect tasks, in ortwatch's own flows and in those of its users."""

import os

from ortwatch.orchestration.server import NO_TELEMETRY

os.environ.update(NO_TELEMETRY)  # Prefect reports to its makers as it is imported.

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, cast

from prefect import Task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext
from prefect.states import Failed
from prefect.utilities.annotations import opaque
from pydantic import TypeAdapter, ValidationError

from ortwatch.causes.suspects import worse_results
from ortwatch.orchestration.caller import RunPage, describe
from ortwatch.orchestration.deployed import emit_notice, work_pool
from ortwatch.orchestration.lock import host_lock
from ortwatch.overview.dashboard.links import markdown_links
from ortwatch.records.environment import Build
from ortwatch.records.finding import InputError, OrtwatchError
from ortwatch.records.pipeline import Context, Draft, TargetRun
from ortwatch.records.request import Request, TargetOptions
from ortwatch.records.run import Run, Verdict
from ortwatch.report import wording
from ortwatch.report.document import run_document
from ortwatch.report.markdown import run_markdown
from ortwatch.secrets.forms import redact
from ortwatch.secrets.hiding import hidden, hidden_error, hidden_output
from ortwatch.tasks.compare_builds import compare_builds as _compare_builds
from ortwatch.tasks.find_causes import find_causes as _find_causes
from ortwatch.tasks.judge import judge as _judge
from ortwatch.tasks.load_sessions import load_sessions as _load_sessions
from ortwatch.tasks.persist_results import persist_results as _persist_results
from ortwatch.tasks.plan import draft_of, read_input
from ortwatch.tasks.plan import plan as _plan
from ortwatch.tasks.probe_environment import probe_environment as _probe_environment
from ortwatch.tasks.publish import publish as _publish
from ortwatch.tasks.run_inference import run_inference as _run_inference

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")
Record = Draft | TargetRun | Run
_MEASURING = (_probe_environment, _load_sessions, _run_inference)
_ORDER: tuple[Callable[..., Any], ...] = (_plan, *_MEASURING, _compare_builds, _judge, _persist_results, _publish)
_COLUMNS = ("model", "provider", "batch", "mode", "status", "load_ms", "p50_ms", "items_per_s", "outputs", "speed")
_OPEN: dict[str, "_OpenCheck"] = {}
"""The live side of each check whose `with plan(...)` hasn't ended, by its uuid."""


class BuildFailed(Exception):
    """The run didn't pass. `report` is what `ortwatch run --json` prints, and `exit_code` what it exits with."""

    def __init__(self, message: str, report: dict[str, Any], exit_code: int) -> None:
        super().__init__(message, report, exit_code)
        self.report = report
        self.exit_code = exit_code

    def __str__(self) -> str:
        return str(self.args[0])


class StepFailed(Exception):
    """Stands in for an error whose text may hold a secret, since Prefect stores the text of what a task raises."""


class _Results(list[object]):
    """A task's records. Prefect links each item to the task, by identity, and looks no deeper.

    A plain list can't be weakly referenced, so a later object at the same address would be taken for it.
    """


class PrefectSteps:
    """Runs each step of a pipeline as a named and tagged Prefect task, in the calling thread."""

    def __init__(self, page: RunPage, names_flow_run: bool = False) -> None:
        self.page, self._names_flow_run = page, names_flow_run
        self.image_name: str | None = None
        """The name that an event gave, which is shown in place of the target's id."""
        self.latest: dict[str, object] = {}
        """The result or error of each run's latest task. It gives an edge where a record was changed between tasks."""

    def __call__(self, function: Callable[[*Arguments], T], /, *arguments: *Arguments) -> T:
        records = [record for argument in arguments for record in _records_in(argument)]
        subject = _subject(arguments)
        name = function.__name__ + (f": {self.name_and_tags(subject)[0]}" if subject else "")
        outcome: dict[str, Any] = {}

        @wraps(function)
        def body(*values: Any, **keywords: Any) -> object:
            try:
                result = outcome["result"] = cast(Any, function)(*values, **keywords)
            except Exception as error:
                outcome["error"], stand_in = error, StepFailed(describe(error))
                self.latest |= dict.fromkeys(map(_uuid, records), stand_in)
                self._label(function.__name__, subject)
                return Failed(message=str(stand_in), data=stand_in)
            made = _records_in(result)
            self.latest |= {_uuid(record): record for record in made}
            self._label(function.__name__, subject and (_subject(made) or subject))
            if function.__name__ == "publish":
                self._log_verdict(cast(Run, made[0]))
            return _Results(result if isinstance(result, list) else made)

        earlier = (self.latest.get(uuid) for uuid in dict.fromkeys(map(_uuid, records)))
        task: Any = Task(
            body,
            name=function.__name__,
            task_run_name=lambda: name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=0,
        )
        self.page.caller.tasks += 1
        task(
            *([*map(opaque, value)] if type(value) is list else opaque(value) for value in arguments),
            wait_for=[opaque(last) for last in earlier if last and all(last is not record for record in records)],
        )
        self.page.send()
        if "error" in outcome:
            raise outcome["error"]
        return cast(T, outcome["result"])

    def run_context(self) -> Context:
        """Return the context of a single run, which gets its artifacts and announces its track's state."""
        messengers = [] if self.page.caller.embedded else [emit_notice]
        return Context(
            self.page.progress, self.page.paused, [attach_table, self._attach_report], messengers, work_pool()
        )

    def name_and_tags(self, record: Record) -> tuple[str, list[str]]:
        """Name a run for its track, target and build. The track is left out where the target shows it."""
        if isinstance(record, Run):
            track, target, build = record.track, record.target, record.build
        else:
            draft = record.plan if isinstance(record, TargetRun) else record
            track, target = draft.track, draft.request.target
            build = record.build if isinstance(record, TargetRun) else Build(label=draft.request.label)
        track, target = shown(track), shown(self.image_name or target)
        label = shown(wording.build_name(build)) if build.label or build.id else None
        name = (target if track in target else f"{track} on {target}") + (f", build {label}" if label else "")
        return name, [f"track:{track}", f"target:{target}", *([f"build:{label}"] if label else [])]

    def _label(self, step: str, subject: Record | None) -> None:
        """Name and tag the current task run with all that it has learned. Its final state takes both to the server.

        Tags given to the task itself would make Prefect ask the server for a concurrency slot before it starts, and
        crash the task if the server has gone.
        """
        if subject is None:
            return
        name, tags = self.name_and_tags(subject)
        task_run = cast(TaskRunContext, TaskRunContext.get()).task_run
        task_run.name, task_run.tags = f"{step}: {name}", sorted({*task_run.tags, *tags})
        if self._names_flow_run:
            self.page.rename(name, tags)

    def _log_verdict(self, run: Run) -> None:
        self.page.log_findings(run.explained_findings)
        level = logging.INFO if run.verdict == "pass" else logging.ERROR
        self.page.log(f"{self.name_and_tags(run)[0]}\n{wording.closing_line(run)}", level)

    def _attach_report(self, run: Run) -> None:
        report = run_markdown(run) + markdown_links([run])
        create_markdown_artifact(report, key="ortwatch-report", description=self.name_and_tags(run)[0])


def shown(name: str) -> str:
    """Return a name as Prefect shows it: on one line, without secrets, and with short hashes."""
    line = " ".join(wording.printable(hidden_output(redact(name))).split())
    return re.sub(r"sha256:([0-9a-f]{12})[0-9a-f]{52}", r"\1", line)


def attach_table(run: Run, key: str = "ortwatch-results") -> None:
    table = [{column: _rounded(result[column]) for column in _COLUMNS} for result in run_document(run)["results"]]
    if any(result.cause and result.cause.summary for result in run.results):
        table = [row | {"cause": r.cause and r.cause.summary} for row, r in zip(table, run.results, strict=True)]
    if table:
        create_table_artifact(table, key=key, description=wording.closing_line(run))


def _rounded(value: object) -> object:
    return float(f"{value:.3g}") if isinstance(value, float) else value


def _records_in(value: object) -> list[Record]:
    """Return the records in a task's argument or result, which is one, a list of them, or a race with its `runs`."""
    items = value if isinstance(value, list) else getattr(value, "runs", [value])
    return [item for item in items if isinstance(item, Record)]


def _subject(values: Sequence[object]) -> Record | None:
    """Return the record that a task is named for: the first that knows its build. A task for many targets has none."""
    records = [value for value in values if isinstance(value, Record)]
    return min(records, key=lambda record: isinstance(record, Draft), default=None)


def _uuid(record: Record) -> str:
    return record.plan.uuid if isinstance(record, TargetRun) else record.uuid


@dataclass(frozen=True)
class Check:
    """One target on its way through the public tasks.

    It holds only text without secrets, so a user's own task can take it, whatever Prefect then hashes or stores.
    """

    uuid: str
    track: str
    target: str
    image: str | None
    """The id of the image that was started."""
    verdict: Verdict | None
    """None until `judge`."""
    _document: str = field(repr=False)

    @property
    def report(self) -> dict[str, Any] | None:
        """What `ortwatch run --json` prints, or None until `judge`."""
        return cast(dict[str, Any] | None, json.loads(self._document))


class _OpenCheck:
    """Keeps the records and the started target behind a `Check`, and holds the tasks to their order."""

    def __init__(self, draft: Draft) -> None:
        self.steps = PrefectSteps(RunPage())
        self.context, self.draft = self.steps.run_context(), draft
        self.record: Any = draft
        self._done, self._can_measure = 0, True

    def advance(self, function: Callable[..., Any], check: Check | None) -> Check:
        if _ORDER[self._done : self._done + 1] != (function,):
            order = ", ".join(step.__name__ for step in _ORDER)
            raise RuntimeError(f"{function.__name__} was called out of turn. Call each task once, in order: {order}.")
        before = self.record
        if check and self._can_measure:  # A user's task that returned it comes before this one in the graph.
            self.steps.latest[check.uuid] = check
        if self._can_measure or function not in _MEASURING:
            arguments = [self.draft, self.record] if isinstance(self.record, Run) else [self.record]
            try:
                self.record, check = self.steps(_with_check(function), self.context, *arguments)
            except OrtwatchError as error:
                if isinstance(error, InputError) or function not in _MEASURING:
                    raise
                if self.record.runner:
                    self.record.runner.close()
                self.record, self._can_measure = self.record.with_error(error), False
        if function is _judge and worse_results(self.record):
            self.record, check = self.steps(_with_check(_find_causes), self.context, before, self.record)
        if isinstance(self.record, TargetRun):
            self.draft = self.record.plan
        self._done += 1
        return cast(Check, check)


def _with_check(function: Callable[..., Any]) -> Callable[..., list[Any]]:
    @wraps(function)
    def with_check(*values: Any, **keywords: Any) -> list[Any]:
        result = function(*values, **keywords)
        return [result, _check_of(result)]

    return with_check


def _check_of(record: TargetRun | Run) -> Check:
    image = record.build.image.id if record.build.image else None
    if isinstance(record, TargetRun):
        track, target = redact(record.plan.track), redact(record.plan.request.target)
        return Check(record.plan.uuid, track, target, image, None, "null")
    run = hidden(record)
    return Check(run.uuid, run.track, run.target, image, run.verdict, json.dumps(run_document(run)))


@contextmanager
def _errors_hidden() -> Iterator[None]:
    """Take the secrets out of an error on its way into a user's flow, where Prefect would log and store it."""
    try:
        yield
    except OrtwatchError as error:
        finding = error.finding = hidden_error(error)
        error.args = (finding.code, finding.message, finding.fix, finding.evidence)
        raise error from None
    except Exception as error:
        if hidden_output(str(error)) == str(error) and not (error.__cause__ or error.__context__):
            raise
        raise StepFailed(describe(error)) from None


def _advance(function: Callable[..., Any], check: Check) -> Check:
    if check.uuid not in _OPEN:
        raise RuntimeError(f"{function.__name__} must be called inside the `with plan(...)` that began this check.")
    with _errors_hidden():
        return _OPEN[check.uuid].advance(function, check)


@contextmanager
def plan(suites: Sequence[str | Path] = (), target: str = "local", **options: Any) -> Iterator[Check]:
    """Take the host's lock and read the suites and baselines. Leaving `with` closes the target and frees the lock.

    The options are the parameters of `check_build`, except `allow` and `event`.
    """
    with _errors_hidden():
        draft = draft_of(request_of(suites, target, **options))
    opened = _OpenCheck(draft)
    with opened.context:
        with _errors_hidden():
            opened.context.enter_context(host_lock(opened.context.progress, lambda: read_input(draft), [target]))
            check = opened.advance(_plan, None)
        _OPEN[check.uuid] = opened
        opened.context.callback(_OPEN.pop, check.uuid)
        yield check


def request_of(suites: Sequence[str | Path], target: str, **options: Any) -> Request:
    """Turn a flow's parameters into a request, and refuse one of the wrong type.

    pydantic's own message quotes a part of the value, in which a secret can't be recognised.
    """
    of_target = {option.name: options.pop(option.name) for option in fields(TargetOptions) if option.name in options}
    request = Request(tuple(map(str, suites)), target, **options, options=TargetOptions(**of_target))
    try:
        return TypeAdapter(Request).validate_python(asdict(request))
    except ValidationError as error:
        first = error.errors()[0]
    name = [part for part in first["loc"] if isinstance(part, str)][-1]
    raise InputError("bad-flag", f"The option {name} is wrong. {first['msg']}.", "See the parameters of `check_build`.")


def probe_environment(check: Check) -> Check:
    """Start the target, and learn its build, versions and hardware."""
    return _advance(_probe_environment, check)


def load_sessions(check: Check) -> Check:
    """Send the models to the target, and prove where each case runs."""
    return _advance(_load_sessions, check)


def run_inference(check: Check) -> Check:
    """Time every case and check its outputs."""
    return _advance(_run_inference, check)


def compare_builds(check: Check) -> Check:
    """Compare outputs, memory and speed with the baseline's build, or with the target of `against`."""
    return _advance(_compare_builds, check)


def judge(check: Check) -> Check:
    """Give the check its verdict and report. If a case got worse, a second task then looks for the cause."""
    return _advance(_judge, check)


def persist_results(check: Check) -> Check:
    """Save the run in the history. The verdict of one that can't be saved becomes `error`."""
    return _advance(_persist_results, check)


def publish(check: Check) -> dict[str, Any]:
    """Send notifications and artifacts. Return the report of a pass, and raise `BuildFailed` for any other verdict."""
    report, run = cast(dict[str, Any], _advance(_publish, check).report), _OPEN[check.uuid].record
    if run.verdict != "pass":
        raise BuildFailed(wording.closing_line(run), report, run.exit_code)
    return report

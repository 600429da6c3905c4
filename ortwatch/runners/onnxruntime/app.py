"""Turn an application's recorded sessions into jobs. Its settings belong to the build, and not to the cases."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ortwatch.data.arrays import Array
from ortwatch.data.feeds import Feeds, SampleSet, Stored
from ortwatch.data.inputs import batch_axes, fit_inputs, fixed_axes
from ortwatch.records.app import AppSession, Recording
from ortwatch.records.baseline import Baseline
from ortwatch.records.case import NVIDIA_PROVIDERS, Case
from ortwatch.records.environment import Environment
from ortwatch.records.finding import Finding, InputError, MeasureError, TargetError
from ortwatch.records.measurement import Failure, Measurement
from ortwatch.records.model_file import ModelFile
from ortwatch.records.pipeline import Plan
from ortwatch.records.run import Result
from ortwatch.records.suite import App, Model
from ortwatch.runners.onnxruntime.recording import note_settings, noted_settings, record, recorded_inputs
from ortwatch.runners.protocol import Job, Loaded
from ortwatch.targets.transport.agent import Agent
from ortwatch.verdicts.app import accelerators, described, provider_of, settings_of
from ortwatch.verdicts.providers import cuda_skipped, is_of


class Application:
    """A target's application, as it was recorded. The target's later processes get its variables and its preload."""

    def __init__(self, agent: Agent, environment: Environment, recording: Recording) -> None:
        self._agent, self._environment, self._recording = agent, environment, recording
        sessions = recording.sessions.values()
        agent.variables = {name: value for session in sessions for name, value in session.variables.items()}
        on_gpu = (session for session in sessions if set(accelerators(session.got)) & set(NVIDIA_PROVIDERS))
        agent.preload = agent.preload or next((session.preload for session in on_gpu), None)
        agent.end_child()
        self.facts: dict[str, Any] = {
            "sessions": {name: described(session) for name, session in recording.sessions.items()},
            "app_note": note_settings(recording),
            "app_stopped": recording.stopped,
        }
        """The fields of an environment that describe it."""

    @classmethod
    def of_reference(
        cls, agent: Agent, environment: Environment, app: App, then: Baseline | None, other: Environment
    ) -> "Application":
        """Return the application as the reference of `other` has it. `then` is the reference's baseline, if any.

        Outside an image, or in a folder that is mounted into one, the application's code is today's. So a baseline's
        settings come from the note that its run left.
        """
        note = then and then.environment.app_note
        if then and note and not then.build.image:
            return cls(agent, environment, noted_settings(note))
        fresh = record(agent, environment, app, (then.environment if then else other).sessions)
        if then and note and then.environment.sessions != {n: described(s) for n, s in fresh.sessions.items()}:
            copies = {name: session.copy for name, session in fresh.sessions.items()}
            noted = noted_settings(note).sessions.items()
            fresh = Recording({name: replace(session, copy=copies.get(name)) for name, session in noted})
        return cls(agent, environment, fresh)

    def load(self, plan: Plan, app: App) -> Iterator[Loaded]:
        for name, session in self._recording.sessions.items():
            model = replace(app.model, name=name, path=session.path or session.copy or "")
            had = [each.result.case for each in plan.baselines.values() if is_of(each.result.case, model)]
            yield self._load(model, session, () if plan.request.providers or plan.against else had)

    def own_job(self, job: Job, baseline: Baseline | None) -> Job | None:
        """Return another build's job with this one's model and settings, if it opens that model on that provider."""
        session = self._recording.sessions.get(job.case.model) or self._session_of_file(job)
        if not session or provider_of(session, False) != job.case.provider:
            return None
        # A baseline's copy of a model from memory is gone, and the new build's serves if it is the same.
        is_same = baseline and baseline.result.model_hash == job.file.hash
        for path in filter(None, [session.path or session.copy, is_same and job.file.path]):
            with suppress(TargetError):
                file = self._agent.examine(str(path))
                return replace(job, file=file, overrides=settings_of(session, job.case.provider))
        return None

    def _session_of_file(self, job: Job) -> AppSession | None:
        """Find a job's file under another name, as when only one of a model's sessions has got new settings."""
        for session in self._recording.sessions.values():
            if (path := session.path or session.copy) and provider_of(session, False) == job.case.provider:
                with suppress(TargetError):
                    if self._agent.examine(path).hash == job.file.hash:
                        return session
        return None

    def _load(self, model: Model, session: AppSession, had: Sequence[Case]) -> Loaded:
        provider = provider_of(session, bool(self._environment.gpus))
        got = accelerators(session.got) or ["cpu"]
        try:
            file = self._agent.examine(model.path)
            feeds = _feeds(model, file, recorded_inputs(self._agent, session))
        except (TargetError, InputError) as error:
            if error.finding.code == "unsupported":  # The application can run it, so the build isn't at fault.
                raise MeasureError(
                    "unsupported", error.finding.message, "Name a command that doesn't open it."
                ) from None
            result = Result(Case(model.suite, model.name, provider, 1), "failed")
            return Loaded((), [Measurement(result, findings=(error.finding,))])

        def cases(provider: str) -> list[Case]:
            alike = Case(model.suite, model.name, provider, 1)
            return [replace(alike, batch=batch, concurrency=count) for count in model.concurrency for batch in feeds]

        # What a baseline had on the CPU isn't lost by moving to a GPU.
        required = [case for each in (provider, *model.providers) for case in cases(each)]
        lost = {case.key: case for case in (*had, *required) if case.provider not in (*got, "cpu")}
        settings = settings_of(session, provider)
        jobs = [Job(case, model, file, feeds[case.batch], settings) for case in cases(provider) if provider in got]
        return Loaded(jobs, [self._lost(case, session) for case in lost.values()], list(self._notes(model, session)))

    def _lost(self, case: Case, session: AppSession) -> Measurement:
        result, got = Result(case, "failed"), ", ".join(session.got)
        if case.provider not in accelerators(session.asked):
            message = f"The application doesn't ask for {case.provider} for {case.model}, and runs it on {got}."
            fix = f'Pass providers=["{case.ort_provider}"] to its InferenceSession.'
            return Measurement(result, findings=(Finding("cpu-fallback", "error", message, fix),))
        message = f"The application asked for {case.ort_provider}, and its session has only {got}."
        failure = Failure("fell-back", "load", message, self._recording.output)
        is_built_in = case.ort_provider in self._environment.providers
        return Measurement(result, failure if is_built_in else replace(failure, kind="absent"))

    def _notes(self, model: Model, session: AppSession) -> Iterator[Finding]:
        if "cuda" in accelerators(session.asked) and not self._environment.gpus:
            yield cuda_skipped(self._environment)
        if not session.calls:
            message = f"No inputs of {model.name} were recorded, so it was given generated ones."
            fix = "Have the command call session.run on it. Calls that raise or bind an address aren't recorded."
            yield Finding("app-no-inputs", "warning", message, fix)


def _feeds(model: Model, file: ModelFile, calls: Sequence[Mapping[str, Array]]) -> dict[int, Feeds]:
    """Return the feeds of the least, the middle and the greatest batch that was seen.

    Each has all the calls, to check their outputs, and starts with the largest of its batch, which is timed.
    """
    if not calls:
        generated = fit_inputs(model, file)
        return dict.fromkeys(generated.batches, generated)
    axes = batch_axes(file.inputs, {}) or fixed_axes(file.inputs, {})[1]

    def batch_of(call: Mapping[str, Array]) -> int:
        return next((size for name, axis in axes.items() for size in call[name].shape[axis : axis + 1]), 1) or 1

    def feeds_of(batch: int) -> Feeds:
        ordered = sorted(calls, key=lambda call: (batch_of(call) != batch, -sum(each.size for each in call.values())))
        sets = tuple(SampleSet({name: Stored(values) for name, values in call.items()}, {}) for call in ordered)
        return Feeds((batch,), lambda: sets)

    seen = sorted(set(map(batch_of, calls)))
    return {batch: feeds_of(batch) for batch in (seen[0], seen[len(seen) // 2], seen[-1])}

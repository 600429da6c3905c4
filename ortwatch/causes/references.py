"""Start a run's reference builds again, each once, and only when the search needs it."""

from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from ortwatch.causes.sides import Side
from ortwatch.compare.earlier_builds import find_earlier
from ortwatch.records.finding import OrtwatchError, TargetError
from ortwatch.records.model_file import ModelFile
from ortwatch.records.pipeline import Counterpart, TargetRun
from ortwatch.records.request import Progress
from ortwatch.runners.protocol import Job
from ortwatch.targets.transport.agent import Agent
from ortwatch.targets.transport.probe import Probed


class References:
    """Leaving `stack` closes the builds that were started."""

    def __init__(self, run: TargetRun, stack: ExitStack, progress: Progress) -> None:
        self._run, self._stack, self._progress = run, stack, progress
        self._started: dict[tuple[str, str | None], Probed | None] = {}

    def side_for(self, ours: Side) -> Side | None:
        """Return the case as its reference runs it, if that build can be started."""
        for counterpart in self._counterparts(ours.job):
            ours.deadline.left()
            with suppress(OrtwatchError):
                if probed := self._probed(counterpart):
                    file = self._file(probed.agent, counterpart.job, ours)
                    return Side(probed, replace(counterpart.job, file=file), ours.deadline)
        return None

    def _counterparts(self, job: Job) -> list[Counterpart]:
        run, key = self._run, job.case.key
        if key in run.counterparts:
            return [run.counterparts[key]]
        # The gate needs no reference to judge a case that fails, so it may not have started one.
        if not (run.plan.against or run.ran(key)) and (baseline := run.plan.baselines.get(key)):
            with suppress(OrtwatchError):
                targets = find_earlier(run.plan.target, (run.build, run.environment), baseline)
                return [Counterpart(target, baseline.build, job) for target in targets]
        return []

    def _probed(self, counterpart: Counterpart) -> Probed | None:
        key = counterpart.target.name, counterpart.build.id
        if key not in self._started:
            assert self._run.runner
            self._started[key] = None
            runner = type(self._run.runner)(self._run.plan, counterpart.target, self._progress)
            self._stack.enter_context(closing(runner))
            if runner.probed and counterpart.ended and counterpart.ended.probed:
                agent, earlier = runner.probed.agent, counterpart.ended.probed.agent
                if (agent.variables, agent.preload) != (earlier.variables, earlier.preload):
                    agent.variables, agent.preload = earlier.variables, earlier.preload
                    agent.end_child()
            self._started[key] = runner.probed if runner.build.id == counterpart.build.id else None
        return self._started[key]

    def _file(self, agent: Agent, theirs: Job, ours: Side) -> ModelFile:
        if known := agent.models.get(theirs.file.hash):
            return known
        if not theirs.model.in_target:
            return agent.send(self._run.plan.files[theirs.model.path])
        try:
            return agent.examine(theirs.file.path)
        except TargetError:
            if not theirs.model.recorded or theirs.file.hash != ours.job.file.hash:
                raise
        # The copy of a model that the application loaded from memory went with the earlier process.
        return agent.upload({name: ours.agent.download(path) for name, path in ours.job.file.files.items()})

"""One of many targets on its way through the steps of a run."""

from dataclasses import dataclass, field, replace

from ortwatch.orchestration.context import Context
from ortwatch.records.finding import Finding, OrtwatchError
from ortwatch.records.measurement import Measurement
from ortwatch.records.run import Run
from ortwatch.runners.job import Job
from ortwatch.sweeps.records import Entry
from ortwatch.targets.transport.probe import Probed
from ortwatch.tasks.plan import Plan
from ortwatch.tasks.run_inference import Measured


@dataclass(eq=False)
class Member:
    entry: Entry
    context: Context
    plan: Plan
    probed: Probed | None = None
    outcome: Measured | OrtwatchError | Run | None = None
    """trtexec gives a whole run."""
    jobs: dict[str, Job] = field(default_factory=dict)
    cases: dict[str, Measurement] = field(default_factory=dict)
    """By key, like `jobs`. The comparisons add to them."""
    trouble: Finding | None = None
    """What cut its comparisons short."""

    def ran(self, case: str) -> bool:
        return case in self.cases and self.cases[case].result.status == "ok"

    def is_right(self, case: str) -> bool:
        return self.ran(case) and not any(check.difference for check in self.cases[case].checks)

    @property
    def works(self) -> bool:
        tried = [case for case, each in self.cases.items() if each.result.status != "skipped"]
        return bool(tried) and self.trouble is None and all(map(self.is_right, tried))

    def note(self, case: str, finding: Finding) -> None:
        self.cases[case] = replace(self.cases[case], findings=(*self.cases[case].findings, finding))

    def rest(self) -> None:
        """End its child, so that it holds no GPU while the others are measured. That also shows a lost agent."""
        try:
            if self.probed and self.trouble is None:
                self.probed.agent.end_child()
        except OrtwatchError as error:
            self.trouble = error.finding

"""Look for the causes of what got worse in a judged run."""

from contextlib import ExitStack
from dataclasses import replace

from ortwatch.causes.suspects import no_reproducer, stopped_by, suspects_in, worse_results
from ortwatch.db.database import Database
from ortwatch.db.writes import add_causes
from ortwatch.records.finding import Finding
from ortwatch.records.pipeline import Context, TargetRun
from ortwatch.records.run import Cause, Run
from ortwatch.verdicts.cases import merge


def find_causes(context: Context, target_run: TargetRun, run: Run) -> Run:
    """Give each worse result its cause. The verdict stays as it is, and no error in the search reaches the caller.

    A run that is saved already, as a bisection's is, gets its causes in the history too.
    """
    plan, runner = target_run.plan, target_run.runner
    causes = {result.case.key: Cause(code) for result, code in worse_results(run)}
    findings: list[Finding] = []
    try:
        if runner and runner.probed and plan.suite.cause_budget and (suspects := suspects_in(target_run, run)):
            from ortwatch.causes.search import Search  # It imports onnx.

            with context.pause(), ExitStack() as stack:
                search = Search(target_run, stack, context.progress)
                findings = search.findings
                causes |= {job.case.key: cause for each, cause in search.causes(suspects) for job, _ in each.cases}
            runner.rest()
        elif plan.request.reproduce is not None:
            findings.append(no_reproducer("no cause was looked for"))
    except Exception as error:
        findings.append(stopped_by(error))
    run = replace(run, results=tuple(replace(result, cause=causes.get(result.case.key)) for result in run.results))
    try:
        if run.number is not None:
            add_causes(Database(plan.request.db), run)
    except Exception as error:
        findings.append(stopped_by(error))
    return replace(run, findings=(*run.findings, *merge(findings)))

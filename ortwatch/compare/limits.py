"""Check the cases against their `[limits]`, and measure again those that a busy moment may have put past one."""

import time
from collections.abc import Mapping
from dataclasses import replace

from ortwatch.compare.setup import PAUSES, Measure
from ortwatch.records.measurement import Measurement
from ortwatch.records.request import Progress
from ortwatch.runners.protocol import Job, companions
from ortwatch.verdicts.limits import excess, limit_findings


def with_limits(measured: Mapping[Job, Measurement], measure: Measure, progress: Progress) -> dict[Job, Measurement]:
    """Keep the first measurement of a case that is within all its limits, or else the last."""
    latest = dict(measured)
    for pause in PAUSES:
        if not (past := [job for job, each in latest.items() if excess(each.result, job.model.limits)]):
            break
        progress(f"Measuring again what is past a limit ({len(past)})", 0, 0)
        time.sleep(pause)
        beside = {other: None for job in past for other in companions([job], measured) if other not in past}
        again = measure([*past, *beside])
        latest |= {job: again[job] for job in past}
    return {
        job: replace(each, findings=(*each.findings, *limit_findings(each.result, job.model.limits)))
        if each.result.status == "ok"
        else each
        for job, each in latest.items()
    }

"""Check that ONNX Runtime's default thread pool fits the target's CPU quota."""

import math

from ortwatch.doctor.records import CheckResult
from ortwatch.doctor.subject import Subject
from ortwatch.records.finding import Finding


def judge_threads(subject: Subject) -> CheckResult | None:
    """Return None where there is no quota. The pool has a thread for each of the host's physical cores."""
    quota, cores = subject.environment.cpu_quota, subject.evidence.cores
    if not quota:
        return None
    threads, fitting = cores or len(subject.environment.cpus), max(math.floor(quota), 1)
    count, limit = f"{threads}" if cores else f"up to {threads}", f"{quota:g} CPU{'s' * (quota > 1)}"
    detail = f"{count} by default, under a quota of {limit}"
    if threads <= max(quota, 1):
        return CheckResult.of(detail)
    message = (
        f"ONNX Runtime starts a thread for each of the host's cores, {count} here, and the quota is {limit}. Unless "
        "the application sets their number, they use the quota up early, and calls then wait for the next period."
    )
    fix = (
        f"Set `SessionOptions.intra_op_num_threads = {fitting}` (C API: SetIntraOpNumThreads; in a suite: "
        f"`threads = {fitting}`), or raise the CPU limit."
    )
    return CheckResult.of(detail, [Finding("cpu-throttled", "warning", message, fix)])

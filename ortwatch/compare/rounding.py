"""Find how far rounding alone moves a reference's outputs on an NVIDIA GPU. That sets the tolerance between builds."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ortwatch.compare.setup import Measure
from ortwatch.records.baseline import Baseline
from ortwatch.records.measurement import Allowance, Check, Measurement
from ortwatch.runners.protocol import Job
from ortwatch.soak.models import subject_of
from ortwatch.verdicts.outputs import between_builds
from ortwatch.verdicts.regressions import computes_alike
from ortwatch.verdicts.sketch import compare_sketches

_REPEATS = 2


def against_cpu(measurements: Iterable[Measurement]) -> tuple[Check, ...]:
    return tuple(check for measurement in measurements for check in measurement.checks if check.reference == "cpu")


def against_itself(measure: Measure, job: Job, sketch: bytes, allowance: Allowance) -> tuple[Check, ...]:
    """Run a build again in fresh processes, which may choose other kernels, and check it against its `sketch`."""
    repeats = [measure([job])[job] for _ in range(_REPEATS)]
    sketches = [repeat.result.sketch for repeat in repeats if repeat.result.sketch]
    return (*(compare_sketches(again, sketch, allowance) for again in sketches), *against_cpu(repeats))


def with_stored_rounding(
    measured: Mapping[Job, Measurement], baselines: Mapping[Job, Baseline], measure: Measure
) -> dict[Job, Measurement]:
    """Return the measurements whose reference is only stored, and whose rounding can be told, with that rounding."""
    stored = {
        job: result
        for job, baseline in baselines.items()
        if (result := baseline.on_inputs((ours := measured[job].result).inputs_hash)).sketch
        and (result.hardware, result.inputs_hash) == (ours.hardware, ours.inputs_hash)
        and computes_alike(ours, result)
    }
    errors: dict[Job, tuple[Check, ...]] = {}
    for job, result in stored.items():
        measurement = measured[job]
        if not (measurement.cpu_sketch and measurement.allowance and measurement.comparison):
            continue
        if result.model_hash != measurement.result.model_hash:  # The CPU's outputs for the old file are unknown.
            errors[job] = against_cpu([measurement])
        elif not measurement.comparison.same_build:
            errors[job] = (compare_sketches(result.sketch, measurement.cpu_sketch, measurement.allowance),)
    done = {}
    for job in errors:
        allowance, sketch = measured[job].allowance, measured[job].result.sketch
        assert allowance
        # One case's few values may lie near the CPU's by chance, so all the model's cases count.
        rounding = tuple(check for peer in errors if subject_of(peer) == subject_of(job) for check in errors[peer])
        narrow, wide = (
            compare_sketches(sketch, stored[job].sketch, limit)
            for limit in (between_builds(allowance, rounding), allowance)
        )
        if narrow.difference and not wide.difference:
            # Its errors against the CPU would excuse the very drift that is in question.
            repeats = against_itself(measure, job, sketch, allowance)
            rounding += tuple(check for check in repeats if check.reference != "cpu")
        done[job] = replace(measured[job], rounding=rounding)
    return done

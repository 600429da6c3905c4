"""Choose the baseline that a case is compared with, and say which of its stored numbers apply."""

from collections.abc import Mapping
from dataclasses import replace

from ortwatch.records.baseline import Baseline
from ortwatch.records.case import Case
from ortwatch.records.run import Result


def baseline_for(result: Result, baselines: Mapping[str, Baseline]) -> Baseline | None:
    """Return the case's own baseline, or else the track's nearest one, so that a new case is compared too.

    The same model on the same provider is nearest. Among equals, the one last accepted wins, and then the oldest.
    """
    if own := baselines.get(result.case.key):
        return own

    def distance(baseline: Baseline) -> tuple[bool, bool, float, int, int]:
        stored = baseline.result
        return (
            not is_same_model(result, stored),
            stored.case.provider != result.case.provider,
            -baseline.accepted.timestamp() if baseline.accepted else 0,
            len(differing_settings(result.case, stored.case)),
            baseline.run,
        )

    return min(baselines.values(), key=distance, default=None)


def is_same_model(result: Result, stored: Result) -> bool:
    return result.case.model == stored.case.model or result.model_hash == stored.model_hash


def differing_settings(case: Case, other: Case) -> list[str]:
    return [name for name, value in vars(case).items() if value != getattr(other, name)]


def computes_alike(result: Result, stored: Result) -> bool:
    """Say whether two cases should give the same numbers for the same inputs."""
    case, other = result.case, stored.case
    renamed = replace(case, suite=other.suite, model=other.model)
    alike = set(differing_settings(renamed, other)) <= {"threads", "batch", "mode"}
    return alike and is_same_model(result, stored)


def has_new_file(result: Result, stored: Result) -> bool:
    """Say whether the model's file has changed. In another suite, a model of that name may be another model."""
    same_entry = result.case.suite == stored.case.suite or result.inputs_hash == stored.inputs_hash
    return result.case.model == stored.case.model and same_entry and result.model_hash != stored.model_hash

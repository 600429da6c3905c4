"""Build the JSON that `--json` prints. Programs rely on it: keys may be added, and none may change."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import Finding
from ortwatch.records.metric import METRICS
from ortwatch.records.run import Cause, Result, Run
from ortwatch.verdicts.builds import Difference

Document = dict[str, Any]
SCHEMA = 1
_BUILD_KEYS = "id label image"
_CASE_KEYS = "suite model provider batch mode threads optimisation options dims session concurrency"
_RESULT_KEYS = (
    f"status {' '.join(METRICS)} device_share cpu_operators "
    "first_values outputs max_abs_error speed ratio ratio_interval compared_by operators baseline_run "
    "hardware model_hash cause"
)
_ENVIRONMENT_KEYS = (
    "onnxruntime cuda cudnn tensorrt driver onnxruntime_build onnxruntime_path providers python os machine emulated "
    "cpu cpu_quota gpus packages libraries variables sessions"
)


@dataclass(frozen=True)
class Total:
    """The figures of a suite's models that were loaded together."""

    suite: str
    provider: str
    batch: int
    mode: str
    load_ms: float
    p50_ms: float
    """One batch through every model, in turn."""
    host_mb: float | None
    gpu_mb: float | None


def groups(results: Sequence[Result]) -> list[list[Result]]:
    """Group results by suite, provider, batch, mode and callers. Suites of a single model share their groups."""
    models = Counter(suite for suite, _ in {(result.case.suite, result.case.model) for result in results})
    grouped: dict[tuple[str, str, int, str, int], list[Result]] = {}
    for result in results:
        case = result.case
        alone = models[case.suite] == 1 and case.suite == case.model
        key = "" if alone else case.suite, case.provider, case.batch, case.mode, case.concurrency
        grouped.setdefault(key, []).append(result)
    return list(grouped.values())


def total(group: Sequence[Result], results: Sequence[Result]) -> Total | None:
    """Return a group's total if all the suite's models ran together. With one missing, it would look like a gain."""
    case = group[0].case
    models = {result.case.model for result in results if result.case.suite == case.suite}
    is_whole = 1 < len(group) == len(models) and case.concurrency == 1
    if not is_whole or not all(result.together and result.status == "ok" for result in group):
        return None
    return Total(
        case.suite,
        case.provider,
        case.batch,
        case.mode,
        load_ms=sum(result.load_ms or 0 for result in group),
        p50_ms=sum(result.p50_ms or 0 for result in group),
        host_mb=max((result.host_mb for result in group if result.host_mb), default=None),
        gpu_mb=max((result.gpu_mb for result in group if result.gpu_mb), default=None),
    )


def run_document(run: Run, only: Collection[str] | None = None) -> Document:
    """Describe a run. `only` has the keys of the cases to show."""
    shown = run.showing(only)
    return {
        "schema": SCHEMA,
        "run": run.number,
        "verdict": None if run.purpose == "imported" else run.verdict,
        **_pick(run, "uuid purpose suite target track host imported"),
        "started": run.started.isoformat(),
        "finished": run.finished.isoformat(),
        "build": _pick(run.build, _BUILD_KEYS),
        "environment": _pick(run.environment, _ENVIRONMENT_KEYS),
        "changes": _plain(run.changes),
        "results": [_result_document(result) for result in shown.results],
        "totals": [asdict(each) for group in groups(shown.results) if (each := total(group, run.results))],
        "findings": _plain(shown.explained_findings),
        "excluded": run.excluded,
        "decisions": [{**asdict(decision), "time": decision.time.isoformat()} for decision in run.decisions],
    }


def difference_document(difference: Difference) -> Document:
    return {
        "runs": [difference.before.number, difference.after.number],
        "changes": _plain(difference.changes),
        "results": [
            _result_document(new) | {"before": _pick(old, "status p50_ms device_share hardware")}
            for old, new in difference.results
        ],
    }


def cause_document(cause: Cause) -> Document:
    return _pick(cause, " ".join(vars(cause)))


def environment_document(environment: Environment) -> Document:
    return _pick(environment, _ENVIRONMENT_KEYS)


def findings_document(findings: Sequence[Finding]) -> Document:
    return {"schema": SCHEMA, "findings": _plain(tuple(findings))}


def error_document(finding: Finding) -> Document:
    """Describe a command that ended with an error before it had any result."""
    nothing = {"build": _pick(Build(), _BUILD_KEYS), "environment": _pick(Environment(), _ENVIRONMENT_KEYS)}
    return {**findings_document([finding]), "run": None, "verdict": "error", **nothing, "changes": [], "results": []}


def _result_document(result: Result) -> Document:
    return _pick(result.case, _CASE_KEYS) | _pick(result, _RESULT_KEYS) | {"case_key": result.case.key}


def _pick(record: object, keys: str) -> Document:
    return {key: _plain(getattr(record, key)) for key in keys.split()}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return {key: _plain(item) for key, item in vars(value).items()} if hasattr(value, "__dataclass_fields__") else value

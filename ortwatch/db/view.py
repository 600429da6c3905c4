"""Define the view that dashboards read. To change it, write a migration that drops it, and it is made again."""

from sqlalchemy import Connection

from ortwatch.records.environment import VERSIONS

VIEW = "ortwatch_results"
_SELECT = """
SELECT {time} AS time, runs.number AS run, runs.track, runs.host, runs.purpose, runs.imported,
    CASE WHEN runs.purpose <> 'imported' THEN runs.verdict END AS verdict, results.passed,
    excluded.run IS NOT NULL AS excluded,
    excluded.run IS NULL AND runs.purpose IN ('tracked', 'imported') AND results.status = 'ok' AS in_trend,
    runs.build_id, runs.label AS build, versions.onnxruntime, versions.cuda, versions.cudnn, versions.tensorrt,
    versions.driver, cases.key AS case_key, cases.suite, cases.model, cases.provider, cases.batch, cases.mode,
    cases.threads, results.hardware, results.status, results.load_ms, results.first_ms, results.p50_ms, results.p90_ms,
    results.p99_ms, results.spread, results.items_per_s, results.host_mb, results.gpu_mb, results.device_share,
    results.outputs, results.max_abs_error, results.speed, results.ratio, results.ratio_low, results.ratio_high,
    results.compared_by, results.baseline_run
FROM results
JOIN runs ON runs.number = results.run
JOIN cases ON cases.id = results.case_id
LEFT JOIN (SELECT digest, {versions} FROM environments {once}) AS versions ON versions.digest = runs.environment
LEFT JOIN (
    SELECT run FROM decisions WHERE action = 'exclude'
    AND id IN (SELECT max(id) FROM decisions WHERE action IN ('exclude', 'include') GROUP BY run)
) AS excluded ON excluded.run = runs.number
"""
# PostgreSQL stores JSON with a NUL or half a surrogate pair in it, and then refuses to read any of its keys.
_READABLE = r"CAST(regexp_replace(CAST(document AS text), '\\u(0000|d[89a-f]..)', '\\ufffd', 'g') AS json)"


def create_view(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        time, version = "replace(substr(runs.started, 1, 19), ' ', 'T') || 'Z'", "json_extract(document, '$.{}')"
        once = "GROUP BY digest"  # Like OFFSET 0, it has each environment parsed once, and not for every result.
    else:
        time, version, once = "runs.started AT TIME ZONE 'UTC'", _READABLE + " ->> '{}'", "OFFSET 0"
    versions = ", ".join(f"{version.format(name)} AS {name}" for name in VERSIONS)
    connection.exec_driver_sql(f"CREATE VIEW {VIEW} AS{_SELECT.format(time=time, versions=versions, once=once)}")

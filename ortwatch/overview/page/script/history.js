// Turns what payload.py wrote into runs, groups and statuses. A result stays a row's number until a view asks for it.

/** Filled once, by `loadHistory`. */
const report = {};

async function loadHistory() {
  const [stored, buffer] = await Promise.all([inflated("document").json(), inflated("columns").arrayBuffer()]);
  const text = (place) => stored.texts[place];
  const titles = stored.titles.map((places) => places.map(text));
  const changes = stored.changes.map(([component, before, after]) => ({ component, before, after }));
  const pools = {
    text,
    changes: (places) => places.map((place) => changes[place]),
    findings: stored.findings.map(([cases, ...words]) => {
      const [code, severity, message, fix, evidence, cause] = words.map(text);
      return { code, severity, message, fix, evidence, cause, cases: titles[cases] };
    }),
    environments: stored.environments.map(([facts, components]) => {
      const [onnxruntime, software, os, cpu, gpus] = facts.map(text);
      return { onnxruntime, software, os, cpu, gpus, components };
    }),
  };
  report.made = stored.made * 1000;
  report.selection = stored.selection;
  report.outcomes = stored.outcomes;
  report.components = stored.components;
  // Those that `trend` follows matter most, and a wide table shows its first columns without scrolling.
  report.metrics = stored.metrics.sort((a, b) => !a.trend - !b.trend);
  report.median = stored.metrics.find((metric) => metric.field === "p50_ms");
  report.column = columnReaders(stored.columns, buffer);
  report.runs = stored.runs.map((run, place) => runOf(run, place, pools));
  report.byNumber = new Map(report.runs.map((run) => [run.number, run]));
  report.statuses = stored.statuses.map((status) => trackStatusOf(status, pools));
  const groups = groupsOf(stored.groups, pools);
  report.groups = groups.filter((group) => !group.onlyCounterpart);
  report.cpuGroups = groups.filter((group) => group.provider === "cpu");
}

function runOf(
  [number, started, names, label, buildId, flags, environment, changes, findings, decisions],
  place,
  pools,
) {
  const [purpose, verdict, suite, target, track, host] = names.map(pools.text);
  const [inTrends, imported, excluded] = flags.map(Boolean);
  return {
    number,
    place,
    purpose,
    verdict,
    suite,
    target,
    track,
    host,
    label,
    buildId,
    inTrends,
    imported,
    excluded,
    decisions,
    accepted: !excluded && decisions.some(([action]) => action === "accept"),
    time: started * 1000,
    environment: pools.environments[environment],
    changes: pools.changes(changes),
    findings: findings.map((finding) => pools.findings[finding]),
    trackStatus: null,
  };
}

function trackStatusOf(stored, pools) {
  const runs = stored.runs.map((number) => report.byNumber.get(number));
  const status = {
    ...stored,
    runs,
    latest: runs.at(-1),
    cause: report.byNumber.get(stored.cause),
    errors: stored.errors.map((finding) => pools.findings[finding]),
    since: { ...stored.since, time: stored.since.time * 1000 },
    asOf: stored.asOf && stored.asOf * 1000,
    changes: stored.changes && pools.changes(stored.changes),
  };
  for (const run of runs) run.trackStatus = status;
  return status;
}

function groupsOf(stored, pools) {
  let end = 0;
  const groups = stored.map((each) => {
    const group = { ...each, start: end, end: (end += each.size) };
    group.steps = each.steps.map((step) => ({
      ...step,
      group,
      run: report.byNumber.get(step.run),
      previous: report.byNumber.get(step.previous),
      ratio: step.after / step.before,
      changes: pools.changes(step.changes),
    }));
    return group;
  });
  const names = (a, b, key) => byName(a[key] ?? "", b[key] ?? "");
  const order = ["track", "suite", "model", "provider", "hardware", "settings"];
  return groups.sort((a, b) => order.reduce((found, key) => found || names(a, b, key), 0) || a.batch - b.batch);
}

const runAt = (row) => report.runs[report.column.run(row)];
const outcomeAt = (row) => report.outcomes[report.column.outcome(row)];
const isPoint = (row) => runAt(row).inTrends && outcomeAt(row).status === "ok" && report.column.p50_ms(row) > 0;
const metricOf = (result, metric) => report.column[metric.field](result.row);

function resultAt(group, row) {
  const { column } = report;
  const outcome = outcomeAt(row);
  return {
    ...outcome,
    group,
    row,
    run: runAt(row),
    p50: column.p50_ms(row),
    spread: column.spread(row),
    items: column.items_per_s(row),
    ratio: column.ratio(row),
    pairedRatio: outcome.compared_by === "pairs" ? column.ratio(row) : null,
    baseline: column.baseline_run(row) || null,
  };
}

/** A group's rows are in the order of their runs. */
function resultIn(group, run) {
  let [low, high] = [group.start, group.end];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (report.column.run(middle) < run.place) low = middle + 1;
    else high = middle;
  }
  return low < group.end && report.column.run(low) === run.place ? resultAt(group, low) : null;
}

function resultsOf(run, groups = report.groups) {
  return groups.flatMap((group) => (group.track === run.track && resultIn(group, run)) || []);
}

function rowsOf(group, keep) {
  const rows = [];
  for (let row = group.start; row < group.end; row++) if (keep(row)) rows.push(row);
  return rows;
}

/** The last point of a group's series among the runs that `keep` likes, or null. As in `trend`, zero is no point. */
function lastPoint(group, keep, metric = report.median) {
  for (let row = group.end - 1; row >= group.start; row--) {
    if (keep(runAt(row)) && isPoint(row) && report.column[metric.field](row)) return resultAt(group, row);
  }
  return null;
}

/**
 * How a series stands at the end of a period, or null if it has nothing in it.
 * `last` is its last point, and `failedIn` is the latest run that has failed it since. `isOld` says whether its track
 * has since run without it, stopped or been retired.
 */
function seriesEnd(group, inPeriod, metric = report.median) {
  const end = report.runs.findLast(inPeriod)?.place ?? -1;
  const timed = lastPoint(group, (run) => run.place <= end);
  if (!timed) return null;
  const status = timed.run.trackStatus;
  const later = (status?.runs ?? []).filter((run) => run.place > timed.run.place && run.place <= end);
  const failedRow = rowsOf(group, (row) => row > timed.row && outcomeAt(row).status === "failed").findLast(
    (row) => runAt(row).inTrends && inPeriod(runAt(row)),
  );
  // A build that won't start fails its cases without leaving a result for them.
  const failedWhole = (run) =>
    inPeriod(run) && run.verdict === "fail" && errorsOfWhole(run).length > 0 && !resultsOf(run).length;
  const failedIn = failedRow === undefined ? later.findLast(failedWhole) : runAt(failedRow);
  const last = lastPoint(group, (run) => run.place <= end, metric);
  if (!last || !(failedIn || inPeriod(last.run))) return null;
  const hasEnded = !status || Boolean(status.missedDays || status.retirement);
  return { last, failedIn, isOld: hasEnded || later.length > 0 || last.run !== timed.run };
}

const isError = (finding) => finding.severity === "error";
const errorsOfWhole = (run) => run.findings.filter((finding) => isError(finding) && !finding.cases.length);

/** The findings about a result's case. Cases can share a title, but an error is never about one that passed. */
const findingsAbout = ({ run, group, passed }) =>
  run.findings.filter((finding) => finding.cases.includes(group.title) && !(passed && isError(finding)));
const hasFinding = (result, code) => findingsAbout(result).some((finding) => finding.code === code);

/** Whether a case ran, and didn't pass only because a regression couldn't be ruled out. */
function isUndecided(result) {
  if (result.status !== "ok" || result.passed) return false;
  const codes = findingsAbout(result).flatMap((finding) => (isError(finding) ? finding.code : []));
  const isAboutSpeed = (code) => ["speed-inconclusive", "host-slower"].includes(code);
  return result.run.verdict === "error" || (codes.length > 0 && codes.every(isAboutSpeed));
}

/** Whether a case ran and failed a check other than that of its speed, such as a limit. */
const failedACheck = (result) =>
  result.status === "ok" && !result.passed && result.speed !== "slower" && !isUndecided(result);

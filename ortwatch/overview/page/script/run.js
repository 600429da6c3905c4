// One run: its verdict, findings, changes, results and environment.

const DECIDED = { accept: "Accepted", retire: "Other cases retired", exclude: "Excluded", include: "Included again" };
const CHANGES_SHOWN = 10;
const KEY_FIGURES = 3;

function runView(selection, address) {
  const run = report.byNumber.get(Number(address.run));
  if (!run) {
    const about = "It may be newer than this report, or outside the filters that the report was made with.";
    return [
      heading("That run isn't in this report", about),
      el("p", el("a", { href: "#runs" }, "See the runs that are")),
    ];
  }
  const results = resultsOf(run);
  const timed = results.filter((result) => result.status === "ok" && result.p50);
  const events = speedEvents(report.groups, (each) => each === run);
  const pairs = speedupPairs(
    timed.filter((result) => result.group.provider !== "cpu"),
    () => false,
  );
  const scaled = timed.filter((result) => result.items);
  const hasBatches = distinct(scaled.map((result) => result.group.batch)).length > 1;
  return [
    heading(
      [`Run ${run.number} `, el("span.verdict", verdictBadge(run)), tags(run)],
      closingLine(run, results),
      neighbours(run),
    ),
    run.accepted && acceptance(run),
    timed.length > 0 && keyFigures(timed),
    el(
      "div.overview",
      el(
        "div",
        section(
          "Findings",
          null,
          run.findings.length
            ? el("ul.card.rows", errorsFirst(run.findings).map(findingRow))
            : el("p.card.empty", "Nothing to report."),
        ),
        section("What changed", changedSince(run, results), changeTable(run, results)),
        events.length > 0 &&
          section(
            "Changes in speed that start here",
            "Against the run before",
            el("ol.card.rows", events.map(speedEvent)),
          ),
      ),
      section("About", null, el("div.card.padded", aboutRun(run))),
    ),
    results.length > 0 &&
      section("Results", ["In a terminal: ", el("code", `ortwatch show '#${run.number}'`)], resultTable(results)),
    hasBatches && section("Throughput against batch size", null, throughputCards(scaled)),
    pairs.length > 0 && section("GPU against CPU", null, speedupTables(pairs)),
  ];
}

const decidedBy = ([, time, author, reason]) => `by ${author}, ${day(time * 1000)}${reason ? `: ${reason}` : ""}`;

function acceptance(run) {
  const decision = run.decisions.findLast(([action]) => action === "accept");
  return el("p.notice", el("b", "Accepted as a baseline "), decidedBy(decision));
}

/** On a phone the table of results is far down, so the cases that changed most come first of all. */
function keyFigures(timed) {
  const moved = (result) => Math.abs(Math.log(result.ratio ?? 1));
  const first = [...timed].sort((a, b) => wentWrong(b) - wentWrong(a) || moved(b) - moved(a)).slice(0, KEY_FIGURES);
  const line = (result) =>
    el(
      "li",
      el("div", el("b", result.group.model), el("p.muted", caseDetails(result.group))),
      el(
        "div.now",
        el("b", `${figure(result.p50)} ms`),
        el("p", result.outputs === "differ" ? badge("bad", "differ", "Other numbers") : speedBadge(result)),
      ),
    );
  const toAll = () => main.querySelector(".results").closest("section").scrollIntoView();
  return el(
    "ul.card.rows.key-figures",
    first.map(line),
    el("li", el("button", { type: "button", click: toAll }, "All results ↓")),
  );
}

function closingLine(run, results) {
  if (!results.length) return `${withoutResults(run)}.`;
  const ran = results.filter((result) => result.status === "ok");
  const count = (list, key, value) => list.filter((result) => result[key] === value).length;
  const counts = {
    failed: count(results, "status", "failed"),
    "gave other numbers": count(ran, "outputs", "differ"),
    slower: count(ran, "speed", "slower"),
    faster: count(ran, "speed", "faster"),
    skipped: count(results, "status", "skipped"),
    "with outputs unchecked": count(ran, "outputs", "unchecked"),
    "inconclusive on speed": count(ran, "speed", "inconclusive"),
    "without a baseline": count(ran, "speed", "no-baseline"),
  };
  const parts = Object.entries(counts).flatMap(([what, number]) => (number ? `${number} ${what}` : []));
  return `${[`${ran.length} of ${counted(results.length, "case")} ran`, ...parts].join(", ")}.`;
}

function neighbours(run) {
  const line =
    run.trackStatus?.runs ?? report.runs.filter((each) => each.track === run.track && each.suite === run.suite);
  const link = (other, words) =>
    other && el("a.button", { href: runHref(other), title: `Run ${other.number}`, "data-focus": words }, words);
  const place = line.indexOf(run);
  return el(
    "nav.controls",
    { "aria-label": "Runs of this track" },
    report.runs.length > 1 && el("a.button", { href: hrefWithFilters("compare", { b: run.number }) }, "Compare"),
    link(line[place - 1], "← Earlier"),
    link(line[place + 1], "Later →"),
  );
}

function findingRow(finding) {
  const { code, severity, message, evidence, cases } = finding;
  return el(
    "li.finding",
    el("p", badge(...SEVERITIES[severity], severity[0].toUpperCase() + severity.slice(1)), " ", el("code", code)),
    el("p.message", message),
    evidence && el("pre", { tabindex: 0 }, evidence),
    finding.cause && el("p.fix", el("b", "Cause"), el("span", finding.cause)),
    finding.fix && el("p.fix", el("b", "Fix"), fixText(finding)),
    cases.length > 0 &&
      el(
        "details",
        el("summary", counted(cases.length, "case")),
        el(
          "ul.muted",
          cases.map((title) => el("li", title)),
        ),
      ),
  );
}

function changedSince(run, results) {
  if (!run.changes.length) return null;
  // A candidate may have been compared with a build given by --against, which has no run.
  const baselines = run.purpose === "tracked" ? distinct(results.map((result) => result.baseline).filter(Boolean)) : [];
  const baseline = baselines.length === 1 && report.byNumber.get(baselines[0]);
  return [
    baseline ? ["Since its baseline, ", runLink(baseline)] : "Since the build that it was judged against",
    ", likeliest cause first",
  ];
}

function changeTable(run, results) {
  if (!run.changes.length) {
    if (!results.length) return el("p.card.empty", "No change is on record.");
    const compared = results.some((result) => result.baseline || result.compared_by);
    return el(
      "p.card.empty",
      compared
        ? "Nothing, since the build that it was judged against."
        : "It had no earlier build to be compared with.",
    );
  }
  return differenceTable(run.changes, "Before", "After");
}

function differenceTable(changes, ...titles) {
  const body = el("tbody");
  const row = ({ component, before, after }) =>
    el("tr", el("th", { scope: "row" }, component), el("td.muted", before), el("td", el("b", after)));
  const more = paged("changes", body, changes, CHANGES_SHOWN, row);
  return [el("div.card", el("table.difference", tableHead(["Component", ...titles]), body)), more];
}

function aboutRun(run) {
  const { software, os, cpu, gpus } = run.environment;
  return facts([
    ["Started", moment(run.time)],
    ["Track", el("a", { href: href("runs", { track: run.track }) }, run.track)],
    ["Suite", run.suite],
    ["Build", dotted(run.label, run.buildId)],
    ["Target", run.target],
    ["Host", run.host],
    ["GPU", gpus],
    ["CPU", cpu],
    ["System", os],
    ["Software", software],
    ...run.decisions.map((decision) => [DECIDED[decision[0]], decidedBy(decision)]),
  ]);
}

const wentWrong = ({ status, passed, speed }) => (status !== "skipped" && !passed) || speed === "slower";

/** The median comes first, and a metric that none of the results has is left out. */
const metricsIn = (results) =>
  distinct([report.median, ...report.metrics.filter((metric) => results.some((each) => metricOf(each, metric) !== null))]);
const metricColumn = (metric) => [[el("span", metric.title), " ", el("span.unit", metric.unit)], "number"];

function resultTable(results) {
  const metrics = metricsIn(results);
  const [median, ...others] = metrics.map(metricColumn);
  const columns = ["Model", median, "Speed", "Outputs", ...others];
  const blocks = blocksOf(results).sort((a, b) => b.some(wentWrong) - a.some(wentWrong));
  const bodies = blocks.map((block) =>
    el(
      "tbody",
      blockTitle(block[0].group, results, columns.length),
      notRun(block, "failed", columns.length),
      block.filter((result) => result.status === "ok").map((result) => resultRow(result, metrics)),
      notRun(block, "skipped", columns.length),
    ),
  );
  return scrolling("Results", el("table.results", tableHead(columns), bodies));
}

/** The cases that differ only in their model share a block of a table. */
const blocksOf = (cases) => groupBy(cases, ({ group }) => [group.suite, caseDetails(group), group.hardware]);

function blockTitle(group, cases, colspan) {
  const severalSuites = cases.some((other) => other.group.suite !== group.suite);
  const title = el(
    "span",
    dotted(severalSuites && group.suite, caseDetails(group)),
    el("span.muted", group.hardware && ` · ${group.hardware}`),
  );
  return el("tr.block", el("th", { scope: "rowgroup", colspan }, title));
}

const statusBadge = (status) =>
  status === "failed" ? badge("bad", "fail", "Failed") : badge("muted", "none", "Skipped");

function notRun(block, status, colspan) {
  const models = block.filter((result) => result.status === status).map((result) => result.group.model);
  return models.length > 0 && el("tr.not-run", el("td", { colspan }, el("div", statusBadge(status), models.join(", "))));
}

function modelCell({ track, model, provider, batch, hardware }) {
  const charts = href("latency", { track, model, provider, batch, hardware });
  return el("th", { scope: "row" }, el("a.subject", { href: charts }, model));
}

function resultRow(result, metrics) {
  const outputs =
    result.outputs === "differ"
      ? badge("bad", "differ", "Differ")
      : el("span.muted", result.outputs === "match" ? "Match" : "Unchecked");
  const [median, ...others] = metrics.map((metric) =>
    el("td.number", { "data-metric": metric.field }, figureOf(metricOf(result, metric), metric)),
  );
  return el("tr", modelCell(result.group), median, el("td", speedBadge(result)), el("td", outputs), others);
}

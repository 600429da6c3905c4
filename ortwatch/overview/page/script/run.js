// One run: its verdict, findings, changes, results and environment.

const DECIDED = { accept: "Accepted", retire: "Other cases retired", exclude: "Excluded", include: "Included again" };
const CHANGES_SHOWN = 10;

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
      closingLine(results),
      neighbours(run),
    ),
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
      section("Results", ["All its figures: ", el("code", `ortwatch show '#${run.number}'`)], resultTable(results)),
    hasBatches && section("Throughput against batch size", null, throughputCards(scaled)),
    pairs.length > 0 && section("GPU against CPU", null, speedupTables(pairs)),
  ];
}

function closingLine(results) {
  if (!results.length)
    return report.selection.length ? "It has no result among those selected." : "Nothing was measured.";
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
    const compared = results.some((result) => result.baseline || result.compared_by);
    return el(
      "p.card.empty",
      compared
        ? "Nothing, since the build that it was judged against."
        : "It had no earlier build to be compared with.",
    );
  }
  const body = el("tbody");
  const row = ({ component, before, after }) =>
    el("tr", el("th", { scope: "row" }, component), el("td.muted", before), el("td", el("b", after)));
  const more = paged("changes", body, run.changes, CHANGES_SHOWN, row);
  return [el("div.card", el("table.difference", tableHead(["Component", "Before", "After"]), body)), more];
}

function aboutRun(run) {
  const { software, os, cpu, gpus } = run.environment;
  const decided = ([action, time, author, reason]) => [
    DECIDED[action],
    `by ${author}, ${day(time * 1000)}${reason ? `: ${reason}` : ""}`,
  ];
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
    ...run.decisions.map(decided),
  ]);
}

const wentWrong = ({ status, passed, speed }) => (status !== "skipped" && !passed) || speed === "slower";

function resultTable(results) {
  const columns = [
    "Model",
    "Speed",
    "Outputs",
    ...["p50 ms", "p99 ms", "Spread", "Items/s", "Load ms"].map((title) => [title, "number"]),
  ];
  const blocks = groupBy(results, ({ group }) => [group.suite, caseDetails(group), group.hardware]);
  blocks.sort((a, b) => b.some(wentWrong) - a.some(wentWrong));
  const severalSuites = distinct(results.map(({ group }) => group.suite)).length > 1;
  const bodies = blocks.map((block) => {
    const [{ group }] = block;
    const title = el(
      "span",
      dotted(severalSuites && group.suite, caseDetails(group)),
      el("span.muted", group.hardware && ` · ${group.hardware}`),
    );
    return el(
      "tbody",
      el("tr.block", el("th", { scope: "rowgroup", colspan: columns.length }, title)),
      notRun(block, "failed"),
      block.filter((result) => result.status === "ok").map(resultRow),
      notRun(block, "skipped"),
    );
  });
  return scrolling("Results", el("table.results", tableHead(columns), bodies));
}

function notRun(block, status) {
  const models = block.filter((result) => result.status === status).map((result) => result.group.model);
  const state = status === "failed" ? badge("bad", "fail", "Failed") : badge("muted", "none", "Skipped");
  return models.length > 0 && el("tr.not-run", el("td", { colspan: 8 }, el("div", state, models.join(", "))));
}

function resultRow(result) {
  const { track, model, provider, batch, hardware } = result.group;
  const name = el(
    "th",
    { scope: "row" },
    el("a.subject", { href: href("latency", { track, model, provider, batch, hardware }) }, model),
  );
  const outputs =
    result.outputs === "differ"
      ? badge("bad", "differ", "Differ")
      : el("span.muted", result.outputs === "match" ? "Match" : "Unchecked");
  const spread = result.spread === null ? "–" : `${Math.round(result.spread * 100)}%`;
  const figures = [figure(result.p50), figure(result.p99), spread, figure(result.items), figure(result.load)];
  return el(
    "tr",
    name,
    el("td", speedBadge(result)),
    el("td", outputs),
    figures.map((text) => el("td.number", text)),
  );
}

// The grid of builds against models. A cell shows the worst of a model's cases.

const slowest = (results) => Math.max(...results.map((result) => result.ratio ?? 1));
const fastest = (results) => Math.min(...results.map((result) => result.ratio ?? 1));

/** Worst first: which results it is about, then the cell's tone, shape and words. */
const CELLS = [
  [(result) => result.status === "failed", "bad", "fail", () => "Failed"],
  [(result) => result.outputs === "differ", "bad", "differ", () => "Differs"],
  [(result) => result.speed === "slower", "bad", "slower", (results) => percent(slowest(results))],
  [failedACheck, "bad", "fail", () => "Failed"],
  [(result) => result.speed === "inconclusive" || isUndecided(result), "warn", "inconclusive", () => "Inconclusive"],
  [(result) => result.speed === "faster", "good", "faster", (results) => percent(fastest(results))],
  [(result) => result.speed === "same", "fine", "pass", () => "Same"],
  [(result) => result.status === "ok", "calm", "none", () => "Ran"],
  [() => true, "calm", "none", () => "Skipped"],
];

function buildsView(selection) {
  const newest = report.runs.filter(selection.hasRun).reverse();
  const suites = groupBy(newest, (run) => run.suite);
  const list = el("div.stack");
  const more = paged("suites", list, suites, 5, (runs) => buildGrid(runs, selection, suites.length > 1 ? 12 : 40));
  return [
    heading(
      "Builds against models",
      "A cell is the worst of a model's cases, against its baseline. Runs of a build that ended alike share a row.",
      report.runs.length > 1 && el("a.button", { href: hrefWithFilters("compare") }, "Compare two builds"),
    ),
    suites.length ? [list, more] : nothing(selection, "build matches", "There are no builds yet."),
  ];
}

function buildGrid(runs, selection, size) {
  const [{ suite }] = runs;
  const builds = groupBy(runs, (run) => [
    run.track,
    run.buildId ?? run.number,
    run.label,
    tagWords(run),
    gpuOf(run),
    endingOf(run),
  ]);
  const places = new Set(runs.map((run) => run.place));
  const groups = selection.groups.filter((group) => hasRunAmong(group, places));
  const models = distinct(groups.map((group) => group.model)).sort(byName);
  const sites = distinct(runs.map(siteOf));
  const body = el("tbody");
  const more = paged(`builds of ${suite}`, body, builds, size, (each) =>
    buildRow(each, groups, models, sites.length > 1),
  );
  const table = el("table.grid", tableHead(["Build", ...models]), body);
  return el(
    "article",
    el(
      "div.section-title",
      el("h2", suite),
      el(
        "p.muted",
        dotted(
          sites.length === 1 && sites[0],
          counted(distinct(runs.map((run) => run.buildId ?? run.label)).length, "build"),
        ),
      ),
    ),
    scrolling(`Builds of ${suite}`, table),
    more,
  );
}

const gpuOf = (run) => run.trackStatus?.gpu ?? run.environment.gpus;
const isNews = ({ severity, code }) => severity === "error" || code === "faster";
const endingOf = (run) => [run.verdict, distinct(run.findings.filter(isNews).map((finding) => finding.code))];
const siteOf = (run) => dotted(run.track, gpuOf(run));

function hasRunAmong(group, places) {
  for (let row = group.start; row < group.end; row++) if (places.has(report.column.run(row))) return true;
  return false;
}

function buildRow(runs, groups, models, withSite) {
  const [run] = runs;
  const results = resultsOf(run, groups);
  const repeats = runs.length > 1 && `${runs.length}\u00a0runs`;
  const head = el(
    "th",
    { scope: "row" },
    el("a.subject", { href: runHref(run) }, buildName(run)),
    tags(run),
    el("p.muted", dotted(day(run.time), withSite && siteOf(run), repeats)),
    results.length > 0 && el("p.codes", findingCodes(errorsOfWhole(run))),
  );
  const why = errorsFirst(run.findings)[0]?.code;
  const cells = results.length
    ? models.map((model) =>
        buildCell(
          run,
          results.filter((result) => result.group.model === model),
        ),
      )
    : el(
        "td",
        { colspan: models.length || 1 },
        el(
          `a.cell.${VERDICTS[run.verdict][0]}`,
          { href: runHref(run), tabindex: -1 },
          icon("warning"),
          dotted(withoutResults(run), why),
        ),
      );
  return el("tr", head, cells);
}

function buildCell(run, results) {
  if (!results.length) return el("td");
  const [applies, tone, shape, words] = CELLS.find(([test]) => results.some(test));
  const line = (result) =>
    `${caseDetails(result.group)}: ${result.status === "ok" ? `${figure(result.p50)} ms, ${speedBadge(result).textContent}` : result.status}`;
  const title = results.map(line).join("\n");
  return el(
    "td",
    el(
      `a.cell.${tone}`,
      { href: runHref(run), title, tabindex: -1 },
      icon(shape),
      el("span", words(results.filter(applies))),
    ),
  );
}

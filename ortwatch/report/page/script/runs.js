// The list of runs, newest first.

function runsView(selection) {
  const { verdict, find } = selection.query;
  const isFound = (run) => searchable(run).toLowerCase().includes(find.toLowerCase());
  const runs = report.runs.filter((run) => (!verdict || run.verdict === verdict) && selection.hasRun(run) && (!find || isFound(run))).reverse();
  const search = el("input.search", {
    type: "search",
    value: find,
    placeholder: "Build, host or finding",
    "aria-label": "Find runs",
    "data-focus": "find",
    change: (event) => go(hrefHere({ find: event.target.value.trim() })),
  });
  const verdicts = switcher("Verdict", "verdict", [["", "All"], ...Object.entries(VERDICTS).map(([value, [, , word]]) => [value, word])]);
  const body = el("tbody");
  const more = paged("runs", body, runs, 50, runRow);
  const table = el("table.runs", tableHead(["Run", "Verdict", "Started", "Track", "Build", "ORT", "Findings"]), body);
  return [
    heading("Runs", extent([...runs].reverse()), el("div.controls", search, verdicts)),
    runs.length ? [el("div.card", table), more] : nothing({ isFiltered: true }, "run matches"),
  ];
}

function searchable(run) {
  const { number, label, buildId, track, suite, target, host, purpose, environment, findings } = run;
  return [number, label, buildId, track, suite, target, host, purpose, environment.software, ...findings.map((each) => each.code)].join("\n");
}

function runRow(run) {
  const said = errorsFirst(run.findings).filter((finding) => finding.severity !== "info");
  const codes = groupBy(said, (finding) => finding.code).map(([finding]) => el(`code.${SEVERITIES[finding.severity][0]}`, finding.code));
  return el(
    run.excluded ? "tr.excluded" : "tr",
    el("th", { scope: "row" }, runLink(run, String(run.number))),
    el("td", verdictBadge(run)),
    el("td.when", moment(run.time)),
    el("td", run.track, el("p.muted", dotted(run.suite, gpuOf(run)))),
    el("td", buildName(run), tags(run)),
    el("td", run.environment.onnxruntime ?? "–"),
    el("td.codes", codes),
  );
}

// The list of runs, newest first.

function runsView(selection) {
  const selected = report.runs.filter(selection.hasRun);
  const [about, verdicts, list] = [el("span"), el("div"), el("div")];
  const choices = [["", "All"], ...Object.entries(VERDICTS).map(([value, [, , word]]) => [value, word])];
  function showFound() {
    const { verdict, find } = readAddress().query;
    const ended = selected.filter((run) => !verdict || (run.verdict === verdict && run.purpose !== "imported"));
    const runs = find ? found(ended, find) : ended;
    fill(about, extent(runs) ?? "0 runs");
    fill(verdicts, switcher("Verdict", "verdict", choices));
    fill(list, runs.length ? runTable(runs.reverse()) : nothing({ isFiltered: true }, "run matches"));
  }
  // Typing rewrites the address in place, or Back would take a step for each letter.
  function input(event) {
    history.replaceState(null, "", hrefHere({ find: event.target.value.trim() }));
    showFound();
  }
  const words = "Find a build, host or finding";
  const search = el("input.search", {
    type: "search",
    value: selection.query.find,
    placeholder: words,
    "aria-label": words,
    input,
  });
  showFound();
  return [heading("Runs", about, el("div.controls", search, verdicts)), list];
}

function runTable(runs) {
  const body = el("tbody");
  const more = paged("runs", body, runs, 50, runRow);
  const head = tableHead(["Run", "Verdict", "Started", "Track", "Build", "ORT", "Findings"]);
  return [el("div.card", el("table.runs", head, body)), more];
}

/** The runs that have the phrase, or if none does, those that have each of its words. */
function found(runs, typed) {
  const having = (parts) => runs.filter((run) => parts.every((part) => searchable(run).includes(part)));
  const phrase = typed.toLowerCase();
  const exact = having([phrase]);
  return exact.length ? exact : having(phrase.split(/\s+/));
}

/** All that a run's row and its findings show, in lower case. It is made once. */
function searchable(run) {
  const { number, buildId, track, suite, target, host, purpose, environment } = run;
  return (run.searchable ??= [
    `run ${number}`,
    purpose === "imported" ? "not judged" : run.verdict,
    moment(run.time),
    [track, dotted(suite, gpuOf(run)), target, host, purpose],
    [buildName(run), buildId, tagWords(run)],
    [environment.software, environment.onnxruntime && `ORT ${environment.onnxruntime}`],
    run.findings.map(Object.values),
    run.decisions.map(([, , author, reason]) => [author, reason]),
  ]
    .flat(Infinity)
    .join("\n")
    .toLowerCase());
}

function runRow(run) {
  return el(
    run.excluded ? "tr.excluded" : "tr",
    el("th", { scope: "row" }, runLink(run, String(run.number))),
    el("td", verdictBadge(run)),
    el("td.when", moment(run.time)),
    el("td", run.track, el("p.muted", dotted(run.suite, gpuOf(run)))),
    el("td", el("span", buildName(run)), tags(run)),
    el("td", run.environment.onnxruntime ?? "–"),
    el("td.codes", findingCodes(run.findings)),
  );
}

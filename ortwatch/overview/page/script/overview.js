// The first view: how each track is doing, what needs attention, and the changes in speed.

const STATES = {
  broken: ["bad", "fail", "Broken"],
  unmeasured: ["warn", "warning", "Unmeasured"],
  stopped: ["warn", "stopped", "Stopped"],
  unjudged: ["warn", "inconclusive", "Inconclusive"],
  good: ["good", "pass", "Good"],
};
const RUNS_IN_A_STRIP = 30;
const FEW_TRACKS = 3;

const stateOf = ({ health, missedDays }) => (missedDays && ["good", "unjudged"].includes(health) ? "stopped" : health);

function overviewView(selection) {
  const rank = (status) => Object.keys(STATES).indexOf(stateOf(status));
  const statuses = [...selection.statuses].sort(
    (a, b) => rank(a) - rank(b) || byName(a.latest.track, b.latest.track),
  );
  const notGood = statuses.filter((status) => stateOf(status) !== "good");
  const good = statuses.slice(notGood.length);
  const none =
    "Only tracked runs give a track a state, and there is none yet. Candidate, matrix and imported runs are under Runs.";
  return [
    heading(headline(statuses, notGood), extent(report.runs.filter(selection.hasRun))),
    el(
      "div.overview",
      el(
        "div",
        notGood.length > 0 && section("Needs attention", stripKey(), trackList("attention", notGood)),
        good.length > 0 &&
          section(notGood.length ? "Good" : "Tracks", !notGood.length && stripKey(), trackList("good", good)),
        !statuses.length && section("Tracks", null, nothing(selection, "track matches", none)),
      ),
      section("Changes in speed", null, speedEventList(selection)),
      statuses.length <= FEW_TRACKS && firstCharts(selection),
    ),
  ];
}

/** A few tracks leave room for the two models that changed last. */
function firstCharts(selection) {
  const groups = seriesOf(selection);
  const all = el(
    "a",
    { href: hrefWithFilters("latency") },
    groups.length > 1 ? `All ${whole(groups.length)} series` : "Larger",
  );
  const cards = groupBy(groups, (group) => [group.track, group.model])
    .slice(0, 2)
    .map(([group]) => latencyCard(group, selection, false));
  return cards.length > 0 && section("Latency", all, el("div.charts.pair", cards));
}

function headline(statuses, notGood) {
  const [all, bad] = [statuses, notGood].map((list) => distinct(list.map((each) => each.latest.track)).length);
  if (!all) return "Overview";
  if (all === 1) return `${statuses[0].latest.track} ${bad ? "needs attention" : "is good"}`;
  return bad ? `${bad} of ${all} tracks ${bad === 1 ? "needs" : "need"} attention` : `All ${all} tracks are good`;
}

function extent(runs) {
  if (!runs.length) return null;
  return `${counted(runs.length, "run")}, ${distinct([runs[0], runs.at(-1)].map((run) => day(run.time))).join(" to ")}`;
}

function trackList(name, statuses) {
  const list = el("ul.card.rows");
  return [list, paged(name, list, statuses, 20, trackRow)];
}

function trackRow(status) {
  const { latest } = status;
  const runtime = latest.environment.onnxruntime && `ORT ${latest.environment.onnxruntime}`;
  return el(
    "li.track-status",
    el("div.state", badge(...STATES[stateOf(status)])),
    el(
      "div.name",
      el("a.subject", { href: hrefWithFilters("latency", { track: latest.track }) }, latest.track),
      el("p.muted", dotted(latest.suite, status.gpu, runtime)),
    ),
    runStrip(status.runs.slice(-RUNS_IN_A_STRIP)),
    el("div.last", runLink(latest, `Run ${latest.number}`), el("p.muted", ago(latest.time))),
    el("div.why", status.missedDays !== null && whyStopped(status), whyNotGood(status)),
  );
}

function stripKey() {
  const entry = (verdict) => [el("span.strip", el(`i.${verdict}`)), verdict];
  return el("span.strip-key", `Last ${RUNS_IN_A_STRIP} runs:`, Object.keys(VERDICTS).map(entry));
}

function runStrip(runs) {
  const passed = runs.filter((run) => run.verdict === "pass").length;
  const bar = (run) =>
    el(`a.${run.verdict}`, {
      href: runHref(run),
      tabindex: -1,
      title: `Run ${run.number}: ${run.verdict}, ${moment(run.time)}`,
    });
  return el(
    "div.strip",
    { role: "img", "aria-label": `${passed} of the last ${counted(runs.length, "run")} passed` },
    runs.map(bar),
  );
}

function whyStopped({ latest, missedDays }) {
  const usually = missedDays === 1 ? "every day" : `every ${missedDays} days`;
  return el(
    "p",
    `No run for ${duration(report.made - latest.time)}. It used to run ${usually}, last on ${latest.host}.`,
  );
}

function whyNotGood({ health, cause, errors: said, since, changes, runs, latest }) {
  const codes = (label, findings) => {
    const shown = findingCodes(findings);
    return [label, shown.length > 0 && el("a.codes", { href: runHref(cause) }, shown)];
  };
  if (health === "good") {
    const rows = [
      codes("Accepted", cause.findings.filter((each) => each.severity === "error")),
      codes("Warnings", cause.findings.filter((each) => each.severity !== "error")),
    ];
    return rows.some(([, shown]) => shown) && facts(rows);
  }
  const brief = (finding) => el("p.brief", el("code", finding.code), " ", finding.message);
  if (health === "unjudged" && !said.length)
    return [
      el("p", "Its cases run, but none has had a verdict on speed for three nights."),
      errorsFirst(cause.findings).slice(0, 1).map(brief),
    ];
  const retire = `If its cases were dropped on purpose: ortwatch accept ${latest.number} --retire`;
  const count = runs.length - runs.indexOf(since);
  return [
    said.slice(0, 1).map(brief),
    facts([
      ["Fix", said[0] && fixText(said[0])],
      codes("Also", said.slice(1)),
      ["Still open", cause !== latest && `No later run has shown that this is mended. ${retire}`],
      ["Since", [runLink(since), `, ${day(since.time)}`, count > 1 && el("span.muted", ` · ${counted(count, "run")}`)]],
      ["Changed", changes && briefChanges(changes, 2)],
    ]),
  ];
}

function speedEventList(selection) {
  const events = speedEvents(selection.groups, selection.inPeriod);
  const none = "None found. A step that lasts for several runs will appear here, with what changed that night.";
  if (!events.length) return nothing(selection, "change in speed matches", none);
  const list = el("ol.card.rows");
  return [list, paged("events", list, events, 6, speedEvent)];
}

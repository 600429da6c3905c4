// The first view: how each track is doing, what needs attention, and the changes in speed.

const STATES = {
  broken: ["bad", "fail", "Broken"],
  unmeasured: ["warn", "warning", "Unmeasured"],
  stopped: ["warn", "stopped", "Stopped"],
  unjudged: ["warn", "inconclusive", "Inconclusive"],
  good: ["good", "pass", "Good"],
  retired: ["muted", "none", "Retired"],
};
const RUNS_IN_A_STRIP = 30;
const FEW_TRACKS = 3;

const stateOf = ({ health, missedDays }) => (missedDays && ["good", "unjudged"].includes(health) ? "stopped" : health);

function overviewView(selection) {
  const rank = (status) => Object.keys(STATES).indexOf(stateOf(status));
  const statuses = [...selection.statuses].sort(
    (a, b) => rank(a) - rank(b) || byName(a.latest.track, b.latest.track),
  );
  const isPast = selection.query.until && !selection.inPeriod({ time: report.made });
  const [title, tracks] = isPast ? pastTracks(statuses, selection) : currentTracks(statuses, selection);
  return [
    heading(title, extent(report.runs.filter(selection.hasRun))),
    el(
      "div.overview",
      el("div", tracks),
      section("Changes in speed", null, speedEventList(selection)),
      statuses.length <= FEW_TRACKS && firstCharts(selection),
    ),
  ];
}

function currentTracks(statuses, selection) {
  const [good, retired] = ["good", "retired"].map((state) => statuses.filter((each) => stateOf(each) === state));
  const active = statuses.slice(0, statuses.length - retired.length);
  const notGood = active.slice(0, active.length - good.length);
  const none =
    "Only tracked runs give a track a state, and there is none yet. Candidate, matrix and imported runs are under Runs.";
  const asOf = statuses[0]?.asOf;
  return [
    asOf ? `As of ${moment(asOf)}: ${headline(active, notGood)}` : headline(active, notGood),
    [
      notGood.length > 0 && section("Needs attention", stripKey(), trackList("attention", notGood)),
      good.length > 0 &&
        section(notGood.length ? "Good" : "Tracks", !notGood.length && stripKey(), trackList("good", good)),
      retired.length > 0 &&
        section(
          "Retired",
          "A new run brings a track back.",
          el("details", el("summary", counted(trackCount(retired), "track")), trackList("retired", retired)),
        ),
      !statuses.length && section("Tracks", null, nothing(selection, "track matches", none)),
    ],
  ];
}

/** The page knows only the latest states, so a period that is over shows its runs' own verdicts instead. */
function pastTracks(statuses, selection) {
  const lines = statuses
    .map(({ gpu, runs }) => ({ gpu, runs: runs.filter(selection.inPeriod) }))
    .filter(({ runs }) => runs.length)
    .sort((a, b) => byName(a.runs[0].track, b.runs[0].track));
  const row = (line) => lineRow(line, [verdictBadge(line.runs.at(-1)), tags(line.runs.at(-1))]);
  const hint = el(
    "p.muted",
    "A track's state is shown only for a period that is still going on. ",
    el("a", { href: hrefHere({ since: null, until: null }) }, "Show the latest states"),
  );
  const list = lines.length ? trackList("past", lines, row) : nothing(selection, "tracked run matches");
  return ["A past period", [section("How each track's last run ended", stripKey(), list), hint]];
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

const trackCount = (statuses) => distinct(statuses.map((each) => each.latest.track)).length;

function headline(statuses, notGood) {
  const [all, bad] = [statuses, notGood].map(trackCount);
  if (!all) return "Overview";
  if (all === 1) return `${statuses[0].latest.track} ${bad ? "needs attention" : "is good"}`;
  return bad ? `${bad} of ${all} tracks ${bad === 1 ? "needs" : "need"} attention` : `All ${all} tracks are good`;
}

function extent(runs) {
  if (!runs.length) return null;
  return `${counted(runs.length, "run")}, ${distinct([runs[0], runs.at(-1)].map((run) => day(run.time))).join(" to ")}`;
}

function trackList(name, statuses, row = trackRow) {
  const list = el("ul.card.rows");
  return [list, paged(name, list, statuses, 20, row)];
}

function trackRow(status) {
  const why = status.retirement
    ? el("p.muted", `Retired ${decidedBy(status.retirement)}`)
    : [status.missedDays !== null && whyStopped(status), whyNotGood(status)];
  return lineRow(status, badge(...STATES[stateOf(status)]), why);
}

function lineRow({ gpu, runs }, state, why) {
  const latest = runs.at(-1);
  const runtime = latest.environment.onnxruntime && `ORT ${latest.environment.onnxruntime}`;
  return el(
    "li.track-status",
    el("div.state", state),
    el(
      "div.name",
      el("a.subject", { href: hrefWithFilters("latency", { track: latest.track }) }, latest.track),
      el("p.muted", dotted(latest.suite, gpu, runtime)),
    ),
    runStrip(runs.slice(-RUNS_IN_A_STRIP)),
    el("div.last", runLink(latest, `Run ${latest.number}`), el("p.muted", ago(latest.time))),
    el("div.why", why),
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

function whyStopped({ latest, missedDays, asOf }) {
  const silence = duration((asOf ?? report.made) - latest.time);
  const usually = missedDays === 1 ? "every day" : `every ${missedDays} days`;
  return [
    el("p", `No run for ${silence}. It used to run ${usually}, last on ${latest.host}.`),
    el("p.muted", "If that is on purpose: ", el("code", `ortwatch retire ${shellWord(latest.track)}`)),
  ];
}

const shellWord = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

/** The runs that explain a state may be older than the report's period, and then get no link. */
function whyNotGood({ health, cause, errors: said, since, changes, latest }) {
  const explaining = cause ?? latest;
  const codes = (label, findings) => {
    const shown = findingCodes(findings);
    return [label, shown.length > 0 && el("a.codes", { href: runHref(explaining) }, shown)];
  };
  if (health === "good") {
    const rows = [
      codes("Accepted", explaining.findings.filter((each) => each.severity === "error")),
      codes("Warnings", explaining.findings.filter((each) => each.severity !== "error")),
    ];
    return rows.some(([, shown]) => shown) && facts(rows);
  }
  const brief = (finding) => el("p.brief", el("code", finding.code), " ", finding.message);
  if (health === "unjudged" && !said.length)
    return [
      el("p", "Its cases run, but none has had a verdict on speed for three nights."),
      errorsFirst(explaining.findings).slice(0, 1).map(brief),
    ];
  // An error of another run has that run's number in its message, so it is none of this run's findings.
  const isOwn = (error) => explaining.findings.some(({ message }) => message === error.message);
  const [worst = errorsFirst(explaining.findings)[0], ...rest] = said;
  const ofOtherRuns = rest.filter((error) => !isOwn(error));
  const first = report.byNumber.get(since.number);
  const began = [
    first ? runLink(first) : `run ${since.number}`,
    `, ${day(since.time)}`,
    since.runs > 1 && el("span.muted", ` · ${counted(since.runs, "run")}`),
  ];
  const staysBroken = health === "unmeasured" && said.some((error) => !isOwn(error));
  return [
    worst && brief(worst),
    facts([
      ["Fix", worst && fixText(worst)],
      codes("Also", rest.filter(isOwn)),
      ["Still open", cause !== latest && whyStillOpen(worst, latest)],
      ["Other errors", ofOtherRuns.length > 0 && groupBy(ofOtherRuns, ({ code }) => code).map(([one]) => brief(one))],
      [staysBroken ? "Broken since" : "Since", began],
      ["Changed", changes && briefChanges(changes, 2)],
    ]),
  ];
}

/** `accept --retire` also accepts the cases that ran, so it is offered only when the last run left a faulty one out. */
function whyStillOpen(error, latest) {
  const tried = resultsOf(latest).flatMap((result) => (result.status === "skipped" ? [] : result.group.title));
  const isDropped = tried.length > 0 && error?.cases.some((title) => !tried.includes(title));
  const retire = ` If its cases were dropped on purpose: ortwatch accept ${latest.number} --retire`;
  return `No later run has shown that this is mended.${isDropped ? retire : ""}`;
}

function speedEventList(selection) {
  const events = speedEvents(selection.groups, selection.inPeriod);
  const none = "None found. A step that lasts for several runs will appear here, with what changed that night.";
  if (!events.length) return nothing(selection, "change in speed matches", none);
  const list = el("ol.card.rows");
  return [list, paged("events", list, events, 6, speedEvent)];
}

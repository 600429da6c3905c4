// Latency over time: one chart for each series, with its spread, baselines, change points and failures.

const STEPS_LISTED = 2;

function latencyView(selection) {
  const { step, show } = selection.query;
  const paired = show === "ratio";
  const groups = seriesOf(selection).filter(
    (group) => !step || group.steps.some((each) => String(each.run.number) === step),
  );
  const grid = el(groups.length === 1 ? "div.charts.single" : "div.charts");
  const more = paged("charts", grid, groups, 12, (group) => latencyCard(group, selection, paired));
  const series = counted(groups.length, "series", "series");
  const about = step
    ? [`${series} that changed at run ${step}. `, el("a", { href: hrefHere({ step: null }) }, "Show the others too")]
    : `${series}${groups.length > 1 && stepsOf(groups[0], selection).length ? ", those that changed last first" : ""}.`;
  return [
    heading(
      "Latency over time",
      about,
      switcher("What to draw", "show", [
        ["", "Milliseconds"],
        ["ratio", "Ratio to baseline"],
      ]),
    ),
    groups.length
      ? [latencyKey(paired), grid, more]
      : nothing(selection, "series matches", "No tracked run has timed a model yet."),
  ];
}

const stepsOf = (group, selection) => group.steps.filter((step) => selection.inPeriod(step.run));

/** The groups that have a time in the period, those that changed last first. */
function seriesOf(selection) {
  const changed = (group) => stepsOf(group, selection).at(-1)?.run.place ?? -1;
  return selection.groups
    .filter((group) => lastPoint(group, selection.inPeriod))
    .sort((a, b) => changed(b) - changed(a));
}

function latencyKey(paired) {
  const entry = (kind, words) => el("li", el(`i.key-${kind}`), words);
  return el(
    "ul.key",
    entry("line", paired ? "Against the baseline build, timed in turns" : "Median"),
    !paired && entry("band", "Interquartile range"),
    entry("baseline", "Baseline"),
    entry("step", "Change point"),
    el("li", el("b.bad", "×"), "Failed or gave other numbers"),
    canHover.matches && el("li.hint", "Drag to zoom, click to open a run"),
  );
}

function latencyCard(group, selection, paired) {
  const steps = stepsOf(group, selection);
  const last = lastPoint(group, selection.inPeriod);
  const { track, model, provider, batch, hardware } = group;
  const label = `${model}, ${caseDetails(group)}: ${figure(last.p50)} ms in the latest run, ${counted(steps.length, "change point")}`;
  const hasPairs = () =>
    rowsOf(group, (row) => outcomeAt(row).compared_by === "pairs" && selection.inPeriod(runAt(row)) && isPoint(row))
      .length;
  // The change that the reader came for is never folded away.
  const newest = [...steps].reverse();
  const listed = newest.filter(
    (step, place) => place < STEPS_LISTED || String(step.run.number) === selection.query.step,
  );
  const folded = newest.filter((step) => !listed.includes(step));
  return el(
    "article.card.series",
    el(
      "header",
      el(
        "div",
        el(
          "h2",
          el(
            "a.subject",
            {
              href: hrefWithFilters("latency", { track, model, provider, batch, hardware, show: selection.query.show }),
            },
            model,
          ),
          " ",
          el("span.case", caseDetails(group)),
        ),
        el(
          "p.muted",
          dotted(hardware, track, report.groups.some((other) => other.suite !== group.suite) && group.suite),
        ),
      ),
      latestOf(group, last, selection.inPeriod),
    ),
    paired && !hasPairs()
      ? el("p.chart.empty", "No run of this series was timed in turns with its baseline build.")
      : chart(label, (width) => latencyChart(group, steps, selection.inPeriod, paired, width), pointDetails),
    listed.length > 0 && el("ol.steps", listed.map(stepLine)),
    folded.length > 0 &&
      el(
        "details.earlier",
        el("summary", counted(folded.length, "earlier change")),
        el("ol.steps", folded.map(stepLine)),
      ),
  );
}

/** The last time measured, unless the case has failed since. */
function latestOf(group, last, inPeriod) {
  const row = rowsOf(
    group,
    (each) => runAt(each).inTrends && inPeriod(runAt(each)) && outcomeAt(each).status !== "skipped",
  ).at(-1);
  const failed = outcomeAt(row).status === "failed";
  const run = failed ? runAt(row) : last.run;
  const link = (...words) =>
    el("a.subject", { href: runHref(run), title: `Run ${run.number}, ${moment(run.time)}` }, words);
  if (failed) return el("div.now", link(badge("bad", "fail", "Failed")), el("p.muted", `was ${figure(last.p50)} ms`));
  const calm = run.number === group.baseline ? "The baseline" : last.speed === "same" && "Same as baseline";
  const judged = calm ? el("span.muted", calm) : last.speed && speedBadge(last);
  return el(
    "div.now",
    link(figure(last.p50), el("small", " ms")),
    el("p", last.outputs === "differ" ? badge("bad", "differ", "Other numbers") : judged),
  );
}

function stepLine(step) {
  return el(
    "li",
    el(
      "div",
      stepBadge(step.ratio, stepSize([step.ratio])),
      el("p.muted", `${figure(step.before)} → ${figure(step.after)} ms`),
    ),
    el(
      "div",
      el("p", runLink(step.run, day(step.run.time)), el("span.muted", ` · ${buildName(step.run)}`)),
      stepCauses([step], 2),
    ),
  );
}

function pointDetails(result) {
  const step = result.group.steps.find((each) => each.run === result.run);
  const ran = result.status === "ok";
  return [
    el("p", el("b", moment(result.run.time))),
    facts([
      ["Build", buildName(result.run)],
      [
        "Result",
        !ran ? badge("bad", "fail", "Failed") : result.outputs === "differ" && badge("bad", "differ", "Other numbers"),
      ],
      ["Median", result.p50 && `${figure(result.p50)} ms`],
      ["p99", result.p99 && `${figure(result.p99)} ms`],
      ["Spread", result.spread && `${(result.spread * 100).toFixed(1)}%`],
      ["Speed", ran && result.speed && speedBadge(result)],
      ["Baseline", result.baseline && `run ${result.baseline}`],
    ]),
    step &&
      el(
        "div.causes",
        stepBadge(step.ratio, `${stepSize([step.ratio])} from here`),
        el("ul.changes", step.changes.slice(0, 3).map(changeLine)),
      ),
  ];
}

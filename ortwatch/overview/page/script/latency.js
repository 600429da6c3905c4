// A metric over time: one chart for each series, with its baselines and failures. The median's also has its spread
// and its change points.

const STEPS_LISTED = 2;
const CHANGES_ON_HOVER = 3;

function latencyView(selection) {
  const { query } = selection;
  const metric = report.metrics.find((each) => [each.field, each.trend].includes(query.metric)) ?? report.median;
  const isMedian = metric === report.median;
  const [paired, step] = isMedian ? [query.show === "ratio", query.step] : [false, null];
  const groups = seriesOf(selection, metric).filter(
    (group) => !step || group.steps.some((each) => String(each.run.number) === step),
  );
  const grid = el(groups.length === 1 ? "div.charts.single" : "div.charts");
  const more = paged("charts", grid, groups, 12, (group) => latencyCard(group, selection, paired, metric));
  const series = counted(groups.length, "series", "series");
  const first = isMedian ? "those that changed last" : "those furthest from their baseline";
  const isSorted = groups.length > 1 && (!isMedian || stepsOf(groups[0], selection).length > 0);
  const about = step
    ? [`${series} that changed at run ${step}. `, el("a", { href: hrefHere({ step: null }) }, "Show the others too")]
    : `${series}${isSorted ? `, ${first} first` : ""}.`;
  const draws = [
    ["", "Milliseconds"],
    ["ratio", "Ratio to baseline"],
  ];
  return [
    heading(
      `${isMedian ? "Latency" : metric.title} over time`,
      about,
      el("div.controls", isMedian && switcher("What to draw", "show", draws), metricPicker(metric)),
    ),
    groups.length
      ? [latencyKey(paired, metric), grid, more]
      : nothing(selection, "series matches", "No tracked run has measured this yet."),
  ];
}

function metricPicker(chosen) {
  const nameOf = (metric) => (metric === report.median ? "" : (metric.trend ?? metric.field));
  const change = (event) => go(hrefHere({ metric: event.target.value, show: null, step: null }));
  const option = (metric) => el("option", { value: nameOf(metric), selected: metric === chosen }, metric.title);
  return el(
    "label.filter",
    el("span", "Metric"),
    el("select", { "aria-label": "Metric", "data-focus": "metric", change }, report.metrics.map(option)),
  );
}

const stepsOf = (group, selection) => group.steps.filter((step) => selection.inPeriod(step.run));

/** The groups that have that metric in the period, the most telling first. */
function seriesOf(selection, metric = report.median) {
  function weight(last) {
    if (metric === report.median) return stepsOf(last.group, selection).at(-1)?.run.place ?? -1;
    return Math.abs(Math.log(overBaseline(last, metric) ?? 1));
  }
  return selection.groups
    .flatMap((group) => lastPoint(group, selection.inPeriod, metric) ?? [])
    .map((last) => [weight(last), last.group])
    .sort(([a], [b]) => b - a)
    .map(([, group]) => group);
}

/** A series' figure in the run with that number, or null. */
function figureIn(group, number, metric) {
  const result = report.byNumber.has(number) && resultIn(group, report.byNumber.get(number));
  return (result && metricOf(result, metric)) || null;
}

function overBaseline(result, metric) {
  const baseline = figureIn(result.group, result.baseline, metric);
  return baseline && metricOf(result, metric) / baseline;
}

/** Whether the run found fault with this figure. A slow host is a finding, and not the case's verdict on speed. */
function judgedWorse(result, metric) {
  if (!metric.code) return result.speed === "slower" || hasFinding(result, "host-slower");
  if (!hasFinding(result, metric.code)) return false;
  // Host and GPU memory share a code, so the one that has hardly moved leaves the finding to the other.
  const growth = overBaseline(result, metric);
  const grewMore = (other) => other.code === metric.code && overBaseline(result, other) > growth;
  return !growth || growth > 1 + NOTICEABLE || !report.metrics.some(grewMore);
}

function latencyKey(paired, metric) {
  const isMedian = metric === report.median;
  const entry = (kind, words) => el("li", el(`i.key-${kind}`), words);
  return el(
    "ul.key",
    entry("line", paired ? "Against the baseline build, timed in turns" : metric.title),
    isMedian && !paired && entry("band", "Interquartile range"),
    entry("baseline", "Baseline"),
    isMedian && entry("step", "Change point"),
    el("li", el("span.bad", "▲"), metric.code ? `Reported as ${metric.code}` : "Judged slower"),
    el("li", el("b.bad", "×"), "Failed or gave other numbers"),
    canHover.matches && el("li.hint", "Drag to zoom, click to open a run"),
  );
}

function latencyCard(group, selection, paired, metric = report.median) {
  const steps = metric === report.median ? stepsOf(group, selection) : [];
  const end = seriesEnd(group, selection.inPeriod, metric);
  const { track, model, provider, batch, hardware } = group;
  const { show, metric: named } = selection.query;
  const label = dotted(
    `${model}, ${caseDetails(group)}: ${withUnit(metricOf(end.last, metric), metric)} in run ${end.last.run.number}`,
    steps.length > 0 && counted(steps.length, "change point"),
  );
  const describe = (width) => latencyChart(group, steps, selection.inPeriod, paired, metric, width);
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
              href: hrefWithFilters("latency", { track, model, provider, batch, hardware, show, metric: named }),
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
      latestOf(end, metric),
    ),
    paired && !hasPairs()
      ? el("p.chart.empty", "No run of this series was timed in turns with its baseline build.")
      : chart(label, describe, (result) => pointDetails(result, metric)),
    listed.length > 0 && el("ol.steps", listed.map(stepLine)),
    folded.length > 0 &&
      el(
        "details.earlier",
        el("summary", counted(folded.length, "earlier change")),
        el("ol.steps", folded.map(stepLine)),
      ),
  );
}

/** The last figure measured, unless the case has failed since. */
function latestOf({ last, failedIn, isOld }, metric) {
  const { run } = last;
  const value = metricOf(last, metric);
  if (failedIn) return el("div.now", failedLink(failedIn), el("p.muted", `was ${withUnit(value, metric)}`));
  const title = `Run ${run.number}, ${moment(run.time)}`;
  return el(
    "div.now",
    el("a.subject", { href: runHref(run), title }, figureOf(value, metric), el("small", ` ${metric.unit}`)),
    el("p", isOld ? el("span.muted", `on ${day(run.time)}`) : againstBaseline(last, metric)),
  );
}

function againstBaseline(result, metric) {
  const { run, group } = result;
  const hasOpenError = run.trackStatus?.errors.some((error) => error.cases.includes(group.title));
  if (run.number === group.baseline && !hasOpenError) return el("span.muted", "The baseline");
  if (result.outputs === "differ") return badge("bad", "differ", "Other numbers");
  if (failedACheck(result) && !judgedWorse(result, metric))
    return badge("bad", "fail", findingsAbout(result).find(isError)?.code ?? "Failed");
  if (metric === report.median) {
    if (result.speed !== "slower" && judgedWorse(result, metric)) return badge("bad", "slower", "Host slower");
    return result.speed === "same" ? el("span.muted", "Same as baseline") : result.speed && speedBadge(result);
  }
  const ratio = overBaseline(result, metric);
  const words = ratio && `${percent(ratio)} on baseline`;
  const grew = metric.code && ratio > 1 && judgedWorse(result, metric);
  return grew ? badge("bad", "slower", words) : words && el("span.muted", words);
}

const spanLine = ({ span: [earliest, latest] }) =>
  earliest !== latest && el("p.muted", `It may have come in any run from ${earliest} to ${latest}.`);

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
      spanLine(step),
      stepCauses([step], 2),
    ),
  );
}

function pointDetails(result, metric) {
  const step = metric === report.median && result.group.steps.find((each) => each.run === result.run);
  const ran = result.status === "ok";
  const alongside = metric === report.median ? ["p99_ms", "spread"] : [];
  const figures = [metric, ...report.metrics.filter((each) => alongside.includes(each.field))]
    .filter((each) => metricOf(result, each))
    .map((each) => [each.title, withUnit(metricOf(result, each), each)]);
  const codes = findingCodes(findingsAbout(result));
  const previous = !step && lastPoint(result.group, (run) => run.place < result.run.place, metric);
  const changes = previous ? changesBetween(previous.run, result.run).filter((each) => each.component !== "build") : [];
  return [
    el("p", el("b", moment(result.run.time))),
    facts([
      ["Build", [el("span", buildName(result.run)), tags(result.run)]],
      [
        "Result",
        !ran ? badge("bad", "fail", "Failed") : result.outputs === "differ" && badge("bad", "differ", "Other numbers"),
      ],
      ...figures,
      ["Speed", ran && result.speed && speedBadge(result)],
      ["Findings", codes.length > 0 && el("span.codes", codes)],
      ["Baseline", result.baseline && `run ${result.baseline}`],
    ]),
    step &&
      el(
        "div.causes",
        stepBadge(step.ratio, `${stepSize([step.ratio])} from here`),
        spanLine(step),
        firstChanges(step.changes),
      ),
    changes.length > 0 &&
      el(
        "div.causes",
        el("p.muted", `Changed since run ${previous.run.number}`),
        firstChanges(changes),
      ),
  ];
}

function firstChanges(changes) {
  const more = changes.length - CHANGES_ON_HOVER;
  const first = changes.slice(0, CHANGES_ON_HOVER).map(changeLine);
  return el("ul.changes", first, more > 0 && el("li.muted", `and ${more} more`));
}

// Throughput against batch size: one chart for each model, with a line for each provider and kind of hardware.

const MARKERS = [
  ["circle", "●"],
  ["square", "■"],
  ["diamond", "◆"],
  ["triangle-up", "▲"],
  ["triangle-down", "▼"],
];
const lineName = ({ group }) => dotted(group.provider, group.hardware, group.settings);

function throughputView(selection) {
  const latest = selection.groups
    .flatMap((group) => seriesEnd(group, selection.inPeriod) ?? [])
    .map(({ last, ...since }) => ({ ...last, ...since }))
    .filter((result) => result.items);
  return [
    heading(
      "Throughput against batch size",
      "Items a second, from each series' latest run. Both axes are logarithmic.",
    ),
    latest.length
      ? throughputCards(latest)
      : nothing(selection, "throughput matches", "No tracked run has measured throughput yet."),
  ];
}

function throughputCards(results) {
  // A provider keeps its colour and marker from chart to chart.
  const providers = distinct(["cuda", "cpu", ...report.groups.map((group) => group.provider)]);
  const models = groupBy(results, ({ group }) => [group.track, group.suite, group.model]);
  const grid = el("div.charts.small");
  return [grid, paged("throughput", grid, models, 12, (each) => throughputCard(each, providers))];
}

function throughputCard(results, providers) {
  const [{ group }] = results;
  const taken = [];
  const [failed, working] = [true, false].map((fails) => results.filter((each) => Boolean(each.failedIn) === fails));
  const lines = groupBy(working, lineName).map((points) => {
    let style = providers.indexOf(points[0].group.provider);
    while (taken.includes(style)) style++;
    taken.push(style);
    return { points, style: style % MARKERS.length };
  });
  const entry = ({ points, style }) => {
    const best = points.reduce((a, b) => (b.items > a.items ? b : a));
    const marker = el("span", { style: `color: var(--series-${style})`, "aria-hidden": "true" }, MARKERS[style][1]);
    return el(
      "li",
      marker,
      el("span.muted.line-name", { title: lineName(best) }, lineName(best)),
      el(
        "span.best",
        el("span.muted", "peak "),
        runLink(best.run, `${figure(best.items)}/s`),
        best.isOld && el("span.muted", ` on ${day(best.run.time)}`),
      ),
    );
  };
  const failure = (points) => {
    const name = dotted(lineName(points[0]), `batch ${points.map((result) => result.group.batch).join(", ")}`);
    return el("li", el("span.muted.line-name", { title: name }, name), failedLink(points[0].failedIn));
  };
  return el(
    "article.card.series",
    el("header", el("div", el("h2", group.model), el("p.muted", dotted(group.track, group.suite)))),
    lines.length
      ? chart(`Throughput of ${group.model} against batch size`, () => throughputChart(lines), throughputDetails)
      : el("p.chart.empty", "Every case of this model has failed since it was last timed."),
    el("ul.lines", lines.map(entry), groupBy(failed, lineName).map(failure)),
  );
}

function throughputChart(lines) {
  const all = lines.flatMap((line) => line.points);
  const batches = distinct(all.map((result) => result.group.batch));
  const decades = all.map((result) => Math.log10(result.items));
  const range = [Math.min(...decades) - 0.25, Math.max(...decades) + 0.25];
  const traces = lines.map(({ points, style }) => ({
    x: points.map((result) => result.group.batch),
    y: points.map((result) => result.items),
    results: points,
    mode: "lines+markers",
    line: { color: colour(`series-${style}`), width: 1.8 },
    marker: { symbol: MARKERS[style][0], size: 7 },
  }));
  const xaxis = axis({
    type: "log",
    tickvals: batches,
    tickprefix: "batch ",
    showtickprefix: "first",
    showgrid: false,
    showline: true,
    fixedrange: true,
  });
  const yaxis = axis({
    type: "log",
    range,
    tickvals: roundValues(range),
    tickformat: "~s",
    ticksuffix: "/s",
    fixedrange: true,
  });
  return { traces, layout: { xaxis, yaxis, margin: { l: 8, r: 12, t: 8, b: 8 } } };
}

function roundValues([low, high]) {
  const steps = high - low > 2.5 ? [1] : high - low > 1.4 ? [1, 3] : [1, 2, 5];
  const decades = Array.from(
    { length: Math.ceil(high) - Math.floor(low) + 1 },
    (_, place) => 10 ** (Math.floor(low) + place),
  );
  return decades.flatMap((decade) => steps.map((step) => step * decade));
}

function throughputDetails(result) {
  return [
    el("p", el("b", caseDetails(result.group))),
    facts([
      ["Throughput", `${figure(result.items)} items/s`],
      ["Median", `${figure(result.p50)} ms`],
      ["Hardware", result.group.hardware],
      ["Measured", moment(result.run.time)],
    ]),
  ];
}

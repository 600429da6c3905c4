// One series as Plotly's traces and layout.

const MOST_MARKERS = 80;
const LABEL_WIDTH = 44;

/** Plotly knows no time zones, so it gets the reader's wall clock. */
const wallClock = (time) => new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, -1);
const fromWallClock = (text) =>
  new Date(`${text.replace(" ", "T")}${"0000-01-01T00:00:00".slice(text.length)}`).toISOString();
const timesOf = (results) => results.map((result) => wallClock(result.run.time));

function latencyChart(group, steps, inPeriod, paired, metric, width) {
  const resultsWhere = (keep) =>
    rowsOf(group, (row) => inPeriod(runAt(row)) && keep(row)).map((row) => resultAt(group, row));
  const drawn = (value) => value && value * (metric.unit ? 1 : 100);
  const valueOf = (result) => (paired ? result.pairedRatio : drawn(metricOf(result, metric)));
  const points = resultsWhere(isPoint).filter(valueOf);
  const isFault = (result) =>
    result.status === "failed" || result.outputs === "differ" || (failedACheck(result) && !judgedWorse(result, metric));
  const faults = resultsWhere(
    (row) => runAt(row).inTrends && (!outcomeAt(row).passed || outcomeAt(row).outputs === "differ"),
  ).filter(isFault);
  const [x, y] = [timesOf(points), points.map(valueOf)];
  const span = timeRange([...points, ...faults].map((result) => result.run.time));
  const levelIn = (number) => drawn(figureIn(group, number, metric));
  const baseline = paired ? { x: span.map(wallClock), y: [1, 1] } : baselineLine(group, points, span, levelIn);
  const worse = points.filter((point) => judgedWorse(point, metric));
  const levels = paired ? y : [...worse.map(valueOf), ...steps.flatMap((step) => [step.before, step.after])];
  const band = paired || metric !== report.median ? [] : spreadBand(x, points);
  const range = valueRange([y, ...band.map((edge) => edge.y)], [...baseline.y.filter(Boolean), ...levels, y.at(-1)]);
  const dense = points.length > width / 2;
  const few = points.length <= MOST_MARKERS;
  return {
    traces: [
      ...band,
      {
        x,
        y,
        results: points,
        mode: few ? "lines+markers" : "lines",
        line: { color: colour("series-0"), width: dense ? 0.7 : 1.5 },
        opacity: dense ? 0.3 : 1,
        marker: { size: points.length > 1 ? 4.5 : 8 },
      },
      ...(dense
        ? [
            {
              x,
              y: runningMedian(y, Math.ceil((2 * points.length) / width)),
              mode: "lines",
              line: { color: colour("series-0"), width: 1.6 },
            },
          ]
        : []),
      { ...baseline, mode: "lines", line: { color: colour("text"), width: 1.2, dash: "4px,3px", shape: "hv" } },
      {
        x: timesOf(faults),
        y: faults.map(() => range[0]),
        results: faults,
        mode: "markers",
        cliponaxis: false,
        marker: { symbol: "x-thin", size: dense ? 4 : 7, line: { color: colour("bad"), width: dense ? 1 : 1.6 } },
      },
      {
        name: "worse",
        x: timesOf(worse),
        y: worse.map(valueOf),
        mode: "markers",
        marker: { symbol: "triangle-up", size: few ? 10 : dense ? 5 : 7, color: colour("bad") },
      },
    ],
    layout: {
      hovermode: "x",
      hoverdistance: 40,
      xaxis: axis({
        type: "date",
        range: span.map(wallClock),
        showgrid: false,
        showline: true,
        tickangle: 0,
        nticks: Math.round(width / 70),
        ...SPIKE,
        spikecolor: colour("muted"),
        tickformatstops: DATE_FORMATS,
      }),
      yaxis: axis({ range, fixedrange: true, ...evenTicks(range), ticksuffix: paired ? "×" : metric.unit ? ` ${metric.unit}` : "%" }),
      shapes: steps.map(stepRule),
      annotations: stepLabels(steps, ((span[1] - span[0]) * LABEL_WIDTH) / (width - 70)),
    },
    zoomed: (from, to) => go(hrefHere({ since: fromWallClock(from), until: fromWallClock(to) })),
  };
}

const SPIKE = { showspikes: true, spikemode: "across", spikethickness: -1, spikedash: "solid" };
const DATE_FORMATS = [
  { dtickrange: [null, 59_000], value: "%H:%M:%S" },
  { dtickrange: [59_000, DAY - 1], value: "%H:%M<br>%-d %b" },
  { dtickrange: [DAY - 1, 27 * DAY], value: "%-d %b" },
  { dtickrange: [27 * DAY, "M11"], value: "%b %Y" },
  { dtickrange: ["M11", null], value: "%Y" },
];

function timeRange(times) {
  const [first, last] = [times.reduce((a, b) => Math.min(a, b)), times.reduce((a, b) => Math.max(a, b))];
  const margin = (last - first) * 0.025 || 2 * DAY;
  return [first - margin, last + margin];
}

/** The rare spike leaves the chart rather than flatten it, and a flat series isn't blown up until it looks wild. */
function valueRange(lines, always) {
  const usual = lines.flatMap((values) => {
    const sorted = Float64Array.from(values).sort();
    const rare = Math.floor(sorted.length / 25);
    return [sorted[0], sorted.at(-1 - rare)];
  });
  const [low, high] = [Math.min(...usual, ...distinct(always)), Math.max(...usual, ...distinct(always))];
  const margin = Math.max((high - low) * 0.18, high * 0.06);
  return [Math.max(0, low - margin), high + margin];
}

/** Where points are too dense to follow, this leads the eye. Unlike a mean, it keeps steps sharp. */
function runningMedian(values, reach) {
  return values.map((_, place) => {
    const near = Float64Array.from(values.slice(Math.max(0, place - reach), place + reach + 1)).sort();
    return near[near.length >> 1];
  });
}

/** Plotly would drop trailing zeros, and write 0.2 between 0.18 and 0.22. */
function evenTicks([low, high]) {
  const least = (high - low) / 5.5;
  const dtick = [1, 2, 5, 10].map((step) => step * 10 ** Math.floor(Math.log10(least))).find((step) => step >= least);
  return { dtick, tick0: 0, tickformat: `,.${Math.max(0, -Math.floor(Math.log10(dtick) + 1e-9))}f` };
}

/** Only the quartiles' distance is stored, so the band is centred on the median. */
function spreadBand(x, points) {
  const edge = (side) => ({
    x,
    y: points.map((each) => each.p50 * Math.max(0, 1 + (side * each.spread) / 2)),
    mode: "lines",
    line: { width: 0 },
  });
  return [edge(-1), { ...edge(1), fill: "tonexty", fillcolor: colour("band") }];
}

/** The figure of the run that each point was judged against, then of today's baseline. One on other hardware has none. */
function baselineLine(group, points, span, levelIn) {
  const today = report.byNumber.get(group.baseline);
  const judgedBy = points.map((point) => (today && point.run.place >= today.place ? today.number : point.baseline));
  const line = { x: [], y: [] };
  judgedBy.forEach((number, place) => {
    if (place && number === judgedBy[place - 1]) return;
    const time = wallClock(place ? points[place].run.time : span[0]);
    line.x.push(time, time, time);
    line.y.push(line.y.at(-1) ?? null, null, levelIn(number));
  });
  return { x: [...line.x, wallClock(span[1])], y: [...line.y, line.y.at(-1)] };
}

const stepColour = (step) => colour(step.ratio > 1 ? "bad" : "good");

function stepRule(step) {
  const x = wallClock(step.run.time);
  return {
    type: "line",
    x0: x,
    x1: x,
    yref: "paper",
    y0: 0,
    y1: 1,
    line: { color: stepColour(step), width: 1 },
    opacity: 0.6,
    layer: "between",
  };
}

/** Where labels would collide, the larger step keeps its own. */
function stepLabels(steps, room) {
  const kept = [];
  for (const step of [...steps].sort((a, b) => Math.abs(Math.log(b.ratio)) - Math.abs(Math.log(a.ratio)))) {
    if (kept.every((other) => Math.abs(other.run.time - step.run.time) > room)) kept.push(step);
  }
  return kept.map((step) => ({
    x: wallClock(step.run.time),
    y: 1,
    yref: "paper",
    yanchor: "bottom",
    showarrow: false,
    text: percent(step.ratio),
    font: { color: stepColour(step), weight: 600 },
  }));
}

// Draws charts as they come into view.
// Plotly reads its labels as a kind of HTML, so it is given numbers and dates only. Legends and hover details are ours.

const canHover = matchMedia("(hover: hover)");
const charts = new Map();
let plotlyLoaded;

const chartsInView = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach(({ target }) => drawChart(target)),
  { rootMargin: "200px" },
);

/**
 * `describe(width)` gives `traces` and `layout`, and may give `zoomed(from, to)`.
 * A trace's `results` are those of its points, and `details(result)` is what hovering over one shows.
 */
function chart(label, describe, details) {
  const node = el("div.chart", { role: "img", "aria-label": label });
  charts.set(node, { describe, details });
  chartsInView.observe(node);
  return node;
}

async function drawChart(node) {
  chartsInView.unobserve(node);
  await (plotlyLoaded ??= inflated("plotly")
    .text()
    .then((source) => document.head.append(el("script", source))));
  await new Promise((resolve) => setTimeout(resolve)); // The page answers between one chart and the next.
  if (!charts.has(node)) return;
  const { describe, details } = charts.get(node);
  const { traces, layout, zoomed } = describe(node.clientWidth);
  const data = traces.map(({ results, ...trace }) => ({ ...trace, hoverinfo: results ? "none" : "skip" }));
  const dragmode = Boolean(zoomed) && canHover.matches && "zoom";
  const config = {
    displayModeBar: false,
    responsive: true,
    doubleClick: false,
    showTips: false,
    showAxisDragHandles: false,
  };
  await Plotly.newPlot(node, data, { ...baseLayout(), dragmode, ...layout }, config);
  if (!charts.has(node)) return;
  const resultOf = ({ points: [point] }) => traces[point.curveNumber].results[point.pointIndex];
  const tell = (event) => showTip(node, event.event.clientX, resultOf(event).run, details(resultOf(event)));
  node.on("plotly_hover", tell);
  node.on("plotly_unhover", () => canHover.matches && hideTip());
  node.on("plotly_click", (event) => (canHover.matches ? go(runHref(resultOf(event).run)) : tell(event)));
  node.on(
    "plotly_relayout",
    (change) => change["xaxis.range[0]"] && zoomed(change["xaxis.range[0]"], change["xaxis.range[1]"]),
  );
  node.dataset.drawn = "";
}

function redrawCharts() {
  for (const node of charts.keys()) chartsInView.observe(node);
}

function forgetCharts() {
  chartsInView.disconnect();
  for (const node of charts.keys()) window.Plotly?.purge(node);
  charts.clear();
  hideTip();
}

function baseLayout() {
  return {
    margin: { l: 8, r: 12, t: 22, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("muted") },
    showlegend: false,
    hovermode: "closest",
  };
}

function axis(settings) {
  return {
    automargin: true,
    zeroline: false,
    showline: false,
    ticks: "",
    layer: "below traces",
    gridcolor: colour("grid"),
    linecolor: colour("line"),
    ticklabelstandoff: 6,
    ...settings,
  };
}

function showTip(node, x, run, content) {
  const tip = document.getElementById("tip");
  const last = canHover.matches
    ? el("p.muted", `Click to open run ${run.number}`)
    : runLink(run, `Open run ${run.number}`);
  fill(tip, content, last).hidden = false;
  const box = node.getBoundingClientRect();
  const left = x > innerWidth / 2 ? x - tip.offsetWidth - 14 : x + 18;
  tip.style.left = `${Math.max(8, Math.min(left, document.documentElement.clientWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${scrollY + box.top}px`;
}

function hideTip() {
  document.getElementById("tip").hidden = true;
}

/** Pairs of a name and a value, without those whose value is missing. */
function facts(pairs) {
  return el(
    "dl.facts",
    pairs.filter(([, value]) => value).map(([name, value]) => el("div", el("dt", name), el("dd", value))),
  );
}

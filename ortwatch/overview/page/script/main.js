// Starts the page, and shows the view that the address names.

const VIEWS = new Map([
  ["overview", ["Overview", overviewView]],
  ["latency", ["Trends", latencyView]],
  ["throughput", ["Throughput", throughputView]],
  ["gpu", ["GPU vs CPU", speedupView]],
  ["builds", ["Builds", buildsView]],
  ["runs", ["Runs", runsView]],
]);
/** The views without a tab, each with the tab that it belongs under. */
const SUBVIEWS = new Map([
  ["run", ["Run", runView, "runs"]],
  ["compare", ["Two builds", compareView, "builds"]],
]);
const main = document.querySelector("main");
let shownPath = null;

function emptyView() {
  if (report.selection.length) return heading("No runs were selected", "Make the report again with fewer filters.");
  return [
    heading("No runs yet", "Measure some models, then make this report again."),
    el("pre", "ortwatch run\nortwatch report --out report.html"),
  ];
}

function show() {
  const address = readAddress();
  const name = VIEWS.has(address.view) || SUBVIEWS.has(address.view) ? address.view : "overview";
  const [title, view, tab = name] = VIEWS.get(name) ?? SUBVIEWS.get(name);
  const isRun = name === "run";
  const focused = document.activeElement?.dataset.focus;
  forgetCharts();
  showTabs(tab);
  showFilters(address);
  document.getElementById("filters").hidden = isRun || !report.runs.length;
  document.title = `${isRun ? `${title} ${address.run}` : title} · ortwatch`;
  const content = report.runs.length ? view(selectionOf(address.query), address) : emptyView();
  fill(main, unreadableTimes(address.query), content);
  scrollTo(0, remembered("scroll") ?? 0);
  if (shownPath !== null) restoreFocus(focused, address.path !== shownPath);
  shownPath = address.path;
}

function showTabs(current) {
  const words = (title) => title.split(/(?= )/).map((word, place) => (place ? el("span.wide", word) : word));
  const link = ([name, [title]]) =>
    el("a", { href: hrefWithFilters(name), "aria-current": name === current && "page" }, words(title));
  const tabs = fill(document.getElementById("views"), report.runs.length ? [...VIEWS].map(link) : []);
  tabs.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

/** The control that was used keeps the focus if the new view has it too. */
function restoreFocus(name, moved) {
  const again = [...main.querySelectorAll("[data-focus]")].find((node) => node.dataset.focus === name);
  if (again || moved || document.activeElement === document.body)
    (again ?? main.querySelector("h1")).focus({ preventScroll: true });
}

function showFooter() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  fill(
    document.querySelector("footer"),
    `Made by ortwatch on ${moment(report.made)}, and ages count from then. Times are in ${zone}.`,
  );
  if (report.selection.length)
    document.querySelector(".top").after(el("p.selected", `This report holds only: ${report.selection.join("; ")}.`));
}

async function start() {
  startTheme(redrawCharts);
  await loadHistory();
  history.scrollRestoration = "manual";
  buildFilters();
  showFooter();
  document.getElementById("skip").addEventListener("click", () => main.querySelector("h1").focus());
  addEventListener("click", (event) => event.target.closest("a") && remember("scroll", scrollY), true);
  addEventListener("pointerdown", (event) => event.target.closest("#tip") || hideTip());
  addEventListener("hashchange", show);
  show();
  document.body.dataset.ready = "true";
}

start().catch((error) => {
  fill(
    main,
    heading("This report can't be shown", `The file may be damaged, or the browser older than 2023. (${error})`),
  );
  throw error;
});

// The filters: what they let through, and their controls.

const CASE_FILTERS = { model: "Model", provider: "Provider", batch: "Batch", hardware: "Hardware" };
const CHOICES = { track: "Track", ...CASE_FILTERS };
const PERIODS = [
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["90d", "Last 90 days"],
  ["365d", "Last year"],
];

const HOURS = { h: 1, d: 24, w: 7 * 24, y: 365 * 24 };

/**
 * One end of a period, read as the command line reads it, or null.
 * A date is that whole day in the reader's time zone, so an end is `daysLater`. `30d` counts back from when the report
 * was made, so that a link means the same next week.
 */
function timeOf(text = "", daysLater = 0) {
  const age = /^(\d{1,5}) ?([hdwy])$/.exec(text.trim().toLowerCase());
  if (age) return report.made - age[1] * HOURS[age[2]] * 3_600_000;
  const [, year, month, date, clock] = /^(\d{4})-?(\d\d)-?(\d\d)(?:[T ](.+))?$/.exec(text.trim()) ?? [];
  const midnight = new Date(`${year}-${month}-${date}T00:00`);
  if (midnight.getDate() !== Number(date)) return null;
  // A URL reads the plus sign of an offset as a space.
  if (clock) return Date.parse(`${year}-${month}-${date}T${clock.replace(" ", "+")}`) || null;
  return midnight.setDate(midnight.getDate() + daysLater);
}

function unreadableTimes(query) {
  const fix = "Give an age such as 30d, a date such as 2026-03-31, or a time such as 2026-03-31T02:00Z.";
  return ["since", "until"]
    .filter((name) => query[name] && timeOf(query[name]) === null)
    .map((name) => el("p.notice", el("code", `${name}=${query[name]}`), ` is no time, so it is ignored. ${fix}`));
}

/** As on the command line, `T4` finds Tesla T4, unless something has that very name. */
function matcher(name, wanted) {
  if (!wanted) return () => true;
  const byPart = ["model", "hardware"].includes(name) && !report.groups.some((group) => group[name] === wanted);
  return (item) => (byPart ? item[name]?.toLowerCase().includes(wanted.toLowerCase()) : String(item[name]) === wanted);
}

function selectionOf(query) {
  const matchers = Object.fromEntries(Object.keys(CHOICES).map((name) => [name, matcher(name, query[name])]));
  const [since, until] = [timeOf(query.since), timeOf(query.until, 1)];
  const groups = report.groups.filter((group) => Object.values(matchers).every((matches) => matches(group)));
  const inPeriod = (run) => run.time >= (since ?? -Infinity) && run.time < (until ?? Infinity);
  const narrowsCases = Object.keys(CASE_FILTERS).some((name) => query[name]);
  const withResults = new Uint8Array(report.runs.length);
  for (const group of narrowsCases ? groups : []) {
    for (let row = group.start; row < group.end; row++) withResults[report.column.run(row)] = 1;
  }
  const hasCases = (run) => matchers.track(run) && (!narrowsCases || withResults[run.place] === 1);
  const statuses = report.statuses.filter((status) => status.runs.some(hasCases));
  // A run that couldn't measure has no cases, and is what someone who looks at its track most needs to see.
  const measuredNothing = (run) =>
    run.verdict !== "pass" && statuses.includes(run.trackStatus) && !resultsOf(run).length;
  const hasRun = (run) => inPeriod(run) && (hasCases(run) || measuredNothing(run));
  return { query, groups, statuses, inPeriod, hasRun, isFiltered: FILTERS.some((name) => query[name]) };
}

function buildFilters() {
  const bar = document.getElementById("filters");
  const control = (name, label, changes) =>
    el(
      "label.filter",
      el("span", label),
      el("select", { name, "aria-label": label, change: (event) => go(hrefHere(changes(event.target.value))) }),
    );
  const unfold = (event) => event.currentTarget.setAttribute("aria-expanded", bar.classList.toggle("unfolded"));
  fill(
    bar,
    el("button.button.fold", { type: "button", "aria-expanded": "false", click: unfold }),
    Object.entries(CHOICES).map(([name, label]) => control(name, label, (value) => ({ [name]: value }))),
    control("since", "Period", (since) => ({ since, until: null })),
    el("a.clear", "Clear"),
  );
}

function showFilters({ path, query }) {
  const bar = document.getElementById("filters");
  for (const name of Object.keys(CHOICES)) {
    const values = (name === "track" ? report.runs : report.groups).map((each) => each[name]);
    const choices = distinct([...distinct(values), query[name]].filter(Boolean).map(String)).sort(byName);
    offer(bar, name, [["", "All"], ...choices.map((value) => [value, value])], query[name]);
  }
  const period = periodOf(query);
  offer(bar, "since", [["", "All"], ...PERIODS, ...(period && !PERIODS.includes(period) ? [period] : [])], period?.[0]);
  const set = [...Object.keys(CHOICES).map((name) => query[name]), period?.[1]].filter(Boolean);
  bar.querySelector(".fold").textContent = set.length ? `Filters: ${set.join(", ")}` : "Filters";
  Object.assign(bar.querySelector(".clear"), { href: href(path), hidden: !set.length });
}

function periodOf({ since, until }) {
  const [start, end] = [timeOf(since), timeOf(until, 1)];
  if (!start && !end) return null;
  const named = !end && PERIODS.find(([value]) => value === since);
  return named || ["custom", `${start ? day(start) : "Start"} to ${end ? day(end - 1) : "now"}`];
}

function offer(bar, name, choices, chosen) {
  const select = bar.querySelector(`[name=${name}]`);
  fill(
    select,
    choices.map(([value, label]) => el("option", { value }, label)),
  ).value = chosen ?? "";
  select.parentNode.classList.toggle("set", Boolean(chosen));
  select.parentNode.hidden = choices.length <= 2 && !chosen;
}

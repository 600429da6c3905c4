// GPU against CPU: for each model and batch, how many times as fast another provider is.

function speedupView(selection) {
  const others = selection.groups.filter((group) => group.provider !== "cpu");
  const latest = others
    .flatMap((group) => seriesEnd(group, selection.inPeriod) ?? [])
    .map(({ last, ...since }) => ({ ...last, ...since }));
  const pairs = speedupPairs(latest, selection.inPeriod);
  const none = report.selection.length
    ? "Among the runs that this report holds, no model was timed on both the CPU and another provider."
    : "No model has been timed on both the CPU and another provider. Try: ortwatch run --provider cpu --provider cuda";
  return [
    heading("GPU against CPU", "How much faster or slower the GPU is, by median times in each series' latest run."),
    pairs.length ? speedupTables(pairs) : nothing(selection, "model timed on both matches", none),
  ];
}

/** Each result with the CPU's from the same run, or else with its latest in the period, if it hasn't failed since. */
function speedupPairs(results, inPeriod) {
  return results.flatMap((gpu) => {
    const alike = report.cpuGroups
      .filter((group) => ["track", "suite", "model", "batch"].every((key) => group[key] === gpu.group[key]))
      .filter((group) => doTheSameWork(group, gpu.group))
      .sort((a, b) => otherSettings(a, gpu.group) - otherSettings(b, gpu.group));
    const latest = () =>
      alike
        .map((group) => seriesEnd(group, inPeriod))
        .flatMap((end) => (end && !end.failedIn ? end.last : []))
        .sort((a, b) => b.run.place - a.run.place)[0];
    const cpu = resultsOf(gpu.run, alike).find((result) => result.p50) ?? latest();
    return cpu ? { gpu, cpu, gain: cpu.p50 / gpu.p50 } : [];
  });
}

const settingsOf = (group) => (group.settings ? group.settings.split(", ") : []);

/** Counts the settings that only one of two cases has. */
function otherSettings(one, other) {
  const all = [...settingsOf(one), ...settingsOf(other)];
  return 2 * distinct(all).length - all.length;
}

/** Two cases may differ in their mode and their provider's options, but not in a dimension or their callers. */
function doTheSameWork(one, other) {
  const callers = (group) => settingsOf(group).find((setting) => setting.endsWith(" callers"));
  const nameOf = (setting) => setting.split("=")[0];
  const conflicts = (setting) => settingsOf(other).some((its) => its !== setting && nameOf(its) === nameOf(setting));
  return callers(one) === callers(other) && !settingsOf(one).some(conflicts);
}

function speedupTables(pairs) {
  // Bars are logarithmic, and all share one scale.
  const gains = pairs.filter((pair) => !pair.gpu.failedIn).map((pair) => Math.log(pair.gain));
  const scale = { low: Math.min(-0.3, ...gains), high: Math.max(1, ...gains) };
  const tables = groupBy(pairs, ({ gpu: { group } }) => [group.track, group.suite, group.provider, group.hardware]);
  const list = el("div.stack");
  return [list, paged("speedups", list, tables, 6, (each) => speedupTable(each, scale))];
}

function speedupTable(pairs, scale) {
  const [{ gpu, cpu }] = pairs;
  const { track, suite, provider, hardware, settings } = gpu.group;
  const alike = pairs.every((pair) => pair.gpu.group.settings === settings);
  const batches = distinct(pairs.map((pair) => pair.gpu.group.batch)).sort((a, b) => a - b);
  const rows = groupBy(pairs, ({ gpu: { group } }) => [group.model, group.settings]).map((row) => {
    const { group } = row[0].gpu;
    const cells = batches.map((batch) =>
      speedupCell(
        row.find((pair) => pair.gpu.group.batch === batch),
        scale,
      ),
    );
    return el("tr", el("th", { scope: "row" }, group.model, !alike && el("p.muted", group.settings)), cells);
  });
  const title = `${track}: ${provider}${hardware ? ` on ${hardware}` : ""}`;
  const about = dotted(`Against ${cpu.group.hardware ?? "the CPU"}`, suite, alike && settings);
  const head = tableHead(["Model", ...batches.map((batch) => `Batch ${batch}`)]);
  return el(
    "article",
    el("div.section-title", el("h3", title), el("p.muted", about)),
    scrolling(title, el("table.speedups", head, el("tbody", rows))),
  );
}

function speedupCell(pair, { low, high }) {
  if (!pair) return el("td.muted", "–");
  const { gpu, cpu, gain } = pair;
  const lastTimed = `Last timed ${day(gpu.run.time)}`;
  if (gpu.failedIn) return el("td", el("div.speedup", failedLink(gpu.failedIn), el("p.muted", lastTimed)));
  const times = Math.max(gain, 1 / gain);
  const words =
    times < 1.05 ? "About level" : `${times.toFixed(times < 10 ? 1 : 0)}× ${gain > 1 ? "faster" : "slower"}`;
  const share = (length) => `${(100 * length) / (high - low)}%`;
  const bar = el(gain > 1 ? "i.wins" : "i.loses", { style: `width: ${share(Math.log(times))}` });
  const title = `Run ${gpu.run.number}, ${moment(gpu.run.time)}`;
  return el(
    "td",
    el(
      "div.speedup",
      el("a.subject", { href: runHref(gpu.run), title }, words),
      el("p.muted", `${figure(gpu.p50)} vs ${figure(cpu.p50)} ms`),
      el("div.gauge", { style: `--even: ${share(-low)}` }, bar),
      gpu.isOld && el("p.muted", lastTimed),
      day(cpu.run.time) !== day(gpu.run.time) && el("p.muted", `CPU timed ${day(cpu.run.time)}`),
    ),
  );
}

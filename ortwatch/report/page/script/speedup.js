// GPU against CPU: for each model and batch, how many times as fast another provider is.

function speedupView(selection) {
  const others = selection.groups.filter((group) => group.provider !== "cpu");
  const pairs = speedupPairs(others.flatMap((group) => lastPoint(group, selection.inPeriod) ?? []), selection.inPeriod);
  const none = "No model has been timed on both the CPU and another provider. Try: ortwatch run --provider cpu --provider cuda";
  return [
    heading("GPU against CPU", "The CPU's median time over the GPU's, from each series' latest run. Right of the line, the GPU wins."),
    pairs.length ? speedupTables(pairs) : nothing(selection, "model timed on both matches", none),
  ];
}

/** Each result with the CPU's from the same run, or else with its latest among the runs that `keep` likes. */
function speedupPairs(results, keep) {
  const onCpu = report.groups.filter((group) => group.provider === "cpu");
  return results.flatMap((gpu) => {
    const alike = onCpu
      .filter((group) => ["track", "suite", "model", "batch"].every((key) => group[key] === gpu.group[key]))
      .sort((a, b) => (b.settings === gpu.group.settings) - (a.settings === gpu.group.settings));
    const latest = () => alike.flatMap((group) => lastPoint(group, keep) ?? []).sort((a, b) => b.run.place - a.run.place)[0];
    const cpu = resultsOf(gpu.run, alike).find((result) => result.p50) ?? latest();
    return cpu ? { gpu, cpu, gain: cpu.p50 / gpu.p50 } : [];
  });
}

function speedupTables(pairs) {
  const widest = Math.max(Math.log(4), ...pairs.map((pair) => Math.abs(Math.log(pair.gain))));
  const tables = groupBy(pairs, ({ gpu: { group } }) => [group.track, group.suite, group.provider, group.hardware]);
  const list = el("div.stack");
  return [list, paged("speedups", list, tables, 6, (each) => speedupTable(each, widest))];
}

function speedupTable(pairs, widest) {
  const [{ gpu, cpu }] = pairs;
  const batches = distinct(pairs.map((pair) => pair.gpu.group.batch)).sort((a, b) => a - b);
  const rows = groupBy(pairs, (pair) => [pair.gpu.group.model, pair.gpu.group.settings]).map((row) => {
    const { model, settings } = row[0].gpu.group;
    const cells = batches.map((batch) => speedupCell(row.find((pair) => pair.gpu.group.batch === batch), widest));
    return el("tr", el("th", { scope: "row" }, model, settings && el("p.muted", settings)), cells);
  });
  const title = `${dotted(gpu.group.provider, gpu.group.hardware)} against ${cpu.group.hardware ?? "the CPU"}`;
  return el(
    "article",
    el("div.section-title", el("h3", title), el("p.muted", dotted(gpu.group.track, gpu.group.suite), " · ", runLink(gpu.run))),
    scrolling(title, el("table.speedups", tableHead(["Model", ...batches.map((batch) => `Batch ${batch}`)]), el("tbody", rows))),
  );
}

function speedupCell(pair, widest) {
  if (!pair) return el("td.muted", "–");
  const wins = pair.gain >= 1;
  const times = wins ? pair.gain : 1 / pair.gain;
  const words = times < 1.05 ? "About level" : `${times.toFixed(times < 10 ? 1 : 0)}× ${wins ? "faster" : "slower"}`;
  const bar = el(wins ? "i.wins" : "i.loses", { style: `width: ${(50 * Math.log(times)) / widest}%` });
  const figures = el("p.muted", `${figure(pair.gpu.p50)} against ${figure(pair.cpu.p50)} ms`);
  return el("td", el("div.speedup", el("div.gauge", bar), el("div", el("b", words), figures)));
}

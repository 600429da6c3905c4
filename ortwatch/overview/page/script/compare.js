// Two builds side by side: what differs between them, and their figures. A build stands for its latest run.

const BUILDS_OFFERED = 300;
const NOTICEABLE = 0.1;
const LOADED_ON_USE = ["cuda", "cudnn", "tensorrt"];
const ONLY_IN_CHANGES = /^(model |inputs of |revision$|version$)/;

function compareView(selection) {
  const { query } = selection;
  const offered = report.runs.filter(selection.hasRun);
  const named = (name) => runNamed(name, offered) ?? runNamed(name, report.runs);
  const b = query.b ? named(query.b) : offered.at(-1);
  const a = query.a ? named(query.a) : b && referenceOf(b);
  const builds = groupBy(offered.reverse(), (run) => [siteOf(run), run.suite, run.buildId ?? run.number, run.label]);
  const option = ([run]) => el("option", { value: run.number }, dotted(buildName(run), siteOf(run), day(run.time)));
  const link = (first, second) => hrefHere({ a: first?.number, b: second?.number });
  // The other side is written into the link, or its default would follow the side that was typed.
  const choose = (side) => (event) => go(hrefHere({ a: a?.number, b: b?.number, [side]: event.target.value.trim() }));
  const changes = a && b && changesBetween(a, b);
  return [
    heading(
      "Two builds side by side",
      "Name each by its label, the start of its id, or a run's number.",
      changes && el("a.button", { href: link(b, a), "data-focus": "swap" }, "Swap"),
    ),
    el("div.sides", sideCard("A", a, query.a, choose("a")), sideCard("B", b, query.b, choose("b"))),
    el("datalist", { id: "builds-offered" }, builds.slice(0, BUILDS_OFFERED).map(option)),
    changes && [whatDiffers(a, b, changes), comparedFigures(a, b, changes, selection.groups)],
  ];
}

/** The run with that number, or the latest with that label or the start of that id. */
function runNamed(name, runs) {
  const start = name.replace(/^sha256:/, "").slice(0, 12);
  return (
    runs.find((run) => String(run.number) === name.replace(/^#/, "")) ??
    runs.findLast((run) => run.label === name || (start.length >= 7 && run.buildId?.startsWith(start)))
  );
}

const baselinesOf = (run) => distinct(resultsOf(run).flatMap((result) => result.baseline ?? []));

/** The run's baseline, or else its track's build before it, or else the run before it. */
function referenceOf(run) {
  const earlier = report.runs.slice(0, run.place).filter((each) => each.track === run.track && each.inTrends);
  const baseline = report.byNumber.get(baselinesOf(run)[0]);
  return baseline ?? earlier.findLast((each) => each.buildId !== run.buildId) ?? earlier.at(-1);
}

function sideCard(letter, run, typed, change) {
  const input = el("input.search", {
    value: typed ?? run?.number,
    list: "builds-offered",
    placeholder: "Label, id or run",
    "aria-label": `Build ${letter}`,
    "data-focus": letter,
    change,
  });
  // CI systems number their builds too.
  const isNumber = run && String(run.number) === typed;
  const namesake = isNumber && report.runs.findLast((other) => other.label === typed && other !== run);
  const instead = namesake && hrefHere({ [letter.toLowerCase()]: namesake.number });
  const missing = typed ? `This report has no run, label or build "${typed}".` : "Choose a build.";
  return el(
    "div.card.padded.side",
    el("label", el("b", letter), input),
    run
      ? [
          el("h2", el("span", buildName(run)), tags(run)),
          el("p", verdictBadge(run), " in ", runLink(run), el("span.muted", `, ${moment(run.time)}`)),
          el("p.muted", dotted(siteOf(run), run.suite, run.host)),
          namesake &&
            el("p", `${typed} is also the label of `, el("a", { href: instead }, `run ${namesake.number}`), "."),
        ]
      : el("p.muted", missing),
  );
}

const hasKnownBuild = (run) => Boolean(run.buildId ?? run.environment.onnxruntime);
const asksForCuda = (run) => resultsOf(run).some(({ group }) => ["cuda", "tensorrt"].includes(group.provider));

/** What differs between two runs, likeliest cause first. It follows `changes_between` in verdicts/builds.py. */
function changesBetween(a, b) {
  if (![a, b].every(hasKnownBuild)) return [];
  const [before, after] = [a, b].map((run) => new Map(run.environment.components.map((at) => report.components[at])));
  const runtime = [before, after].map((side) => side.get("onnxruntime"));
  const repeatsTheVersion = (change) =>
    change.component === "onnxruntime build"
      ? runtime[0] !== runtime[1]
      : change.component.startsWith("package onnxruntime") && change.before === runtime[0] && change.after === runtime[1];
  const bothAskForCuda = [a, b].every(asksForCuda);
  const isUnused = (name) => !bothAskForCuda && LOADED_ON_USE.includes(name) && !(before.get(name) && after.get(name));
  const change = (component, one, other) => ({ component, before: one ?? "none", after: other ?? "none" });
  const names = mergedInOrder([...before.keys()], [...after.keys()]);
  const software = names.filter((name) => !isUnused(name)).map((name) => change(name, before.get(name), after.get(name)));
  return [
    ...changesOfFiles(a, b),
    ...software.filter((each) => !repeatsTheVersion(each)),
    change("build", a.buildId, b.buildId),
  ].filter((each) => each.before !== each.after);
}

/** A name that only the second list has goes behind its neighbour there. */
function mergedInOrder(first, second) {
  const merged = [...first];
  second.forEach((name, place) => merged.includes(name) || merged.splice(merged.indexOf(second[place - 1]) + 1, 0, name));
  return merged;
}

/** Each run's changes since a baseline that both share, or null. A baseline has none since itself. */
function changesSinceSharedBaseline(a, b) {
  const [ofA, ofB] = [a, b].map((run) => baselinesOf(run).join());
  if (ofB === String(a.number)) return [[], b.changes];
  if (ofA === String(b.number)) return [a.changes, []];
  return ofA === ofB && Number(ofA) ? [a.changes, b.changes] : null;
}

/** The report knows a run's model files, inputs and revision only by how they differ from its baseline's. */
function changesOfFiles(a, b) {
  const sides = changesSinceSharedBaseline(a, b) ?? [[], []];
  const changed = sides.flat().filter((change) => ONLY_IN_CHANGES.test(change.component));
  return groupBy(changed, (change) => change.component).map(([{ component, before: inBaseline }]) => {
    const [before, after] = sides.map((side) => side.find((each) => each.component === component)?.after ?? inBaseline);
    return { component, before, after };
  });
}

function whatDiffers(a, b, changes) {
  const unknown = [a, b].find((run) => !hasKnownBuild(run));
  if (unknown) return section("What differs", null, el("p.card.empty", `The software of run ${unknown.number} isn't known.`));
  const command = el("code", `ortwatch compare '#${a.number}' '#${b.number}'`);
  const rest = changesSinceSharedBaseline(a, b) ? "For their outputs: " : "For their model files and outputs: ";
  return section(
    "What differs",
    [rest, command],
    changes.length ? differenceTable(changes, "A", "B") : el("p.card.empty", "Their software and hardware are the same."),
  );
}

function comparedFigures(a, b, changes, groups) {
  const [ofA, ofB] = [a, b].map((run) => resultsOf(run));
  const alike = (one, other, keys) => keys.every((key) => one.group[key] === other.group[key]);
  const counterpart = (result) =>
    ofA.find((other) => alike(result, other, ["title", "settings", "suite"])) ??
    ofA.find((other) => alike(result, other, ["title"]));
  const paired = ofB.map((after) => ({ group: after.group, before: counterpart(after), after }));
  const onlyInA = ofA.filter((before) => !paired.some((pair) => pair.before === before));
  const cases = [...paired, ...onlyInA.map((before) => ({ group: before.group, before }))].filter(
    ({ before, after }) => groups.includes(before?.group) || groups.includes(after?.group),
  );
  if (!cases.length) return section("Figures", null, el("p.card.empty", "Neither run has a result to show."));
  const judged = new Set(cases.filter((pair) => wasTimedAgainst(pair, changes)));
  const metrics = metricsIn([...ofA, ...ofB]);
  const [median, ...others] = metrics.map(metricColumn);
  const columns = ["Model", median, ...(judged.size ? ["Timed in turns"] : []), ...others];
  function row(pair) {
    const { before, after } = pair;
    if (before?.status !== "ok" || after?.status !== "ok") {
      const side = (result) =>
        !result ? "not run" : result.status === "ok" ? `${figure(result.p50)} ms` : statusBadge(result.status);
      const both = el("div", el("span.muted", side(before)), "→", side(after));
      return el("tr.not-run", modelCell(pair.group), el("td", { colspan: columns.length - 1 }, both));
    }
    const [first, ...rest] = metrics.map((metric) => comparedCell(before, after, metric));
    return el("tr", modelCell(pair.group), first, judged.size > 0 && el("td", judged.has(pair) && speedBadge(after)), rest);
  }
  const bodies = blocksOf(cases).map((block) =>
    el("tbody", blockTitle(block[0].group, cases, columns.length), block.map(row)),
  );
  const about = judged.size
    ? "A → B. Times from different runs often differ by 20%, so trust the column “Timed in turns”."
    : ["A → B. Times from different runs often differ by 20%. For a verdict: ", el("code", "ortwatch run --against")];
  return section("Figures", about, scrolling("Figures", el("table.results.compared", tableHead(columns), bodies)));
}

/** Whether B's own verdict on speed is one against A's build, with the same files. */
function wasTimedAgainst({ before, after }, changes) {
  if (!before || !["pairs", "identity"].includes(after?.compared_by)) return false;
  const { model } = after.group;
  const otherFiles = changes.some(({ component }) => [`model ${model}`, `inputs of ${model}`].includes(component));
  return !otherFiles && report.byNumber.get(after.baseline)?.buildId === before.run.buildId;
}

function comparedCell(before, after, metric) {
  const [one, other] = [before, after].map((result) => metricOf(result, metric));
  const ratio = one && other ? other / one : null;
  return el(
    "td.number",
    { "data-metric": metric.field },
    el("p", (one ?? other) !== null && el("span.muted", figureOf(one, metric), " → "), figureOf(other, metric)),
    ratio && el(Math.abs(ratio - 1) < NOTICEABLE ? "p.change.muted" : "p.change.noticeable", percent(ratio)),
  );
}

// Change points in words: when, by how much, and what changed there.

const stepBadge = (ratio, ...words) => (ratio > 1 ? badge("bad", "slower", words) : badge("good", "faster", words));

function stepSize(ratios) {
  const sizes = ratios.map((ratio) => Math.round(Math.abs(ratio - 1) * 100));
  const range = distinct([Math.min(...sizes), Math.max(...sizes)]).map(whole).join("–");
  return `${range}% ${ratios[0] > 1 ? "slower" : "faster"}`;
}

function stepCauses(steps, most) {
  const changes = distinct(steps.flatMap((step) => step.changes));
  const unknown = steps.every((step) => [step.run.purpose, step.previous.purpose].includes("imported"));
  return unknown ? el("p.muted", "Imported measurements don't say what changed.") : briefChanges(changes, most);
}

/** The steps that one run brought to one kind of hardware, newest first. */
function speedEvents(groups, keep) {
  const steps = groups.flatMap((group) => group.steps).filter((step) => keep(step.run));
  const events = groupBy(steps, (step) => [step.run.number, step.group.hardware, step.ratio > 1]);
  return events.sort(([a], [b]) => b.run.place - a.run.place || b.ratio - a.ratio);
}

function speedEvent(steps) {
  const [{ run, group, ratio }] = steps;
  const all = (key) => distinct(steps.map((step) => step.group[key]));
  const models = all("model");
  const shown = { track: group.track, hardware: group.hardware, step: run.number };
  return el(
    "li.event",
    el("div.event-head", stepBadge(ratio, stepSize(steps.map((step) => step.ratio))), el("span.muted", runLink(run, day(run.time)))),
    el("a.subject", { href: hrefWithFilters("latency", shown), title: models.join(", ") }, some(models, 2)),
    el("p.muted", dotted(group.hardware, all("provider").join(", "), `batch ${all("batch").sort((a, b) => a - b).join(", ")}`)),
    el("p.muted", dotted(group.track, buildName(run))),
    el("div.causes", stepCauses(steps, 2)),
  );
}

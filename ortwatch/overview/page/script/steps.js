// Change points in words: when, by how much, and what changed there.

const stepBadge = (ratio, ...words) => (ratio > 1 ? badge("bad", "slower", words) : badge("good", "faster", words));

function stepSize(ratios) {
  const sorted = [...ratios].sort((a, b) => Math.abs(a - 1) - Math.abs(b - 1));
  const ends = distinct([sorted[0], sorted.at(-1)].map((ratio) => percent(ratio).replace(/^[+−]/, "")));
  const range = ends.join(" to ").replace(/% to (?=\d+%)/, "–");
  return `${range} ${ratios[0] > 1 ? "slower" : "faster"}`;
}

function stepCauses(steps, most) {
  const changes = distinct(steps.flatMap((step) => step.changes));
  const unknown = steps.every((step) => [step.run.purpose, step.previous.purpose].includes("imported"));
  return unknown ? el("p.muted", "Imported measurements don't say what changed.") : briefChanges(changes, most);
}

/** The steps that one run brought in one direction, newest first. */
function speedEvents(groups, keep) {
  const steps = groups.flatMap((group) => group.steps).filter((step) => keep(step.run));
  const events = groupBy(steps, (step) => [step.run.number, step.ratio > 1]);
  return events.sort(([a], [b]) => b.run.place - a.run.place || b.ratio - a.ratio);
}

function speedEvent(steps) {
  const [{ run, ratio }] = steps;
  const all = (list, key) => distinct(list.map((step) => step.group[key]));
  const models = all(
    [...steps].sort((a, b) => Math.abs(Math.log(b.ratio)) - Math.abs(Math.log(a.ratio))),
    "model",
  );
  const where = groupBy(steps, ({ group }) => [group.provider, group.hardware]).map((list) => {
    const { provider, hardware } = list[0].group;
    return el(
      "p.muted",
      dotted(
        provider,
        hardware,
        `batch ${all(list, "batch")
          .sort((a, b) => a - b)
          .join(", ")}`,
      ),
    );
  });
  const span = steps.flatMap((step) => step.span);
  const [earliest, latest] = [Math.min(...span), Math.max(...span)];
  const when = earliest === latest ? `Build ${buildName(run)}` : `In one of the runs from ${earliest} to ${latest}`;
  const charts = hrefWithFilters("latency", { track: run.track, step: run.number });
  return el(
    "li.event",
    el("div.event-head", stepBadge(ratio, stepSize(steps.map((step) => step.ratio))), runLink(run, day(run.time))),
    el("p", el("a.subject", { href: charts, title: models.join(", ") }, some(models, 2)), ` on ${run.track}`),
    where,
    el("div.causes", el("p.muted", when), stepCauses(steps, 2)),
  );
}

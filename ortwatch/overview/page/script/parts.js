// What several views show. A state always has a shape and a word as well as a colour.

const VERDICTS = { pass: ["good", "pass", "Pass"], fail: ["bad", "fail", "Fail"], error: ["warn", "warning", "Error"] };
const SEVERITIES = { error: ["bad", "fail"], warning: ["warn", "warning"], info: ["muted", "info"] };

const badge = (tone, shape, ...words) => el(`span.badge.${tone}`, icon(shape), el("span", words));
const runLink = (run, words = `run ${run.number}`) => el("a", { href: runHref(run) }, words);
const ago = (time) => el("time", { title: moment(time) }, `${duration(report.made - time)} ago`);

/** Older measurements were never judged, so they have no verdict to show. */
const verdictBadge = (run) =>
  run.purpose === "imported" ? badge("muted", "none", "Not judged") : badge(...VERDICTS[run.verdict]);

function tagWords(run) {
  const marks = ["imported", "accepted", "excluded"].filter((mark) => run[mark]);
  return distinct(run.purpose === "tracked" ? marks : [run.purpose, ...marks]);
}

const tags = (run) => tagWords(run).map((word) => el(word === "accepted" ? "span.tag.accepted" : "span.tag", word));

/** Says in place of a figure that its case has failed since, with a link to the run that failed. */
const failedLink = (run) =>
  el("a", { href: runHref(run), title: `Run ${run.number}, ${moment(run.time)}` }, badge("bad", "fail", "Failed"));

/** Explains why a run has no results on this page. */
const withoutResults = (run) =>
  report.selection.length && !errorsOfWhole(run).length ? "No result is among those selected" : "Nothing was measured";

function heading(title, about, ...controls) {
  return el("div.heading", el("div", el("h1", { tabindex: -1 }, title), about && el("p.muted", about)), controls);
}

function section(title, about, ...content) {
  return el("section", el("div.section-title", el("h2", title), about && el("p.muted", about)), content);
}

function nothing(selection, what, otherwise) {
  if (!selection.isFiltered) return el("p.card.empty", otherwise);
  return el("p.card.empty", `No ${what} these filters. `, el("a", { href: href(readAddress().path) }, "Clear them"));
}

/** Links that set one key of the address. The first is the default. */
function switcher(label, name, choices) {
  const chosen = readAddress().query[name] ?? "";
  const links = choices.map(([value, words]) =>
    el(
      "a",
      {
        href: hrefHere({ [name]: value }),
        "aria-current": value === chosen && "true",
        "data-focus": `${name}=${value}`,
      },
      words,
    ),
  );
  return el("nav.switcher", { "aria-label": label }, links);
}

/** Puts the first items into `parent`, and returns a button that adds more. */
function paged(name, parent, items, size, draw) {
  let shown = 0;
  const button = el("button.button.more", { type: "button", click: showMore });
  function showUpTo(count) {
    parent.append(...items.slice(shown, count).map(draw));
    shown = Math.min(count, items.length);
    const left = items.length - shown;
    button.textContent = left > size ? `Show ${size} more (${whole(left)} left)` : `Show ${left} more`;
    button.hidden = !left;
  }
  function showMore() {
    const first = shown;
    showUpTo(shown + size);
    remember(name, shown);
    parent.children[first].querySelector("a")?.focus({ preventScroll: true });
  }
  showUpTo(remembered(name) ?? size);
  return button;
}

/** A table too wide for the screen scrolls by itself, also by keyboard. */
function scrolling(label, table) {
  return el("div.card.scrolls", { role: "region", "aria-label": label, tabindex: 0 }, table);
}

/** Each column is its title, or its title and a class. */
function tableHead(columns) {
  const cells = columns
    .map((column) => (Array.isArray(column) ? column : [column]))
    .map(([title, kind]) => el("th", { scope: "col", class: kind }, title));
  return el("thead", el("tr", cells));
}

function changeLine({ component, before, after }) {
  return el(
    "li",
    el("span.component", component),
    " ",
    el("span.versions", el("span.muted", before, " → "), el("b", after)),
  );
}

/** The likeliest causes. The build's id is left out when a likelier cause is known. */
function briefChanges(changes, most) {
  if (!changes.length) return el("p.muted", "Nothing changed in the build, the host or the files.");
  const telling = changes.filter((change, place) => !place || change.component !== "build");
  const rest = telling.slice(most);
  return [
    el("ul.changes", telling.slice(0, most).map(changeLine)),
    rest.length > 0 && el("details", el("summary", `${rest.length} more`), el("ul.changes", rest.map(changeLine))),
  ];
}

const errorsFirst = (findings) =>
  Object.keys(SEVERITIES).flatMap((kind) => findings.filter((each) => each.severity === kind));
/** A fix is a sentence, or else commands to paste. */
const fixText = ({ fix }) => fix && (/^[a-z#]/.test(fix) ? el("code.commands", fix) : el("span", fix));

function findingCodes(findings) {
  const said = errorsFirst(findings).filter((finding) => finding.severity !== "info");
  const code = ([finding]) => el(`code.${SEVERITIES[finding.severity][0]}`, { title: finding.message }, finding.code);
  return groupBy(said, (finding) => finding.code).map(code);
}

function speedBadge({ speed, ratio }) {
  const change = ratio ? ` ${percent(ratio)}` : "";
  if (speed === "slower") return badge("bad", "slower", `Slower${change}`);
  if (speed === "faster") return badge("good", "faster", `Faster${change}`);
  if (speed === "inconclusive") return badge("warn", "inconclusive", `Inconclusive${change}`);
  return el("span.muted", speed === "same" ? `Same${change}` : speed ? "No baseline" : "–");
}

// Keeps a page of the dashboard current. It shares the page's scope, and render.py defines `served` before it.

const POLL_MS = served.whole ? 5000 : 1000;
/** A reload waits until the reader has left the page alone for this long. */
const IDLE_MS = 5000;
const ANSWER_MS = 30000;
// A relative URL would inherit a user and password from the page's address, and `fetch` refuses those.
const STATUS_URL = new URL("status", location.origin + location.pathname);

const noticeText = el("span");
const notice = el(
  "p.selected",
  { id: "live", role: "status", hidden: true, style: "position: sticky; top: 0; z-index: 2; background: var(--card)" },
  noticeText,
  " ",
  el("button.button", { type: "button", click: reload }, "Reload"),
);
let lastInput = -Infinity;
let nextCheck;

function reload() {
  remember("scroll", scrollY);
  location.reload();
}

async function askStatus() {
  try {
    return await (await fetch(STATUS_URL, { signal: AbortSignal.timeout(ANSWER_MS) })).json();
  } catch {
    return { problem: "The dashboard doesn't answer." };
  }
}

/** Why this page isn't the whole history as it is now, or null if it is. */
function noticeOf({ version, made, problem }) {
  if (problem) return `This page may be out of date or incomplete. ${problem}`;
  if (version !== served.version) return "This page is out of date: the history has changed. It will update itself.";
  if (!served.whole) return "Every track's state is current. Older runs and changes in speed will appear shortly.";
  return made === served.made ? null : "The ages on this page may be out of date. It will update itself.";
}

function say(text) {
  notice.hidden = !text;
  if (text && text !== noticeText.textContent) noticeText.textContent = text;
}

/** The number of the run that the address names, if this page doesn't have that run with its results. */
function missingRun() {
  const { view, run } = readAddress();
  const isHere = report.byNumber.has(Number(run)) && !served.withoutResults.includes(Number(run));
  return view === "run" && !isHere ? run : null;
}

async function check() {
  if (document.hidden) return;
  if (!served.whole && missingRun())
    fill(main, heading(`Looking for run ${missingRun()}`, "It isn't among the latest runs, so this takes a moment."));
  const status = await askStatus();
  const hasChanged = !status.problem && status.version !== served.version;
  const isReplaced = Boolean(status.made) && (status.made !== served.made || !served.whole);
  const isIdle = performance.now() - lastInput > IDLE_MS && getSelection().isCollapsed;
  say(noticeOf(status));
  if (missingRun() ? hasChanged || isReplaced : isReplaced && isIdle) return reload();
  clearTimeout(nextCheck);
  nextCheck = setTimeout(check, POLL_MS);
}

function startChecking() {
  document.querySelector(".top").before(notice);
  say(noticeOf(served));
  for (const input of ["pointerdown", "pointermove", "keydown", "wheel"])
    addEventListener(input, () => (lastInput = performance.now()), { capture: true, passive: true });
  addEventListener("hashchange", check);
  document.addEventListener("visibilitychange", check);
  check();
}

// Steps are looked for in the whole history, so the Overview of the latest runs mustn't say that there are none.
if (!served.whole) speedEventList = () => el("p.card.empty", "The history is still being searched for them.");
new MutationObserver(startChecking).observe(document.body, { attributeFilter: ["data-ready"] });

// What is shown follows from the URL's fragment alone: `#latency?model=btsbot&since=30d`, or `#run/12`.

const FILTERS = ["track", "model", "provider", "batch", "hardware", "since", "until"];

function readAddress() {
  const { opensOn } = document.body.dataset;
  const fragment = location.hash.slice(1) || (opensOn ? `run/${opensOn}` : "overview");
  const [path, ...query] = fragment.split("?");
  const [view, run] = path.split("/");
  return { view, run, path, query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

function href(path, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#${path}${search && `?${search}`}`;
}

/** To another view, with the filters that are set now. */
function hrefWithFilters(path, changes = {}) {
  const { query } = readAddress();
  return href(path, { ...Object.fromEntries(FILTERS.map((name) => [name, query[name]])), ...changes });
}

function hrefHere(changes) {
  const { path, query } = readAddress();
  return href(path, { ...query, ...changes });
}

const runHref = (run) => hrefWithFilters(`run/${run.number}`);

function go(fragment) {
  remember("scroll", scrollY);
  location.hash = fragment;
}

/** How far a view was scrolled and unfolded is no part of a link, but Back should find it again. */
function remember(name, value) {
  history.replaceState({ ...history.state, [name]: value }, "");
}

const remembered = (name) => history.state?.[name];

// Numbers, times and lists in words. They follow report/wording.py.

const DAY = 86_400_000;
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const byName = new Intl.Collator("en", { numeric: true }).compare;
const distinct = (values) => [...new Set(values)];
/** Rounds an exact half to the even neighbour, as Python does for the commands. */
const rounded = (number) => (Math.abs(number % 1) === 0.5 ? 2 * Math.round(number / 2) : Math.round(number));
const whole = (number) => rounded(number).toLocaleString("en");
const counted = (number, noun, plural = `${noun}s`) => `${whole(number)} ${number === 1 ? noun : plural}`;
const dotted = (...parts) => parts.filter(Boolean).join(" · ");
const twoDigits = (number) => String(number).padStart(2, "0");

function figure(value) {
  if (value === null) return "–";
  if (value >= 100) return whole(value);
  const decimals = [100, 10, 1, 0.1].filter((limit) => value < limit).length;
  const isExactHalf = (value * 2 ** (decimals + 1)) % 2 === 1;
  return (isExactHalf ? rounded(value * 10 ** decimals) / 10 ** decimals : value).toFixed(decimals);
}

/** A metric without a unit is a share. */
const figureOf = (value, metric) => (metric.unit || value === null ? figure(value) : `${whole(value * 100)}%`);
const withUnit = (value, metric) => `${figureOf(value, metric)} ${metric.unit}`.trim();

function percent(ratio) {
  if (ratio >= 3) return `${ratio < 9.95 ? ratio.toFixed(1) : whole(Number(ratio.toPrecision(2)))} times`;
  const change = rounded((ratio - 1) * 100);
  return `${change < 0 ? "−" : "+"}${whole(Math.abs(change))}%`;
}

function day(time) {
  const date = new Date(time);
  return `${date.getDate()} ${MONTHS[date.getMonth()]} ${date.getFullYear()}`;
}

function moment(time) {
  const date = new Date(time);
  return `${day(time)}, ${twoDigits(date.getHours())}:${twoDigits(date.getMinutes())}`;
}

function duration(ms) {
  const hours = ms / 3_600_000;
  if (hours < 1) return counted(Math.max(1, Math.round(hours * 60)), "minute");
  if (hours < 48) return counted(Math.round(hours), "hour");
  const days = Math.round(hours / 24);
  if (days < 90) return counted(days, "day");
  return days < 730 ? counted(Math.round(days / 30.4), "month") : counted(Math.round(days / 365), "year");
}

function some(names, most) {
  if (names.length <= most + 1) return names.join(", ");
  return `${names.slice(0, most).join(", ")} and ${names.length - most} more`;
}

const buildName = (run) => run.label ?? run.buildId ?? "unknown build";
const caseDetails = (group) => dotted(group.provider, `batch ${group.batch}`, group.settings);

/** `Map.groupBy`, which browsers before 2024 lack. */
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = JSON.stringify(keyOf(item));
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return [...groups.values()];
}

export const UNLIMITED = 2147483647;

const whole = new Intl.NumberFormat("en");
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
let clockSkewMs = 0;

/** Ages go by the daemon's clock, since the browser's may be wrong. @param {string} instant */
export function setClock(instant) {
  clockSkewMs = Date.parse(instant) - Date.now();
}

export const now = () => Date.now() + clockSkewMs;

/** @param {number} value */
export const count = (value) => whole.format(value);

/** @param {number} value */
export const compact = (value) => brief.format(value);

/** @param {number} value */
export const limit = (value) => (value === UNLIMITED ? "unlimited" : count(value));

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Rounded down, so 100% means all, but not by the error in 1 - 0.9. @param {number} share From 0 to 1. */
export const percent = (share) => `${share < 1 ? Math.min(Math.floor(share * 100 + 1e-5), 99) : 100}%`;

/** Joins those that have a value. @param {unknown[]} parts */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

/** "TIMED_OUT" becomes "Timed out". @param {string} name */
export const words = (name) => name[0].toUpperCase() + name.slice(1).toLowerCase().replaceAll("_", " ");

/** @param {number} value @param {[number, string][]} units Largest first. */
function inUnits(value, units) {
  const [size, unit] = units.find(([least]) => value >= least) ?? units[units.length - 1];
  const scaled = value / size;
  return `${Number(scaled.toFixed(scaled < 1 ? 2 : scaled < 10 ? 1 : 0))} ${unit}`;
}

/** @type {[number, string][]} */
const TIME_UNITS = [[864e5, "d"], [36e5, "h"], [6e4, "min"], [1e3, "s"], [1, "ms"]];

/** For what someone has set, as in "1 d 1 h 30 s". @param {number} ms */
export function exactDuration(ms) {
  const parts = TIME_UNITS.map(([size, unit], index) =>
    `${Math.floor((ms % (TIME_UNITS[index - 1]?.[0] ?? Infinity)) / size)} ${unit}`);
  return parts.filter((part) => !part.startsWith("0")).join(" ") || "0 s";
}

/** For what was measured: from a minute up, its two largest units. @param {number} ms */
export function duration(ms) {
  const largest = TIME_UNITS.findIndex(([size]) => ms >= size);
  if (ms < 6e4) return inUnits(ms, TIME_UNITS);
  return exactDuration(ms - (ms % TIME_UNITS[largest + 1][0]));
}

/** @param {number} size */
export const bytes = (size) => inUnits(size, [[2 ** 30, "GB"], [2 ** 20, "MB"], [2 ** 10, "KB"], [1, "B"]]);

/** @param {string} instant */
export function relative(instant) {
  const ahead = Date.parse(instant) - now();
  const ms = Math.abs(ahead);
  const span = duration(ms - (ms % (ms < 6e4 ? 1e3 : 6e4)));
  return ms < 1e3 ? "now" : ahead > 0 ? `in ${span}` : `${span} ago`;
}

const timeOfDay = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const dayOfYear = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

/** In the browser's zone, with as much of the date as differs from today's. @param {string} instant */
export function clockTime(instant) {
  const [date, today] = [new Date(instant), new Date(now())];
  if (date.toDateString() === today.toDateString()) return timeOfDay.format(date);
  const year = date.getFullYear() === today.getFullYear() ? "" : ` ${date.getFullYear()}`;
  return `${dayOfYear.format(date)}${year}, ${timeOfDay.format(date)}`;
}

/** The daemon's own sentence, with its instants and states as the page writes them. @param {string} text */
export const readable = (text) => text
  .replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, (instant) => (Date.parse(instant) ? clockTime(instant) : instant))
  .replace(/(?<=\bis )(QUEUED|RUNNING|WAITING|TIMED_OUT|(SCHEDUL|SUCCEED|FAIL|CANCELL|DISCARD)ED)\b/g,
    (state) => words(state).toLowerCase());

/** Unknown if its daemon died under it. @param {Attempt} attempt */
export function endOf({ finishedAt, outcome }) {
  return finishedAt ? Date.parse(finishedAt) : outcome === "RUNNING" ? now() : undefined;
}

/** @param {Attempt | undefined} attempt */
export function runTime(attempt) {
  const end = attempt && endOf(attempt);
  return end && attempt.startedAt ? duration(Math.max(end - Date.parse(attempt.startedAt), 0)) : "";
}

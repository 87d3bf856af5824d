export const UNLIMITED = 2147483647;

const whole = new Intl.NumberFormat("en");
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
let clockSkewMs = 0;

/** Ages go by the daemon's clock, since the browser's may be wrong. @param {string} instant */
export function setClock(instant) {
  clockSkewMs = Date.parse(instant) - Date.now();
}

const now = () => Date.now() + clockSkewMs;

/** @param {number} value */
export const count = (value) => whole.format(value);

/** @param {number} value */
export const compact = (value) => brief.format(value);

/** @param {number} value */
export const limit = (value) => (value === UNLIMITED ? "unlimited" : count(value));

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** "TIMED_OUT" becomes "Timed out". @param {string} name */
export const words = (name) => name[0].toUpperCase() + name.slice(1).toLowerCase().replaceAll("_", " ");

/** @param {number} value @param {[number, string][]} units Largest first. */
function inUnits(value, units) {
  const [size, unit] = units.find(([least]) => value >= least) ?? units[units.length - 1];
  const scaled = value / size;
  return `${Number(scaled.toFixed(scaled < 1 ? 2 : scaled < 10 ? 1 : 0))} ${unit}`;
}

/** @param {number} ms */
export const duration = (ms) => inUnits(ms, [[864e5, "d"], [36e5, "h"], [6e4, "min"], [1e3, "s"], [1, "ms"]]);

/** @param {number} size */
export const bytes = (size) => inUnits(size, [[2 ** 30, "GB"], [2 ** 20, "MB"], [2 ** 10, "KB"], [1, "B"]]);

/** @param {string} instant */
export function relative(instant) {
  const ms = Math.trunc((Date.parse(instant) - now()) / 1000) * 1000;
  return ms === 0 ? "now" : ms > 0 ? `in ${duration(ms)}` : `${duration(-ms)} ago`;
}

/** Unknown if its daemon died under it. @param {Attempt} attempt */
export function endOf({ finishedAt, outcome }) {
  return finishedAt ? Date.parse(finishedAt) : outcome === "RUNNING" ? now() : undefined;
}

/** @param {Attempt | undefined} attempt */
export function runTime(attempt) {
  const end = attempt && endOf(attempt);
  return end && attempt.startedAt ? duration(Math.max(end - Date.parse(attempt.startedAt), 0)) : "";
}

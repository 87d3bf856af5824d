import { h } from "./dom.js";
import { clockTime, percent, relative, words } from "./format.js";

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["SUCCEEDED", "SUCCESS", "LOADED", "UP", "ALIVE"],
  bad: ["FAILED", "TIMED_OUT", "ERROR", "DOWN", "SILENT", "UNREACHABLE", "REJECTING", "HELD"],
  warn: ["WAITING", "PAUSED", "DRAINING", "INTERRUPTED", "DISCARDED", "OUT_OF_SERVICE", "FULL", "OUTDATED",
    "SUSPENDED"],
  busy: ["RUNNING", "STARTED", "STARTING"],
};

/** @param {string} state */
export const tone = (state) => Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "plain";

/** @param {string} state */
export const badge = (state) => h(`span.badge.${tone(state)}`, {}, words(state));

/** @param {string | null | undefined} instant */
export const when = (instant) => instant &&
  h("time", { datetime: instant, title: instant }, relative(instant), " ", h("small", {}, clockTime(instant)));

/** @param {string} id */
export const taskAddress = (id) => `#/tasks/${encodeURIComponent(id)}`;

/** @param {string} id */
export const taskLink = (id) => h("a.mono", { href: taskAddress(id) }, id);

/** @param {Record<string, string>} filter */
export const tasksAddress = (filter) => `#/tasks?${new URLSearchParams(filter)}`;

/** @param {string} text @param {Record<string, string>} filter */
export const filterLink = (text, filter) => h("a", { href: tasksAddress(filter) }, text);

/** @param {string} text @param {(click: MouseEvent) => unknown} onclick @param {Record<string, any>} props */
export const button = (text, onclick, props = {}) => h("button", { type: "button", onclick, ...props }, text);

/** @param {Child} title @param {Child[]} tools */
export const heading = (title, ...tools) => h("div.heading", {}, h("h1", {}, title), h("div.tools", {}, tools));

/** @param {string} kind @param {string} title @param {Child} [text] */
export function notice(kind, title, text) {
  const role = kind === "bad" ? "alert" : undefined;
  return h(`div.notice.${kind}`, { key: title, role }, h("strong", {}, title), text && h("p", {}, text));
}

/** @param {Child[]} text */
export const empty = (...text) => h("p.empty", {}, text);

/** @param {string} title @param {Child} content @param {Child[]} tools */
export function card(title, content, ...tools) {
  const header = h("header", {}, h("h2", {}, title), h("div.tools", {}, tools));
  return h("section.card", { key: title, "aria-label": title }, header, content);
}

/** @param {number} share From 0 to 1. */
const progressBar = (share) =>
  h("span.progress", {}, h("progress", { value: share, "aria-label": "Progress" }), percent(share));

/** A bar in parts. @param {{ tone: string, share: number, title?: string }[]} parts Shares of the whole bar. */
export const meter = (parts) => h("span.meter", { "aria-hidden": "true" }, parts.map((part) =>
  part.share > 0 && h(`span.${part.tone}`, { title: part.title, style: { "--share": part.share } })));

/** @param {Task} task */
export const progress = (task) =>
  (task.state === "RUNNING" && task.progress !== undefined ? progressBar(task.progress) : null);

/** Leaves out those without a value. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h("dl.facts", {},
    known.map(([name, value]) => h("div", { key: name }, h("dt", {}, name), h("dd", {}, value))));
}

/** For a dialog: what an action does, how long it lasts and where. @param {[string, Child][]} pairs */
export const terms = (pairs) => h("div.terms", {}, facts(pairs));

/**
 * On a phone each row becomes a block, whose cells show their `data-label`.
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string | number} keyOf
 * @param {Record<string, (row: Row) => Child>} columns
 */
export function table(rows, keyOf, columns) {
  const cells = (/** @type {Row} */ row) =>
    Object.entries(columns).map(([name, cell]) => h("td", { "data-label": name }, cell(row)));
  return h("div.rows", {}, h("table", {},
    h("thead", {}, h("tr", {},
      Object.keys(columns).map((name) => h("th", { scope: "col", "data-label": name }, name)))),
    h("tbody", {}, rows.map((row) => h("tr", { key: keyOf(row) }, cells(row))))));
}

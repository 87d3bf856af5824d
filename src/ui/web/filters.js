// The filter lives in the address, and each keystroke is written there. So the boxes, the tabs, the list and the
// actions cannot disagree about it, a search can be bookmarked, and Back works.

import { Refusal } from "./api.js";
import { h, redraw, refresh } from "./dom.js";
import { button } from "./widgets.js";

const TYPING_PAUSE_MS = 250;
const PAGING = ["cursor", "page"];
const SPANS = ["15m", "1h", "24h", "7d"];
/** @type {Record<string, number>} */
const UNIT_MS = { ms: 1, s: 1e3, m: 6e4, h: 36e5, d: 864e5 };

/**
 * Spaces count in an `exact` one. On a phone, a `rare` one shows only on request or when it is filled in.
 * @type {Record<string, { label: string, hint?: string, exact?: boolean, rare?: boolean, choices?: string[] }>}
 */
const BOXES = {
  type: { label: "Type" },
  key: { label: "Key", exact: true, rare: true },
  context: { label: "Context", hint: "name=value", rare: true },
  error: { label: "Error", hint: "contains", exact: true },
  since: { label: "Since", hint: "1h, or a time", rare: true, choices: SPANS },
  until: { label: "Until", hint: "1h, or a time", rare: true, choices: SPANS },
  executor: { label: "Executor", rare: true },
  group: { label: "Group", exact: true, rare: true },
  schedule: { label: "Schedule", rare: true },
  batch: { label: "Batch", rare: true },
  parent: { label: "Parent", rare: true },
};

let typingTimer = 0;
/** The box that the latest entry of the history was made for. */
let typingIn = "";
let expanded = false;
addEventListener("hashchange", () => (typingIn = ""));

/** @param {string} name */
export const labelOf = (name) => BOXES[name]?.label ?? name;

/** As typed. An unknown name stays, so that the daemon refuses it rather than match more. @returns {Filter} */
export function readFilter() {
  const query = new URLSearchParams(location.hash.replace(/^[^?]*/, ""));
  return Object.fromEntries([...query].filter(([name, value]) => value && !PAGING.includes(name)));
}

/** The first page of the present list, with these changes to its filter. @param {Filter} changes */
export function addressWith(changes) {
  const entries = Object.entries({ ...readFilter(), ...changes }).filter(([, value]) => value);
  return `${location.hash.split("?")[0]}${entries.length ? "?" : ""}${new URLSearchParams(entries)}`;
}

/** NaN if it is none. @param {string} text */
function parseDuration(text) {
  const parts = [...text.matchAll(/(\d+(?:\.\d+)?) *(ms|s|m|h|d) */gy)];
  if (parts.map(([part]) => part).join("") !== text) return NaN;
  return parts.reduce((sum, [, number, unit]) => sum + Number(number) * UNIT_MS[unit], 0);
}

/** A date, a time of today or both, in the browser's zone, or NaN. @param {string} text @param {number} now */
function parseLocalTime(text, now) {
  const today = new Date(now - new Date(now).getTimezoneOffset() * UNIT_MS.m).toISOString().slice(0, 10);
  const [whole, day = today, time = "00:00"] = text.match(/^(\d{4}-\d\d-\d\d)?[ T]?(\d\d:\d\d\S*)?$/) ?? [];
  // Date would take 30 February for a day in March.
  return whole && new Date(day).toJSON()?.startsWith(day) ? Date.parse(`${day}T${time}`) : NaN;
}

/** @param {string} label @param {string} text @param {number} now */
function parseTime(label, text, now) {
  const time = now - parseDuration(text) || parseLocalTime(text, now);
  if (time > 0) return new Date(time).toISOString();
  throw new Refusal(400, `${label}: write how long ago, such as 1h30m, or a time, such as 18:30 or 2030-01-02 18:30.`);
}

/**
 * As the daemon takes it, with its times fixed. A half-written box is refused, not left out.
 * @param {Filter} filter @param {number} now
 * @returns {Filter}
 */
export function resolveFilter(filter, now) {
  const entries = Object.entries(filter).map(([name, typed]) => [name, BOXES[name]?.exact ? typed : typed.trim()]);
  return Object.fromEntries(entries.filter(([, value]) => value).map(([name, value]) => {
    if (name === "since" || name === "until") return [name, parseTime(labelOf(name), value, now)];
    if (name !== "context") return [name, value];
    const pair = value.match(/^([^=]+?) *= *(.+)$/);
    if (!pair) throw new Refusal(400, "Context: write a name and its value, such as order=1234.");
    return [`context.${pair[1]}`, pair[2]];
  }));
}

/** @param {string} label @param {Record<string, any>} props @param {Child} [more] */
export const box = (label, props, more) => h("label.box", { key: props.name }, h("span", {}, label),
  h("input", { autocapitalize: "off", autocomplete: "off", spellcheck: "false", ...props }), more);

/** @param {string} name @param {string} label @param {string} [hint] @param {string[]} [choices] */
export function filterBox(name, label, hint, choices) {
  /** @param {{ target: HTMLInputElement }} event */
  function oninput({ target }) {
    history[typingIn === name ? "replaceState" : "pushState"](null, "", addressWith({ [name]: target.value }));
    typingIn = name;
    redraw();
    clearTimeout(typingTimer);
    typingTimer = setTimeout(refresh, TYPING_PAUSE_MS);
  }
  const list = choices && `${name}-choices`;
  return box(label, { name, list, oninput, placeholder: hint ?? "any", value: readFilter()[name] ?? "" },
    choices && h("datalist", { id: list }, choices.map((value) => h("option", { value }))));
}

/** @param {Record<string, string[]>} suggestions By box. @param {Child} [last] One more box. */
export function filterBar(suggestions, last) {
  const filter = readFilter();
  const boxless = Object.keys(filter).filter((name) => !Object.hasOwn(BOXES, name) && name !== "state");
  const toggle = () => {
    expanded = !expanded;
    redraw();
  };
  return h("div.search", { role: "search" },
    h("div.filters", {}, Object.entries(BOXES).map(([name, { label, hint, rare, choices }]) =>
      h("div", { key: name, "data-rare": Boolean(rare && !expanded && !filter[name]) },
        filterBox(name, label, hint, choices ?? suggestions[name]))), last),
    h("div.chips", {},
      button(expanded ? "Fewer filters" : "More filters", toggle, { "aria-expanded": String(expanded) }),
      boxless.map((name) => h("a.badge.busy", { href: addressWith({ [name]: "" }), title: "Remove this filter" },
        name === "cause" ? "One cause of failure" : `${name}: ${filter[name]}`, " ×")),
      Object.keys(filter).length > 0 && h("a", { href: location.hash.split("?")[0] }, "Clear filters")));
}

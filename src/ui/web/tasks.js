// The listing. Its filter and page live in the address, so they can be bookmarked and Back works.

import { get, keepRefusal, post } from "./api.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { plural, runTime, words } from "./format.js";
import { ACTIONS, actionButton } from "./task.js";
import {
  badge, button, empty, facts, heading, notice, progress, table, taskLink, tasksAddress, when,
} from "./widgets.js";

const PAGE_SIZE = 50;
const STATES = [...ACTIONS.cancel.states, "SUCCEEDED", ...ACTIONS.retry.states];
const FILTERS = ["state", "type", "executor", "batch"];

/** @typedef {{ tasks: Task[], next: string | null }} Listing */
/** @type {{ search: string, listing: Listing } | undefined} */
let shown;
/** The cursor of the page before each page that has been reached. @type {Map<string, string>} */
const newerCursors = new Map();

function isAimedAt() {
  return document.querySelector(`.listing tbody :focus-visible${
    matchMedia("(hover: hover)").matches ? ", .listing tbody:hover" : ""}`) !== null;
}

/**
 * While the user aims at a row, rows keep their places, so that a click cannot hit another task.
 * @param {string} search @param {Listing} fresh
 */
function steady(search, fresh) {
  const before = shown?.search === search && isAimedAt() ? shown.listing : fresh;
  const tasks = before.tasks.map((task) => fresh.tasks.find(({ id }) => id === task.id) ?? task);
  shown = { search, listing: { tasks, next: before.next } };
  return { ...shown.listing, held: before !== fresh };
}

/** A held row may have left the page that is fetched, so an action's answer updates it. @param {Task} changed */
function updateRow(changed) {
  if (shown) shown.listing.tasks = shown.listing.tasks.map((task) => (task.id === changed.id ? changed : task));
}

/** @param {Record<string, string>} filter @param {Record<string, string>} changes */
function go(filter, changes) {
  const entries = Object.entries({ ...filter, ...changes }).filter(([, value]) => value);
  location.hash = tasksAddress(Object.fromEntries(entries));
}

/** @param {Record<string, string>} filter @param {Record<string, string[]>} suggestions */
function filterBar(filter, suggestions) {
  const field = (/** @type {string} */ name) => ({
    name, value: filter[name] ?? "",
    onchange: (/** @type {{ target: HTMLInputElement }} */ { target }) => go(filter, { [name]: target.value.trim() }),
  });
  const states = [...new Set([...STATES, filter.state ?? STATES[0]])];
  return h("div.filters", { role: "search" },
    h("label", {}, "State", h("select", field("state"), h("option", { value: "" }, "Any"),
      states.map((state) => h("option", { key: state, value: state }, words(state))))),
    FILTERS.slice(1).map((name) => h("label", {}, words(name),
      h("input", { ...field(name), list: `${name}-names`, placeholder: "Any", autocapitalize: "off" }),
      h("datalist", { id: `${name}-names` }, suggestions[name]?.map((value) => h("option", { value }))))),
    h("a", { href: "#/tasks" }, "Clear"));
}

/** @param {keyof ACTIONS} name @param {Record<string, string>} filter */
function bulkButton(name, filter) {
  const { verb, done, states, scope } = ACTIONS[name];
  const filtered = Object.keys(filter).length > 0;
  const applies = filtered && (filter.state?.split(",") ?? states).some((state) => states.includes(state));
  const explanation = [h("p", {}, `This takes every ${scope} task that matches, on all pages.`),
    facts(Object.entries(filter).map(([key, value]) => [words(key), value]))];
  const confirm = () => ask(`${verb} all matching tasks?`, explanation, `${verb} tasks`, async () =>
    `${done} ${plural((await post(`/tasks/${name}?${new URLSearchParams(filter)}`)).count, "task")}.`);
  return button(`${verb} matching`, confirm, { disabled: !applies, title: !filtered && "Choose a filter first" });
}

/** @param {Session} session @param {Task[]} tasks */
function taskTable(session, tasks) {
  const note = (/** @type {string | undefined} */ text) => text && h("span.clipped", { title: text }, text);
  return table(tasks, (task) => task.id, {
    Task: (task) => taskLink(task.id),
    State: (task) => badge(task.state),
    Type: (task) => task.type,
    Executor: (task) => task.executor,
    Submitted: (task) => when(task.submittedAt),
    Attempts: (task) => task.attempts.at(-1)?.number,
    Ran: (task) => runTime(task.attempts.at(-1)),
    Note: (task) => progress(task) ?? note(task.reason ?? task.error),
    ...(session.admin && { Action: (/** @type {Task} */ task) => actionButton(task, updateRow) }),
  });
}

/** @type {Page} */
export async function tasksPage({ session, pools, query }) {
  const filter = Object.fromEntries([...query].filter(([name, value]) => FILTERS.includes(name) && value));
  const cursor = query.get("cursor") ?? "";
  const search = String(new URLSearchParams({ ...filter, ...(cursor && { cursor }), limit: String(PAGE_SIZE) }));
  /** @type {[Listing | Error, { types: { name: string }[] }]} */
  const [answer, { types }] = await Promise.all([get(`/tasks?${search}`).catch(keepRefusal), get("/types")]);
  const { tasks, next, held } = steady(search, answer instanceof Error ? { tasks: [], next: null } : answer);
  if (next) newerCursors.set(next, cursor);
  const suggestions = {
    type: types.map(({ name }) => name),
    executor: pools instanceof Error ? [] : pools.executors.map(({ name }) => name),
  };
  const pager = (/** @type {string} */ text, /** @type {string | null} */ to) =>
    button(text, () => to !== null && go(filter, { cursor: to }), { "aria-disabled": String(to === null) });
  return () => [
    heading("Tasks", session.admin && [bulkButton("retry", filter), bulkButton("cancel", filter)]),
    filterBar(filter, suggestions),
    answer instanceof Error ? notice("bad", answer.message) : h("section.card.listing", {},
      tasks.length ? taskTable(session, tasks) : empty("No tasks match."),
      h("footer", {},
        h("span.muted", {}, plural(tasks.length, "task"), held ? ", held in place for you" : ", newest first"),
        h("div.tools", {}, pager("Newer", cursor ? (newerCursors.get(cursor) ?? "") : null), pager("Older", next)))),
  ];
}

// The listing. Its filter and page live in the address, so they can be bookmarked and Back works.

import { get, keepRefusal, post } from "./api.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { compact, count, duration, plural, runTime, words } from "./format.js";
import { ACTIONS, cancelOrRetry } from "./task.js";
import {
  badge, button, card, empty, facts, heading, notice, progress, progressBar, table, taskAddress, taskLink,
  tasksAddress, tone, when,
} from "./widgets.js";

const PAGE_SIZE = 50;
/** A listing is read again only after this many times as long as its search took. */
const REST_FACTOR = 50;
const NOTABLE_REST_MS = 3000;
const LONGEST_REST_MS = 20000;
const STATES = [...ACTIONS.cancel.states, "SUCCEEDED", ...ACTIONS.retry.states];
const FILTERS = ["state", "type", "executor", "batch"];

/** @typedef {{ tasks: Task[], next: string | null }} Listing */
/** @type {{ search: string, listing: Listing } | undefined} */
let shown;
/** The cursor of the page before each page that has been reached. @type {Map<string, string>} */
const newerCursors = new Map();

/** @typedef {{ answer: Listing | Error, types: string[], batch?: Batch | Error, restMs: number }} Reading */
/** @type {{ search: string, until: number, reading?: Reading } | undefined} */
let resting;
for (const cause of ["refresh", "hashchange"]) addEventListener(cause, () => (resting = undefined));

/**
 * A filter that few of many tasks match makes the daemon search for long, so it is not asked every second.
 * @param {string} search @param {string | undefined} batchId @returns {Promise<Reading>}
 */
async function read(search, batchId) {
  if (resting?.reading && resting.search === search && performance.now() < resting.until) return resting.reading;
  // Kept from the start, so that an action meanwhile discards this reading too.
  const rest = (resting = { search, until: 0 });
  const searched = Promise.all([get(`/tasks?${search}`).catch(keepRefusal),
    batchId && get(`/batches/${encodeURIComponent(batchId)}`).catch(keepRefusal)]);
  // The types need no search, so their arrival marks what the network alone takes.
  /** @type {Promise<{ types: { name: string }[], at: number }>} */
  const named = get("/types").then(({ types }) => ({ types, at: performance.now() }));
  const [[answer, batch], { types, at }] = await Promise.all([searched, named]);
  const restMs = Math.min((performance.now() - at) * REST_FACTOR, LONGEST_REST_MS);
  const reading = { answer, batch, restMs, types: types.map(({ name }) => name) };
  Object.assign(rest, { reading, until: performance.now() + restMs });
  return reading;
}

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
function changedAddress(filter, changes) {
  return tasksAddress(Object.fromEntries(Object.entries({ ...filter, ...changes }).filter(([, value]) => value)));
}

/** @param {Record<string, string>} filter @param {Record<string, string>} changes */
function go(filter, changes) {
  location.hash = changedAddress(filter, changes);
}

/** @param {Record<string, string>} filter @param {Record<string, number>} counts For the states that have one. */
function stateTabs(filter, counts) {
  const chosen = (filter.state ?? "").toUpperCase().split(",");
  return h("nav.states", { "aria-label": "States" }, ["", ...STATES].map((state) =>
    h("a", { href: changedAddress(filter, { state }), "aria-current": chosen.includes(state) && "true" },
      state ? words(state) : "All", counts[state] > 0 && h(`span.badge.${tone(state)}`, {}, compact(counts[state])))));
}

/** @param {Record<string, string>} filter @param {Record<string, string[]>} suggestions */
function filterBar(filter, suggestions) {
  /** @type {(name: string, value: string, onchange: (typed: string) => void, props: object) => Tag} */
  const field = (name, value, onchange, props) => h("input", {
    name, value, autocapitalize: "off", spellcheck: "false", ...props,
    onchange: (/** @type {{ target: HTMLInputElement }} */ { target }) => onchange(target.value.trim()),
  });
  return h("div.filters", { role: "search" },
    FILTERS.slice(1).map((name) => h("label", {}, words(name),
      field(name, filter[name] ?? "", (typed) => go(filter, { [name]: typed }),
        { list: `${name}-names`, placeholder: "Any" }),
      h("datalist", { id: `${name}-names` }, suggestions[name]?.map((value) => h("option", { value }))))),
    h("label", {}, "Open by id", field("id", "", (id) => location.assign(taskAddress(id)), {})),
    Object.keys(filter).length > 0 && h("a", { href: "#/tasks" }, "Clear filters"));
}

/** @param {Batch} batch */
function batchCard({ id, total, states }) {
  const unfinished = ACTIONS.cancel.states.reduce((sum, state) => sum + (states[state] ?? 0), 0);
  /** @type {[string, Child][]} */
  const counts = STATES.map((state) => [words(state), states[state] > 0 && count(states[state])]);
  return card(`Batch ${id}`, facts([["Total", count(total)], ...counts]), progressBar(1 - unfinished / (total || 1)));
}

/** @param {keyof ACTIONS} name @param {Record<string, string>} filter */
function bulkButton(name, filter) {
  const { verb, done, states, scope } = ACTIONS[name];
  const filtered = Object.keys(filter).length > 0;
  const applies = filtered && (filter.state?.toUpperCase().split(",") ?? states).some((one) => states.includes(one));
  const taken = filter.state?.toUpperCase().split(",").filter((one) => states.includes(one)).join(" or ") ?? scope;
  const explanation = [h("p", {}, `This takes every ${taken} task that matches, on all pages.`),
    facts(Object.entries(filter).map(([key, value]) => [words(key), value]))];
  const confirm = () => ask(`${verb} all matching tasks?`, explanation, `${verb} tasks`, async () => {
    const { count: changed, stopped } = await post(`/tasks/${name}?${new URLSearchParams(filter)}`);
    return `${done} ${plural(changed, "task")}${stopped ? `, and then stopped: ${stopped}` : "."}`;
  });
  return button(`${verb} matching`, confirm, { disabled: !applies, title: !filtered && "Choose a filter first" });
}

/** @param {Task} task */
function note({ state, dueAt, reason, error, attempts }) {
  const due = state === "SCHEDULED" && dueAt && [attempts.length ? "retry " : "due ", when(dueAt)];
  const text = reason ?? error;
  return text && h("span.clipped", { title: text }, due || text);
}

/** @param {Session} session @param {Task[]} tasks */
function taskTable(session, tasks) {
  return table(tasks, (task) => task.id, {
    Task: (task) => taskLink(task.id),
    State: (task) => badge(task.state),
    Type: (task) => task.type,
    Executor: (task) => task.executor,
    Submitted: (task) => when(task.submittedAt),
    Attempts: (task) => task.attempts.at(-1)?.number,
    Ran: (task) => runTime(task.attempts.at(-1)),
    Note: (task) => progress(task) ?? note(task),
    ...(session.admin && { Action: (/** @type {Task} */ task) => cancelOrRetry(task, updateRow) }),
  });
}

/** @type {Page} */
export async function tasksPage({ session, pools, query }) {
  const filter = Object.fromEntries([...query].filter(([name, value]) => FILTERS.includes(name) && value));
  const cursor = query.get("cursor") ?? "";
  const search = String(new URLSearchParams({ ...filter, ...(cursor && { cursor }), limit: String(PAGE_SIZE) }));
  const { answer, types, batch, restMs } = await read(search, filter.batch);
  // The daemon's counts are of all tasks, so beside another filter they would mislead.
  const counts = pools instanceof Error || FILTERS.slice(1).some((name) => filter[name]) ? {} : pools.unfinished;
  const { tasks, next, held } = steady(search, answer instanceof Error ? { tasks: [], next: null } : answer);
  if (next) newerCursors.set(next, cursor);
  const suggestions = { type: types, executor: pools instanceof Error ? [] : pools.executors.map(({ name }) => name) };
  const pager = (/** @type {string} */ text, /** @type {string | null} */ to) =>
    button(text, () => to !== null && go(filter, { cursor: to }), { "aria-disabled": String(to === null) });
  return () => [
    heading("Tasks", session.admin && [bulkButton("retry", filter), bulkButton("cancel", filter)]),
    filterBar(filter, suggestions),
    batch && !(batch instanceof Error) && batchCard(batch),
    h("section.card.listing", {}, stateTabs(filter, counts),
      answer instanceof Error ? notice("bad", answer.message)
        : tasks.length ? taskTable(session, tasks) : empty("No tasks match."),
      h("footer", {},
        h("span.muted", {}, plural(tasks.length, "task"), held ? ", held in place for you" : ", newest first",
          restMs >= NOTABLE_REST_MS && `. The search is slow, so it is repeated every ${duration(restMs)}.`),
        h("div.tools", {}, pager("Newer", cursor ? (newerCursors.get(cursor) ?? "") : null), pager("Older", next)))),
  ];
}

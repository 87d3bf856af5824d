// The list of tasks.

import { UNFINISHED, UNSUCCESSFUL, bulkButton, cancelOrRetry, countTasks, describeTotal } from "./actions.js";
import { Refusal, get, keepRefusal } from "./api.js";
import { h, redraw } from "./dom.js";
import { addressWith, box, filterBar, readFilter, resolveFilter } from "./filters.js";
import { compact, count, dotted, duration, now, percent, readable, runTime, words } from "./format.js";
import { isAimingAtRow, paced } from "./live.js";
import { pager } from "./pager.js";
import {
  badge, card, empty, heading, meter, notice, progress, table, taskAddress, taskLink, tone, when,
} from "./widgets.js";

const PAGE_SIZE = 50;
const NOTABLE_REST_MS = 3000;
const STATES = [...UNFINISHED, "SUCCEEDED", ...UNSUCCESSFUL];

const readListing = paced();
const readStateCounts = paced();

/** @typedef {{ tasks: Task[], next: string | null, partial?: boolean }} Listing */
/** What is on the screen, and for which address. @type {{ address: string, listing: Listing } | undefined} */
let shown;
/** For the address without its state. @type {{ address: string, counts: Record<string, Total> } | undefined} */
let tabs;
addEventListener("signout", () => (shown = tabs = undefined));

/** @param {Context} context @returns {Promise<Record<string, string[]>>} */
export async function readSuggestions({ pools }) {
  const names = (/** @type {{ name: string }[]} */ list) => list.map(({ name }) => name);
  return { type: names((await get("/types")).types), executor: pools instanceof Error ? [] : names(pools.executors) };
}

/** @param {Session} session @param {Filter} filter @param {string | null} cursor */
async function search(session, filter, cursor) {
  const query = resolveFilter(filter, now());
  const options = { limit: String(PAGE_SIZE), ...(cursor && { cursor }), ...(session.admin && { preview: "true" }) };
  /** @type {[Listing, Total, Batch | Refusal | ""]} */
  const [listing, total, batch] = await Promise.all([
    get(`/tasks?${new URLSearchParams({ ...query, ...options })}`), countTasks(query),
    query.batch ? get(`/batches/${encodeURIComponent(query.batch)}`).catch(keepRefusal) : ""]);
  // Two answers may differ by a moment, and a list that is whole is its own count.
  const whole = !cursor && !listing.next && !listing.partial;
  return { listing, batch, total: whole ? { count: listing.tasks.length } : total };
}

/** One at a time and in the background, so that the list need not wait for them. */
async function countStates() {
  const address = addressWith({ state: "" });
  const { counts } = await readStateCounts(address, async () => {
    const query = resolveFilter(readFilter(), now());
    /** @type {Record<string, Total>} */
    const found = {};
    for (const state of STATES)
      if (address === addressWith({ state: "" })) found[state] = await countTasks({ ...query, state });
    return { counts: found };
  });
  if (address !== addressWith({ state: "" })) return;
  tabs = { address, counts };
  redraw();
}

/**
 * While the user aims at a row, rows keep their places, so that a click cannot hit another task. Those that have
 * left the page meanwhile are read one by one.
 * @param {Listing} before @param {Listing} fresh @returns {Promise<Listing>}
 */
async function inPlace(before, fresh) {
  const tasks = await Promise.all(before.tasks.map(async (task) => {
    /** @type {Task | Refusal} */
    const latest = fresh.tasks.find(({ id }) => id === task.id) ??
      (["SUCCEEDED", "GONE"].includes(task.state) ? task : await get(`/tasks/${task.id}`).catch(keepRefusal));
    const { preview, previewTruncated } = task;
    if (!(latest instanceof Refusal)) return { preview, previewTruncated, ...latest };
    return latest.status === 404 ? { ...task, state: "GONE", reason: "Erased, or no longer kept" } : task;
  }));
  return { ...before, tasks };
}

/** @param {Total | undefined} total That of the list, which is fresher than the other tabs'. */
function stateTabs(total) {
  const chosen = (readFilter().state ?? "").toUpperCase();
  const counts = tabs?.address === addressWith({ state: "" }) ? tabs.counts : {};
  return h("nav.states", { "aria-label": "States" }, ["", ...STATES].map((state) => {
    const { count: number = 0, partial = false } = (state && state === chosen && total) || counts[state] || {};
    return h("a", { href: addressWith({ state }), "aria-current": chosen.split(",").includes(state) && "true" },
      state ? words(state) : "All", number > 0 &&
        h(`span.badge.${tone(state)}`, {}, number < 1e5 ? count(number) : compact(number), partial && "+"));
  }));
}

function openById() {
  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    const id = String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("id")).trim();
    if (id) location.assign(taskAddress(id));
  }
  return h("form", { onsubmit }, box("Open", { name: "id", placeholder: "id ↵", enterkeyhint: "go" }));
}

/** @param {Batch} batch */
function batchCard({ id, total, states }) {
  const ended = total - UNFINISHED.reduce((sum, state) => sum + (states[state] ?? 0), 0);
  const present = ["SUCCEEDED", ...UNSUCCESSFUL, ...UNFINISHED.toReversed()].filter((state) => states[state]);
  return card(`Batch ${id}`, h("div.batch", {},
    meter(present.filter((state) => state === "RUNNING" || !UNFINISHED.includes(state))
      .map((state) => ({ tone: tone(state), share: states[state] / total }))),
    h("div.legend", {}, present.map((state) =>
      h(`span.${tone(state)}`, {}, h("b", {}, count(states[state])), ` ${words(state).toLowerCase()}`)))),
  h("span", {}, h("b", {}, percent(total ? ended / total : 1)), ` ended, ${count(ended)} of ${count(total)}`));
}

/** @param {Task} task */
function note({ state, dueAt, reason, error, attempts }) {
  const due = state === "SCHEDULED" && dueAt && [attempts.length ? "retry " : "due ", when(dueAt)];
  const text = reason ? readable(reason) : error;
  const failure = due && attempts.at(-1)?.error;
  return text && [h("span.clipped", { title: text }, due || text),
    failure && h("small.clipped", { title: failure }, failure)];
}

/** @param {Session} session @param {Task[]} tasks */
function taskTable(session, tasks) {
  /** @type {(main: Child, small: string | undefined | false) => Child} */
  const twoLines = (main, small) => [main, small && h("small.clipped", { title: small }, small)];
  return table(tasks, (task) => task.id, {
    Task: (task) => twoLines(taskLink(task.id), task.executor),
    State: (task) => badge(task.state),
    Type: ({ type, key, group }) =>
      twoLines(h("b.clipped", { title: type }, type), dotted(key && `key ${key}`, group && `group ${group}`)),
    ...(session.admin && {
      Payload: (/** @type {Task} */ { preview, previewTruncated }) =>
        preview && h("code.clipped", { title: preview }, preview, previewTruncated && "…") }),
    Submitted: (task) => when(task.submittedAt),
    Ran({ attempts }) {
      const last = attempts.at(-1);
      return last && twoLines(runTime(last), last.number > 1 && `attempt ${last.number}`);
    },
    Note: (task) => progress(task) ?? note(task),
    ...(session.admin && { Action: (/** @type {Task} */ task) => cancelOrRetry(task) }),
  });
}

/** @param {Filter} filter @param {Listing} listing @param {boolean} paged */
function nothingFound(filter, { partial }, paged) {
  if (partial) return empty("None of the tasks searched so far matches. Look at older ones, or narrow the search.");
  if (paged) return empty("There are no older tasks.");
  if (Object.keys(filter).length) return empty("No tasks match.");
  return empty("There are no tasks yet. Try ", h("code", {}, "taskd submit echo hello"), ".");
}

/** @type {Page} */
export async function tasksPage(context) {
  const { session, query } = context;
  const [address, filter] = [location.hash, readFilter()];
  const cursor = query.get("cursor");
  const [found, suggestions] = await Promise.all([
    readListing(address, () => search(session, filter, cursor)).catch(keepRefusal), readSuggestions(context)]);
  /** @type {(total: Total | undefined, above: Child, ...content: Child[]) => Child} */
  const frame = (total, above, ...content) => [
    heading(["Tasks", total && address === location.hash && h("small", {}, describeTotal(total))],
      session.admin && [bulkButton("retry", readFilter()), bulkButton("cancel", readFilter())]),
    filterBar(suggestions, openById()), above,
    h("section.card.listing.tasks", {}, stateTabs(address === location.hash ? total : undefined),
      h("div", { "aria-busy": address !== location.hash && "true" }, content))];
  if (found instanceof Refusal) return () => frame(undefined, null, notice("warn", found.message));

  const { total, batch, restMs } = found;
  if (!total.partial) countStates().catch(() => {}); // The list reports the same trouble.
  const held = shown?.address === address && isAimingAtRow() && await inPlace(shown.listing, found.listing);
  const listing = held || found.listing;
  return () => {
    shown = { address, listing };
    return frame(total, batch && !(batch instanceof Refusal) && batchCard(batch),
      held && h("span.badge.plain.held", {}, "Rows are held in place"),
      listing.tasks.length ? taskTable(session, listing.tasks) : nothingFound(filter, listing, Boolean(cursor)),
      h("footer", {}, h("span.muted", {}, h("b", {}, describeTotal(total)),
        listing.tasks.length > 1 && ", newest first",
        restMs >= NOTABLE_REST_MS && `. The search is slow, so it is repeated every ${duration(restMs)}.`),
      pager(query, listing.next, ["Newer", "Older"], total.partial ? 0 : Math.ceil(total.count / PAGE_SIZE))));
  };
}

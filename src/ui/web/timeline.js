// All that has happened to a task, in order: what it came from, its attempts, its steps and its children.

import { UNFINISHED, UNSUCCESSFUL, countDependents, countTasks } from "./actions.js";
import { get, keepRefusal } from "./api.js";
import { reveal } from "./content.js";
import { h } from "./dom.js";
import { bytes, clockTime, count, dotted, duration, endOf, now, plural, readable, runTime, words } from "./format.js";
import { paced } from "./live.js";
import { badge, card, filterLink, taskAddress, taskLink, tone } from "./widgets.js";

const PARENTS_SHOWN = 10;
const CHILDREN_SHOWN = 20;
const STEPS_SHOWN = 100;
const STEP_TITLES = { step: "Step", sleep: "Sleep", signal: "Signal", map: "Map" };

const readPaced = paced();

/**
 * One row. Without an `end` it is a moment, and without a `start` it takes no part in the bars.
 * @typedef {{ key: string, tone: string, title: Child, start?: number, end?: number, about?: Child, more?: Child }}
 *   Entry
 * @typedef {{ role: string, id: string, task?: Task, batch?: Batch }} Parent
 * @typedef {{ parents: Parent[], children: Task[], childTotal: Total, dependents: Total }} Relatives
 */

/** @param {string} role @param {string} id Of a task or a batch. @returns {Promise<Parent>} */
async function readParent(role, id) {
  const task = await get(`/tasks/${id}`).catch(keepRefusal);
  if (!(task instanceof Error)) return { role, id, task };
  const batch = await get(`/batches/${id}`).catch(keepRefusal);
  return { role, id, batch: batch instanceof Error ? undefined : batch };
}

/** @param {Session} session @param {Task} task @returns {Promise<Relatives>} */
export function readRelatives(session, task) {
  const { id, state, parent, after = [] } = task;
  return readPaced(`${id} ${state}`, async () => {
    const [parents, { tasks, next }, dependents] = await Promise.all([
      Promise.all([...(parent && !after.includes(parent) ? [readParent("Parent", parent)] : []),
        ...after.slice(0, PARENTS_SHOWN).map((other) => readParent("After", other))]),
      get(`/tasks?parent=${id}&limit=${CHILDREN_SHOWN}&preview=true`),
      session.admin && UNSUCCESSFUL.includes(state) ? countDependents(task) : { count: 0 }]);
    const childTotal = next ? await countTasks({ parent: id }) : { count: tasks.length };
    return { parents, childTotal, dependents, children: tasks.toReversed() };
  });
}

const message = (/** @type {string | undefined} */ text) => text && h("p.message", {}, text);

/** @param {string} role @param {Task} task */
const relativeTitle = (role, { id, type, state }) =>
  [h("span.muted", {}, role), h("a", { href: taskAddress(id), title: id }, type), badge(state)];

/** A parent may be far older than the task, so it gets no bar. @param {Parent} parent @returns {Entry} */
function parentEntry({ role, id, task, batch }) {
  const key = `${role} ${id}`;
  if (task) {
    const about = task.finishedAt ? `ended ${clockTime(task.finishedAt)}` : task.reason && readable(task.reason);
    return { key, about, tone: tone(task.state), title: relativeTitle(role, task) };
  }
  if (!batch) return { key, tone: "plain", title: [h("span.muted", {}, role), taskLink(id)], about: "no longer kept" };
  return {
    key, tone: !batch.done ? "busy" : batch.states.SUCCEEDED === batch.total ? "good" : "bad",
    title: [h("span.muted", {}, role), filterLink(`a batch of ${count(batch.total)}`, { batch: id })],
    about: dotted(...Object.entries(batch.states)
      .map(([state, tasks]) => tasks && `${count(tasks)} ${words(state).toLowerCase()}`)),
  };
}

/** @param {Attempt} attempt @param {Attempt | undefined} before @param {number} fallback @returns {Entry} */
function attemptEntry(attempt, before, fallback) {
  const { number, outcome, startedAt, thread, node, plugin, exitCode, cpuMs, peakMemoryBytes } = attempt;
  const dropped = before ? number - before.number - 1 : 0;
  return {
    key: `attempt ${number}`, tone: tone(outcome),
    start: startedAt ? Date.parse(startedAt) : fallback, end: endOf(attempt),
    title: [h("b", {}, `Attempt ${number}`), badge(outcome), runTime(attempt)],
    about: dotted(thread && node ? `${thread} on ${node}` : (thread ?? node), plugin,
      exitCode !== undefined && `exit status ${exitCode}`, cpuMs !== undefined && `${duration(cpuMs)} of CPU`,
      peakMemoryBytes && `${bytes(peakMemoryBytes)} at peak`,
      dropped > 0 && `${plural(dropped, "attempt")} before it no longer kept`),
    more: message(attempt.error),
  };
}

/** @param {Session} session @param {Task} task @param {Step} step @returns {Entry} */
function stepEntry(session, task, { name, kind = "step", finishedAt, batch, timedOut }) {
  const value = session.admin && !timedOut && (kind === "step" || kind === "signal") &&
    reveal("value", `/tasks/${task.id}/steps/${encodeURIComponent(name)}`);
  return {
    key: `step ${name}`, tone: "violet", start: Date.parse(finishedAt), more: value && value.content,
    title: [h("span.muted", {}, STEP_TITLES[kind]), h("b", {}, name), batch && filterLink("its tasks", { batch }),
      timedOut && badge("TIMED_OUT"), value && value.toggle],
  };
}

/** @param {Task} child @returns {Entry} */
const childEntry = (child) => ({
  key: `child ${child.id}`, tone: tone(child.state), more: message(child.error),
  title: [relativeTitle("Child", child), child.preview && h("code.clipped", {}, child.preview)],
  start: Date.parse(child.submittedAt), end: child.finishedAt ? Date.parse(child.finishedAt) : now(),
});

/** How it ended, or what it waits for. A running attempt says that itself. @param {Task} task @returns {Entry[]} */
function closingEntries({ state, finishedAt, submittedAt, reason }) {
  const entry = { key: "end", tone: tone(state), title: [h("b", {}, words(state))] };
  if (!finishedAt || UNFINISHED.includes(state))
    return state === "RUNNING" ? [] : [{ ...entry, about: reason && readable(reason) }];
  const start = Date.parse(finishedAt);
  const took = Math.max(start - Date.parse(submittedAt), 0);
  return [{ ...entry, start, about: `${duration(took)} after it was submitted` }];
}

/** @param {Session} session @param {Task} task @param {Relatives} relatives */
export function timelineCard(session, task, { parents, children, childTotal }) {
  const { attempts, steps = [], after = [] } = task;
  const first = Date.parse(task.submittedAt);
  /** @type {Entry[]} */
  const timed = [
    ...attempts.map((attempt, index) => attemptEntry(attempt, attempts[index - 1], first)),
    ...children.map(childEntry),
    ...steps.slice(-STEPS_SHOWN).map((step) => stepEntry(session, task, step)),
    ...closingEntries(task),
  ].sort((a, b) => (a.start ?? Infinity) - (b.start ?? Infinity));
  /** @type {Entry[]} */
  const entries = [...parents.map(parentEntry),
    { key: "start", tone: "plain", start: first, title: h("b", {}, "Submitted") }, ...timed];
  const span = Math.max(...entries.map(({ start = first, end = start }) => end - first), 1);
  const share = (/** @type {number} */ time) => Math.max((time - first) / span, 0);
  const omitted = [
    after.length > PARENTS_SHOWN && `The first ${PARENTS_SHOWN} of ${plural(after.length, "parent")} are shown.`,
    steps.length > STEPS_SHOWN && `The latest ${STEPS_SHOWN} of ${plural(steps.length, "step")} are shown.`,
    childTotal.count > children.length && `The latest ${children.length} children are shown.`,
  ].filter(Boolean).join(" ");

  const row = (/** @type {Entry} */ { key, start, end = start, title, about, more, ...entry }) =>
    h(`li.${entry.tone}`, { key },
      h("div.what", {}, h("div.title", {}, title), about && h("small.muted", {}, about), more),
      start !== undefined && end !== undefined && [
        h("time.muted", { datetime: new Date(start).toISOString() }, clockTime(new Date(start).toISOString())),
        h("span.lane", { "aria-hidden": "true", style: { "--from": share(start), "--to": share(end) } })]);
  const number = `${count(childTotal.count)}${childTotal.partial ? "+" : ""}`;
  return card("Timeline", [h("ol.timeline", {}, entries.map(row)), omitted && h("footer.muted", {}, omitted)],
    childTotal.count > 0 && filterLink(`List its children (${number})`, { parent: task.id }));
}

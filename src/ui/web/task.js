// The page of one task.

import { UNFINISHED, addTotals, cancelOrRetry, describeTotal, mayHaveAny, retryWithDependents } from "./actions.js";
import { Refusal, get, keepRefusal, post, request } from "./api.js";
import { contentCard, logCard, readLogs } from "./content.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { exactDuration, readable, words } from "./format.js";
import { readRelatives, timelineCard } from "./timeline.js";
import {
  badge, button, card, empty, facts, filterLink, heading, notice, progress, tasksAddress, when,
} from "./widgets.js";

/** Other words, such as "count", may name a route. */
const ID = /^[0-9a-z]{13}$/i;
const CONTEXT_PREFIX = "x-context-";

/** @param {Task} task */
function eraseButton({ id }) {
  const warning = h("p", {}, "Its record, payload, result and log will be gone for good.");
  return button("Erase", () => ask(`Erase ${id}?`, warning, "Erase task", async () => {
    await request(`/tasks/${id}`, { method: "DELETE" });
    location.replace("#/tasks");
    return `Erased ${id}.`;
  }), { key: "erase" });
}

/** @param {Task} task @param {Total} dependents */
function cascadeButton(task, dependents) {
  const text = h("p", {}, "This also revives ", h("b", {}, describeTotal(dependents)),
    ", cancelled because this one did not succeed.");
  const verb = `Retry ${describeTotal(addTotals(dependents, { count: 1 }))}`;
  return button("Retry with dependents", () =>
    ask(`Retry ${task.id}?`, text, verb, () => retryWithDependents(task)), { key: "cascade" });
}

/** Cancelling a task that holds its key leaves its state. @param {Task} task */
function releaseButton({ id }) {
  const text = h("p", {}, "The tasks behind it go on without it. If it is retried later, it runs after them.");
  return button("Release key", () => ask(`Release the key of ${id}?`, text, "Release it", async () => {
    const { state } = await post(`/tasks/${id}/cancel`);
    return ["FAILED", "TIMED_OUT"].includes(state) ? `Released the key of ${id}.`
      : { tone: "warn", text: `${id} had been retried meanwhile, and is now ${words(state).toLowerCase()}.` };
  }), { key: "release" });
}

/** @param {Task} task */
function signalButton({ id, awaitsSignal }) {
  const content = [
    h("label", {}, "Name", h("input", { name: "name", required: true, value: awaitsSignal, autocapitalize: "off" })),
    // In the text area, a second Enter is a new line and sends nothing.
    h("label", {}, "Value",
      h("textarea", { name: "value", rows: 4, spellcheck: "false", autofocus: Boolean(awaitsSignal) })),
    h("p.muted", {}, 'Handlers in Python, Node and Java expect JSON, such as true or "yes". ',
      "The task keeps the value until it asks for it, and it cannot be changed."),
  ];
  /** @param {FormData} fields */
  async function send(fields) {
    const name = String(fields.get("name"));
    await request(`/tasks/${id}/signals/${encodeURIComponent(name)}`, { method: "POST", body: fields.get("value") });
    return `Sent the signal ${name} to ${id}.`;
  }
  return button("Send a signal", () => ask(`Send a signal to ${id}`, content, "Send", send), { key: "signal" });
}

/** @param {[string, string]} field @returns {[string, Child]} */
function contextFact([header, value]) {
  if (!header.startsWith(CONTEXT_PREFIX)) return [header, value];
  const name = header.slice(CONTEXT_PREFIX.length);
  return [`Context: ${name}`, filterLink(value, { context: `${name}=${value}` })];
}

/** @param {Task} task */
function details(task) {
  const link = (/** @type {"type" | "executor" | "key" | "group" | "batch"} */ name, value = task[name]) =>
    value && filterLink(value, { [name]: value });
  return facts([
    ["Type", link("type")],
    ["Executor", link("executor")],
    ["Priority", task.priority],
    ["Progress", progress(task)],
    ["Submitted", when(task.submittedAt)],
    [task.awaitsSignal ? "Waits until" : "Due", when(task.dueAt)],
    ["Expires", !task.attempts.length && when(task.expiresAt)],
    ["Finished", when(task.finishedAt)],
    ["Timeout", task.timeoutMs ? exactDuration(task.timeoutMs) : undefined],
    ["Key", link("key")],
    ["Group", link("group")],
    ["Unique", task.unique],
    ["Batch", link("batch")],
    ["Schedule", task.schedule && h("a", { href: `#/schedules/${encodeURIComponent(task.schedule)}` }, task.schedule)],
    ["Stands for", when(task.scheduledFor)],
    ["Runs if its parents", task.runIf],
    ["Then", task.then],
    ["On failure", task.onFailure],
    ["Owner", task.owner],
    ...Object.entries(task.context ?? {}).filter(([name]) => !name.endsWith("scheduled-for")).map(contextFact),
  ]);
}

/** @type {Page} */
export async function taskPage({ session, subject }) {
  /** @type {Task | Refusal} */
  const task = ID.test(subject) ? await get(`/tasks/${subject}`).catch(keepRefusal) : new Refusal(404, "");
  if (task instanceof Refusal) {
    if (task.status !== 404) throw task;
    // An id that was typed, or one in `after`, may be a batch's.
    const batch = await get(`/batches/${encodeURIComponent(subject)}`).catch(keepRefusal);
    if (batch instanceof Error)
      return () => [heading("Tasks"), h("div.card", {}, empty(`No task or batch has the id ${subject}. `,
        "It may have been erased, or is no longer kept."))];
    location.replace(tasksAddress({ batch: batch.id }));
    return () => null;
  }
  const [relatives] = await Promise.all([readRelatives(session, task), session.admin && readLogs(task)]);
  const { id, state, reason, error } = task;
  const { dependents } = relatives;
  const unfinished = UNFINISHED.includes(state);
  return () => [
    heading([h("a", { href: "#/tasks" }, "Tasks"), " / ", h("span.mono", {}, id), " ", badge(state)],
      session.admin && [unfinished ? signalButton(task) : eraseButton(task),
        task.holdsKey && releaseButton(task), mayHaveAny(dependents) && cascadeButton(task, dependents),
        state !== "SUCCEEDED" && cancelOrRetry(task, true)]),
    task.holdsKey && notice("warn", "It holds its key", "Later tasks of the key wait until it is retried or released."),
    reason && notice("warn", state === "RUNNING" ? "Why it has not ended" : "Why it is not running", readable(reason)),
    error && (state === "CANCELLED" ? notice("plain", "Why it was cancelled", readable(error))
      : notice("bad", "Error", error)),
    card("Details", details(task)),
    timelineCard(session, task, relatives),
    session.admin
      ? [logCard(task), contentCard("Payload", id), state === "SUCCEEDED" && contentCard("Result", id)]
      : empty("The log, payload and result need an admin token."),
  ];
}

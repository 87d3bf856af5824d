// One task. Payloads, results and logs are never parsed, so they show exactly as they were written.

import { get, keepRefusal, post, request } from "./api.js";
import { actionButton, ask } from "./dialogs.js";
import { h, redraw } from "./dom.js";
import { bytes, duration, endOf, runTime } from "./format.js";
import {
  badge, button, card, empty, facts, filterLink, heading, notice, progress, table, taskLink, tasksAddress, tone, when,
} from "./widgets.js";

const TEXT_BYTES = 256 * 1024;
const HEX_BYTES = 1024;

export const ACTIONS = {
  cancel: {
    verb: "Cancel", done: "Cancelled", scope: "unfinished", states: ["SCHEDULED", "WAITING", "QUEUED", "RUNNING"],
  },
  retry: {
    verb: "Retry", done: "Retried", scope: "failed or timed-out",
    states: ["FAILED", "TIMED_OUT", "CANCELLED", "DISCARDED"],
  },
};

/** What the user has asked to see, by its path. @type {Map<string, Child>} */
const revealed = new Map();
addEventListener("hashchange", () => revealed.clear());
let log = { version: "", text: "" };

/** @param {Task} task @param {(changed: Task) => void} [onChange] */
export function cancelOrRetry(task, onChange) {
  const action = Object.entries(ACTIONS).find(([, { states }]) => states.includes(task.state));
  if (!action) return null;
  const [name, { verb, done }] = action;
  return actionButton(verb, async () => {
    /** @type {Task} */
    const changed = await post(`/tasks/${task.id}/${name}`);
    onChange?.(changed);
    return name === "cancel" && changed.state === "RUNNING" ? `Asked ${task.id} to stop.` : `${done} ${task.id}.`;
  }, { "aria-label": `${verb} ${task.id}` });
}

/** @param {Task} task */
function eraseButton({ id }) {
  const warning = h("p", {}, "Its record, payload, result and log will be gone for good.");
  return button("Erase", () => ask(`Erase ${id}?`, warning, "Erase task", async () => {
    await request(`/tasks/${id}`, { method: "DELETE" });
    location.replace("#/tasks");
    return `Erased ${id}.`;
  }));
}

/** @param {ArrayBuffer} data */
function preview(data) {
  const size = data.byteLength;
  /** @type {(text: string, most: number, kind: string) => Child} */
  const show = (text, most, kind) => [text && h("pre", { tabindex: 0 }, text),
    h("p.size", {}, `${bytes(size)}${kind}${size > most ? `; the first ${bytes(most)} are shown` : ""}`)];
  try {
    const decoder = new TextDecoder("utf-8", { fatal: true });
    return show(decoder.decode(data.slice(0, TEXT_BYTES), { stream: size > TEXT_BYTES }), TEXT_BYTES, "");
  } catch {
    const pairs = Array.from(new Uint8Array(data.slice(0, HEX_BYTES)), (byte) => byte.toString(16).padStart(2, "0"));
    return show(pairs.join(" "), HEX_BYTES, " of binary data");
  }
}

/** @param {string} title @param {string} id */
function contentCard(title, id) {
  const part = title.toLowerCase();
  const path = `/tasks/${id}/${part}`;
  const toggle = async () => {
    if (!revealed.delete(path)) revealed.set(path, preview(await (await request(path)).arrayBuffer()));
    redraw();
  };
  // A plain link could not carry the token.
  const download = async () => {
    const href = URL.createObjectURL(await (await request(path)).blob());
    Object.assign(document.createElement("a"), { href, download: `${id}.${part}` }).click();
    URL.revokeObjectURL(href);
  };
  return card(title, revealed.get(path), actionButton(`${revealed.has(path) ? "Hide" : "Show"} ${part}`, toggle),
    actionButton("Download", download, { "aria-label": `Download ${part}` }));
}

/** Only a running task's log can change while its record does not. @param {Task} task */
async function readLog(task) {
  const version = JSON.stringify([task.id, task.state, task.attempts]);
  if (version !== log.version || task.state === "RUNNING") {
    const response = await request(`/tasks/${task.id}/log`).catch(keepRefusal);
    if (response instanceof Error) return response.message;
    log = { version, text: await response.text() };
  }
  return log.text;
}

/** @param {Task} task */
function details(task) {
  const moment = (/** @type {string | undefined} */ instant) =>
    instant && [new Date(instant).toLocaleString(), h("span.muted", {}, " · ", when(instant))];
  return facts([
    ["Type", filterLink(task.type, { type: task.type })],
    ["Executor", filterLink(task.executor, { executor: task.executor })],
    ["Priority", task.priority],
    ["Progress", progress(task)],
    ["Submitted", moment(task.submittedAt)],
    ["Due", moment(task.dueAt)],
    ["Finished", moment(task.finishedAt)],
    ["Timeout", task.timeoutMs && duration(task.timeoutMs)],
    ["Key", task.key],
    ["Batch", task.batch && filterLink(task.batch, { batch: task.batch })],
    ["Parent", task.parent && taskLink(task.parent)],
    ["After", task.after?.map((id) => [taskLink(id), " "])],
    ["Then", task.then],
    ["On failure", task.onFailure],
    ["Owner", task.owner],
    ...Object.entries(task.context ?? {}),
  ]);
}

/** Where an attempt lies between the submission and the end of the last one. @param {Task} task @param {Attempt} one */
function timeline({ submittedAt, attempts }, one) {
  if (!one.startedAt) return null;
  const first = Date.parse(submittedAt);
  const span = Math.max(...attempts.map((attempt) => (endOf(attempt) ?? first) - first), 1);
  const x = (/** @type {number} */ time) => ((100 * (time - first)) / span).toFixed(2);
  const start = Date.parse(one.startedAt);
  const label = `Began ${duration(Math.max(start - first, 0))} after the submission`;
  return h("div.timeline", { role: "img", title: label },
    h("svg", { viewBox: "0 0 100 2", preserveAspectRatio: "none" }, h("path", { d: "M0 1H100" }),
      h(`path.${tone(one.outcome)}`, { d: `M${x(start)} 1H${x(endOf(one) ?? start)}` })));
}

/** @param {Task} task */
function attemptTable(task) {
  const { attempts } = task;
  if (!attempts.length) return empty("It has not run.");
  return table(attempts, (attempt) => attempt.number, {
    Attempt: (attempt) => attempt.number,
    Outcome: (attempt) => badge(attempt.outcome),
    Started: (attempt) => when(attempt.startedAt),
    Ran: runTime,
    Timeline: (attempt) => timeline(task, attempt),
    Thread: (attempt) => [attempt.thread, attempt.node && ` on ${attempt.node}`],
    Plugin: (attempt) => attempt.plugin,
    Error: (attempt) => attempt.error && h("span.message", {}, attempt.error),
  });
}

/** @type {Page} */
export async function taskPage({ session, subject }) {
  /** @type {Task | Error} */
  const task = await get(`/tasks/${encodeURIComponent(subject)}`).catch(keepRefusal);
  if (task instanceof Error) {
    // An id that was typed, or one in `after`, may be a batch's.
    const batch = await get(`/batches/${encodeURIComponent(subject)}`).catch(keepRefusal);
    if (batch instanceof Error) throw task;
    location.replace(tasksAddress({ batch: batch.id }));
    return () => null;
  }
  const text = session.admin ? await readLog(task) : "";
  return () => [
    heading([h("a", { href: "#/tasks" }, "Tasks"), " / ", h("span.mono", {}, task.id), " ", badge(task.state)],
      session.admin && [cancelOrRetry(task), task.finishedAt && eraseButton(task)]),
    task.reason && notice("warn", "Why it is not running", task.reason),
    task.error && notice("bad", "Error", task.error),
    card("Details", details(task)),
    card("Attempts", attemptTable(task)),
    session.admin
      ? [card("Log", text ? h("pre", { tabindex: 0 }, text) : empty("Nothing was logged.")),
        contentCard("Payload", task.id), task.state === "SUCCEEDED" && contentCard("Result", task.id)]
      : empty("The log, payload and result need an admin token."),
  ];
}

// Cancelling and retrying, of one task or of all that match. What is reported comes from the daemon's answer.

import { NoAnswer, get, post } from "./api.js";
import { actionButton, ask } from "./dialogs.js";
import { h, redraw } from "./dom.js";
import { labelOf, resolveFilter } from "./filters.js";
import { clockTime, count, plural, readable, words } from "./format.js";
import { paced } from "./live.js";
import { button, facts, notice } from "./widgets.js";

export const UNFINISHED = ["SCHEDULED", "WAITING", "QUEUED", "RUNNING"];
export const UNSUCCESSFUL = ["FAILED", "TIMED_OUT", "CANCELLED", "DISCARDED"];

/** Where the filter names no state, an action takes its `usual` ones. */
const ACTIONS = {
  cancel: {
    verb: "Cancel", done: "Cancelled", states: UNFINISHED, usual: UNFINISHED,
    effect: "Running ones are asked to stop. Tasks that need these to succeed are cancelled with them.",
  },
  retry: {
    verb: "Retry", done: "Retried", states: UNSUCCESSFUL, usual: ["FAILED", "TIMED_OUT"],
    effect: "They get fresh attempts, and run as soon as they can.",
  },
};

const readCount = paced();
const alternatives = new Intl.ListFormat("en", { type: "disjunction" });

/** @param {Filter} query @returns {Promise<Total>} */
export const countTasks = (query) => get(`/tasks/count?${new URLSearchParams(query)}`);

/** What a retry of it with `cascade` would revive. @param {Task} task @returns {Promise<Total>} */
export const countDependents = ({ id }) => get(`/tasks/${id}/dependents`);

/** The same for all that match. Spares the daemon listing them while nothing is cancelled. @param {Filter} query */
async function countAllDependents(query) {
  const cancelled = await countTasks({ state: "CANCELLED" });
  return mayHaveAny(cancelled) ? get(`/tasks/dependents?${new URLSearchParams(query)}`) : cancelled;
}

/** @param {Total} total */
export const describeTotal = ({ count: number, partial }) =>
  (partial && !number ? "an unknown number of tasks" : `${partial ? "at least " : ""}${plural(number, "task")}`);

/** @param {Total} one @param {Total} other @returns {Total} */
export const addTotals = (one, other) => ({ count: one.count + other.count, partial: one.partial || other.partial });

/** @param {Total} total */
export const mayHaveAny = (total) => Boolean(total.count || total.partial);

/** @param {Task} task @returns {Promise<Outcome>} */
async function cancel({ id }) {
  const { state } = await post(`/tasks/${id}/cancel`);
  if (state === "CANCELLED") return `Cancelled ${id}.`;
  if (UNFINISHED.includes(state)) return `Asked ${id} to stop.`;
  const end = state === "DISCARDED" ? "been discarded" : words(state).toLowerCase();
  return { tone: "warn", text: `Too late to cancel ${id}: it had ${end}.` };
}

/** @param {Task} task @param {string} [options] @returns {Promise<Outcome>} */
async function retry({ id }, options = "") {
  const { state, error } = await post(`/tasks/${id}/retry${options}`);
  if (!UNSUCCESSFUL.includes(state)) return `Retried ${id}.`;
  return { tone: "warn", text: `Retried ${id}, but it has already ended again: ${readable(error ?? words(state))}` };
}

/** The answer is only the task's record, so its dependents are counted before and after. @param {Task} task */
export async function retryWithDependents(task) {
  const before = await countDependents(task);
  const outcome = await retry(task, "?cascade=true");
  const left = typeof outcome === "string" && await countDependents(task).catch(() => undefined);
  if (!left) return outcome;
  if (!left.count) return `Retried ${task.id}, and revived ${describeTotal(before)}.`;
  return { tone: "warn", text: `Retried ${task.id}. Its dependents that are cancelled now: ${describeTotal(left)}.` };
}

/**
 * The two have places of their own, so a task that ends cannot put Retry under a pointer.
 * @param {Task} task @param {boolean} [both] Whether the one that does not apply shows too.
 */
export function cancelOrRetry(task, both) {
  const slot = (/** @type {keyof ACTIONS} */ name, /** @type {(task: Task) => Promise<Outcome>} */ act) => {
    const { verb, states } = ACTIONS[name];
    return h("span", { key: name }, states.includes(task.state)
      ? actionButton(verb, () => act(task), { "aria-label": `${verb} ${task.id}` })
      : both && h("button", { disabled: true }, verb));
  };
  return h("span.slots", {}, slot("retry", retry), slot("cancel", cancel));
}

/** @param {keyof ACTIONS} name @param {Filter} filter */
function statesTaken(name, { state }) {
  const { states, usual } = ACTIONS[name];
  return state ? states.filter((one) => state.toUpperCase().split(",").includes(one)) : usual;
}

/** @param {keyof ACTIONS} name @param {Filter} query @param {Total} counted @returns {Promise<Outcome>} */
async function changeAll(name, query, counted) {
  const { count: changed, stopped } = await post(`/tasks/${name}?${new URLSearchParams(query)}`);
  const done = `${ACTIONS[name].done} ${plural(changed, "task")}`;
  if (stopped) return { tone: "warn", text: `${done} of ${count(counted.count)}, and then stopped: ${stopped}` };
  const running = name === "cancel" && query.state.includes("RUNNING") &&
    await countTasks({ ...query, state: "RUNNING" }).catch(() => undefined);
  const note = running && running.count ? ` ${count(running.count)} had yet to stop.` : "";
  if (changed === counted.count || counted.partial) return `${done}.${note}`;
  return { tone: "warn", text: `${done}, where ${count(counted.count)} had been counted.${note}` };
}

/**
 * The count is kept up to date, and the action sends the very query that was counted.
 * @param {keyof ACTIONS} name @param {Filter} filter
 * @param {[string, Child][]} [described] In place of the filter's own words.
 */
export function askForAll(name, filter, described) {
  const { verb, effect } = ACTIONS[name];
  const states = statesTaken(name, filter);
  const scope = states.length === UNFINISHED.length && name === "cancel" ? "unfinished"
    : alternatives.format(states.map((state) => words(state).toLowerCase()));
  const terms = described ?? Object.entries(filter).filter(([key]) => key !== "state")
    .map(([key, value]) => /** @type {[string, Child]} */ ([labelOf(key), value]));
  /** @type {Filter | undefined} */
  let query;
  /** @type {Total | undefined} */
  let counted;
  /** @type {Total} */
  let dependents = { count: 0 };
  let cascades = false;
  let problem = "";
  const taken = () => counted && (cascades ? addTotals(counted, dependents) : counted);

  async function recount() {
    try {
      if (!query) {
        const { time } = await get("/ui/session");
        const resolved = resolveFilter(filter, Date.parse(time));
        query = { ...resolved, state: states.join(), until: resolved.until < time ? resolved.until : time };
      }
      const fixed = query;
      ({ counted, dependents } = await readCount(`${name} ${JSON.stringify(fixed)}`, async () => ({
        counted: await countTasks(fixed),
        dependents: name === "retry" ? await countAllDependents(fixed) : dependents,
      })));
      problem = "";
    } catch (error) {
      [counted, problem] = [undefined, error instanceof NoAnswer ? "" : /** @type {Error} */ (error).message];
    }
    redraw();
    if (dialog.open) addEventListener("refreshed", recount, { once: true });
  }

  function summary() {
    if (problem) return notice("bad", problem);
    if (!counted || !query) return h("p.muted", {}, "Counting…");
    if (!mayHaveAny(counted)) return h("p", {}, `No ${scope} task matches.`);
    return h("p", {}, "This takes ", h("b", {}, describeTotal(counted)), `: every ${scope} one that matches, `,
      `on all pages, and was submitted by ${clockTime(query.until)}.`,
      counted.partial && " There were too many to search through, so more may match.");
  }

  /** @param {{ target: HTMLInputElement }} event */
  function onchange({ target }) {
    cascades = target.checked;
    redraw();
  }

  function confirmation() {
    const total = taken();
    return total && mayHaveAny(total) ? `${verb} ${describeTotal(total)}` : "";
  }

  const dialog = ask(`${verb} all matching tasks?`, () => [
    summary(), terms.length > 0 && h("div.scope", {}, facts(terms)), h("p.muted", { key: "effect" }, effect),
    (cascades || mayHaveAny(dependents)) && h("label.choice", {}, h("input", { type: "checkbox", onchange }),
      `Also revive what these failures cancelled: ${describeTotal(dependents)}`),
  ], confirmation,
  () => changeAll(name, { ...query, ...(cascades && { cascade: "true" }) }, /** @type {Total} */ (taken())));
  recount();
}

/** @param {keyof ACTIONS} name @param {Filter} filter */
export function bulkButton(name, filter) {
  const filtered = Object.values(filter).some((value) => value.trim());
  return button(`${ACTIONS[name].verb} matching`, () => askForAll(name, filter), {
    key: name, disabled: !filtered || !statesTaken(name, filter).length, title: !filtered && "Choose a filter first",
  });
}

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { compact, count, duration, limit, plural, words } from "./format.js";
import { SIZES, askForSizes, controls, isOverridden } from "./sizing.js";
import { WAITS } from "./types.js";
import { badge, button, filterLink, heading, tasksAddress, tone } from "./widgets.js";

/** @typedef {import("./chart.js").Sample} Sample */

/** What becomes of a task that finds the queue full, by `rejection-policy`. @type {Record<string, string>} */
const OVERFLOWS = {
  "abort": "rejected", "discard": "discarded", "discard-oldest": "discarded",
  "caller-runs": "run by the caller", "defer": "deferred",
};
const HELD_LINES = 5;

/** @param {Executor} pool */
const losesOverflow = (pool) => !["defer", "caller-runs"].includes(pool.rejectionPolicy);

/** @param {"submitted" | "succeeded" | "failed" | "rejected"} counter @returns {(sample: Sample) => number} */
const rate = (counter) => ({ pool, before, seconds }) => (pool[counter] - before[counter]) / seconds;

/** @param {number} value */
const tenths = (value) => compact(Math.round(value * 10) / 10);

/** Of the attempts that ended since the sample before; NaN if none did. @param {Sample} sample */
const meanWait = ({ pool, before }) =>
  (pool.waitTime.totalMs - before.waitTime.totalMs) / (pool.waitTime.count - before.waitTime.count);

/** @param {Executor} executor @returns {import("./chart.js").Chart[]} */
const chartsOf = (executor) => [
  { title: "Threads", format: compact, series: [
    { name: "active", tone: "busy", value: ({ pool }) => pool.active },
    { name: "in pool", tone: "plain", value: ({ pool }) => pool.poolSize }] },
  { title: executor.node && executor.durable ? "Cluster's queue" : "Queue", format: compact, series: [
    { name: "queued", tone: "violet", value: ({ pool }) => pool.queued },
    { name: "await room", tone: "plain", value: ({ pool }) => pool.deferred }] },
  { title: "Attempts a second", format: tenths, series: [
    { name: "succeeded", tone: "good", value: rate("succeeded") },
    { name: "failed", tone: "bad", value: rate("failed") }] },
  { title: "Wait", format: duration, series: [
    { name: "mean", tone: "warn", value: meanWait },
    { name: "next", tone: "plain", value: ({ pool }) => (pool.queued + pool.deferred ? pool.headWaitMs : NaN) }] },
  { title: "Tasks a second", format: tenths, series: [
    { name: "taken in", tone: "plain", value: rate("submitted") },
    { name: OVERFLOWS[executor.rejectionPolicy], tone: losesOverflow(executor) ? "bad" : "warn",
      value: rate("rejected") }] },
];

/** @param {Executor} pool */
function stateOf(pool) {
  if (pool.retired || pool.state !== "RUNNING") return "DRAINING";
  if (pool.paused) return "PAUSED";
  if (pool.awaitsStore) return "HELD";
  // taskd.limits.threads can stop a pool short of its max size.
  const cannotGrow = pool.active >= pool.maxSize || (pool.queued > 0 && pool.recentRejected > 0);
  if (pool.queueRemaining > 0 || !cannotGrow) return pool.active ? "RUNNING" : "IDLE";
  return pool.recentRejected && losesOverflow(pool) ? "REJECTING" : "FULL";
}

/** @param {Executor} pool */
function describeSettings(pool) {
  const sizes = SIZES.map(({ name, label }) => {
    const size = `${label.toLowerCase()} ${limit(pool[name])}`;
    const configured = limit(pool.configured[name]);
    return [isOverridden(pool, name) ? h("b", {}, `${size} (configured: ${configured})`) : size, " · "];
  });
  return [sizes, [pool.growth, pool.rejectionPolicy, pool.durable ? "durable" : "in memory"].join(" · ")];
}

/** The tasks that wait outside the pool's queue, the most first. @param {Executor} pool @param {Held[]} held */
function heldTasks(pool, held) {
  /** @type {Map<string, Held>} */
  const sums = new Map();
  for (const part of held) {
    if (part.executor !== pool.name || ["time", "suspended", "other"].includes(part.cause)) continue;
    const key = `${part.cause} ${part.type}`;
    sums.set(key, { ...part, tasks: part.tasks + (sums.get(key)?.tasks ?? 0) });
  }
  return [...sums.values()].sort((a, b) => b.tasks - a.tasks);
}

/** What the charts do not tell. @param {Executor} pool @param {Held[]} held */
function remarks(pool, held) {
  const waiting = heldTasks(pool, held);
  const lines = [
    pool.paused &&
      h("li.warn", {}, `Paused${pool.node ? " on every node" : ""} until someone resumes it, even across restarts.`),
    pool.awaitsStore && h("li.bad", {}, "It starts nothing until the store can be written."),
    pool.retired && h("li.warn", {}, "It has left the configuration, and goes once its tasks have ended."),
    SIZES.some(({ name }) => isOverridden(pool, name)) &&
      h("li.plain", {}, `Resized by hand${pool.node ? ` on ${pool.node} only` : ""}, until a reset or a restart.`),
    pool.recentRejected > 0 && h(losesOverflow(pool) ? "li.bad" : "li.warn", {},
      plural(pool.recentRejected, "task"), ` ${OVERFLOWS[pool.rejectionPolicy]} in the last minute, at a full queue.`),
    ...waiting.slice(0, HELD_LINES).map(({ type, cause, tasks }) => h("li.warn", { key: `${cause} ${type}` },
      filterLink(`${plural(tasks, "task")} of ${type}`, { state: "WAITING", type, executor: pool.name }),
      ` waiting for ${WAITS[cause]}.`)),
    waiting.length > HELD_LINES && h("li.plain", {}, h("a", { href: "#/types" }, "More types have waiting tasks.")),
  ];
  return lines.some(Boolean) && h("ul.remarks", {}, lines);
}

/** @param {string} name @param {Timing} timing */
function percentiles(name, timing) {
  const title = `Of ${plural(timing.recentCount, "attempt")} in the last few minutes`;
  return timing.recentCount > 0 && h("span", { title },
    `${name} p50 `, h("b", {}, duration(timing.p50Ms)), " p99 ", h("b", {}, duration(timing.p99Ms)));
}

/** @param {number} number @param {string} name @param {boolean} [isBad] */
const total = (number, name, isBad) =>
  h("span", { title: "Since taskd started" }, h(isBad && number ? "b.bad" : "b", {}, count(number)), ` ${name}`);

/** @param {Session} session @param {Executor} pool */
function footer(session, pool) {
  const { advice, waitTime, runTime } = pool;
  const keys = Object.entries(advice.set).map(([key, value]) => `${key}: ${value}`).join("\n");
  return h("footer", {},
    h("details.advice", {}, h("summary", {}, h(keys ? "b.warn" : "b", {}, "Advice "), advice.summary),
      h("ul", {}, advice.reasons.map((reason) => h("li", {}, reason))), keys && h("pre", {}, keys),
      keys && session.admin && button("Try these sizes", () => askForSizes(session, pool, advice.set))),
    h("div.totals", {}, percentiles("wait", waitTime), percentiles("run", runTime),
      total(pool.succeeded, "succeeded"), total(pool.failed, "failed", true),
      total(pool.rejected, OVERFLOWS[pool.rejectionPolicy], losesOverflow(pool))));
}

/** @param {Session} session @param {Executor} pool @param {Held[]} held */
function executorCard(session, pool, held) {
  return h("section.card.executor", { key: pool.name, "aria-label": pool.name },
    h("header", {}, h("h2", {}, filterLink(pool.name, { executor: pool.name })), badge(stateOf(pool)),
      h("span.settings", {}, describeSettings(pool)),
      h("div.tools", {}, session.admin && !pool.retired && controls(session, pool))),
    h("div.charts", {}, chartsOf(pool).map((definition) => chart(pool.name, definition))),
    remarks(pool, held), footer(session, pool));
}

/** @param {string} title @param {Record<string, number>} counts */
function tiles(title, counts) {
  return h("section.counts", {}, h("h2", {}, title), h("div.card", {}, Object.entries(counts).map(([state, number]) =>
    h(`a.${number ? tone(state) : "zero"}`, { key: state, href: tasksAddress({ state }) },
      h("span", {}, words(state)), h("b", {}, number < 1e5 ? count(number) : compact(number))))));
}

/** @type {Page} */
export async function executorsPage({ session, pools }) {
  if (pools instanceof Error) throw pools;
  const { node } = pools.executors[0];
  const oldest = pools.oldestAgeMs ? ` · oldest ${duration(pools.oldestAgeMs)}` : "";
  return () => [
    heading("Executors", node && h("a", { href: "#/system" }, `Threads and rates are those of the node ${node}`)),
    h("div.overview", {}, tiles(`Unfinished${node ? " in the cluster" : ""}${oldest}`, pools.unfinished),
      tiles(`Finished${node ? " on this node" : ""} since the start`, pools.finished)),
    pools.executors.toSorted((a, b) => a.name.localeCompare(b.name))
      .map((pool) => executorCard(session, pool, pools.held)),
  ];
}

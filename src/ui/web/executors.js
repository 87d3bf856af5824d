import { postEndpoint } from "./api.js";
import { chart } from "./chart.js";
import { actionButton, ask } from "./dialogs.js";
import { h } from "./dom.js";
import { UNLIMITED, compact, count, duration, limit, plural, words } from "./format.js";
import { badge, button, filterLink, heading, tasksAddress, tone } from "./widgets.js";

/** @typedef {import("./chart.js").Sample} Sample */

/** @param {"submitted" | "completed" | "rejected"} counter @returns {(sample: Sample) => number} */
const rate = (counter) => ({ pool, before, seconds }) => Math.max(pool[counter] - before[counter], 0) / seconds;

/** Of the tasks that started since the sample before. @param {Sample} sample */
function meanWait({ pool, before }) {
  const started = pool.waitTime.count - before.waitTime.count;
  return started > 0 ? (pool.waitTime.totalMs - before.waitTime.totalMs) / started : 0;
}

/** @type {import("./chart.js").Chart[]} */
const CHARTS = [
  { title: "Threads", format: compact, series: [
    { name: "active", tone: "busy", value: ({ pool }) => pool.active },
    { name: "in pool", tone: "plain", value: ({ pool }) => pool.poolSize }] },
  { title: "Queue", format: compact, series: [
    { name: "queued", tone: "violet", value: ({ pool }) => pool.queued },
    { name: "deferred", tone: "plain", value: ({ pool }) => pool.deferred }] },
  { title: "Tasks a second", format: compact, series: [
    { name: "done", tone: "good", value: rate("completed") },
    { name: "arrived", tone: "plain", value: rate("submitted") }] },
  { title: "Wait", format: duration, series: [
    { name: "mean", tone: "warn", value: meanWait },
    { name: "next", tone: "plain", value: ({ pool }) => pool.headWaitMs }] },
  { title: "Rejections a second", format: compact, series: [
    { name: "rejected", tone: "bad", value: rate("rejected") }] },
];

/** @type {{ name: keyof Sizes, key: string, label: string, min: number }[]} */
const SIZES = [
  { name: "coreSize", key: "core-size", label: "Core size", min: 0 },
  { name: "maxSize", key: "max-size", label: "Max size", min: 1 },
  { name: "queueCapacity", key: "queue-capacity", label: "Queue capacity", min: 0 },
];

/** @param {Session} session @param {Executor} pool @param {string} rest @param {object} [body] */
const change = (session, pool, rest, body) =>
  postEndpoint(session, "executors", `/${encodeURIComponent(pool.name)}${rest}`, body);

/** @param {Session} session @param {Executor} pool @param {Record<string, number>} advised By whole key. */
function askForSizes(session, pool, advised = {}) {
  const inputs = SIZES.map(({ name, key, label, min }) => {
    const size = Object.entries(advised).find(([whole]) => whole.endsWith(`.${key}`))?.[1] ?? pool[name];
    return h("label", {}, label, h("input", {
      name, min, type: "number", max: UNLIMITED, required: name === "coreSize",
      placeholder: name !== "coreSize" && "unlimited", value: size === UNLIMITED ? "" : size,
    }));
  });
  const note = h("p.muted", {}, "This lasts until the key changes in the configuration or taskd restarts.");
  ask(`Resize ${pool.name}`, [h("div.fields", {}, inputs), note], "Apply", async (fields) => {
    // Only what was changed becomes an override.
    const changes = SIZES.map(({ name }) => /** @type {const} */ ([name, Number(fields.get(name) || UNLIMITED)]))
      .filter(([name, size]) => size !== pool[name]);
    if (!changes.length) return "Nothing was changed.";
    await change(session, pool, "", Object.fromEntries(changes));
    return `Resized ${pool.name}.`;
  });
}

/** @param {Session} session @param {Executor} pool */
function controls(session, pool) {
  const pause = actionButton(pool.paused ? "Resume" : "Pause", async () => {
    await change(session, pool, pool.paused ? "/resume" : "/pause");
    return `${pool.paused ? "Resumed" : "Paused"} ${pool.name}.`;
  });
  return [pause, button("Resize", () => askForSizes(session, pool))];
}

/** @param {Executor} pool */
function describeSettings(pool) {
  const sizes = SIZES.map(({ name, label }) =>
    `${label.toLowerCase()} ${limit(pool[name])}${name in pool.overrides ? " (override)" : ""}`);
  return [...sizes, pool.growth, pool.rejectionPolicy, pool.durable ? "durable" : "in memory"].join(" · ");
}

/** @param {string} name @param {Timing} timing */
function percentiles(name, timing) {
  return timing.recentCount > 0 &&
    h("span", {}, `${name} p50 `, h("b", {}, duration(timing.p50Ms)), " p99 ", h("b", {}, duration(timing.p99Ms)));
}

/** @param {Session} session @param {Executor} pool */
function footer(session, pool) {
  const { advice, waitTime, runTime, completed, rejected } = pool;
  const keys = Object.entries(advice.set).map(([key, value]) => `${key}: ${value}`).join("\n");
  return h("footer", {},
    h("details.advice", {}, h("summary", {}, h(keys ? "b.warn" : "b", {}, "Advice "), advice.summary),
      h("ul", {}, advice.reasons.map((reason) => h("li", {}, reason))), keys && h("pre", {}, keys),
      keys && session.admin && button("Try these sizes", () => askForSizes(session, pool, advice.set))),
    h("div.totals", {}, percentiles("wait", waitTime), percentiles("run", runTime),
      h("span", {}, h("b", {}, count(completed)), " done"), h("span", {}, h("b", {}, count(rejected)), " rejected")));
}

/** @param {Session} session @param {Executor} pool */
function executorCard(session, pool) {
  const state = pool.retired || pool.state !== "RUNNING" ? "DRAINING" : pool.paused ? "PAUSED" : "ACTIVE";
  return h("section.card", { key: pool.name, "aria-label": pool.name },
    h("header", {}, h("h2", {}, filterLink(pool.name, { executor: pool.name })), badge(state),
      h("span.settings", {}, describeSettings(pool)),
      h("div.tools", {}, session.admin && !pool.retired && controls(session, pool))),
    h("div.charts", {}, CHARTS.map((definition) => chart(pool.name, definition))), footer(session, pool));
}

/** @param {string} title @param {Record<string, number>} counts */
function tiles(title, counts) {
  return h("section.counts", {}, h("h2", {}, title), h("div.card", {}, Object.entries(counts).map(([state, number]) =>
    h(`a.${number ? tone(state) : "zero"}`, { key: state, href: tasksAddress({ state }) },
      h("span", {}, words(state)), h("b", {}, number < 1e6 ? count(number) : compact(number))))));
}

/** @type {Page} */
export async function executorsPage({ session, health, pools }) {
  if (pools instanceof Error) throw pools;
  const nodes = health instanceof Error ? undefined : health.components?.store?.details?.nodes;
  const cluster = nodes && h("a", { href: "#/system" },
    `On ${nodes.find((node) => node.self)?.name ?? "this node"}, in a cluster of ${plural(nodes.length, "node")}`);
  const oldest = pools.oldestAgeMs ? ` · oldest ${duration(pools.oldestAgeMs)}` : "";
  return () => [
    heading("Executors", cluster),
    h("div.overview", {}, tiles(`Unfinished${oldest}`, pools.unfinished),
      tiles(`Finished${nodes ? " on this node" : ""} since the start`, pools.finished)),
    pools.executors.toSorted((a, b) => a.name.localeCompare(b.name)).map((pool) => executorCard(session, pool)),
  ];
}

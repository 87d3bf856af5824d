// What an admin can do to an executor. Each action says first how long it lasts and which nodes it reaches.

import { postEndpoint } from "./api.js";
import { actionButton, ask } from "./dialogs.js";
import { h } from "./dom.js";
import { UNLIMITED, limit, plural } from "./format.js";
import { button, terms } from "./widgets.js";

/** @type {{ name: keyof Sizes, key: string, label: string, min: number }[]} */
export const SIZES = [
  { name: "coreSize", key: "core-size", label: "Core size", min: 0 },
  { name: "maxSize", key: "max-size", label: "Max size", min: 1 },
  { name: "queueCapacity", key: "queue-capacity", label: "Queue capacity", min: 0 },
];

/** @type {(session: Session, pool: Executor, rest: string, body?: object) => Promise<Executor>} */
const change = (session, pool, rest, body) =>
  postEndpoint(session, "executors", `/${encodeURIComponent(pool.name)}${rest}`, body);

/** Taken from the answer, since a load balancer may have sent the request to another node. @param {Executor} answer */
const onNode = ({ node }) => (node ? ` on ${node} only` : "");

/** @param {Executor} pool */
const onEveryNode = ({ node }) => (node ? " on every node" : "");

/** @param {Executor} pool */
const reachOfSizes = ({ node, durable, rejectionPolicy }) => node && [`Only the node ${node}. `,
  durable && (rejectionPolicy === "defer" ? "Of all nodes' queue capacities, the smallest applies."
    : "Its queue capacity applies to the submissions that it receives.")];

/** @param {Executor} pool @param {keyof Sizes} name */
export const isOverridden = (pool, name) => pool[name] !== pool.configured[name];

/** @param {Session} session @param {Executor} pool @param {Record<string, number>} advised By whole key. */
export function askForSizes(session, pool, advised = {}) {
  const inputs = SIZES.map(({ name, key, label, min }) => {
    const size = Object.entries(advised).find(([whole]) => whole.endsWith(`.${key}`))?.[1] ?? pool[name];
    return h("label", {}, label, h("input", {
      name, min, type: "number", max: UNLIMITED, required: name === "coreSize",
      placeholder: name !== "coreSize" && "unlimited", value: size === UNLIMITED ? "" : size,
    }), h("small", {}, `configured: ${limit(pool.configured[name])}`));
  });
  const scope = terms([
    ["Lasts", "Until you reset it, the key changes in the configuration, or taskd restarts."],
    ["Reaches", reachOfSizes(pool)],
  ]);
  ask(`Resize ${pool.name}`, [h("div.fields.sizes", {}, inputs), scope], "Apply", async (fields) => {
    // Only what was changed becomes an override.
    const changes = SIZES.map(({ name }) => /** @type {const} */ ([name, Number(fields.get(name) || UNLIMITED)]))
      .filter(([name, size]) => size !== pool[name]);
    if (!changes.length) return "Nothing was changed.";
    const answer = await change(session, pool, "", Object.fromEntries(changes));
    return `Resized ${pool.name}${onNode(answer)}, until a reset or a restart.`;
  });
}

/** @param {Session} session @param {Executor} pool */
function askToReset(session, pool) {
  const changes = SIZES.filter(({ name }) => isOverridden(pool, name))
    .map(({ name, label }) => `${label} goes from ${limit(pool[name])} to ${limit(pool.configured[name])}. `);
  const scope = terms([["Effect", changes], ["Reaches", reachOfSizes(pool)]]);
  ask(`Reset ${pool.name}`, scope, "Reset sizes",
    async () => `${pool.name} has its configured sizes${onNode(await change(session, pool, "/reset"))}.`);
}

/** @param {Session} session @param {Executor} pool */
function askToPause(session, pool) {
  const waiting = pool.queued + pool.deferred;
  const scope = terms([
    ["Effect", ["Running tasks finish, and no others start.",
      waiting > 0 && ` Its queue now has ${plural(waiting, "task")}.`]],
    ["Lasts", "Until someone resumes it, even across restarts."],
    ["Reaches", pool.node && "Every node of the cluster."],
  ]);
  ask(`Pause ${pool.name}`, scope, "Pause executor",
    async () => `Paused ${pool.name}${onEveryNode(await change(session, pool, "/pause"))}, until someone resumes it.`);
}

/** @param {Session} session @param {Executor} pool */
export function controls(session, pool) {
  const resume = async () => `Resumed ${pool.name}${onEveryNode(await change(session, pool, "/resume"))}.`;
  return [
    pool.paused ? actionButton("Resume", resume) : button("Pause", () => askToPause(session, pool), { key: "pause" }),
    button("Resize", () => askForSizes(session, pool), { key: "resize" }),
    SIZES.some(({ name }) => isOverridden(pool, name)) &&
      button("Reset", () => askToReset(session, pool), { key: "reset" }),
  ];
}

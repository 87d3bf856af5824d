// The page on health and nodes, and the warnings that every page shows.

import { getEndpoint, keepRefusal, postEndpoint } from "./api.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { bytes, count, plural } from "./format.js";
import { badge, button, card, empty, facts, filterLink, heading, notice, table, terms, when } from "./widgets.js";

const HIDDEN = "management.endpoint.health.show-details or .show-components hides the details of health.";
const KEYS_NAMED = 5;

/** @param {{ clustered: boolean, nodes: ClusterNode[] } | Error} cluster */
function nodeTable(cluster) {
  if (cluster instanceof Error) return empty(cluster.message);
  if (!cluster.clustered) return empty("This daemon runs alone. Daemons that share a taskd.store.url form a cluster.");
  return table(cluster.nodes, (node) => `${node.name} ${node.startedAt}`, {
    "Node": (node) => [node.name, node.self && h("span.muted", {}, " · this one")],
    "State": (node) => badge(node.alive ? "ALIVE" : "SILENT"),
    "Claimed tasks": (node) => count(node.running),
    "Started": (node) => when(node.startedAt),
    "Last seen": (node) => when(node.seenAt),
  });
}

/** @param {Health | Error} health */
function healthFacts(health) {
  if (health instanceof Error) return empty(health.message);
  if (!health.components?.store?.details) return empty(HIDDEN);
  const { status, details: store } = health.components.store;
  const config = health.components.config?.details;
  const { loaded = [], failed = {} } = health.components.plugins?.details ?? {};
  const failures = Object.keys(failed).length;
  return facts([
    ["Store", [store.kind, " ", badge(status)]],
    ["Size", bytes(store.sizeBytes)],
    ["Finished tasks kept", count(store.finishedTasks)],
    ["Configuration", config?.refusedReload ? h("b.bad", {}, "Last reload refused")
      : config ? h("b.warn", {}, "Waits for a restart") : "In force"],
    ["Plugins", [`${count(loaded.length)} loaded`,
      failures > 0 && [" · ", h("b.bad", {}, `${count(failures)} did not start`)]]],
  ]);
}

/** @param {Session} session @param {string | undefined} node */
function askToReload(session, node) {
  const scope = terms([
    ["Effect", "The files are read again and applied whole, or refused whole."],
    ["Reaches", node && `Only the node ${node}. Each node reads its own files.`],
  ]);
  ask("Reload the configuration", scope, "Reload", async () => {
    /** @type {string[]} */
    const keys = await postEndpoint(session, "refresh", "");
    if (!keys.length) return "Reloaded. No key had changed.";
    const named = keys.slice(0, KEYS_NAMED).join(", ") + (keys.length > KEYS_NAMED ? ", …" : ".");
    return `Reloaded. ${plural(keys.length, "key")} changed: ${named}`;
  });
}

/** @type {Page} */
export async function systemPage({ session, health, pools }) {
  const cluster = await getEndpoint(session, "nodes").catch(keepRefusal);
  const node = pools instanceof Error ? undefined : pools.executors[0].node;
  return () => [
    heading("System", session.admin && button("Reload configuration", () => askToReload(session, node))),
    card("Health", healthFacts(health), !(health instanceof Error) && badge(health.status)),
    card("Nodes", nodeTable(cluster)),
    card("Daemon", facts([
      ["Version", session.version],
      ["Started", !(pools instanceof Error) && when(pools.startedAt)],
      ["Actuator", session.basePath || "/"],
      ["Your access", `${session.admin ? "admin" : "read"}${session.token ? `, by the token ${session.token}` : ""}`],
    ])),
  ];
}

/** @param {NonNullable<Health["components"]>} components */
function detailedNotices({ config, plugins, store, upkeep }) {
  const { refusedReload, pendingRestart } = config?.details ?? {};
  const failed = Object.keys(plugins?.details?.failed ?? {});
  const missing = Object.entries(plugins?.details?.missingHandlers ?? {});
  const gone = Object.entries(plugins?.details?.goneTypes ?? {});
  const silent = store?.details?.nodes?.filter((node) => !node.alive).map((node) => node.name) ?? [];
  return [
    store?.status === "DOWN" && notice("bad", "The store cannot be written", store.details?.error),
    upkeep?.status === "DOWN" && notice("bad", "This node cannot do its part in the cluster", upkeep.details?.error),
    refusedReload && notice("bad", "The last reload was refused; the previous configuration still runs", refusedReload),
    pendingRestart && notice("warn", "These keys wait for a restart", pendingRestart.join(", ")),
    missing.length > 0 && notice("warn", "Types whose tasks wait, since no plugin offers their handler",
      missing.map(([type, handler]) => `${type} needs ${handler}`).join(", ")),
    gone.length > 0 && notice("warn", "Tasks wait for types that are gone", gone.map(([type, tasks], index) =>
      [index > 0 && ", ", filterLink(`${plural(tasks, "task")} of ${type}`, { type, state: "WAITING" })])),
    silent.length > 0 && location.hash !== "#/system" &&
      notice("warn", `${plural(silent.length, "node")} fell silent`, h("a", { href: "#/system" }, silent.join(", "))),
    failed.length > 0 && location.hash !== "#/plugins" && notice("warn",
      `${plural(failed.length, "plugin")} did not start`, h("a", { href: "#/plugins" }, failed.join(", "))),
  ];
}

/** @param {string} cause */
const warningsAreOff = (cause) => h("p.muted.unwarned", {},
  h("b", {}, "Warnings are off"), ", so a failed plugin or a refused reload would not show here. ", cause);

/** What every page shows. @param {Health | Error} health */
export function healthNotices(health) {
  if (health instanceof Error) return warningsAreOff(health.message);
  const { status, components } = health;
  return [
    status === "OUT_OF_SERVICE" && notice("warn", "taskd is stopping", "Tasks that arrive now are not started here."),
    components?.store?.details ? detailedNotices(components)
      : [status === "DOWN" && notice("bad", "taskd is down", "Its log says why."), warningsAreOff(HIDDEN)],
  ];
}

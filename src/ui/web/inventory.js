// The pages that list what the daemon is made of.

import { getEndpoint, keepRefusal, postEndpoint } from "./api.js";
import { actionButton } from "./dialogs.js";
import { h } from "./dom.js";
import { bytes, count, duration, plural } from "./format.js";
import { badge, card, empty, facts, filterLink, heading, notice, table, taskLink, when } from "./widgets.js";

/** As in an attempt's `plugin`. */
const HASH_DIGITS = 6;

/** @type {Record<string, (schedule: Schedule) => Child>} */
const RULES = {
  cron: ({ expression, zone }) => [h("code", {}, expression), zone && ` ${zone}`],
  fixedRate: ({ interval = 0 }) => `every ${duration(interval)}`,
  fixedDelay: ({ interval = 0 }) => `${duration(interval)} after each run`,
};

/** @type {Page} */
export async function schedulesPage({ session }) {
  /** @type {Record<string, Schedule[]>} */
  const kinds = await getEndpoint(session, "scheduledtasks");
  const schedules = Object.entries(RULES).flatMap(([kind, describe]) =>
    kinds[kind].map((schedule) => ({ ...schedule, type: schedule.runnable.target, rule: describe(schedule) })));
  schedules.sort((a, b) => a.type.localeCompare(b.type));
  return () => [heading("Schedules"), h("section.card", {}, schedules.length
    ? table(schedules, ({ type }) => type, {
      Type: ({ type }) => filterLink(type, { type }),
      Schedule: ({ rule }) => rule,
      Next: ({ nextExecution, paused }) => paused ? badge("PAUSED") : when(nextExecution?.time),
      "Last run": ({ lastExecution: last }) =>
        last && [badge(last.status), " ", when(last.time), " ", last.reason ?? ""],
      Task: ({ lastExecution: last }) => last?.task && taskLink(last.task),
      "Last success": ({ lastSuccess }) => when(lastSuccess),
      Skipped: ({ skipped }) => count(skipped),
      Error: ({ lastExecution: last }) => last?.exception && h("span.message", {}, last.exception.message),
    })
    : empty("No type has a schedule. Set cron, fixed-rate or fixed-delay under taskd.tasks.<type>."))];
}

/** @param {PluginStatus} plugin */
function pluginCard(plugin) {
  const loaded = plugin.state === "LOADED";
  return card(plugin.name, [
    plugin.error && notice("bad", loaded ? "The previous version still serves" : "It did not load", plugin.error),
    facts([
      ["Handlers", plugin.handlers.length > 0 && plugin.handlers.map((type) => [filterLink(type, { type }), " "])],
      ["Isolation", plugin.isolation],
      ["Hosts", loaded && [plugin.hosts, h("span.muted", {}, " · ", plural(plugin.hostRestarts, "restart"))]],
      ["Version", plugin.hash && [h("code", { title: plugin.hash }, plugin.hash.slice(0, HASH_DIGITS)),
        h("span.muted", {}, " · loaded ", when(plugin.loadedAt))]],
    ]),
  ], h("code.muted", {}, plugin.path), badge(plugin.state));
}

/** @type {Page} */
export async function pluginsPage({ session }) {
  /** @type {{ plugins: PluginStatus[] }} */
  const { plugins } = await getEndpoint(session, "plugins");
  plugins.sort((a, b) => Number(!a.error) - Number(!b.error) || a.name.localeCompare(b.name));
  return () => [heading("Plugins"), plugins.length ? plugins.map(pluginCard) : empty("No plugin was found.")];
}

/** @param {{ clustered: boolean, nodes: ClusterNode[] } | Error} cluster */
function nodeTable(cluster) {
  if (cluster instanceof Error) return empty(cluster.message);
  if (!cluster.clustered) return empty("This daemon runs alone. Daemons that share a taskd.store.url form a cluster.");
  return table(cluster.nodes, (node) => `${node.name} ${node.startedAt}`, {
    Node: (node) => [node.name, node.self && h("span.muted", {}, " · this one")],
    State: (node) => badge(node.alive ? "ALIVE" : "SILENT"),
    Running: (node) => count(node.running),
    Started: (node) => when(node.startedAt),
    "Last seen": (node) => when(node.seenAt),
  });
}

/** @param {Health | Error} health */
function healthFacts(health) {
  if (health instanceof Error) return empty(health.message);
  if (!health.components?.store?.details)
    return empty("The details are hidden by management.endpoint.health.show-details or .show-components.");
  const { status, details: store } = health.components.store;
  const config = health.components.config?.details;
  return facts([
    ["Store", [store.kind, " ", badge(status)]],
    ["Size", bytes(store.sizeBytes)],
    ["Finished tasks kept", count(store.finishedTasks)],
    ["Configuration", config?.refusedReload ? "Last reload refused" : config ? "Waits for a restart" : "In force"],
  ]);
}

/** @type {Page} */
export async function systemPage({ session, health, pools }) {
  const cluster = await getEndpoint(session, "nodes").catch(keepRefusal);
  const reload = async () => `Reloaded: ${plural((await postEndpoint(session, "refresh", "")).length, "key")} changed.`;
  return () => [
    heading("System", session.admin && actionButton("Reload configuration", reload)),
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

/** What every page shows. @param {Health} health */
export function healthNotices({ status, components }) {
  const config = components?.config?.details;
  const failed = Object.keys(components?.plugins?.details?.failed ?? {});
  const missing = Object.entries(components?.plugins?.details?.missingHandlers ?? {});
  const silent = components?.store?.details?.nodes?.filter((node) => !node.alive).map((node) => node.name) ?? [];
  return [
    status === "DOWN" && notice("bad", "The store cannot be written", components?.store?.details?.error),
    status === "OUT_OF_SERVICE" && notice("warn", "taskd is stopping", "It accepts no new tasks."),
    config?.refusedReload &&
      notice("bad", "The last reload was refused; the previous configuration still runs", config.refusedReload),
    config?.pendingRestart && notice("warn", "These keys wait for a restart", config.pendingRestart.join(", ")),
    missing.length > 0 && notice("warn", "Types whose tasks wait, since no plugin offers their handler",
      missing.map(([type, handler]) => `${type} needs ${handler}`).join(", ")),
    silent.length > 0 && location.hash !== "#/system" &&
      notice("warn", `${plural(silent.length, "node")} fell silent`, h("a", { href: "#/system" }, silent.join(", "))),
    failed.length > 0 && location.hash !== "#/plugins" && notice("warn",
      `${plural(failed.length, "plugin")} did not load`, h("a", { href: "#/plugins" }, failed.join(", "))),
  ];
}

import { getEndpoint, postEndpoint } from "./api.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { badge, button, empty, facts, filterLink, heading, terms, when } from "./widgets.js";

/** As in an attempt's `plugin`. */
const HASH_DIGITS = 6;

/** @param {Session} session @param {PluginStatus} plugin @param {string | undefined} node */
function askToReload(session, plugin, node) {
  const scope = terms([
    ["Effect", ["It is started anew from its files.", plugin.state === "LOADED" &&
      " Running tasks finish on the old code, which goes on serving if the new does not start."]],
    ["Reaches", node && `Only the node ${node}.`],
  ]);
  ask(`Reload ${plugin.name}`, scope, "Reload plugin", async () => {
    /** @type {PluginStatus} */
    const { handlers } = await postEndpoint(session, "plugins", `/${encodeURIComponent(plugin.name)}/reload`);
    return `Reloaded ${plugin.name}, which has ${plural(handlers.length, "handler")}.`;
  });
}

/** @param {Session} session @param {PluginStatus} plugin @param {string | undefined} node */
function pluginCard(session, plugin, node) {
  const { name, error, handlers, hash, hostRestarts } = plugin;
  const loaded = plugin.state === "LOADED";
  return h("section.card.plugin", { key: name, "aria-label": name },
    h("header", {}, h("h2", {}, name), badge(loaded && error ? "OUTDATED" : plugin.state),
      h("code.settings", {}, plugin.path),
      h("div.tools", {}, session.admin && button("Reload", () => askToReload(session, plugin, node)))),
    error && h("div.notice.bad", {},
      h("strong", {}, loaded ? "Its new version did not start, so the previous one still serves" : "It did not start"),
      h("pre", { tabindex: 0 }, error)),
    loaded && facts([
      ["Handlers", handlers.length ? handlers.map((type) => [filterLink(type, { type }), " "]) : "none"],
      ["Isolation", plugin.isolation],
      ["Hosts", [plugin.hosts, hostRestarts > 0 && [" · ", h("b.warn", {}, plural(hostRestarts, "restart"))]]],
      ["Version", hash && h("code", { title: hash }, hash.slice(0, HASH_DIGITS))],
      ["Loaded", when(plugin.loadedAt)],
    ]));
}

/** @type {Page} */
export async function pluginsPage({ session, pools }) {
  /** @type {{ plugins: PluginStatus[] }} */
  const { plugins } = await getEndpoint(session, "plugins");
  const node = pools instanceof Error ? undefined : pools.executors[0].node;
  plugins.sort((a, b) => Number(!a.error) - Number(!b.error) || a.name.localeCompare(b.name));
  return () => [
    heading("Plugins", node && h("a", { href: "#/system" }, `Those of the node ${node}`)),
    plugins.length ? plugins.map((plugin) => pluginCard(session, plugin, node))
      : h("div.card", {}, empty("No plugin was found. Put a .so or a NAME_tasks.py in a plugin folder.")),
  ];
}

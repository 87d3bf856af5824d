// The page of types: what each has waiting and why, and the groups that wait most.

import { get, getEndpoint, keepRefusal } from "./api.js";
import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { card, empty, filterLink, heading, meter, table } from "./widgets.js";

const GROUPS_SHOWN = 20;
const TYPES_SHOWN = 200;

/** What a task waits for, by the daemon's name for the cause. @type {Record<string, string>} */
export const WAITS = {
  limit: "a concurrency or rate limit", key: "a key", parents: "other tasks", handler: "a handler",
  suspended: "a sleep, a signal or children", other: "something else",
};

/** @param {Record<string, number>} counts */
const sum = (counts) => Object.values(counts).reduce((a, b) => a + b, 0);

/** @param {number | undefined} number @param {Record<string, string>} [filter] */
const figure = (number, filter) =>
  (!number ? h("span.muted.none", {}, "0") : filter ? filterLink(count(number), filter) : count(number));

/** @param {TaskType} type */
function waitingCell({ name, unfinished }) {
  const causes = Object.keys(WAITS).filter((cause) => unfinished[cause]);
  return !causes.length ? figure(0) : causes.map((cause) =>
    h("div", {}, figure(unfinished[cause], { type: name, state: "WAITING" }),
      h("span.muted", {}, ` for ${WAITS[cause]}`)));
}

/** @param {TaskType[]} types */
const typeTable = (types) => table(types, ({ name }) => name, {
  "Type": ({ name, handler, known }) => [filterLink(name, { type: name }),
    known ? handler !== name && h("span.muted", {}, ` · ${handler}`) : [" ", h("span.badge.warn", {}, "Gone")]],
  "Executor": ({ executor }) => executor,
  "Limits": ({ limits }) =>
    Object.entries(limits).map(([key, value]) => h("div", {}, h("span.muted", {}, key), ` ${value}`)),
  "Queued or running": ({ unfinished }) => figure(unfinished.ready),
  "Scheduled": ({ unfinished }) => figure(unfinished.time),
  "Waiting": waitingCell,
  "Succeeded": ({ finished }) => figure(finished.SUCCEEDED),
  "Failed": ({ name, finished }) => {
    const failed = finished.FAILED + finished.TIMED_OUT;
    const href = `#/failures?${new URLSearchParams({ type: name })}`;
    return failed ? h("a", { href }, h("b.bad", {}, count(failed))) : figure(0);
  },
});

/** @param {{ groups: Group[] } | Error} answer */
function groupTable(answer) {
  if (answer instanceof Error) return empty(answer.message);
  const { groups } = answer;
  if (!groups.length) return empty("No group has unfinished tasks. Submit with group=NAME, and groups take turns.");
  const most = Math.max(...groups.map(({ waiting, running }) => waiting + running), 1);
  return table(groups, ({ type, group }) => `${type} ${group}`, {
    Group: ({ type, group }) => (group ? filterLink(group, { type, group }) : h("span.muted", {}, "no group")),
    Type: ({ type }) => type,
    Waiting: ({ waiting }) => figure(waiting),
    Running: ({ running }) => figure(running),
    Backlog: ({ waiting, running }) => meter([
      { tone: "busy", share: running / most, title: "running" },
      { tone: "warn", share: waiting / most, title: "waiting" }]),
  });
}

/** @type {Page} */
export async function typesPage({ session, pools }) {
  /** @type {[{ types: TaskType[] }, { groups: Group[] } | Error]} */
  const [{ types }, groups] =
    await Promise.all([getEndpoint(session, "types"), get(`/groups?limit=${GROUPS_SHOWN}`).catch(keepRefusal)]);
  // Only having tasks moves a type up, so that rows do not trade places under the pointer.
  const isUnused = (/** @type {TaskType} */ type) => Number(!sum(type.unfinished) && !sum(type.finished));
  types.sort((a, b) => isUnused(a) - isUnused(b) || a.name.localeCompare(b.name));
  const node = !(pools instanceof Error) && pools.executors[0].node;
  const since = ["Succeeded and failed tasks are counted ", node && `on the node ${node} alone, `, "since the start."];
  const rest = types.length > TYPES_SHOWN && ` Not shown: ${plural(types.length - TYPES_SHOWN, "more type")}.`;
  return () => [
    heading("Types"),
    h("div.groups", {}, card("Groups that wait most", groupTable(groups))),
    h("div.types", {}, card("All types", types.length
      ? [typeTable(types.slice(0, TYPES_SHOWN)), h("footer.muted", {}, since, rest)]
      : empty("There is no type yet. Each handler of a plugin is one."))),
  ];
}

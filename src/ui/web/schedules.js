// The list of schedules, and the page of one.

import { UNFINISHED } from "./actions.js";
import { get, post } from "./api.js";
import { actionButton, ask } from "./dialogs.js";
import { h } from "./dom.js";
import { filterBox } from "./filters.js";
import { clockTime, count, dotted, duration, exactDuration, plural, readable, relative, words } from "./format.js";
import { paced } from "./live.js";
import { pager } from "./pager.js";
import {
  badge, button, card, empty, facts, filterLink, heading, notice, table, taskAddress, taskLink, tone, when,
} from "./widgets.js";

const PAGE_SIZE = 50;
const readPage = paced();

const pathOf = (/** @type {string} */ name) => `/schedules/${encodeURIComponent(name)}`;

/** @param {Schedule} schedule */
function rule({ cron, zone, fixedRateMs, fixedDelayMs = 0 }) {
  if (cron) return [h("code", {}, cron), zone && [" ", h("small.muted", {}, zone)]];
  return fixedRateMs ? `every ${exactDuration(fixedRateMs)}` : `${exactDuration(fixedDelayMs)} after each run`;
}

/** @param {Schedule} schedule */
function nextRun({ paused, nextAt, fixedDelayMs }) {
  if (paused) return badge("PAUSED");
  return when(nextAt) || h("span.muted", {}, fixedDelayMs ? "after this run" : "none");
}

/** Oldest first. A bar's colour is its run's outcome, and its height the duration. @param {Run[]} runs */
function strip(runs) {
  if (!runs.length) return h("span.muted", {}, "none yet");
  const longest = Math.max(...runs.map((run) => run.durationMs ?? 0), 1);
  return h("div.strip", {}, runs.toReversed().map(({ id, state, durationMs, scheduledFor }) => {
    const title = dotted(words(state), durationMs && duration(durationMs), scheduledFor && clockTime(scheduledFor));
    const share = UNFINISHED.includes(state) ? 1 : (durationMs ?? 0) / longest;
    // Twenty stops in each row would bury the buttons, so the keyboard reaches the runs on the schedule's page.
    return h(`a.${tone(state)}${UNFINISHED.includes(state) ? ".unfinished" : ""}`,
      { key: id, href: taskAddress(id), title, "aria-label": title, tabindex: -1, style: { "--share": share } });
  }));
}

/** @param {Schedule} schedule */
function controls({ name, type, paused, last }) {
  const path = pathOf(name);
  const busy = Boolean(last && UNFINISHED.includes(last.state));
  const run = () => ask(`Run ${name} now?`,
    h("p", {}, "This submits ", h("b", {}, "1 task"), ` of type ${type}.`, paused && " The schedule stays paused."),
    "Run it", async () => `Submitted ${(await post(`${path}/run`)).id}, a run of ${name}.`);
  const pause = () => ask(`Pause ${name}?`,
    h("p", {}, "The pause lasts until someone resumes it, across restarts and on every node. ",
      "The times that pass meanwhile get no run.", busy && " The run that is under way goes on."),
    "Pause it", async () => `Paused ${(await post(`${path}/pause`)).name}.`);
  const resume = async () => {
    const { nextAt } = await post(`${path}/resume`);
    return `Resumed ${name}.${nextAt ? ` Its next run is at ${clockTime(nextAt)}, ${relative(nextAt)}.` : ""}`;
  };
  return h("span.slots", {},
    button("Run now", run, { "aria-label": `Run now: ${name}`, disabled: busy, title: busy && "A run is unfinished" }),
    paused ? actionButton("Resume", resume, { "aria-label": `Resume ${name}` })
      : button("Pause", pause, { "aria-label": `Pause ${name}` }));
}

/** @param {Schedule} schedule */
function lastRun({ last, problem }) {
  const text = problem ?? last?.error ?? (last?.reason && readable(last.reason));
  return [
    last && h("a", { href: taskAddress(last.id) }, badge(last.state)), " ", when(last?.finishedAt),
    text && h(problem ? "small.message.problem.bad" : "small.clipped", { title: text }, text),
  ];
}

/** A cursor is the name before the page, so this one comes just before `name`. @param {string} name */
const cursorBefore = (name) => `${name.slice(0, -1)}${String.fromCharCode(name.charCodeAt(name.length - 1) - 1)}~`;

/** @type {Page} */
async function listPage({ session, query }) {
  const prefix = query.get("name")?.trim() ?? "";
  const cursor = query.get("cursor") ?? (prefix && cursorBefore(prefix));
  const search = new URLSearchParams({ limit: String(PAGE_SIZE), runs: "true", ...(cursor && { cursor }) });
  /** @type {{ schedules: Schedule[], next: string | null }} */
  const page = await readPage(String(search), () => get(`/schedules?${search}`));
  const schedules = page.schedules.filter(({ name }) => name.startsWith(prefix));
  const next = schedules.length === page.schedules.length ? page.next : null;
  const none = cursor ? empty("No schedule matches.") : empty("There are no schedules. Make one with ",
    h("code", {}, "taskd schedule set"), ", or set cron, fixed-rate or fixed-delay under taskd.tasks.<type>.");
  return () => [
    heading("Schedules", filterBox("name", "Name", "begins with")),
    h("section.card.schedules", {}, schedules.length ? table(schedules, ({ name }) => name, {
      Schedule: ({ name, type }) => [h("a.clipped", { href: `#${pathOf(name)}`, title: name }, h("b", {}, name)),
        type !== name && h("small.clipped", {}, type)],
      Rule: (schedule) => h("span.rule", {}, rule(schedule),
        schedule.skipped > 0 && h("small.muted", {}, `${count(schedule.skipped)} skipped`)),
      Next: nextRun,
      "Recent runs": ({ runs }) => strip(runs),
      "Last run": lastRun,
      ...(session.admin && { Action: controls }),
    }) : none, (next || query.has("cursor")) && h("footer", {}, pager(query, next, ["Previous", "Next"], 0))),
  ];
}

/** @type {Page} */
async function onePage({ session, subject }) {
  /** @type {Schedule} */
  const schedule = await get(pathOf(subject));
  const { name, type, runs, problem } = schedule;
  return () => [
    heading([h("a", { href: "#/schedules" }, "Schedules"), " / ", name], session.admin && controls(schedule)),
    problem && notice("bad", "No run can be made", problem),
    card("Details", facts([
      ["Type", filterLink(type, { type })],
      ["Rule", rule(schedule)],
      ["Next", nextRun(schedule)],
      ["Last success", when(schedule.lastSuccessAt)],
      ["Last failure", when(schedule.lastFailureAt)],
      ["Skipped", plural(schedule.skipped, "time")],
      ["After downtime", schedule.missed === "skip" ? "skips what it missed" : "catches up once"],
      ["Made", schedule.source === "config" ? "in the configuration" : "at run time"],
      ["Owner", schedule.owner],
      ["Executor", schedule.executor],
      ["Priority", schedule.priority || undefined],
      ["Timeout", schedule.timeoutMs ? exactDuration(schedule.timeoutMs) : undefined],
      ["Key", schedule.key],
      ["Group", schedule.group],
    ])),
    card("Recent runs", runs.length ? h("div.runs", {}, strip(runs), table(runs, ({ id }) => id, {
      Task: ({ id }) => taskLink(id),
      State: ({ state }) => badge(state),
      "Stands for": ({ scheduledFor }) => when(scheduledFor),
      Ended: ({ finishedAt }) => when(finishedAt),
      Ran: ({ durationMs }) => durationMs !== undefined && duration(durationMs),
      Note({ error, reason }) {
        const text = error ?? (reason && readable(reason));
        return text && h("span.clipped", { title: text }, text);
      },
    })) : empty("It has not run yet."), filterLink("All its tasks", { schedule: name })),
  ];
}

/** @type {Page} */
export const schedulesPage = (context) => (context.subject ? onePage(context) : listPage(context));

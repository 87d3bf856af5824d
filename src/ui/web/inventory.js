import { getEndpoint } from "./api.js";
import { h } from "./dom.js";
import { count, duration } from "./format.js";
import { badge, empty, filterLink, heading, table, taskLink, when } from "./widgets.js";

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

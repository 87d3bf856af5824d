// Failed and timed-out tasks, by cause.

import { askForAll, describeTotal } from "./actions.js";
import { Refusal, get, keepRefusal } from "./api.js";
import { h } from "./dom.js";
import { filterBar, labelOf, readFilter, resolveFilter } from "./filters.js";
import { count, now, plural } from "./format.js";
import { isAimingAtRow, paced } from "./live.js";
import { readSuggestions } from "./tasks.js";
import { button, empty, heading, meter, notice, table, taskAddress, tasksAddress, when } from "./widgets.js";

const readFailures = paced();

/** @type {{ address: string, failures: Failure[] } | undefined} */
let shown;
addEventListener("signout", () => (shown = undefined));

/** @param {Session} session @param {Failure[]} failures @param {number} total */
function failureTable(session, failures, total) {
  const filter = readFilter();
  const only = (/** @type {Failure} */ { type, cause }) => ({ state: "FAILED,TIMED_OUT", ...filter, type, cause });
  /** @type {[string, Child][]} */
  const terms = Object.keys(filter).filter((name) => name !== "type").map((name) => [labelOf(name), filter[name]]);
  const retry = (/** @type {Failure} */ failure) => button("Retry", () =>
    askForAll("retry", only(failure), [["Type", failure.type], ...terms, ["Errors like", failure.error]]),
  { "aria-label": `Retry ${failure.type}: ${failure.error}`, disabled: !failure.count });
  return table(failures, ({ cause }) => cause, {
    Tasks: (failure) => h("a.share", { href: tasksAddress(only(failure)), title: "List these tasks" },
      h("b", {}, count(failure.count)), meter([{ tone: "bad", share: failure.count / total }])),
    Cause: ({ type, error, example }) => [h("b", {}, type),
      h("a.message.mono", { href: taskAddress(example), title: "Open the latest of them" }, error || "(no error)")],
    Latest: (failure) => when(failure.lastAt),
    ...(session.admin && { Action: retry }),
  });
}

/** @type {Page} */
export async function failuresPage(context) {
  const [address, filter] = [location.hash, readFilter()];
  /** @returns {Promise<{ failures: Failure[], total: number, partial?: boolean }>} */
  const read = async () => get(`/failures?${new URLSearchParams(resolveFilter(filter, now()))}`);
  const [found, suggestions] = await Promise.all([
    readFailures(address, read).catch(keepRefusal), readSuggestions(context)]);
  const frame = (/** @type {Child[]} */ ...content) => [heading("Failures"), filterBar(suggestions),
    h("section.card.listing.failures", { "aria-busy": address !== location.hash && "true" }, content)];
  if (found instanceof Refusal) return () => frame(notice("warn", found.message));

  // The order is by size, so a row could otherwise move from under the pointer.
  const failures = shown?.address === address && isAimingAtRow()
    ? shown.failures.map((old) => found.failures.find(({ cause }) => cause === old.cause) ?? { ...old, count: 0 })
    : found.failures;
  const total = { count: found.total, partial: found.partial };
  const listed = found.failures.reduce((sum, failure) => sum + failure.count, 0);
  const partly = found.partial && "There were too many to search through. Narrow the search to see the rest.";
  const none = Object.keys(filter).length ? "No failures match." : "No task that is kept has failed.";
  const causes = plural(found.failures.length, "cause");
  return () => {
    shown = { address, failures };
    if (!failures.length) return frame(empty(partly || none));
    return frame(failureTable(context.session, failures, total.count),
      h("footer", {}, h("span.muted", {}, h("b", {}, describeTotal(total)),
        listed < total.count ? `. The largest ${causes} are shown. ` : ` with ${causes}. `,
        partly || "Errors that differ only in numbers or ids count as one.")));
  };
}

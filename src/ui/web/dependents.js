// Counts beforehand what a retry with `cascade` will revive, by the rule of model/cascade_plan.h.

import { get } from "./api.js";

/** The error of a task that was cancelled for a parent's sake begins so. */
const CANCELLED_FOR = "it was to run after";

/** @param {Filter} query @returns {Promise<{ tasks: Task[], next: string | null }>} */
const list = (query) => get(`/tasks?${new URLSearchParams(query)}`);

/**
 * One page is read of each listing, so past that the count is a lower bound.
 * @param {{ task: Task } | { query: Filter }} retried
 * @returns {Promise<Total>}
 */
export async function countDependents(retried) {
  const since = "task" in retried ? retried.task.submittedAt : (retried.query.since ?? "");
  const cancelled = await list({ state: "CANCELLED", error: CANCELLED_FOR, since });
  if (!cancelled.tasks.length) return { count: 0, partial: cancelled.next !== null };
  const roots = "task" in retried ? { tasks: [retried.task], next: null } : await list(retried.query);
  const revived = new Set(roots.tasks.flatMap(({ id, batch }) => [id, batch]));
  let count = 0;
  // A task is younger than its parents, so one pass from the oldest finds all.
  for (const { id, batch, after = [] } of cancelled.tasks.toReversed()) {
    if (revived.has(id) || !after.some((parent) => revived.has(parent))) continue;
    revived.add(id).add(batch);
    count++;
  }
  return { count, partial: cancelled.next !== null || roots.next !== null };
}

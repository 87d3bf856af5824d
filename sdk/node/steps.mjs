// Durable steps. taskd keeps the rules: these functions only ask it, and turn values into JSON and back.
import { codecFor, outcomeLines, resultIn } from "./codec.mjs";
import { GiveUp, TaskdError, WaitTimeout } from "./errors.mjs";
import { plugin, runs } from "./registry.mjs";
import { taskTypes } from "./submit.mjs";

/** @typedef {import("./types.js").Duration | Date} Length */

const json = codecFor();

/** Undefined in a plain call. */
function currentRun() {
  const run = runs.getStore();
  if (run ? !run.hasSettled : !plugin.isServing) return run;
  throw new TaskdError(run ? `the handler of task ${run.fields.id} has ended` : "this code belongs to no task");
}

/** @param {string} what */
function neededRun(what) {
  const run = currentRun();
  if (!run) throw new TaskdError(`${what} needs a running task, and this is a plain call`);
  return run;
}

/**
 * A value that cannot be carried does not get better with another attempt.
 * @template T
 * @param {() => T} convert
 */
function orGiveUp(convert) {
  try {
    return convert();
  } catch (error) {
    throw new GiveUp(error instanceof Error ? error.message : String(error));
  }
}

/**
 * @param {string} name
 * @param {(...values: any[]) => unknown} work
 * @param {unknown[]} values
 */
export async function step(name, work, ...values) {
  if (typeof work !== "function") throw new TypeError("step() takes a function, and calls it only if it must");
  const run = currentRun();
  const what = `the value of the step "${name}"`;
  const call = async () => {
    const value = await work(...values);
    return Buffer.from(orGiveUp(() => json.encode(value, what)));
  };
  const callOnce = async (/** @type {import("./children.mjs").Children} */ children) => {
    const { fields, body } = await children.request("step", () => ({ name }));
    if (fields.found) return body;
    const value = await call();
    await children.request("checkpoint", () => ({ name }), value);
    return value;
  };
  const stored = await (run ? run.outlast(callOnce(run.children)) : call());
  return orGiveUp(() => json.decode(stored, what));
}

/** @param {Length} length */
function durationText(length) {
  if (typeof length === "string") return length;
  return `${Math.max(0, Math.ceil(length instanceof Date ? +length - Date.now() : length))}ms`;
}

/**
 * @param {string} name
 * @param {Length} length
 */
export async function sleep(name, length) {
  await currentRun()?.children.request("sleep", () => ({ name, duration: durationText(length) }));
}

/**
 * @param {string} name
 * @param {{timeout?: Length, raw?: boolean}} [options]
 */
export async function signal(name, { timeout, raw } = {}) {
  const asked = { name, timeout: timeout === undefined ? undefined : durationText(timeout) };
  const { fields, body } = await neededRun("signal()").children.request("signal", () => asked);
  if (fields.code === "timeout") throw new WaitTimeout(`the signal "${name}" did not come in time`);
  return orGiveUp(() => codecFor({ raw }).decode(body, `the value of the signal "${name}"`));
}

/**
 * @param {string} name
 * @param {import("./types.js").TaskType<any, any>} type
 * @param {Iterable<unknown>} items
 * @returns {Promise<any[]>}
 */
export async function map(name, type, items) {
  const known = taskTypes.get(type?.submit);
  if (!known) throw new TypeError("map() takes what task() or taskType() returned");
  const { codec, submission } = known;
  const payloads = [...items].map((item, index) => Buffer.from(codec.encode(item, `item ${index}`)));
  if (!currentRun() && typeof type === "function") {
    const call = /** @type {Function} */ (type);
    const results = await Promise.all(payloads.map((payload) => call(codec.decode(payload, "an item"))));
    return results.map((result) => codec.decode(Buffer.from(codec.encode(result, "a result")), "a result"));
  }
  const { children } = neededRun("map() of a type's name or options");
  const fields = { ...children.fieldsOf(submission), name };
  const framed = Buffer.concat(payloads.flatMap((payload) => [Buffer.from(`${payload.length}\n`), payload]));
  const { body } = await children.request("map", () => fields, framed);
  return outcomeLines(body).map((line) => codec.decode(resultIn(line), `the result of task ${line.id}`));
}

// One attempt, from its `run` message to `done` or `fail`.
import { format, inspect } from "node:util";
import { Children } from "./children.mjs";
import { codecFor } from "./codec.mjs";
import { GiveUp, RetryIn, Suspended } from "./errors.mjs";
import { runs } from "./registry.mjs";

const STRAY_GRACE_MS = 1000;
const NONE = Object.freeze({});

/**
 * Runs whose handlers have returned. Node reports a rejection that a handler left behind only after the current
 * callback, so their ending waits for that.
 * @type {Run[]}
 */
let returnedRuns = [];
// Set after an exception that belongs to no running task, which leaves the process in an unknown state.
let isSpent = false;

function endReturnedRuns() {
  if (!returnedRuns.length) return;
  const ending = returnedRuns;
  returnedRuns = [];
  for (const run of ending) run.end();
}

export function markSpent() {
  isSpent = true;
}

/** @param {unknown} error */
export function describe(error) {
  if (!(error instanceof Error)) return typeof error === "string" ? error : inspect(error);
  return error instanceof GiveUp || error instanceof RetryIn ? error.message : `${error.name}: ${error.message}`;
}

/** The handler's view of a Run. Its functions are bound, so that they can be destructured. */
class Attempt {
  #run;

  /**
   * @param {Run} run
   * @param {Record<string, string>} pluginSettings
   */
  constructor(run, pluginSettings) {
    const { fields } = run;
    this.#run = run;
    this.id = fields.id;
    this.type = fields.type;
    this.number = fields.attempt;
    this.key = fields.key ?? undefined;
    this.settings = fields.settings ?? NONE;
    this.pluginSettings = pluginSettings;
    this.context = fields.context ?? NONE;
  }

  get signal() {
    return this.#run.signal;
  }

  log = (/** @type {unknown[]} */ ...values) => {
    const line = `${format(...values)}\n`;
    if (!this.#run.tell("log", undefined, line)) process.stderr.write(line);
  };

  progress = (/** @type {number} */ fraction) => {
    if (!(fraction >= 0 && fraction <= 1)) throw new RangeError("progress must be a number from 0 to 1");
    this.#run.tell("progress", { fraction: Number(fraction) });
  };

  reason = (text = "") => void this.#run.tell("reason", undefined, String(text));

  setContext = async (/** @type {string} */ name, /** @type {string} */ value) => {
    await this.#run.children.request("context", () => ({ name: String(name), value: String(value) }));
    this.context = { ...this.context, [name.toLowerCase()]: String(value) };
  };

  checkpoint = async (/** @type {string} */ name, /** @type {string | Uint8Array} */ value) => {
    const bytes = codecFor({ raw: true }).encode(value, "a checkpoint");
    await this.#run.children.request("checkpoint", () => ({ name }), bytes);
  };

  recall = async (/** @type {string} */ name) => {
    const { fields, body } = await this.#run.children.request("recall", () => ({ name }));
    return fields.found ? body : undefined;
  };

  markComplete = () => {
    this.#run.complete = true;
  };
}

export class Run {
  // The handler's promise has settled. It counts as returned once its steps have too.
  hasSettled = false;
  returned = false;
  ended = false;
  complete = false;
  /** @type {AbortController | undefined} */
  #controller;
  /** @type {Children | undefined} */
  #children;
  /** @type {string | Uint8Array} */
  #result = "";
  /** @type {{error: unknown} | undefined} */
  #failure;
  #isAbandoned = false;
  /** @type {Set<Promise<unknown>> | undefined} */
  #steps;

  /**
   * @param {import("./channel.mjs").Channel} channel
   * @param {any} fields
   * @param {Record<string, string>} pluginSettings
   */
  constructor(channel, fields, pluginSettings) {
    this.channel = channel;
    this.fields = fields;
    this.attempt = new Attempt(this, pluginSettings);
  }

  // Made on demand: a controller costs more than the rest of a short task.
  get signal() {
    return (this.#controller ??= new AbortController()).signal;
  }

  get children() {
    return (this.#children ??= new Children(this));
  }

  /** @param {unknown} [reason] */
  stop(reason = new DOMException("the task was asked to stop", "AbortError")) {
    if (!this.ended) runs.run(this, () => (this.#controller ??= new AbortController()).abort(reason));
  }

  /**
   * Sends a message that needs no answer, unless it is too late.
   * @param {string} verb
   * @param {object} [fields]
   * @param {string | Uint8Array} [body]
   */
  tell(verb, fields, body) {
    if (!this.ended) this.channel.send(verb, fields, body);
    return !this.ended;
  }

  /**
   * @param {import("./registry.mjs").Definition} definition
   * @param {Buffer} payload
   */
  start(definition, payload) {
    // This handler may block the event loop, and must not hold back the results of others.
    endReturnedRuns();
    runs.run(this, () => this.#call(definition, payload));
  }

  /**
   * @param {import("./registry.mjs").Definition} definition
   * @param {Buffer} payload
   */
  async #call({ handler, codec }, payload) {
    let isInHandler = false;
    try {
      const argument = codec.decode(payload, "the payload");
      isInHandler = true;
      let value = /** @type {any} */ (handler(argument, this.attempt));
      if (typeof value?.then === "function") value = await value;
      isInHandler = false;
      this.#result = codec.encode(value, "the result");
    } catch (error) {
      // Neither a bad payload nor a bad result gets better, and a retry would repeat the handler's work.
      this.#fail(isInHandler ? error : new GiveUp(error instanceof Error ? error.message : describe(error)));
    }
    this.hasSettled = true;
    if (this.#steps?.size) await Promise.allSettled(this.#steps);
    this.#return();
  }

  /**
   * Keeps the attempt open for a step, as when a sibling has suspended it: the next run would repeat that step.
   * @template T
   * @param {Promise<T>} step
   */
  outlast(step) {
    const steps = (this.#steps ??= new Set()).add(step);
    return step.finally(() => steps.delete(step));
  }

  /** @param {unknown} error */
  #fail(error) {
    if (this.#failure) return;
    this.#failure = { error };
    const isDeliberate = error instanceof GiveUp || error instanceof RetryIn || error instanceof Suspended;
    if (!isDeliberate || error.cause) this.tell("log", undefined, `${inspect(error)}\n`);
  }

  async #finishRequests() {
    await this.#children?.lastRequest;
    this.#scheduleEnd();
  }

  #return() {
    if (this.returned) return;
    this.returned = true;
    if (this.#children) this.#finishRequests();
    else this.#scheduleEnd();
  }

  #scheduleEnd() {
    if (returnedRuns.push(this) === 1) setImmediate(endReturnedRuns);
  }

  /**
   * An exception or a rejection that nothing caught. The handler may now never return, or may still be at work; if
   * it does not return soon, only replacing the process is sure to end it.
   * @param {unknown} error
   */
  failByStray(error) {
    if (this.#failure) return void this.tell("log", undefined, `${inspect(error)}\n`);
    this.#fail(error);
    this.stop(error);
    const abandon = () => {
      this.#isAbandoned = !this.returned;
      this.#return();
    };
    setTimeout(abandon, Math.min(STRAY_GRACE_MS, this.fields.killAfterMs));
  }

  end() {
    this.ended = true;
    const spent = isSpent || this.#isAbandoned;
    if (!this.#failure) {
      const { complete } = this;
      return this.channel.send("done", complete || spent ? { complete, spent } : undefined, this.#result);
    }
    const { error } = this.#failure;
    const retryInMs = error instanceof RetryIn ? error.milliseconds : undefined;
    this.channel.send("fail", { giveUp: error instanceof GiveUp, retryInMs, spent }, describe(error));
  }
}

// What the user's code and the serving side share.
import { AsyncLocalStorage } from "node:async_hooks";

/**
 * @typedef {object} Definition
 * @property {(argument: any, attempt: import("./types.js").Attempt) => unknown} handler
 * @property {import("./codec.mjs").Codec} codec
 * @property {Record<string, string>} keys
 */

/** @type {[name: string, definition: Definition][]} */
export const definitions = [];

/** @type {AsyncLocalStorage<import("./attempt.mjs").Run>} */
export const runs = new AsyncLocalStorage();

export const plugin = { isServing: false };

// Module hooks for serve.mjs. "taskd" is always this copy, installed or not, so that there is one list of handlers.
import { readFile } from "node:fs/promises";

/** @type {{url?: string, source?: string}} */
let replacement = {};

/** @type {import("node:module").InitializeHook} */
export function initialize(data) {
  replacement = data;
}

/** @type {import("node:module").ResolveHook} */
export function resolve(specifier, context, next) {
  if (specifier === "taskd") return { url: new URL("index.mjs", import.meta.url).href, shortCircuit: true };
  if (specifier === replacement.url) return { url: specifier, shortCircuit: true };
  return next(specifier, context);
}

/** @type {import("node:module").LoadHook} */
export async function load(url, context, next) {
  if (!replacement.source || url !== replacement.url) return next(url, context);
  return { format: "module", source: await readFile(replacement.source), shortCircuit: true };
}

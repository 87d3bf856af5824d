#!/usr/bin/env node
// serve.mjs MODULE...: the program that taskd starts. It imports the modules, and runs the tasks that they define.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, realpathSync } from "node:fs";
import modules from "node:module";
import { createServer } from "node:net";
import { resolve } from "node:path";
import { Readable } from "node:stream";
import { pathToFileURL } from "node:url";
import { inspect } from "node:util";
import { Run, describe, markSpent } from "./attempt.mjs";
import { Channel } from "./channel.mjs";
import { Suspended } from "./errors.mjs";
import { definitions, plugin, runs } from "./registry.mjs";

/** @type {Map<string, import("./registry.mjs").Definition>} */
const handlers = new Map();
/** @type {Map<number, {run?: Run, stopped?: number}>} */
const workers = new Map();
let lastWorker = 0;
/** @type {Record<string, string>} */
let pluginSettings = {};

/** @param {NodeJS.WriteStream} stream */
function sendOutputToLogs(stream) {
  const write = stream.write.bind(stream);
  stream.write = (/** @type {any} */ chunk, /** @type {any} */ encoding, /** @type {any} */ callback = undefined) => {
    const bytes = Buffer.isEncoding(encoding) ? Buffer.from(chunk, encoding) : chunk;
    if (!runs.getStore()?.tell("log", undefined, bytes)) return write(chunk, encoding, callback);
    const done = typeof encoding === "function" ? encoding : callback;
    if (done) process.nextTick(done);
    return true;
  };
}

/** @param {Channel} control */
function catchStrays(control) {
  /** @param {unknown} error */
  const blame = (error) => {
    const run = runs.getStore();
    // Once a task is suspended, each of its calls that nothing awaits yet is rejected too.
    if (error instanceof Suspended) return;
    if (run && !run.ended) return run.failByStray(error);
    const origin = run ? `after task ${run.fields.id} had ended` : "outside any task";
    control.send("log", undefined, `Uncaught ${origin}; the process will be replaced: ${inspect(error)}`);
    markSpent();
  };
  process.on("uncaughtException", blame).on("unhandledRejection", blame);

  // Node has left a microtask's context by the time that it reports its exception.
  const enqueue = queueMicrotask;
  const guarded = (/** @type {() => void} */ callback) => () => {
    try {
      callback();
    } catch (error) {
      blame(error);
    }
  };
  globalThis.queueMicrotask = (callback) => enqueue(typeof callback === "function" ? guarded(callback) : callback);
}

/**
 * An import does not say where a syntax error is, but `node --check` does.
 * @param {unknown} error
 * @param {string} path
 * @param {string} [source]
 */
function describeImportError(error, path, source = path) {
  if (error instanceof SyntaxError) {
    const check = spawnSync(process.execPath, ["--check", "--input-type=module"], { input: readFileSync(source) });
    const place = /^\[stdin\](:\d+)$/m.exec(String(check.stderr));
    if (place) return `${path}${place[1]}: ${describe(error)}`;
  }
  const stack = error instanceof Error ? (error.stack ?? "") : describe(error);
  return `cannot import ${path}: ${stack.replace(/\n\s+at .*node:internal.*/g, "")}`;
}

/**
 * @param {string[]} paths
 * @param {string} [source] taskd's copy of the last one
 */
async function importHandlers(paths, source) {
  const urls = paths.map((path) => pathToFileURL(existsSync(path) ? realpathSync(path) : resolve(path)).href);
  modules.register("./hooks.mjs", { parentURL: import.meta.url, data: { url: source && urls.at(-1), source } });
  for (const [index, url] of urls.entries()) {
    await import(url).catch((error) => {
      throw new Error(describeImportError(error, paths[index], source));
    });
  }
  for (const [name, definition] of definitions) {
    if (handlers.has(name)) throw new Error(`two tasks are named ${name}: give one another name`);
    handlers.set(name, definition);
  }
  if (!handlers.size) throw new Error(`${paths.join(", ")} defines no task: wrap a function in task() from "taskd"`);
}

/**
 * @param {Channel} control
 * @param {{settings?: Record<string, string>, source?: string}} start
 */
async function introduce(control, { settings, source }) {
  pluginSettings = Object.freeze({ ...settings });
  try {
    await importHandlers(process.argv.slice(2), source ?? undefined);
  } catch (error) {
    return control.send("fail", undefined, /** @type {Error} */ (error).message);
  }
  catchStrays(control);
  plugin.isServing = true;
  const declared = Object.fromEntries([...handlers].map(([name, { keys }]) => [name, keys]));
  control.send("hello", { protocol: 1, mode: "shared", isolation: "plugin", handlers: declared });
}

/** @param {import("node:net").Socket} socket */
function serveControl(socket) {
  const control = new Channel(socket, ({ verb, fields }) => {
    if (verb === "start") introduce(control, fields);
    const worker = verb === "stop" && workers.get(fields.worker);
    if (!worker) return;
    worker.stopped = fields.run;
    if (worker.run?.fields.run === fields.run) worker.run?.stop();
  });
  socket.on("close", () => setTimeout(() => process.exit(), 3000));
}

/** @param {import("node:net").Socket} socket */
function serveWorker(socket) {
  const number = ++lastWorker;
  /** @type {{run?: Run, stopped?: number}} */
  const worker = {};
  const channel = new Channel(socket, (message) => {
    if (message.verb !== "run") return worker.run?.children.receive?.(message);
    const { fields, body } = message;
    const run = (worker.run = new Run(channel, fields, pluginSettings));
    if (worker.stopped === fields.run) run.stop();
    run.start(/** @type {import("./registry.mjs").Definition} */ (handlers.get(fields.handler)), body);
  });
  workers.set(number, worker);
  socket.on("close", () => {
    worker.run?.stop();
    workers.delete(number);
  });
  channel.send("ready", { worker: number });
}

if (!process.env.TASKD_PROTOCOL || process.argv.length < 3) {
  console.error("taskd starts this program: set taskd.plugins.NAME.command to [node, serve.mjs, MODULE...]");
  process.exit(2);
}
if (process.versions.node.localeCompare("20.6", "en", { numeric: true }) < 0) {
  console.error(`taskd needs Node 20.6 or later, and ${process.execPath} is ${process.versions.node}`);
  process.exit(2);
}
delete process.env.TASKD_PROTOCOL;
// The real standard input is the listening socket, and touching it would throw.
Object.defineProperty(process, "stdin", { value: Readable.from([]), configurable: true, enumerable: true });
sendOutputToLogs(process.stdout);
sendOutputToLogs(process.stderr);
const server = createServer().listen({ fd: 0 });
server.once("connection", (socket) => {
  serveControl(socket);
  server.on("connection", serveWorker);
});

// The handlers that tests/e2e/test_programs.py expects of every SDK.
import { existsSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { GiveUp, RetryIn, task, taskType } from "taskd";

const hoard = [];

task("shout", { raw: true, timeout: "30s" }, (bytes, { log, number }) => {
  if (!bytes.length) throw new Error("there is nothing to shout");
  log(`attempt ${number}`);
  return Buffer.concat([bytes.map((byte) => (byte >= 97 && byte <= 122 ? byte - 32 : byte)), Buffer.from("!")]);
});

task("echo", ({ value }) => value);

task("add", ({ a, b }) => a + b);

task("describe", (_, { id, type, number, key = null, settings, pluginSettings, context }) => ({
  ...{ id, type, attempt: number, key, settings, pluginSettings, context },
  ...{ pid: process.pid, cwd: process.cwd(), env: process.env.CONFORMANCE ?? null },
}));

task("declared", { timeout: "7s", maxAttempts: 2, retry: { delay: 10 }, settings: { width: 160 } }, () => {
  throw new Error("declared to fail");
});

task("fail", async ({ message }) => {
  throw new Error(message);
});

task("give-up", ({ message }) => {
  throw new GiveUp(message);
});

task("retry-in", ({ ms }, { number }) => {
  if (number === 1) throw new RetryIn(ms);
  return number;
});

task("unencodable", () => ({ seen: new Set([1]) }));

task("chatter", async ({ text }, { log }) => {
  await sleep(1);
  console.log(text);
  log("logged %s", text);
  return null;
});

task("gate", async ({ path }, { progress, reason, log, signal }) => {
  progress(0.5);
  reason("waiting for the gate");
  log("at the gate");
  while (!existsSync(path)) await sleep(10, undefined, { signal });
  return process.pid;
});

task("spin", ({ path }) => {
  writeFileSync(path, String(process.pid));
  for (;;);
});

task("crash", () => process.exit(3));

task("hoard", ({ megabytes }) => {
  hoard.push(Buffer.alloc(megabytes << 20, 1));
  return process.pid;
});

const fib = task("fib", async ({ n }) => {
  if (n < 2) return n;
  const children = await fib.map([{ n: n - 1 }, { n: n - 2 }]);
  const [first, second] = await children.results();
  return first + second;
});

task("delegate", async ({ type, payload, options = {} }, { setContext }) => {
  await setContext("x-context-via", "delegate");
  const child = await taskType(type).options(options).submit(payload);
  return { id: child.id, result: await child.result() };
});

task("bulk", ({ bytes }) => "x".repeat(bytes));

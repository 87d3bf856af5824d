// The handlers that tests/e2e/test_programs.py expects of every SDK.
import { existsSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import * as taskd from "taskd";
import { GiveUp, RetryIn, WaitTimeout, task, taskType } from "taskd";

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
  return { id: child.id, result: child.duplicate ? "duplicate" : await child.result() };
});

task("bulk", ({ bytes }) => "x".repeat(bytes));

const double = task("double", (n) => {
  if (n < 0) throw new GiveUp("it is negative");
  return 2 * n;
});

async function charge(cents) {
  console.log("charging");
  return { cents: [cents, null], text: { toJSON: () => "é\n" } };
}

task("workflow", async ({ items, timeout }, { log, number }) => {
  const receipt = await taskd.step("charge", charge, 17);
  log("receipt", receipt);
  await taskd.step("nothing", log, "doing nothing");
  const doubles = await taskd.map("doubles", double, items);
  await taskd.sleep("pause", "20ms");
  const answer = await taskd.signal("approved", { timeout }).catch((error) => {
    if (error instanceof WaitTimeout) return "late";
    throw error;
  });
  if (timeout && number === 1) throw new Error("the first attempt fails at its end");
  return [receipt, doubles, answer ?? null];
});

task("side-by-side", (_, { log }) => {
  const work = () => {
    log("charging");
    return sleep(100, 1);
  };
  return Promise.all([taskd.step("charge", work), taskd.signal("approved")]);
});

task("resume", async (_, { checkpoint, recall }) => {
  const saved = await recall("place");
  if (saved) return saved.toString();
  await checkpoint("place", "first");
  await checkpoint("place", Buffer.from("second"));
  throw new Error("cut short");
});

task("misstep", async ({ how }) => {
  if (how === "twice") return [await taskd.step("same", Number), await taskd.step("same", Number)];
  if (how === "unencodable") return taskd.step("odd", () => NaN);
  if (how === "missing-type") return taskd.map("children", taskType("missing"), [1]);
  return taskd.signal("approved").catch(() => "swallowed");
});

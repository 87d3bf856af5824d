// Lets tests/e2e/test_sdk_clients.py use the client: a line of JSON in, and one out.
import { createInterface } from "node:readline";
import { codecFor } from "../codec.mjs";
import { Client } from "../index.mjs";

const json = codecFor();
let client = new Client();

async function operate(schedule, type, keys, value, at) {
  const answers = [await schedule.set(type, keys, value), await schedule.pause()];
  answers.push(await (await schedule.run(new Date(at))).result());
  answers.push(await schedule.resume(), await schedule.record(), await client.schedules());
  await schedule.delete();
  return answers;
}

async function search({ what, filter }) {
  return client[{ list: "tasks", cancel: "cancelAll", retry: "retryAll" }[what] ?? what](filter);
}

async function carryOut({ do: verb, type, raw, values = [], options, context, key, id, timeout, ...settings }) {
  const given = values.map((value) => (raw ? Buffer.from(value, "base64") : value));
  const shown = (value) => (raw ? value.toString("base64") : value);
  const task = type && client.task(type, { raw }).options({ ...options, context, idempotencyKey: key });
  if (verb === "connect") client = new Client(settings);
  if (verb === "submit") return (await task.submit(given[0])).id;
  if (verb === "duplicate") return (await task.submit(given[0])).duplicate;
  if (verb === "search") return search(settings);
  if (verb === "signal") return client.handle(id).signal(settings.name, given[0]);
  if (verb === "retry") return client.handle(id).retry({ cascade: true });
  if (verb === "schedule") return operate(client.schedule(settings.name), task, options, given[0], settings.at);
  if (verb === "map") return (await (await task.map(given)).results()).map(shown);
  if (verb === "result") return shown(await client.handle(id, { raw }).result({ timeout }));
  return verb === "cancel" ? client.handle(id).cancel() : null;
}

for await (const line of createInterface({ input: process.stdin })) {
  const answer = await carryOut(json.decode(Buffer.from(line), "the command")).then(
    (value) => ({ value }),
    ({ name, message }) => ({ error: name, message }),
  );
  console.log(json.encode(answer, "the answer"));
}

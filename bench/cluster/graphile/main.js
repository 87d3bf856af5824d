// Graphile Worker's side of run.py, with the settings of its own performance page.
//
//     main.js URL fill COUNT | drain COUNT | stream SECONDS CLIENTS
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { Logger, makeWorkerUtils, run } from "graphile-worker";

const [connectionString, mode, number, clients] = process.argv.slice(2);
const logger = new Logger(() => () => {});
const worker = {
  connectionString,
  concurrentJobs: 24,
  maxPoolSize: 25,
  localQueue: { size: 500 },
  completeJobBatchDelay: 0,
  failJobBatchDelay: 0,
};
const utils = await makeWorkerUtils({ connectionString, logger, maxPoolSize: 25 });
await utils.migrate();

/** @returns {Promise<number>} how many jobs it added */
async function stream() {
  const end = Date.now() + Number(number) * 1000;
  let count = 0;
  const client = async () => {
    for (; Date.now() < end; count++) await utils.addJob("noop", {});
  };
  await Promise.all(Array.from({ length: Number(clients) }, client));
  return count;
}

/** @returns {Promise<boolean>} */
async function anyLeft() {
  const sql = "SELECT FROM graphile_worker._private_jobs ORDER BY id DESC LIMIT 1";
  return (await utils.withPgClient((client) => client.query(sql))).rowCount > 0;
}

if (mode === "fill") {
  await utils.addJobs(Array.from({ length: Number(number) }, () => ({ identifier: "noop", payload: {} })));
} else {
  let ran = 0;
  const runner = await run({ logger, preset: { worker }, taskList: { noop: () => void ran++ } });
  const began = Date.now();
  const tasks = mode === "stream" ? await stream() : Number(number);
  while (ran < tasks || (await anyLeft())) await sleep(5);
  process.stdout.write(`${JSON.stringify({ tasks, seconds: (Date.now() - began) / 1000 })}\n`);
  await runner.stop();
}
await utils.release();

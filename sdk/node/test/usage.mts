// Only compiled: what types.d.ts must accept and refuse, and that the code offers all that it declares.
import * as declared from "taskd";
import * as implemented from "../index.mjs";

implemented satisfies typeof declared;

const { Client, task } = declared;
const double = task("double", { maxAttempts: 3 }, async ({ n }: { n: number }, { signal }) => {
  signal.throwIfAborted();
  return n * 2;
});
const tick = task(function tick() {});
const size = task("size", { raw: true }, (bytes) => String(bytes.length));

(await double({ n: 1 })) satisfies number;
(await (await double.options({ delay: "1m", then: tick }).submit({ n: 1 })).result()) satisfies number;
(await (await new Client().task(double).map([{ n: 1 }])).results()) satisfies number[];
(await (await size.submit("text")).result()) satisfies Buffer;
await tick.submit();
// @ts-expect-error: the argument has another type
await double.submit({ n: "1" });
// @ts-expect-error: the argument is missing
await double.submit();
(await declared.step("when", async (days: number) => ({ at: new Date(days) }), 1)) satisfies { at: string };
(await declared.map("doubles", double, [{ n: 1 }])) satisfies number[];

// Payloads, results, steps' values and logs. None is parsed, so each shows exactly as it was written.

import { getText, keepRefusal, request } from "./api.js";
import { actionButton } from "./dialogs.js";
import { h, redraw, refresh } from "./dom.js";
import { bytes } from "./format.js";
import { badge, card, empty } from "./widgets.js";

const TEXT_BYTES = 256 * 1024;
const HEX_BYTES = 1024;

/** What the user has asked to see, by its path. @type {Map<string, Child>} */
const revealed = new Map();
/** By path. A log is read again when its `version` changes. @type {Map<string, { version: string, text: string }>} */
const logs = new Map();
/** Whether the user has opened or closed an attempt's log, by its path. @type {Map<string, boolean>} */
const opened = new Map();
for (const cause of ["hashchange", "signout"])
  addEventListener(cause, () => [revealed, logs, opened].forEach((map) => map.clear()));

/** @param {ArrayBuffer} data */
function describe(data) {
  const size = data.byteLength;
  /** @type {(text: string, most: number, kind: string) => Child} */
  const show = (text, most, kind) => [text && h("pre", { tabindex: 0 }, text),
    h("p.size", {}, `${bytes(size)}${kind}${size > most ? `; the first ${bytes(most)} are shown` : ""}`)];
  try {
    const decoder = new TextDecoder("utf-8", { fatal: true });
    return show(decoder.decode(data.slice(0, TEXT_BYTES), { stream: size > TEXT_BYTES }), TEXT_BYTES, "");
  } catch {
    const pairs = Array.from(new Uint8Array(data.slice(0, HEX_BYTES)), (byte) => byte.toString(16).padStart(2, "0"));
    return show(pairs.join(" "), HEX_BYTES, " of binary data");
  }
}

/** A button, and what is at `path` once that has been pressed. @param {string} noun @param {string} path */
export function reveal(noun, path) {
  const toggle = async () => {
    if (!revealed.delete(path)) revealed.set(path, describe(await (await request(path)).arrayBuffer()));
    redraw();
  };
  const text = `${revealed.has(path) ? "Hide" : "Show"} ${noun}`;
  return { toggle: actionButton(text, toggle, { key: "toggle" }), content: revealed.get(path) };
}

/** A plain link could not carry the token. @param {string} id @param {string} part */
function downloadButton(id, part) {
  return actionButton("Download", async () => {
    const href = URL.createObjectURL(await (await request(`/tasks/${id}/${part}`)).blob());
    Object.assign(document.createElement("a"), { href, download: `${id}.${part}` }).click();
    URL.revokeObjectURL(href);
  }, { "aria-label": `Download ${part}` });
}

/** @param {string} title @param {string} id */
export function contentCard(title, id) {
  const part = title.toLowerCase();
  const { toggle, content } = reveal(part, `/tasks/${id}/${part}`);
  return card(title, content, toggle, downloadButton(id, part));
}

/** Newest first. A task that has only been suspended has a log, but no attempt. @param {Task} task */
function logsOf({ id, attempts }) {
  const all = attempts.length ? attempts.toReversed() : [undefined];
  return all.map((attempt, index) => {
    const path = `/tasks/${id}/log${attempt ? `?attempt=${attempt.number}` : ""}`;
    return { attempt, path, open: opened.get(path) ?? index === 0 };
  });
}

/** Reads those that are open. Only a running task's log can change while its record does not. @param {Task} task */
export async function readLogs(task) {
  const version = JSON.stringify([task.state, task.attempts, task.steps]);
  await Promise.all(logsOf(task).map(async ({ path, open }, index) => {
    if (!open || (logs.get(path)?.version === version && (index > 0 || task.state !== "RUNNING"))) return;
    const text = await getText(path).catch(keepRefusal);
    logs.set(path, text instanceof Error ? { version: "", text: text.message } : { version, text });
  }));
}

/** @param {Task} task */
export function logCard(task) {
  const sections = logsOf(task).map(({ attempt, path, open }) => {
    const text = logs.get(path)?.text;
    const body = open && (text ? h("div.log", { tabindex: 0, role: "group", "aria-label": "Lines" }, h("pre", {}, text))
      : empty(text === undefined ? "Loading…" : "Nothing was logged."));
    /** @param {MouseEvent} click */
    function onclick(click) {
      click.preventDefault();
      opened.set(path, !open);
      redraw();
      refresh();
    }
    return attempt ? h("details.attempt", { key: path, open },
      h("summary", { onclick }, `Attempt ${attempt.number} `, badge(attempt.outcome)), body) : body;
  });
  return card("Log", sections, downloadButton(task.id, "log"));
}

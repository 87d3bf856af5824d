// The daemon keeps no history: the charts are made of the answers that this tab has seen.

import { h, redraw } from "./dom.js";
import { duration } from "./format.js";

const SHORTEST_MS = 30000;
const LONGEST_MS = 300000;
const GAP_MS = 5000;
const STEP_MS = 500;

/** @typedef {{ time: number, pool: Executor, before: Executor, seconds: number }} Sample */
/** @typedef {{ name: string, tone: string, value: (sample: Sample) => number }} Series NaN: not measured. */
/** @typedef {{ title: string, format: (value: number) => string, series: Series[] }} Chart */

/** @type {Map<string, Sample[]>} */
let histories = new Map();
let startedAt = "";
/** @type {{ name: string, share: number } | undefined} */
let pointer;

/** @param {Executors} answer */
export function remember(answer) {
  const time = Date.parse(answer.time);
  if (answer.startedAt !== startedAt) histories.clear();
  startedAt = answer.startedAt;
  histories = new Map(answer.executors.map((pool) => {
    const samples = (histories.get(pool.name) ?? []).filter((old) => old.time <= time && old.time > time - LONGEST_MS);
    const last = samples.at(-1);
    if (!last || time - last.time >= STEP_MS)
      samples.push({ time, pool, before: last?.pool ?? pool, seconds: last ? (time - last.time) / 1000 : 0 });
    return [pool.name, samples];
  }));
}

/** A round number that is not below `value`. @param {number} value */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * Splits the samples where nothing was measured, the tab was hidden or the daemon away.
 * @param {Sample[]} samples @param {Series["value"]} value
 */
function unbrokenRuns(samples, value) {
  /** @type {Sample[][]} */
  const runs = [[]];
  for (const sample of samples) {
    const measured = !Number.isNaN(value(sample));
    if (!measured || sample.seconds * 1000 > GAP_MS) runs.push([]);
    if (measured) runs[runs.length - 1].push(sample);
  }
  return runs.filter((run) => run.length);
}

/** @param {string} name An executor's. @param {Chart} definition */
export function chart(name, { title, format, series }) {
  const samples = histories.get(name);
  if (!samples) return null;
  const latest = samples[samples.length - 1];
  const span = Math.max(latest.time - samples[0].time, SHORTEST_MS);
  const top = ceiling(Math.max(...series.flatMap(({ value }) => samples.map((sample) => value(sample) || 0))));
  const x = (/** @type {Sample} */ sample) => Number((100 - (100 * (latest.time - sample.time)) / span).toFixed(2));
  const pointed = pointer?.name === name ? pointer.share * 100 : undefined;
  const shown = pointed === undefined ? latest : (samples.find((sample) => x(sample) >= pointed) ?? latest);

  const figure = (/** @type {number} */ value) => (Number.isNaN(value) ? "–" : format(value));

  // A red line along zero would look like trouble.
  const drawn = series.filter(({ tone, value }) => tone !== "bad" || samples.some(value));
  const paths = drawn.flatMap(({ tone, value }, index) => unbrokenRuns(samples, value).map((run) => {
    const line = `M${run.map((sample) => `${x(sample)} ${(100 - (100 * value(sample)) / top).toFixed(1)}`).join("L")}`;
    return [index === 0 && h(`path.area.${tone}`, { d: `${line}V100H${x(run[0])}Z` }),
      h(`path.line.${tone}`, { d: `${line}h0` })];
  }));

  /** @param {PointerEvent} event */
  function follow(event) {
    const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    pointer = event.type === "pointerleave" ? undefined : { name, share: (event.clientX - box.left) / box.width };
    redraw();
  }

  return h("figure.chart", { key: title },
    h("figcaption", {}, h("h3", {}, title), h("div.legend", {}, series.map((one) =>
      h(`span.${one.tone}`, {}, h("b", {}, figure(one.value(shown))), ` ${one.name}`)))),
    h("div.plot", { onpointermove: follow, onpointerleave: follow, "aria-hidden": "true" },
      h("span.top", {}, format(top)),
      h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
        h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }), paths.reverse(),
        pointed !== undefined && h("path.cursor", { d: `M${x(shown)} 0V100` }))),
    h("div.axis", { "aria-hidden": "true" }, h("span", {}, `${duration(span)} ago`),
      h("span", {}, shown === latest ? "now" : new Date(shown.time).toLocaleTimeString())));
}

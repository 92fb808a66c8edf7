// What the views share: times, numbers, badges, errors and tables.

import { html } from "./dom.js";

/** How far the server's clock is ahead, in milliseconds. */
let skew = 0;

/** @type {(now: string) => void} */
export const setClock = (now) => {
  skew = Date.parse(now) - Date.now();
};

export const now = () => Date.now() + skew;

/** @type {(seconds: number) => string} */
export function span(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

/** @type {(time: string) => HTMLElement} */
export function relative(time) {
  const seconds = Math.round((Date.parse(time) - now()) / 1000);
  const text = seconds === 0 ? "now" : seconds > 0 ? `in ${span(seconds)}` : `${span(-seconds)} ago`;
  return html("time", { datetime: time, title: new Date(time).toLocaleString() }, text);
}

/** @type {(count: number) => string} */
export const number = (count) => count.toLocaleString();

/** @type {(name: TableName) => string} */
export const tableName = (name) => (name.schema ? `${name.schema}.${name.table}` : name.table);

/** @type {Record<string, string>} */
const TONES = {
  idle: "good",
  succeeded: "good",
  following: "good",
  running: "busy",
  queued: "busy",
  retrying: "warn",
  interrupted: "warn",
  stale: "warn",
  paused: "warn",
  warning: "warn",
  field_ignored: "warn",
  values_adjusted: "warn",
  failed: "bad",
};

/** @type {(state: string, tone?: string) => HTMLElement} */
export const badge = (state, tone = TONES[state] ?? "") =>
  html("span", { class: `badge ${tone}` }, state.replaceAll("_", " "));

/** @type {(progress: Progress | null, isRunning: boolean) => Content} */
export const progressBar = (progress, isRunning) =>
  (progress || isRunning) && [
    html("progress", { value: progress?.fraction, "aria-label": "Progress" }),
    progress && html("small", {}, ` ${progress.phase} ${progress.table}: ${number(progress.rows)} rows`),
  ];

/** @type {(fault: Fault) => HTMLElement} */
export const fault = ({ message, hint }) =>
  html("div", { class: "fault" }, html("p", {}, message), hint && html("p", { class: "soft" }, `Hint: ${hint}`));

/** @type {(text: string) => HTMLElement} */
export const soft = (text) => html("span", { class: "soft" }, text);

/** @type {(kind: "sync" | "job", name: string, ...content: Content[]) => HTMLElement} */
export const link = (kind, name, ...content) => html("a", { href: `#/${kind}/${encodeURIComponent(name)}` }, content);

/** @type {(heading: string, ...content: Content[]) => HTMLElement} */
export const card = (heading, ...content) =>
  html("section", { class: "card", "data-key": heading }, heading && html("h2", {}, heading), content);

/** @type {(all: Record<string, Content>) => HTMLElement} */
export function facts(all) {
  const known = Object.entries(all).filter(([, value]) => value);
  const entries = known.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)));
  return html("dl", { class: "card" }, entries);
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row, at: number) => string} keyOf
 * @param {[heading: string, cell: (row: Row) => Content, style?: string][]} columns
 * @returns {HTMLElement}
 */
export function table(rows, keyOf, columns) {
  const headings = columns.map(([heading, , style]) => html("th", { scope: "col", class: style }, heading));
  const cellsOf = (/** @type {Row} */ row) =>
    columns.map(([heading, cell, style]) => html("td", { class: style, "data-label": heading }, cell(row)));
  const body = rows.map((row, at) => html("tr", { "data-key": keyOf(row, at) }, cellsOf(row)));
  return html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, body));
}

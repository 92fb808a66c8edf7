// All syncs, and one sync.

import { chart } from "./chart.js";
import { diagram } from "./diagram.js";
import { html } from "./dom.js";
import { jobList, total } from "./jobs.js";
import { badge, card, facts, fault, link, number, relative, soft, span, table, tableName } from "./parts.js";

const compact = new Intl.NumberFormat(undefined, { notation: "compact" }).format;
const bytes = new Intl.NumberFormat(undefined, {
  notation: "compact",
  style: "unit",
  unit: "byte",
  unitDisplay: "long",
});

/** @type {(sync: Sync) => boolean} */
const isBusy = (sync) => ["queued", "running", "following", "retrying", "stopping"].includes(sync.state);

/** @type {(sync: Sync) => HTMLElement} */
function control(sync) {
  const [action, text] = isBusy(sync) ? ["cancel", "Cancel"] : ["run", "Run now"];
  return html("button", { "data-action": action, "data-sync": sync.name, "aria-label": `${text}: ${sync.name}` }, text);
}

/** @type {(sync: Sync) => Content} */
const badges = (sync) => [badge(sync.state), sync.stale && badge("stale")];

/** @type {(sync: Sync) => Content} */
const progressOf = ({ progress }) =>
  progress && [
    html("progress", { value: progress.fraction, "aria-label": "Progress" }),
    html("small", {}, ` ${progress.phase} ${progress.table}: ${number(progress.rows)} rows`),
  ];

/** @type {(sync: Sync) => Content} */
const freshness = (sync) => (sync.fresh_at ? relative(sync.fresh_at) : soft("never loaded"));

/** @type {(sync: Sync) => string} */
const rhythm = (sync) => (sync.follow ? "follows the log" : (sync.schedule ?? "no schedule"));

/** @type {(sync: Sync) => Content} */
const nextRun = (sync) => sync.next_run_at && !isBusy(sync) && relative(sync.next_run_at);

/** @type {(sync: Sync) => Content} */
function lastJob({ last_job: job, errors }) {
  if (!job) return soft("none");
  const changed = total(job, "inserted") + total(job, "updated") + total(job, "deleted");
  const rejected = total(job, "rejected");
  const counts = `${number(changed)} rows changed${rejected ? `, ${number(rejected)} rejected` : ""}`;
  const error = errors[0]?.message.replace(/^(.{90}).+$/su, "$1…");
  return [link("job", job.job_id, job.status), html("small", {}, error ?? counts)];
}

/** @type {(overview: Overview) => Content} */
export function syncsView({ syncs, config_error }) {
  const troubled = syncs.filter((sync) => sync.stale || ["failed", "retrying"].includes(sync.state)).length;
  const verdict = troubled ? `${troubled} of ${syncs.length} in trouble` : "none has failed or is stale";
  const list = table(syncs, (sync) => sync.name, [
    ["Sync", (sync) => [link("sync", sync.name, sync.name), html("small", {}, sync.destination)]],
    ["State", (sync) => [badges(sync), html("div", {}, progressOf(sync))]],
    ["Data from", freshness],
    ["Next run", (sync) => [nextRun(sync), html("small", {}, rhythm(sync))]],
    ["Last job", lastJob],
    ["Action", control, "action"],
  ]);
  return [
    html("div", { class: "title" }, html("h1", {}, "Syncs"), soft(verdict)),
    config_error && fault({ ...config_error, message: `The changed file is not in use. ${config_error.message}` }),
    card("", list),
  ];
}

/** @type {(sync: SyncInFull, jobs: Job[]) => Content} */
export function syncView(sync, jobs) {
  const reload = (/** @type {Root} */ root) => {
    const target = { "data-action": "reload", "data-sync": sync.name, "data-table": root.source_table };
    return html("button", { ...target, "aria-label": `Reload: ${tableName(root)}` }, "Reload");
  };
  const roots = table(sync.tables, tableName, [
    ["Table", tableName],
    ["From", (root) => root.source_table],
    ["Mode", (root) => root.mode],
    ["Last loaded", (root) => relative(root.loaded_at)],
    ["Child tables", (root) => number(root.layouts.length - 1), "number"],
    ["Action", reload, "action"],
  ]);
  const opened = sync.tables.find((root) => root.layouts.length > 1) ?? sync.tables[0];
  const family = (/** @type {Root} */ root) => {
    const attributes = { "data-key": tableName(root), open: root === opened ? "" : null };
    return html("details", attributes, html("summary", {}, tableName(root)), diagram(root.layouts));
  };
  const rows = chart(sync.points, { measure: "rows", spell: compact, label: "Rows" });
  const latency = chart(sync.points, { measure: "latency_seconds", spell: span, label: "Latency" });
  const lag = sync.log?.lag_bytes;
  return [
    html("div", { class: "title" }, html("h1", {}, sync.name), badges(sync), control(sync)),
    facts({
      Destination: sync.destination,
      Schedule: rhythm(sync),
      "Data from": freshness(sync),
      "Next run": nextRun(sync),
      "Behind the log": typeof lag === "number" && bytes.format(lag),
      Progress: progressOf(sync),
    }),
    sync.errors.map(fault),
    html(
      "div",
      { class: "pair", "data-key": "charts" },
      card("Rows changed", rows),
      card("Latency: loaded minus extracted", latency),
    ),
    sync.tables.length > 0 && [card("Tables", roots), card("Children and keys", sync.tables.map(family))],
    card("Jobs", jobList(jobs)),
  ];
}

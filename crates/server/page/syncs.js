// All syncs, and one sync.

import { chart } from "./chart.js";
import { columns } from "./columns.js";
import { diagram } from "./diagram.js";
import { html } from "./dom.js";
import { jobList, total } from "./jobs.js";
import {
  badge,
  card,
  facts,
  fault,
  link,
  number,
  progressBar,
  relative,
  soft,
  span,
  table,
  tableName,
} from "./parts.js";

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

/**
 * Green says that the data is there, which an idle sync's need not be.
 * @type {(sync: Sync) => HTMLElement}
 */
function stateBadge({ state, fresh_at, last_job }) {
  if (state !== "idle" || fresh_at) return badge(state);
  return last_job ? badge(state, "") : badge("never_run");
}

/** @type {(sync: Sync) => Content} */
const badges = (sync) => [stateBadge(sync), sync.stale && badge("stale")];

/** @type {(sync: Sync) => Content} */
const freshness = ({ fresh_at, history_read }) =>
  fresh_at ? relative(fresh_at) : soft(history_read ? "never loaded" : "not known");

/** @type {(sync: Sync) => string} */
const rhythm = (sync) => (sync.follow ? "follows the log" : (sync.schedule ?? "no schedule"));

/** @type {(sync: Sync) => Content} */
const nextRun = (sync) => sync.next_run_at && !isBusy(sync) && relative(sync.next_run_at);

/** @type {(sync: Sync) => Content} */
function lastJob({ last_job: job, errors, history_read }) {
  const error = errors[0]?.message.replace(/^(.{120}).+$/su, "$1…");
  if (!job) return [soft(history_read ? "none" : "not known"), html("small", {}, error)];
  const changed = total(job, "inserted") + total(job, "updated") + total(job, "deleted");
  const rejected = total(job, "rejected");
  const counts = `${number(changed)} rows changed${rejected ? `, ${number(rejected)} rejected` : ""}`;
  return [link("job", job.job_id, badge(job.status)), html("small", {}, error ?? counts)];
}

/** @type {(overview: Overview) => Content} */
export function syncsView({ syncs }) {
  const troubled = syncs.filter((sync) => sync.stale || sync.errors.length > 0).length;
  const calm = syncs.every((sync) => sync.history_read) ? "none has failed or is stale" : "reading their history";
  const verdict = troubled ? `${troubled} of ${syncs.length} in trouble` : calm;
  const list = table(syncs, (sync) => sync.name, [
    ["Sync", (sync) => [link("sync", sync.name, sync.name), html("small", {}, sync.destination)], "text"],
    ["State", (sync) => [badges(sync), html("div", {}, progressBar(sync.progress, sync.state === "running"))]],
    ["Data from", freshness],
    ["Next run", (sync) => [nextRun(sync), html("small", {}, rhythm(sync))]],
    ["Last job", lastJob, "text"],
    ["Action", control, "action"],
  ]);
  return [html("div", { class: "title" }, html("h1", {}, "Syncs"), soft(verdict)), card("", list)];
}

/** @type {(sync: SyncInFull, jobs: Job[]) => Content} */
export function syncView(sync, jobs) {
  const reload = (/** @type {Root} */ root) => {
    const target = { "data-action": "reload", "data-sync": sync.name, "data-table": root.source_table };
    return html("button", { ...target, "aria-label": `Reload: ${tableName(root)}` }, "Reload");
  };
  const roots = table(sync.tables, tableName, [
    ["Table", tableName, "text"],
    ["From", (root) => root.source_table, "text"],
    ["Mode", (root) => root.mode],
    ["Last loaded", (root) => relative(root.loaded_at)],
    ["Child tables", (root) => number(root.layouts.length - 1), "number"],
    ["Action", reload, "action"],
  ]);
  const opened = sync.tables.find((root) => root.layouts.length > 1) ?? sync.tables[0];
  const family = (/** @type {Root} */ root) => {
    const key = tableName(root);
    // A sync can have a thousand tables, so only those that the reader has opened are drawn.
    const shown = document.querySelector(`details[data-key="${CSS.escape(key)}"]`);
    const isOpen = shown instanceof HTMLDetailsElement ? shown.open : root === opened;
    const drawing = () => html("div", { class: "scrolls", tabindex: 0 }, diagram(root.layouts));
    const content = isOpen && [root.layouts.length > 1 && drawing(), columns(root)];
    return html("details", { "data-key": key, open: isOpen ? "" : null }, html("summary", {}, key), content);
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
      Progress: progressBar(sync.progress, sync.state === "running"),
    }),
    sync.errors.map(fault),
    html(
      "div",
      { class: "pair", "data-key": "charts" },
      card("Rows changed", rows),
      card("Latency: loaded minus extracted", latency),
    ),
    sync.tables.length > 0 && [card("Tables", roots), card("Columns and keys", sync.tables.map(family))],
    card("Jobs", jobList(jobs)),
  ];
}

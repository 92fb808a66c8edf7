// A list of jobs, and one job.

import { html } from "./dom.js";
import {
  badge,
  card,
  facts,
  fault,
  link,
  now,
  number,
  progressBar,
  relative,
  soft,
  span,
  table,
  tableName,
} from "./parts.js";

/** @type {[string, CountName][]} */
const COUNTS = [
  ["Read", "read"],
  ["Inserted", "inserted"],
  ["Updated", "updated"],
  ["Deleted", "deleted"],
  ["Rejected", "rejected"],
  ["Unchanged", "unchanged"],
];

/** @type {(job: Job, count: CountName) => number} */
export const total = (job, count) => job.tables.reduce((sum, outcome) => sum + outcome[count], 0);

/** @type {<Row>(of: (row: Row, count: CountName) => number) => [string, (row: Row) => string, string][]} */
const countColumns = (of) => COUNTS.map(([heading, count]) => [heading, (row) => number(of(row, count)), "number"]);

/** @type {(job: Job) => string} */
function duration({ status, started_at, finished_at }) {
  if (!finished_at && status !== "running") return "";
  return span(Math.max(0, (finished_at ? Date.parse(finished_at) : now()) - Date.parse(started_at)) / 1000);
}

/** @type {Record<string, string>} */
const KINDS = {
  schedule: "scheduled",
  request: "asked for",
  command: "command line",
  some_tables: "some tables",
  backfill: "backfill",
  repair: "repair",
};

/** @type {(job: Job) => string} */
const kindOf = ({ trigger, scope }) => [trigger, scope].flatMap((word) => KINDS[word ?? ""] ?? []).join(", ");

/** @type {(jobs: Job[]) => HTMLElement} */
export function jobList(jobs) {
  if (jobs.length === 0) return soft("No job has run yet.");
  return table(jobs, (job) => job.job_id, [
    [
      "Started",
      (job) => [link("job", job.job_id, new Date(job.started_at).toLocaleString()), html("small", {}, kindOf(job))],
      "text",
    ],
    ["Sync", (job) => job.sync, "text"],
    ["Status", (job) => badge(job.status)],
    ["Took", duration, "number"],
    ...countColumns(total),
  ]);
}

/** @type {(jobs: Job[]) => Content} */
export const jobsView = (jobs) => [html("h1", {}, "Jobs"), card("", jobList(jobs))];

/** @type {(job: JobInFull) => Content} */
export function jobView(job) {
  const failed = job.tables.filter((outcome) => outcome.error);
  const outcomes = table(job.tables, tableName, [
    ["Table", tableName, "text"],
    ["Status", (outcome) => badge(outcome.status)],
    ...countColumns((/** @type {Outcome} */ outcome, count) => outcome[count]),
  ]);
  const events = table(job.events, (_, at) => String(at), [
    ["Kind", (event) => badge(event.kind)],
    ["Table", tableName, "text"],
    ["What happened", (event) => event.message, "text"],
  ]);
  const records = table(job.rejected_records, (_, at) => String(at), [
    ["Table", tableName, "text"],
    ["Place", (record) => record.place, "text"],
    ["Reason", (record) => [record.reason, record.content && html("pre", { class: "soft" }, record.content)], "text"],
  ]);
  const [shown, rejected] = [job.rejected_records.length, total(job, "rejected")];
  const more = `${number(shown)} of ${number(rejected)} are shown. \`alluvion jobs\` lists them once they are committed.`;
  const target = { "data-action": "cancel", "data-sync": job.sync, "data-job": job.job_id };
  const cancel = job.cancellable && html("button", target, "Cancel");
  return [
    html(
      "div",
      { class: "title" },
      html("h1", {}, "Job of ", link("sync", job.sync, job.sync)),
      badge(job.status),
      cancel,
    ),
    facts({
      Started: [new Date(job.started_at).toLocaleString(), " (", relative(job.started_at), ")"],
      Took: duration(job),
      Kind: kindOf(job),
      Destination: job.destination,
      Id: html("code", {}, job.job_id),
      Progress: progressBar(job.progress, job.status === "running"),
    }),
    job.errors.map(fault),
    failed.map((outcome) => fault({ message: `${tableName(outcome)}: ${outcome.error}`, hint: outcome.hint })),
    job.tables.length > 0 && card("Tables", outcomes),
    job.events.length > 0 && card("Schema changes and warnings", events),
    rejected > 0 && card("Rejected records", shown > 0 && records, shown < rejected && soft(more)),
    !job.complete && job.status !== "running" && soft("Its events are being read from the destination."),
  ];
}

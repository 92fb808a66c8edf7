// The columns of a table and its children, and how they have changed of late.

import { html } from "./dom.js";
import { badge, relative, table } from "./parts.js";

/** @type {(layout: Layout) => HTMLElement} */
function columnList({ table: title, columns, primary_key }) {
  /** @type {(column: Column) => Content} */
  const nameOf = ({ name, field, system }) => [
    html("code", { class: system ? "soft" : null }, name),
    primary_key.includes(name) && [" ", badge("key")],
    field !== null && field !== name && html("small", {}, `from ${field}`),
  ];
  const list = table(columns, (column) => column.name, [
    ["Column", nameOf, "text"],
    ["Type", (column) => html("code", {}, column.type)],
  ]);
  return html("section", { class: "columns", "data-key": title }, html("h3", {}, title), list);
}

/** @type {(changes: JobEvent[]) => HTMLElement} */
function changeList(changes) {
  const list = table(changes, (_, at) => String(at), [
    ["When", (change) => relative(change.at)],
    ["Table", (change) => change.table, "text"],
    ["What happened", (change) => change.message, "text"],
  ]);
  return html("section", { class: "changes" }, html("h3", {}, "Recent changes"), list);
}

/** @type {(root: Root) => Content} */
export const columns = ({ layouts, changes }) => [
  html("div", { class: "family" }, layouts.map(columnList)),
  changes.length > 0 && changeList(changes),
];

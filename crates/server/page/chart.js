// One measure of a sync's loads over time.

import { svg } from "./dom.js";
import { now, soft } from "./parts.js";

const [WIDTH, HEIGHT] = [540, 170];
const [LEFT, RIGHT, TOP, BOTTOM] = [58, WIDTH - 8, 10, HEIGHT - 24];

/** The least of 2, 4, 10, 20, 40 and so on that reaches a value, so that its half is round too. */
function roundUp(/** @type {number} */ value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return ([2, 4, 6, 10].find((times) => times * unit >= value) ?? 10) * unit;
}

/**
 * @param {Point[]} points
 * @param {{ measure: "rows" | "latency_seconds", spell: (value: number) => string, label: string }} options
 * @returns {Element}
 */
export function chart(points, { measure, spell, label }) {
  const [first, last] = [points[0], points.at(-1)];
  if (!first || !last) return soft("Nothing has been loaded yet.");
  const end = Math.max(Date.parse(last.at), now());
  const start = Math.min(Date.parse(first.at), end - 1000);
  const most = Math.max(...points.map((point) => point[measure]));
  const top = roundUp(most || 1);
  const x = (/** @type {Point} */ point) =>
    LEFT + 10 + ((Date.parse(point.at) - start) / (end - start)) * (RIGHT - LEFT - 20);
  const y = (/** @type {number} */ value) => BOTTOM - (value / top) * (BOTTOM - TOP);
  const spellTime = (/** @type {number} */ time) =>
    end - start > 86400e3 ? new Date(time).toLocaleString() : new Date(time).toLocaleTimeString();

  const rules = [0, top / 2, top].map((value) => [
    svg("line", { class: "rule", x1: LEFT, x2: RIGHT, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, value === 0 ? "0" : spell(value)),
  ]);
  const width = Math.max(2, Math.min(14, (RIGHT - LEFT) / points.length / 1.6));
  const mark = (/** @type {Point} */ point) => {
    const title = svg("title", {}, `${spellTime(Date.parse(point.at))}: ${spell(point[measure])}`);
    if (measure !== "rows") return svg("circle", { class: "dot", cx: x(point), cy: y(point[measure]), r: 2.5 }, title);
    const height = Math.max(1, BOTTOM - y(point.rows));
    return svg("rect", { class: "bar", x: x(point) - width / 2, y: BOTTOM - height, width, height }, title);
  };
  const trace = points.map((point) => `${x(point)},${y(point[measure])}`).join(" ");
  const summary = `${label}: last ${spell(last[measure])}, at most ${spell(most)}`;
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": summary },
    rules,
    svg("text", { x: LEFT, y: HEIGHT - 4 }, spellTime(start)),
    svg("text", { x: RIGHT, y: HEIGHT - 4, "text-anchor": "end" }, "now"),
    measure !== "rows" && svg("polyline", { class: "trace", points: trace }),
    points.map(mark),
  );
}

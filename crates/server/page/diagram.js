// A table with its children, each right of its parent, and the columns that chain them.

import { svg } from "./dom.js";

const [LETTER, LINE, PADDING, GAP] = [7.3, 18, 12, 44];

/** @typedef {{ layout: Layout, lines: string[], depth: number, y: number, height: number, parent?: Box }} Box */

/** @type {(layout: Layout, family: Layout[]) => string[]} */
function keyLines({ table, columns, primary_key }, family) {
  const links = family.flatMap((layout) => layout.columns).map((column) => column.references);
  const wanted = [...primary_key, ...links.filter((link) => link?.table === table).map((link) => link?.column)];
  const chained = columns.filter((column) => column.references || wanted.includes(column.name));
  return chained.map(({ name, references }) => {
    const target = references ? ` → ${references.table}.${references.column}` : "";
    return `${primary_key.includes(name) ? "key" : "   "} ${name}${target}`;
  });
}

/**
 * Each table starts level with its first child, and ends above the next one's.
 * @param {Layout[]} layouts
 * @returns {Box[]}
 */
function arrange(layouts) {
  /** @type {Box[]} */
  const boxes = [];
  /** @type {(parent: Box | undefined, top: number) => number} */
  const placeChildren = (parent, top) => {
    for (const layout of layouts.filter((own) => own.parent === (parent?.layout.table ?? null))) {
      const lines = keyLines(layout, layouts);
      const height = (lines.length + 2) * LINE + PADDING;
      const box = { layout, lines, height, y: top, depth: parent ? parent.depth + 1 : 0, parent };
      boxes.push(box);
      top = Math.max(top + height + PADDING, placeChildren(box, top));
    }
    return top;
  };
  placeChildren(undefined, PADDING);
  return boxes;
}

/** @type {(layouts: Layout[]) => SVGElement} */
export function diagram(layouts) {
  const boxes = arrange(layouts);
  /** @type {number[]} */
  const widths = [];
  for (const { layout, lines, depth } of boxes) {
    const letters = Math.max(12, layout.table.length, ...lines.map((line) => line.length));
    widths[depth] = Math.max(widths[depth] ?? 0, letters * LETTER + 2 * PADDING);
  }
  const leftOf = (/** @type {number} */ depth) => widths.slice(0, depth).reduce((sum, width) => sum + width + GAP, 1);
  const draw = (/** @type {Box} */ { layout, lines, depth, y, height, parent }) => {
    const x = leftOf(depth);
    /** @type {(text: string, at: number, style?: string) => SVGElement} */
    const line = (text, at, style) => svg("text", { class: style, x: x + PADDING, y: y + (at + 1) * LINE + 2 }, text);
    return [
      parent && svg("path", { class: "link", d: `M${x - GAP} ${parent.y + LINE}h${GAP / 2}V${y + LINE}H${x}` }),
      svg("rect", { class: "box", x, y, width: widths[depth], height, rx: 8 }),
      line(layout.table, 0, "name"),
      lines.map((text, at) => line(text, at + 1, "key")),
      line(`${layout.columns.length} columns`, lines.length + 1),
    ];
  };
  const size = {
    width: leftOf(widths.length) - GAP + 1,
    height: Math.max(...boxes.map((box) => box.y + box.height)) + 1,
  };
  return svg("svg", { class: "diagram", ...size }, boxes.map(draw));
}

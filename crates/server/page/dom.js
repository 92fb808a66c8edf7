// Elements from data. A string always becomes a text node, so nothing that is shown can be markup.

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Content[]} content
 * @returns {E}
 */
export function fill(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  for (const part of content) {
    if (Array.isArray(part)) fill(element, {}, part);
    else if (part) element.append(part);
  }
  return element;
}

/** @type {(tag: string, attributes: Attributes, ...content: Content[]) => HTMLElement} */
export const html = (tag, attributes, ...content) => fill(document.createElement(tag), attributes, content);

/** @type {(tag: string, attributes: Attributes, ...content: Content[]) => SVGElement} */
export const svg = (tag, attributes, ...content) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

/** @type {(node: Node) => string} */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/**
 * Gives an element the children of another by changing only what differs, so that the focus and a selection last.
 * @param {Element} shown
 * @param {Element} wanted
 * @returns {void}
 */
export function update(shown, wanted) {
  const spare = [...shown.childNodes];
  const children = [...wanted.childNodes].map((child) => {
    const at = spare.findIndex((own) => identity(own) === identity(child));
    const [own] = at < 0 ? [] : spare.splice(at, 1);
    if (own instanceof Element && child instanceof Element) {
      updateAttributes(own, child);
      update(own, child);
    } else if (own && own.nodeValue !== child.nodeValue) {
      own.nodeValue = child.nodeValue;
    }
    return own ?? child;
  });
  spare.forEach((node) => node.remove());
  children.forEach((child, at) => {
    if (shown.childNodes[at] !== child) shown.insertBefore(child, shown.childNodes[at] ?? null);
  });
}

/**
 * Whether a section is open is the reader's choice.
 * @param {Element} shown
 * @param {Element} wanted
 * @returns {void}
 */
function updateAttributes(shown, wanted) {
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

// Builds elements. Strings only ever become text nodes, so nothing that users write can become markup.

/** @typedef {Node | string} Child */

export const byId = (id) => document.getElementById(id);

/** @type {(tag: string, attributes: object, ...children: Child[]) => Element} */
export function element(tag, attributes, ...children) {
  const isDrawing = ["svg", "path"].includes(tag);
  const node = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value) node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

/**
 * Changes only what differs, so that the focus, a selection or a click in progress survives a refresh.
 * Elements are reused, so listen on the parent, with `onClick`. Children that are not set are left out.
 * @type {(id: string, ...children: (Child | false | null | undefined)[]) => void}
 */
export const fill = (id, ...children) => patch(byId(id), element("div", {}, ...children.filter(Boolean)));

/** @type {(parent: Element, model: Element) => void} */
function patch(parent, model) {
  const [present, wanted] = [[...parent.childNodes], [...model.childNodes]];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, at) => {
    const old = present[at];
    if (!old) parent.append(node);
    else if (!old.cloneNode().isEqualNode(node.cloneNode())) old.replaceWith(node);
    else if (!old.isEqualNode(node)) patch(old, node);
  });
}

/** @type {(id: string, handle: (data: DOMStringMap, button: HTMLButtonElement) => void) => void} */
export function onClick(id, handle) {
  byId(id).addEventListener("click", ({ target }) => {
    const button = target.closest("button");
    if (button) handle(button.dataset, button);
  });
}

/** @type {(headings: Child[], rows: Child[][], whenEmpty: string) => Element} */
export function table(headings, rows, whenEmpty) {
  if (rows.length === 0) return empty(whenEmpty);
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const body = element("tbody", {}, ...rows.map((cells) => row("td", cells)));
  return element("table", {}, element("thead", {}, row("th", headings)), body);
}

/** @type {(place: string[]) => string} */
export const address = (place) => `#${place.map(encodeURIComponent).join("/")}`;

/** @type {(place: string[], isCurrent: boolean, ...children: Child[]) => Element} */
export const link = (place, isCurrent, ...children) =>
  element("a", { href: address(place), "aria-current": isCurrent }, ...children);

const GOOD = ["up", "running", "protected"];
const BAD = ["down", "failed", "refused", "suspended", "degraded", "removed", "no link", "no writer in reach"];
const toneOf = (state) => (GOOD.includes(state) ? "good" : BAD.includes(state) ? "bad" : "warn");

export const badge = (state) => element("span", { class: `badge ${toneOf(state)}` }, state);
export const notice = (tone, ...children) => element("p", { class: `notice ${tone}` }, ...children);
export const empty = (text) => element("p", { class: "empty" }, text);
export const faint = (text) => element("span", { class: "faint" }, text);
export const grouped = (number) => number.toLocaleString("en");

/** @type {(count: number) => string} */
export function size(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 3);
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB"][power]}`;
}

// Builds elements. Strings only ever become text nodes, so nothing that users write can become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes, ...children) {
  const isDrawing = ["svg", "polygon", "polyline"].includes(tag);
  const node = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value) node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

/** Leaves what has not changed alone, so that a selection or a click in progress survives a refresh. */
export function fill(id, ...children) {
  const parent = byId(id);
  const old = parent.childNodes;
  if (old.length !== children.length || children.some((child, at) => !child.isEqualNode(old[at]))) {
    parent.replaceChildren(...children);
  }
}

export function table(headings, rows, whenEmpty) {
  if (rows.length === 0) return empty(whenEmpty);
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const body = element("tbody", {}, ...rows.map((cells) => row("td", cells)));
  return element("table", {}, element("thead", {}, row("th", headings)), body);
}

export function link(place, isCurrent, ...children) {
  return element("a", { href: `#${place.map(encodeURIComponent).join("/")}`, "aria-current": isCurrent }, ...children);
}

const TONES = { up: "good", running: "good", protected: "good", down: "bad", failed: "bad", refused: "bad", suspended: "bad", degraded: "bad" };

export const badge = (state) => element("span", { class: `badge ${TONES[state] ?? "warn"}` }, state);
export const notice = (tone, text) => element("p", { class: `notice ${tone}` }, text);
export const empty = (text) => element("p", { class: "empty" }, text);
export const faint = (text) => element("span", { class: "faint" }, text);
export const grouped = (number) => number.toLocaleString("en");

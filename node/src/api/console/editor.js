// A text area with line numbers, colours and underlined findings.
//
// The text area's own text is transparent. Layers behind it draw the lines that are in view, and no others.

import { byId, element } from "./dom.js";
import { highlight } from "./syntax.js";

/** @typedef {{line: number, column: number, length: number, message: string, help?: string}} Finding */

/** As in the style sheet. */
const LINE_HEIGHT_PX = 20;
export const area = byId("app-text");
/** @type {Finding[]} */
let findings = [];

/**
 * Splits a line around a finding, whose columns count characters and not UTF-16 units.
 * @type {(line: string, finding: Finding) => [string, string]}
 */
function locate(line, { column, length }) {
  const characters = [...line];
  return [characters.splice(0, column - 1).join(""), characters.splice(0, Math.max(length, 1)).join("")];
}

/** @type {(lines: string[]) => number} */
const lengthOf = (lines) => lines.reduce((sum, line) => sum + line.length + 1, 0);

function draw() {
  const lines = area.value.split("\n");
  const first = Math.max(Math.floor(area.scrollTop / LINE_HEIGHT_PX) - 1, 0);
  const visible = lines.slice(first, first + Math.ceil(area.clientHeight / LINE_HEIGHT_PX) + 2);
  const start = lengthOf(lines.slice(0, first));
  const marks = visible.flatMap((line, at) => {
    const finding = findings.find((it) => it.line === first + at + 1);
    if (!finding) return "\n";
    const [before, marked] = locate(line, finding);
    return [before, element("mark", {}, marked || " "), "\n"];
  });
  byId("marks").replaceChildren(...marks);
  byId("colours").replaceChildren(...highlight(area.value, start, start + lengthOf(visible)));
  byId("line-numbers").textContent = visible.map((_, at) => first + at + 1).join("\n");
  const top = first * LINE_HEIGHT_PX - area.scrollTop;
  byId("line-numbers").style.translate = `0 ${top}px`;
  for (const id of ["marks", "colours"]) byId(id).style.translate = `${-area.scrollLeft}px ${top}px`;
}

/** @type {(text: string) => void} */
export function setText(text) {
  if (area.value !== text) area.value = text;
  mark([]);
}

/** @type {(found: Finding[]) => void} */
export function mark(found) {
  findings = found;
  draw();
}

/** @type {(finding: Finding) => void} */
export function jumpTo(finding) {
  const lines = area.value.split("\n");
  const [before, marked] = locate(lines[finding.line - 1] ?? "", finding);
  const start = lengthOf(lines.slice(0, finding.line - 1)) + before.length;
  // Browsers scroll sideways to the caret only when the focus arrives.
  area.setSelectionRange(start, start);
  area.focus();
  area.setSelectionRange(start, start + marked.length);
  area.scrollTop = finding.line * LINE_HEIGHT_PX - area.clientHeight / 2;
}

area.addEventListener("scroll", draw);
area.addEventListener("input", () => mark([]));
new ResizeObserver(draw).observe(area);

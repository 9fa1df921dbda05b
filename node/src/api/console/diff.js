// Compares two texts line by line.

import { element, empty, grouped } from "./dom.js";

const CONTEXT_LINES = 2;
const MAX_SHOWN_LINES = 500;
/** Matching lines takes a table with a cell for each pair. Past this size, the changed part counts as replaced. */
const MAX_CELLS = 4_000_000;

/**
 * Gives each line with its sign, by the longest common subsequence.
 * @type {(before: string[], after: string[]) => [string, string][]}
 */
function align(before, after) {
  const width = after.length + 1;
  if ((before.length + 1) * width > MAX_CELLS) {
    return [...before.map((line) => ["-", line]), ...after.map((line) => ["+", line])];
  }
  const common = new Uint16Array((before.length + 1) * width);
  const at = (i, j) => common[i * width + j];
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      common[i * width + j] = before[i] === after[j] ? at(i + 1, j + 1) + 1 : Math.max(at(i + 1, j), at(i, j + 1));
    }
  }
  const lines = [];
  for (let i = 0, j = 0; i < before.length || j < after.length; ) {
    const isRemoved = j === after.length || (i < before.length && at(i + 1, j) >= at(i, j + 1));
    const sign = before[i] === after[j] ? " " : isRemoved ? "-" : "+";
    lines.push([sign, sign === "+" ? after[j] : before[i]]);
    if (sign !== "+") i++;
    if (sign !== "-") j++;
  }
  return lines;
}

/** @type {(oldText: string, newText: string) => Element} */
export function diff(oldText, newText) {
  if (oldText === newText) return empty("The text is the same.");
  const [before, after] = [oldText, newText].map((text) => (text ? text.split(/\r?\n/) : []));
  const shorter = Math.min(before.length, after.length);
  let [head, tail] = [0, 0];
  while (head < shorter && before[head] === after[head]) head++;
  while (head + tail < shorter && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  const middle = (all) => all.slice(Math.max(head - CONTEXT_LINES, 0), all.length - tail + CONTEXT_LINES);
  const lines = align(middle(before), middle(after));
  const isNearChange = (at) =>
    lines.slice(Math.max(at - CONTEXT_LINES, 0), at + CONTEXT_LINES + 1).some(([sign]) => sign !== " ");
  const kept = lines.flatMap((line, at) => (isNearChange(at) ? [line] : isNearChange(at - 1) ? [[" ", "…"]] : []));
  const shown = kept.slice(0, MAX_SHOWN_LINES);
  if (kept.length > shown.length) shown.push([" ", `… and ${grouped(kept.length - shown.length)} more lines`]);
  const draw = ([sign, line]) => element({ "+": "ins", "-": "del" }[sign] ?? "span", {}, `${sign} ${line}`);
  return element("pre", { class: "diff panel" }, ...shown.map(draw));
}

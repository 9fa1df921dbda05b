// Colours SiddhiQL.

import { element } from "./dom.js";

const COMMENT = String.raw`--[^\n]*|/\*[^]*?(?:\*/|$)`;
const STRING = String.raw`"""[^]*?"""|'[^'\n]*'|"[^"\n]*"`;
const KEYWORDS = `aggregate aggregation all and as asc at begin bool by current define delete desc double end events every
  expired false first float for from full function group having in inner insert int into is join last left limit long
  not null object of offset on or order outer output partition pattern per return right select set snapshot stream
  string table trigger true unidirectional update where window with within`;
const KINDS = {
  comment: COMMENT,
  string: STRING,
  annotation: String.raw`[@#][\w:.]+`,
  number: String.raw`\b\d[\w.]*`,
  keyword: String.raw`\b(?:${KEYWORDS.split(/\s+/).join("|")})\b`,
};
const TOKEN = new RegExp(Object.values(KINDS).map((pattern) => `(${pattern})`).join("|"), "gi");

/**
 * Gives the part from `start` to `end`. What comes before is scanned too, since a comment may have begun there.
 * @type {(text: string, start?: number, end?: number) => (Element | string)[]}
 */
export function highlight(text, start = 0, end = text.length) {
  const pieces = [];
  let done = start;
  for (const match of text.matchAll(TOKEN)) {
    if (match.index >= end) break;
    const [from, to] = [Math.max(match.index, done), Math.min(match.index + match[0].length, end)];
    if (to <= from) continue;
    const kind = Object.keys(KINDS)[match.slice(1).findIndex(Boolean)];
    pieces.push(text.slice(done, from), element("span", { class: kind }, text.slice(from, to)));
    done = to;
  }
  return [...pieces, text.slice(done, end)];
}

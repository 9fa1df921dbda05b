// Parses and draws rows without changing a value. JavaScript's numbers cannot hold every long, so none is made.

import { element, faint, table } from "./dom.js";

const LITERAL = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/**
 * `values` are as `tagged` leaves them. A tentative row has no offset.
 * @typedef {{feed?: string, offset?: number, ts: string, query?: string, values: Map<string, any>}} Row
 */

/**
 * Parses JSON in which each string and key gains the prefix `s`, and each number becomes its text with the prefix `n`.
 * @type {(line: string) => any}
 */
const tagged = (line) => JSON.parse(line.replace(LITERAL, (it) => (it[0] === '"' ? `"s${it.slice(1)}` : `"n${it}"`)));

/** @type {(value: any) => string} */
function toJson(value) {
  if (typeof value === "string") return value[0] === "n" ? value.slice(1) : JSON.stringify(value.slice(1));
  if (Array.isArray(value)) return `[${value.map(toJson)}]`;
  if (value === null || typeof value === "boolean") return String(value);
  return `{${Object.entries(value).map((entry) => entry.map(toJson).join(":"))}}`;
}

/** @type {(line: object, feed?: string) => Row} */
function rowOf({ soffset, sts, squery, sevent }, feed) {
  const values = new Map(Object.entries(sevent).map(([name, value]) => [name.slice(1), value]));
  return { feed, offset: soffset && Number(soffset.slice(1)), ts: sts.slice(1), query: squery?.slice(1), values };
}

/** @type {(feed: string, line: string) => Row} */
export const parseRow = (feed, line) => rowOf(tagged(line), feed);

/**
 * The rows that a JSON object has under a key.
 * @type {(text: string, key: string) => Row[]}
 */
export const parseRows = (text, key) => tagged(text)[`s${key}`].map((line) => rowOf(line));

/** @type {(value: any) => Element | string} */
function cell(value) {
  if (value === undefined) return faint("–");
  if (value === null) return faint("null");
  if (value === "s") return faint("empty");
  return typeof value === "string" && value[0] === "s" ? element("samp", {}, value.slice(1)) : toJson(value);
}

/**
 * Rows from before an edit may have other columns than the stream has now. Those are shown too.
 * @type {(rows: Row[], attributes: {name: string}[], namesFeeds: boolean, whenEmpty: string) => Element}
 */
export function rowTable(rows, attributes, namesFeeds, whenEmpty) {
  const columns = [...new Set([...attributes.map(({ name }) => name), ...rows.flatMap((row) => [...row.values.keys()])])];
  const cells = ({ feed, offset, ts, query, values }) => [
    ...columns.map((name) => cell(values.get(name))),
    faint(query ?? "sent"),
    faint(new Date(Number(ts)).toJSON() ?? ts),
    faint(offset === undefined ? "–" : namesFeeds ? `${feed}:${offset}` : String(offset)),
  ];
  return table([...columns, "Source", "Time", "Offset"], rows.map(cells), whenEmpty);
}

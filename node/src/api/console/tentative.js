// The results that a cut-off peer has worked out from its spool.

import { request, url } from "./api.js";
import { PAGE } from "./log.js";
import { parseRow } from "./rows.js";

/**
 * The last page of them, newest first, and where the next read goes on.
 * @typedef {{rows: import("./rows.js").Row[], next: string}} Tentative
 * @type {(stream: import("./log.js").Stream, feed: string, old?: Tentative) => Promise<Tentative>}
 */
export async function readTentative({ app, name, signal }, feed, old = { rows: [], next: "start" }) {
  const path = url`v1/streams/${name}/events?app=${app}&feed=${feed}&tentative=only&from=${old.next}`;
  const response = await request(path, { signal });
  const lines = (await response.text()).split("\n").filter(Boolean).slice(-PAGE);
  const rows = [...lines.map((line) => parseRow(feed, line)).reverse(), ...old.rows].slice(0, PAGE);
  return { rows, next: response.headers.get("dunlin-next") };
}

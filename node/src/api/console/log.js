// Reads a stream's rows from the log, newest first.
//
// The peer reads only forwards, so this asks for ever longer spans before an offset until it has a page. No request
// stays open: a browser allows six to a peer, and a stream may be spread over sixteen feeds. So a fast stream also
// costs only its newest rows.

import { request, url } from "./api.js";
import { parseRow } from "./rows.js";

export const PAGE = 50;
const FIRST_SPAN_OFFSETS = 256;
const MAX_SPAN_OFFSETS = 1 << 18;
/** A search for the rows of a quiet stream stops after this long, and can be continued. */
const SEARCH_MS = 2000;
const PAUSE_MS = 100;

/** @typedef {import("./rows.js").Row} Row */
/** @typedef {{app: string, name: string, signal: AbortSignal}} Stream */
/**
 * All the stream's rows at the offsets from `low` up to `high` of one feed, newest first.
 * @typedef {{feed: string, low: number, high: number, rows: Row[]}} Slice
 */

/** @type {(stream: Stream, feed: string) => string} */
const pathOf = ({ app, name }, feed) => url`v1/streams/${name}/events?app=${app}&follow=true&feed=${feed}`;

/**
 * Yields the lines of one answer. After the last row of a feed the peer waits a second before it says how far it has
 * read, whereas a new request is told at once. So this ends when the lines pause.
 * @type {(stream: Stream, feed: string, from: number) => AsyncGenerator<string[]>}
 */
async function* burst(stream, feed, from) {
  const options = { signal: stream.signal, headers: { "dunlin-progress": "true" } };
  const response = await request(`${pathOf(stream, feed)}&from=${from}`, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const cancel = () => reader.cancel().catch(() => {});
  let [partial, hasLines, timer] = ["", false, undefined];
  try {
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
      clearTimeout(timer);
      const lines = (partial + piece.value).split("\n");
      partial = lines.pop();
      hasLines ||= lines.length > 0;
      yield lines;
      if (hasLines && !partial) timer = setTimeout(cancel, PAUSE_MS);
    }
    if (!hasLines) throw new Error("the answer ended early");
  } finally {
    cancel();
  }
}

/**
 * The last page of rows from offset `from` up to `to`, newest first.
 * @type {(stream: Stream, feed: string, from: number, to: number) => Promise<Row[]>}
 */
async function readSpan(stream, feed, from, to) {
  let [kept, next] = [[], from];
  while (next < to) {
    for await (const lines of burst(stream, feed, next)) {
      for (const line of lines) {
        // A line with only `next` is no row: it says how far the peer has read.
        const place = JSON.parse(line);
        next = place.next ?? place.offset + 1;
        if (place.offset < to) kept.push(line);
      }
      kept = kept.slice(-PAGE);
      if (next >= to) break;
    }
  }
  return kept.map((line) => parseRow(feed, line)).reverse();
}

/** @type {(slice: Slice) => Slice} */
const trimmed = (slice) =>
  slice.rows.length < PAGE ? slice : { ...slice, low: slice.rows[PAGE - 1].offset, rows: slice.rows.slice(0, PAGE) };

/**
 * Searches back from `high`, no further than `floor`.
 * @type {(stream: Stream, feed: string, floor: number, high: number) => Promise<Slice>}
 */
export async function readBack(stream, feed, floor, high) {
  const slice = { feed, low: high, high, rows: [] };
  let [span, deadline] = [FIRST_SPAN_OFFSETS, Infinity];
  while (slice.low > floor && slice.rows.length < PAGE && Date.now() < deadline) {
    const from = Math.max(slice.low - span, floor);
    slice.rows.push(...(await readSpan(stream, feed, from, slice.low)));
    [slice.low, span] = [from, Math.min(4 * span, MAX_SPAN_OFFSETS)];
    // The first span does not count, since it may have queued behind those of other feeds.
    deadline = Math.min(deadline, Date.now() + SEARCH_MS);
  }
  return trimmed(slice);
}

/**
 * Brings a slice up to the end of its feed. Its old rows stay only if no gap lies between them and the new ones.
 * @type {(stream: Stream, feed: {name: string, start: number, end: number}, old?: Slice) => Promise<Slice>}
 */
export async function advance(stream, { name, start, end }, old) {
  if (old?.high >= end) return old;
  const fresh = await readBack(stream, name, Math.max(start, old?.high ?? 0), end);
  return fresh.low === old?.high ? trimmed({ ...fresh, low: old.low, rows: [...fresh.rows, ...old.rows] }) : fresh;
}

/**
 * Takes a page from several feeds, by time but in each feed's order. `rest` says where each feed's older rows end.
 * @type {(slices: Slice[]) => {rows: Row[], rest: {feed: string, high: number}[]}}
 */
export function merge(slices) {
  const queues = slices.map(({ rows }) => [...rows]);
  const rows = [];
  while (rows.length < PAGE && queues.some((queue) => queue.length > 0)) {
    const waiting = queues.filter((queue) => queue.length > 0);
    rows.push(waiting.reduce((one, other) => (Number(other[0].ts) > Number(one[0].ts) ? other : one)).shift());
  }
  const rest = slices.map(({ feed, low }, at) => ({ feed, high: queues[at].length ? queues[at][0].offset + 1 : low }));
  return { rows, rest };
}

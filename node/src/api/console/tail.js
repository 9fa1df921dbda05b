// The rows of one stream: the newest as they come, or held still, a page at a time.

import { act } from "./actions.js";
import { badge, byId, element, empty, faint, fill, notice } from "./dom.js";
import { advance, merge, readBack } from "./log.js";
import { rowTable } from "./rows.js";
import { readTentative } from "./tentative.js";

/** `held` has the pages from the one that was held to the one that is shown. It is empty while following. */
let tail;

/** @type {(app: string, name?: string) => void} */
export function open(app, name) {
  const stop = new AbortController();
  tail = name && { app, name, stop, signal: stop.signal, slices: [], held: [], feeds: [] };
  fill("tail-title", name && element("h2", {}, app ? `${app} / ${name}` : name));
  fill("tail", empty(name ? "Reading the log…" : "Choose a stream."));
  for (const id of ["tail-notices", "tail-outcome"]) fill(id);
  byId("tail-actions").hidden = byId("tentative-part").hidden = true;
}

export const close = () => tail?.stop?.abort();

const shownPage = () => tail.held.at(-1) ?? merge(tail.slices);
const startOf = (name) => tail.feeds.find((feed) => feed.name === name)?.start ?? Infinity;

function draw() {
  const { app, name, feeds, held, attributes, isRemoved, tentative } = tail;
  const { rows, rest } = shownPage();
  const silent = feeds.filter((feed) => feed.end === null).map((feed) => feed.name);
  const hasOlder = rest.some(({ feed, high }) => high > startOf(feed));
  const state = !attributes ? badge("removed") : held.length ? badge(`held, page ${held.length}`) : faint("newest first");
  fill("tail-title", element("h2", {}, app ? `${app} / ${name}` : name), state);
  fill(
    "tail-notices",
    !attributes && notice("bad", "There is no such stream. It has been removed, or never existed."),
    isRemoved && notice("warn", "Its app has been removed, so it gets no further rows."),
    silent.length > 0 && notice("warn", `No writer in reach for ${silent.join(", ")}, so rows may be missing.`),
  );
  byId("tail-actions").hidden = !attributes;
  byId("tentative-part").hidden = !tentative?.rows.length;
  fill("tentative", tentative && rowTable(tentative.rows, attributes, false, ""));
  fill("hold", held.length ? "Follow" : "Hold");
  byId("newer").disabled = held.length < 2;
  byId("older").disabled = !hasOlder;
  const isWaiting = attributes && !isRemoved && held.length === 0 && silent.length === 0;
  const whenExhausted = isWaiting ? "Waiting for events." : "No rows to show.";
  const whenEmpty = hasOlder ? "None in this part of the log. Press Older to search further back." : whenExhausted;
  fill("tail", rowTable(rows, attributes ?? [], feeds.length > 1, whenEmpty));
}

/** @type {(cluster: {feeds: object[]}, stream?: {attributes: object[], feeds: string[], removed: boolean}) => Promise<void>} */
export async function refresh(cluster, stream) {
  const own = tail;
  const feeds = cluster.feeds.filter(({ name }) => stream?.feeds.includes(name));
  // Once the spool has joined the log, its results are committed ones.
  if (!stream || !cluster.feeds.some(({ spooled }) => spooled > 0)) own.tentative = undefined;
  else if (own.held.length === 0) own.tentative = await readTentative(own, stream.feeds[0], own.tentative);
  if (stream && own.held.length === 0) {
    const update = (feed) => {
      const old = own.slices.find((slice) => slice.feed === feed.name);
      return feed.end === null ? old : advance(own, feed, old);
    };
    own.slices = (await Promise.all(feeds.map(update))).filter(Boolean);
  }
  Object.assign(own, { attributes: stream?.attributes, isRemoved: stream?.removed, feeds });
  if (own === tail) draw();
}

byId("hold").addEventListener("click", () => {
  tail.held = tail.held.length ? [] : [shownPage()];
  draw();
});

byId("newer").addEventListener("click", () => {
  tail.held.pop();
  draw();
});

byId("older").addEventListener("click", ({ target }) =>
  act(target, "tail-outcome", async () => {
    const [own, page] = [tail, shownPage()];
    if (own.held.length === 0) own.held.push(page);
    try {
      const slices = await Promise.all(page.rest.map(({ feed, high }) => readBack(own, feed, startOf(feed), high)));
      if (own.held.at(-1) === page) own.held.push(merge(slices));
    } catch (error) {
      if (!own.signal.aborted) fill("tail-outcome", notice("bad", error.detail ?? "The peer did not answer."));
    }
    if (own === tail) draw();
  }),
);

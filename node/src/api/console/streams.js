// A live tail of one stream, and a form to send events to it.

import { json, latestEvents, request, url } from "./api.js";
import { byId, element, empty, faint, fill, grouped, link, table } from "./dom.js";

const SHOWN_EVENTS = 50;
/** How far back in the feed a tail starts, so that it shows what has just happened. */
const LOOK_BACK_OFFSETS = 5000;
const MAX_LISTED = 500;
const DRAW_MS = 200;
const EXAMPLES = { string: "text", object: "text", bool: true };
let streams = [];
let tail;

const isTailed = (stream) => stream.name === tail?.name && (stream.app ?? "") === tail.app;

export async function open(app = "", name) {
  streams = await json("v1/streams");
  tail = name && { app, name, events: [], count: 0, stop: new AbortController() };
  const stream = streams.find(isTailed);
  byId("sender").hidden = !stream || app !== "";
  byId("tail-title").textContent = "";
  fill("sent");
  if (!stream) return fill("tail", empty(streams.length ? "Choose a stream." : "No app has defined a stream yet."));
  const example = stream.attributes.map(({ name, type }) => [name, EXAMPLES[type] ?? 1]);
  byId("rows").value = JSON.stringify(Object.fromEntries(example));
  tail.columns = stream.attributes.map(({ name }) => name);
  tail.timer = setInterval(draw, DRAW_MS, tail);
}

export function close() {
  tail?.stop.abort();
  clearInterval(tail?.timer);
}

export async function refresh() {
  streams = await json("v1/streams");
  const item = (stream) =>
    link(["streams", stream.app ?? "", stream.name], isTailed(stream), stream.name, faint(stream.app ?? ""));
  fill("stream-list", ...streams.slice(0, MAX_LISTED).map(item));
  if (tail?.columns && !tail.isFollowing) follow(tail);
}

/** Ends when the connection does. The next refresh resumes it, and reports a peer that is gone. */
async function follow(own) {
  own.isFollowing = true;
  try {
    const [feed] = (await json("v1/cluster")).feeds;
    const from = Math.max(own.next ?? feed.end - LOOK_BACK_OFFSETS, feed.start);
    const path = url`v1/streams/${own.name}/events?app=${own.app}&from=${from}&follow=true`;
    const response = await request(path, { signal: own.stop.signal, headers: { "dunlin-progress": "true" } });
    for await (const [events, count, next] of latestEvents(response, SHOWN_EVENTS)) {
      own.events = [...own.events, ...events].slice(-SHOWN_EVENTS);
      own.count += count;
      own.next = next;
    }
  } catch (error) {
    if (error.status) fill("tail", empty(error.message));
  } finally {
    own.isFollowing = false;
  }
}

function draw(own) {
  if (own.drawn === own.count) return;
  own.drawn = own.count;
  const cell = (value) => (value === null ? faint("null") : String(value));
  const row = ({ ts, event, query }) => [
    new Date(Number(ts)).toJSON() ?? ts,
    ...own.columns.map((name) => cell(event[name])),
    faint(query ?? "sent"),
  ];
  byId("tail-title").replaceChildren(own.name, " ", faint(`${grouped(own.count)} seen, newest first`));
  fill("tail", table(["Time", ...own.columns, "Source"], own.events.map(row).reverse(), "Waiting for events."));
}

byId("sender").addEventListener("submit", async (event) => {
  event.preventDefault();
  const say = (tone, text) => fill("sent", element("span", { class: tone }, text));
  try {
    const receipt = await json(url`v1/streams/${tail.name}/events`, { method: "POST", body: byId("rows").value });
    say(receipt.warnings.length ? "warn" : "good", [`${receipt.events} ${receipt.state}`, ...receipt.warnings].join("; "));
  } catch (error) {
    say("bad", error.message);
  }
});

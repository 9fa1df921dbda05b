// The list of streams, beside the rows of one.

import { json, url } from "./api.js";
import { byId, element, empty, faint, fill, link } from "./dom.js";
import { Pager } from "./pager.js";
import { offer } from "./sender.js";
import * as tail from "./tail.js";

let chosen;

const isChosen = (stream) => stream.name === chosen?.name && (stream.app ?? "") === chosen.app;

const pager = new Pager("stream-search", "v1/streams", (streams) => {
  const item = (it) =>
    link(["streams", it.app ?? "", it.name], isChosen(it), element("span", {}, it.name), faint(it.removed ? `${it.app}, removed` : (it.app ?? "")));
  fill("stream-list", ...streams.map(item), streams.length === 0 && empty("No streams."));
});

/** @type {(app?: string, name?: string) => void} */
export function open(app = "", name) {
  chosen = name ? { app, name } : undefined;
  byId("view-streams").classList.toggle("chosen", Boolean(name));
  offer(undefined);
  tail.open(app, name);
}

export const close = tail.close;

/** The stream is looked up each time, since an edit may change its columns or remove it. */
async function refreshChosen(cluster) {
  const own = chosen;
  const namesakes = await json(url`v1/streams?search=${own.app ? `${own.app}/${own.name}` : own.name}`);
  if (own !== chosen) return;
  const stream = namesakes.find(isChosen);
  offer(stream);
  await tail.refresh(cluster, stream);
}

export const refresh = (cluster) => Promise.all([pager.refresh(), chosen && refreshChosen(cluster)]);

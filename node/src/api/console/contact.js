// Says whether the page is live. A timer decides that, because a frozen peer causes no error for a long time.

import { Refusal } from "./api.js";
import { badge, byId, element, faint, fill, notice } from "./dom.js";

const STALE_AFTER_MS = 5000;
const CHECK_MS = 500;
let heardAt = Date.now();
let isLoading = true;
let isCutOff = false;
let failure;

function draw() {
  const isStale = Boolean(failure) || Date.now() - heardAt > STALE_AFTER_MS;
  document.body.classList.toggle("stale", isStale || isLoading);
  const state = isStale ? "not live" : isLoading ? "loading" : isCutOff ? "cut off" : null;
  fill("contact", state ? badge(state) : element("span", { class: "badge good" }, "live"), faint(location.host));
  const cause = failure instanceof Refusal ? `This peer answers: ${failure.cause}` : "This peer does not answer";
  const stale = `${cause}. Nothing here is newer than ${new Date(heardAt).toLocaleTimeString()}.`;
  const cutOff = "This peer is cut off from the log. Apps, queries and streams may have changed without its knowing.";
  const needsToken = !byId("login").hidden;
  fill("alarm", !needsToken && (isStale ? notice("bad", stale) : isCutOff && notice("warn", cutOff)));
}

/** A view that has just opened still shows what it had when it was left. */
export function loading() {
  isLoading = true;
  draw();
}

/** @type {(cluster: {peers: object[], feeds: object[]}) => void} */
export function heard({ peers, feeds }) {
  [heardAt, isLoading, failure] = [Date.now(), false, undefined];
  const main = feeds.find((feed) => feed.name === "main");
  const reached = peers.filter((peer) => peer.alive && main?.keepers.includes(peer.name));
  // A writer that is cut off still reports its own end, while the other keepers may have chosen a new writer.
  isCutOff = !main || main.end === null || 2 * reached.length <= main.keepers.length;
  draw();
}

/** @type {(error: Error) => void} */
export function failed(error) {
  failure = error;
  draw();
}

setInterval(draw, CHECK_MS);
document.addEventListener("visibilitychange", draw);

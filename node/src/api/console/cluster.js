// The peers with their load, the feeds, and the latest moves.

import { act, ask } from "./actions.js";
import { request, url } from "./api.js";
import { Series } from "./chart.js";
import { badge, byId, element, faint, fill, grouped, notice, onClick, table } from "./dom.js";

const HOT = 0.8;
const SHOWN_MOVES = 12;
/** @type {Map<string, Series>} */
let loads = new Map();

const percent = (share) => `${Math.round(100 * share)}%`;

/**
 * Runs in every view, so that the charts are filled when this one opens.
 * @type {(cluster: {peers: object[]}) => void}
 */
export function record({ peers }) {
  loads = new Map(peers.map(({ address }) => [address, loads.get(address) ?? new Series()]));
  for (const peer of peers) loads.get(peer.address).add(peer.alive ? peer.load : undefined);
  peers.sort((one, other) => one.name.localeCompare(other.name, "en", { numeric: true }));
}

function card(peer, feeds) {
  const state = !peer.alive ? "down" : peer.draining ? "draining" : "up";
  const roles = [peer.role];
  if (feeds.some((feed) => feed.writer === peer.name)) roles.push("writer");
  else if (feeds.some((feed) => feed.keepers.includes(peer.name))) roles.push("keeper");
  const figure = (name, value) => element("div", {}, element("b", {}, peer.alive ? value : "–"), faint(name));
  const drain = element("button", { class: "small", "data-needs": "operate", "data-peer": peer.name }, "Drain");
  return element(
    "div",
    { class: "panel card" },
    element("div", { class: "row" }, element("strong", {}, peer.name), badge(state), state === "up" ? drain : ""),
    faint(`${peer.address} · ${roles.join(", ")}`),
    loads.get(peer.address).draw(!peer.alive ? "faint" : peer.load > HOT ? "bad" : "accent", 1),
    element(
      "div",
      { class: "figures" },
      figure("load", percent(peer.load)),
      figure("queries", grouped(peer.queries)),
      figure("memory", percent(peer.memory)),
      figure("lag", grouped(peer.lag)),
    ),
  );
}

const feedRow = (feed) => [
  feed.name,
  badge(feed.end === null ? "no writer in reach" : feed.protected ? "protected" : "unprotected"),
  feed.writer,
  feed.keepers.join(", "),
  feed.end === null ? "–" : `${grouped(feed.start)} to ${grouped(feed.end)}`,
  grouped(feed.spooled),
  feed.pinned_by ?? "–",
];

const moveRow = (move) => [
  new Date(move.ts).toLocaleTimeString(),
  grouped(move.queries),
  `${move.from ?? "new"} → ${move.to}`,
  move.reason,
];

/**
 * Gossip goes round a broken link, so a peer that this one does not hear is heard by none on its side. It may be dead,
 * or beyond a partition.
 * @type {(peers: object[]) => Element | false}
 */
function split(peers) {
  const names = (alive) => peers.filter((peer) => peer.alive === alive).map((peer) => peer.name).join(", ");
  const text = `${names(true)} cannot reach ${names(false)}. Either the network is split, or those out of reach have stopped.`;
  return names(false) !== "" && notice("bad", text);
}

/**
 * A row for each living peer that cannot reach some others, and a column for each of those.
 * @type {(peers: object[]) => void}
 */
function drawReach(peers) {
  const troubled = peers.filter((peer) => peer.out_of_reach.length > 0);
  const targets = peers.filter(({ name }) => troubled.some((peer) => peer.out_of_reach.includes(name)));
  const cell = (from, to) => (from.out_of_reach.includes(to.name) ? badge("no link") : "");
  const rows = troubled.map((from) => [from.name, ...targets.map((to) => cell(from, to))]);
  byId("reach-part").hidden = rows.length === 0;
  fill("reach", table(["From", ...targets.map(({ name }) => `To ${name}`)], rows, ""));
}

export function refresh({ peers, feeds, moves, warnings }) {
  drawReach(peers);
  fill("warnings", split(peers), ...warnings.map((text) => notice("warn", text)));
  fill("peers", ...peers.map((peer) => card(peer, feeds)));
  const headings = ["Feed", "State", "Writer", "Keepers", "Offsets", "Spooled here", "Pinned by"];
  fill("feeds", table(headings, feeds.map(feedRow), "This peer has not joined a cluster yet."));
  const latest = moves.slice(-SHOWN_MOVES).reverse();
  fill("moves", table(["Time", "Queries", "Move", "Reason"], latest.map(moveRow), "None yet."));
}

onClick("peers", ({ peer }, button) =>
  act(button, "cluster-outcome", async () => {
    const effect = "It hands over all that it can, and takes nothing new until it restarts.";
    if (await ask(`Drain ${peer}?`, "Drain", effect)) await request(url`v1/peers/${peer}/drain`, { method: "POST" });
  }),
);

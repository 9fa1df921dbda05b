// Shows the view that the address names, and keeps it fresh.
//
// A view has `refresh(cluster)`, which fetches and draws, and perhaps `open(...names)` and `close()`. The page counts
// as live only while refreshes succeed.

import { json } from "./api.js";
import * as apps from "./apps.js";
import * as cluster from "./cluster.js";
import * as contact from "./contact.js";
import { byId } from "./dom.js";
import * as queries from "./queries.js";
import * as query from "./query.js";
import * as session from "./session.js";
import * as streams from "./streams.js";

const REFRESH_MS = 1000;
const TABS = ["cluster", "queries", "apps", "streams"];
const VIEWS = { cluster, queries, query, apps, streams };
let view;
let timer;
/** Counts refreshes, so that one which a change of view has overtaken is ignored. */
let latest = 0;

async function refresh() {
  clearTimeout(timer);
  const own = ++latest;
  try {
    await session.admit();
    const status = await json("v1/cluster");
    if (own !== latest) return;
    cluster.record(status);
    await view.refresh(status);
    if (own === latest) contact.heard(status);
  } catch (error) {
    if (own !== latest) return;
    if (error.status === 401) session.refused(error);
    contact.failed(error);
  }
  if (own === latest) timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
}

/** @type {() => string[]} */
function place() {
  try {
    return location.hash.slice(1).split("/").map(decodeURIComponent);
  } catch {
    return [];
  }
}

function route() {
  const [asked, ...names] = place();
  const tab = TABS.includes(asked) ? asked : "cluster";
  const name = tab === "queries" && names.length === 2 ? "query" : tab;
  for (const key of Object.keys(VIEWS)) byId(`view-${key}`).hidden = key !== name;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${tab}` ? "page" : null;
  document.title = [...names.filter(Boolean).reverse(), tab, "Dunlin"].join(" · ");
  view?.close?.();
  view = VIEWS[name];
  view.open?.(...names);
  // What was clicked opens in view, and the keyboard goes on from there.
  scrollTo(0, 0);
  const detail = names.length > 0 && byId(`view-${name}`).querySelector(".detail");
  if (detail) detail.focus({ preventScroll: true });
  contact.loading();
  refresh();
}

session.onSignIn(route);
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
route();

// The list of apps, beside the page of one.

import * as app from "./app.js";
import { address, badge, byId, element, fill, link } from "./dom.js";
import * as drafts from "./drafts.js";
import { Pager } from "./pager.js";

let chosen;

const pager = new Pager("app-search", "v1/apps", (apps) => {
  const item = ({ name, state }) => link(["apps", name], name === chosen, element("span", {}, name), badge(state));
  // Drafts have entries of their own, since their apps may be on another page of the list, or removed.
  const draft = (key) => {
    const name = key === address(["apps"]) ? "New app" : decodeURIComponent(key.slice("#apps/".length));
    return element("a", { href: key }, element("span", {}, name), badge("unsaved"));
  };
  fill("app-list", link(["apps"], !chosen, "+ New app"), ...drafts.all().map(draft), ...apps.map(item));
});

/** @type {(name?: string, query?: string) => void} */
export function open(name, query) {
  chosen = name;
  byId("view-apps").classList.toggle("chosen", Boolean(name));
  app.open(name, query);
}

export const refresh = () => Promise.all([pager.refresh(), app.refresh()]);

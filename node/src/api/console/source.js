// Fetches the text of an app, or of one of its queries.

import { find, orNull, request, url } from "./api.js";

/**
 * The shards of a query go by `name#0` and so on, and share its text.
 * @type {(name: string) => string}
 */
export const unsharded = (name) => name.replace(/#\d+$/, "");

/**
 * Oldest first, and none if there is no such app.
 * @type {(app: string) => Promise<{version: number}[]>}
 */
export const versionsOf = async (app) => (await find(url`v1/apps/${app}/versions`)) ?? [];

/** @typedef {{text: string, version: number, conflicts?: string[], reason?: string}} Source */

/** @type {(app: string, query: string) => Promise<Source>} */
async function loadQuery(app, query) {
  const response = await request(url`v1/apps/${app}/queries/${query}`, { headers: { accept: "text/plain" } });
  return { text: await response.text(), version: Number(response.headers.get("etag").match(/\d+/)) };
}

/** @type {(app: string, query?: string) => Promise<?Source>} */
export async function loadSource(app, query) {
  const found = await (query ? orNull(loadQuery(app, query)) : find(url`v1/apps/${app}`));
  // A text area changes line ends, which would otherwise count as an edit.
  return found && { ...found, text: found.text.replace(/\r\n?/g, "\n") };
}

// Fetches the text of an app, or of one of its queries. No route gives the latter, so it is cut out of the app's.

import { find, url } from "./api.js";
import { COMMENT, STRING } from "./syntax.js";

const BOUNDARY = new RegExp(`${COMMENT}|${STRING}|;|\\bpartition\\s+with\\b|\\bbegin\\b`, "gi");
const LEADING_COMMENTS = new RegExp(`^(?:\\s|${COMMENT})*`);
const COMMENT_OR_STRING = new RegExp(`${COMMENT}|(${STRING})`, "g");
const NAME = /@info\s*\([^)]*?\bname\s*=\s*(?:'([^']*)'|"([^"]*)")|\bdefine\s+aggregation\s+(\w+)/i;

/**
 * Splits at semicolons, and leaves out the heads of partitions.
 * @type {(text: string) => Generator<string>}
 */
function* statements(text) {
  let [start, isInHead] = [0, false];
  for (const { 0: token, index } of text.matchAll(BOUNDARY)) {
    if (token === ";") yield text.slice(start, index + 1);
    else if (/^partition/i.test(token)) isInHead = true;
    if (token === ";" || (isInHead && /^begin/i.test(token))) [start, isInHead] = [index + token.length, false];
  }
  yield text.slice(start);
}

/** @type {(text: string, name: string) => ?{text: string, isNamed: boolean}} */
function cutQuery(text, name) {
  const position = Number(name.match(/^query(\d+)$/)?.[1]);
  let [unnamed, guess] = [0, null];
  for (const statement of statements(text)) {
    if (!position && !statement.includes(name)) continue;
    const code = statement.replace(COMMENT_OR_STRING, "$1");
    const found = code.match(NAME)?.slice(1).find(Boolean);
    // The last query of a partition may run into its `end`.
    const own = () => statement.replace(LEADING_COMMENTS, "").replace(/\s+end\s*;?\s*$/i, ";");
    if (found === name) return { text: own(), isNamed: true };
    const isQuery = /\b(insert|update|delete|return)\b/i.test(code) && !/\bdefine\s/i.test(code);
    if (!found && isQuery && ++unnamed === position) guess = { text: own(), isNamed: false };
  }
  return guess;
}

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

/** @typedef {{text: string, version: number, conflicts: string[], reason?: string, isNamed?: boolean}} Source */

/** @type {(app: string, query?: string) => Promise<?Source>} */
export async function loadSource(app, query) {
  const found = await find(url`v1/apps/${app}`);
  const part = found && (query ? cutQuery(found.text, query) : found);
  // A text area changes line ends, which would otherwise count as an edit.
  return part && { ...found, ...part, text: part.text.replace(/\r\n?/g, "\n") };
}

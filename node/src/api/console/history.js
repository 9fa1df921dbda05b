// The versions of an app, and the way back to one.

import { json, url } from "./api.js";
import { element, faint, fill, grouped, table } from "./dom.js";
import { propose } from "./review.js";
import { loadSource } from "./source.js";

const CHANGES = { submit: "whole text", "put-query": "edited", "remove-query": "removed" };

/** @type {(versions: object[]) => void} */
export function drawHistory(versions) {
  const back = (version) => element("button", { class: "small", "data-needs": "edit", "data-version": version }, "Roll back…");
  const row = ({ version, ts, token, change, query, queries }, at) => [
    String(version),
    at === 0 ? faint("present") : back(String(version)),
    ts === null ? "–" : new Date(ts).toLocaleString(),
    `${CHANGES[change] ?? change} ${query ?? ""}`,
    token ?? "–",
    queries === null ? "–" : grouped(queries),
  ];
  const headings = ["Version", "", "Time", "Change", "Token", "Queries"];
  fill("history", table(headings, versions.toReversed().map(row), "None."));
}

/** @type {(app: string, version: string) => Promise<?object>} */
export async function rollBack(app, version) {
  const [old, present] = await Promise.all([json(url`v1/apps/${app}?version=${version}`), loadSource(app)]);
  return propose({ app }, old.text, present, { title: `Roll ${app} back to version ${version}?`, verb: "Roll back" });
}

// The list of queries.

import { badge, faint, fill, grouped, link, size, table } from "./dom.js";
import { Pager } from "./pager.js";

const HEADINGS = ["Query", "App", "State", "Owner", "Lag", "Memory", "Note"];

const row = (query) => [
  link(["queries", query.app, query.name], false, query.name),
  link(["apps", query.app], false, query.app),
  badge(query.state),
  query.owner ?? "–",
  grouped(query.lag),
  query.bytes === undefined ? "–" : size(query.bytes),
  query.reason ?? faint(query.connector?.description ?? ""),
];

const pager = new Pager("search", "v1/queries", (queries) =>
  fill("query-list", table(HEADINGS, queries.map(row), "No queries.")),
);

export const refresh = () => pager.refresh();
